"""Numbers that could be wrong with no error to say so."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from kit import LINKS, TASKS, cli, fails, fit, prepared, write_tables
from scipy.stats import binomtest
from sklearn.metrics import mean_poisson_deviance
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub

import lit_gnn
from lit_gnn.baselines.contenders import Contender
from lit_gnn.data.problems.inputs import overlap
from lit_gnn.data.problems.labels.negatives import NegativeSampler
from lit_gnn.data.problems.labels.targets import summarise
from lit_gnn.errors import UserError
from lit_gnn.nn import boosting
from lit_gnn.nn.regression import deviance
from lit_gnn.nn.trees import fit_trees
from lit_gnn.objectives import Binary
from lit_gnn.reports import report
from lit_gnn.reports.giveaway import giveaways
from lit_gnn.reports.interval import clearly_differ
from lit_gnn.schema import Target, TreeRows


def test_overlap_is_scipys_whichever_row_is_long(monkeypatch):
    monkeypatch.setattr(overlap, "LONG_ROW", 20)
    monkeypatch.setattr(overlap, "ENTRIES_AT_ONCE", 500)
    rng = np.random.default_rng(0)
    first, second = (sp.csr_array(rng.random((40, 60)) * (rng.random((40, 60)) < rng.random((40, 1)))) for _ in "ab")
    (a, b), weights = rng.integers(40, size=(2, 300)), rng.random((60, 3))
    expected = first[a].multiply(second[b]) @ weights
    assert overlap.overlap(first, a, second, b, weights) == pytest.approx(expected)


def test_pairs_at_a_hub_do_not_each_copy_its_row():
    hub = sp.csr_array((np.ones(60_000), np.arange(1, 60_001), np.r_[0, np.full(60_001, 60_000)]))
    star = (hub + hub.T).tocsr()
    tracemalloc.start()
    common = overlap.overlap(star, np.zeros(2000, int), star, np.arange(2000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(common[:2]) == [60_000, 0] and peak < 20 * 2**20


def test_shared_negatives_are_distinct_unless_their_node_runs_out():
    positives = torch.tensor([[0] * 10 + [1] * 80, [*range(2, 12), *range(2, 82)]])
    sampler = NegativeSampler(positives, torch.arange(300), 300, True, slice(0, 300), slice(0, 300), None)
    drawn = sampler.sharing(positives, 5, np.random.default_rng(0), distinct=True)[1].view(90, 5)
    assert len(drawn[:10].unique()) == 50
    assert all(len(own.unique()) == 5 for own in drawn[10:])  # 400 negatives, and 219 non-neighbours


@pytest.mark.parametrize("wrong", [1, 4, 5, 6, 9])
def test_a_gap_in_accuracy_needs_the_exact_test(wrong):
    objective, y = Binary(Target("binary", "y", ["a", "b"], [0.5, 0.5])), torch.arange(21) % 2
    right = (2.0 * y - 1).unsqueeze(1)
    rival = Contender(objective, torch.cat([-right[:wrong], right[wrong:]]))
    expected = binomtest(0, wrong).pvalue < 0.05
    assert clearly_differ(Contender(objective, right), rival, y, "accuracy", 0.0) == expected
    assert not clearly_differ(Contender(objective, right), rival, y, "auroc", 0.0)


def test_lightgbm_gets_one_thread_on_macos_and_a_missing_openmp_one_line(monkeypatch):
    import lightgbm  # noqa: F401

    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(boosting, "sys", type("sys", (), {"platform": "darwin"}))
    with boosting.lightgbm() as (_, options):
        assert options["num_threads"] == 1

    def no_openmp(name):
        raise OSError("Library not loaded: @rpath/libomp.dylib")

    monkeypatch.setattr(boosting, "import_module", no_openmp)
    with pytest.raises(UserError, match="brew install libomp"), boosting.lightgbm():
        pass


def spend(zeros, count=3000):
    """A heavy tail or mostly zeros, with each node's true mean and median."""
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame({"id": range(count), "u": rng.normal(size=count), "v": rng.normal(size=count)})
    usual = np.exp(4 + 0.7 * nodes.u)
    if zeros:
        nodes["y"], mean, median = usual * rng.exponential(size=count) * (rng.random(count) < 0.3), 0.3 * usual, 0
    else:
        nodes["y"], mean, median = usual * rng.lognormal(0, 1.1, count), usual * np.exp(1.1**2 / 2), usual
    edges = pd.DataFrame(rng.integers(count, size=(count, 2)), columns=["source", "target"])
    return {"nodes": nodes, "edges": edges}, mean, median + 0 * usual


@pytest.mark.parametrize("zeros", [False, True])
def test_a_skewed_target_gets_its_mean_or_under_mae_its_median(zeros, monkeypatch):
    monkeypatch.setattr(report, "plots_for", lambda found: {})
    tables, _, median = spend(zeros)
    y, short = tables["nodes"].y, {"trainer.max_epochs": 8}
    model = lit_gnn.fit("node/tables", target="y", run_dir="mean", options=short, **tables)
    found, parts = model.predict().prediction, pd.read_parquet("mean/split.parquet").split
    test, results = parts == "test", model.results
    assert found.sum() == pytest.approx(y.sum(), rel=0.1) and found.min() >= 0
    assert results["baselines"]["median"]["mae"] == pytest.approx((y[test] - y[parts == "train"].median()).abs().mean())
    assert results["baselines"]["features_only"]["deviance"] < results["baselines"]["mean"]["deviance"]
    if results["baselines"]["median"]["mae"] < results["test"]["mae"]:
        assert "--model.loss mae" in str(results["remarks"]) and "beats every" not in str(results["remarks"])

    model = lit_gnn.fit("node/tables", target="y", run_dir="median", options=short | {"model.loss": "mae"}, **tables)
    assert model.results["monitor"] == "mae"
    assert model.results["test"]["mae"] == pytest.approx((y - median)[test].abs().mean(), rel=0.04)


@pytest.mark.parametrize("median", [False, True])
def test_trees_estimate_what_the_network_does(median):
    tables, mean, middle = spend(False, 20_000)
    x, y = torch.tensor(tables["nodes"][["u", "v"]].to_numpy()).float(), torch.tensor(tables["nodes"].y)
    target = summarise(Target("regression", "y"), y)
    trees = fit_trees(TreeRows(x, y, x), target, median)
    assert float(target.unscale(trees(x)).sum()) == pytest.approx((middle if median else mean).sum(), rel=0.08)


def test_deviance_is_poissons_far_above_the_knee():
    y, predicted = torch.tensor([500.0, 2000, 90]).double(), torch.tensor([700.0, 1000, 95]).double()
    assert float(deviance(predicted, y, 0.01).mean()) == pytest.approx(mean_poisson_deviance(y, predicted))


def test_labels_outside_every_mask_are_unknown():
    club, known = KarateClub()[0], torch.arange(34) % 3 > 0
    data = Data(x=club.x, edge_index=club.edge_index, y=(club.y % 2).masked_fill(~known, 7), train_mask=known)
    for split in ({}, {"data.split.kind": "random", "data.split.test": 0.3}):
        model = lit_gnn.fit("node/example", data=data, options={"trainer.max_epochs": 1, "report": False} | split)
        assert list(model.predict()) == ["id", "prediction", "p_0", "p_1"]
        assert (pd.read_parquet(model.folder / "split.parquet").split != "unused").tolist() == known.tolist()


def test_a_tu_label_of_minus_one_is_a_class(tmp_path):
    (raw := tmp_path / "datasets/SIGNS/raw").mkdir(parents=True)
    (raw / "SIGNS_A.txt").write_text(
        "".join(f"{2 * g + 1}, {2 * g + 2}\n{2 * g + 2}, {2 * g + 1}\n" for g in range(30))
    )
    (raw / "SIGNS_graph_indicator.txt").write_text("".join(f"{node // 2 + 1}\n" for node in range(60)))
    (raw / "SIGNS_graph_labels.txt").write_text("-1\n0\n1\n" * 10)
    problem = prepared("--config graph/proteins_best --data.source.name SIGNS --data.split.kind random").problem
    assert problem.prepared.target.classes == ["-1", "0", "1"] and sum(problem.counts().values()) == 30


def test_shared_negatives_of_validation_and_test_are_all_different():
    write_tables(400)
    problem = prepared(f"{LINKS} --data.negatives shared --data.held_out_negatives 8").problem
    codes = [problem.prepared.layout.codes(problem.examples(stage).query) for stage in ("val", "test")]
    assert len(torch.cat(codes).unique()) == sum(map(len, codes))


@pytest.mark.parametrize("task", ["node", "bare", "link", "graph"])
def test_renamed_items_are_not_scored_and_truly_new_ones_are(task):
    def write(seed, renamed):
        write_tables(seed=seed)
        for file in ("n.csv", "e.csv", "gn.csv", "ge.csv", "g.csv"):
            table = pd.read_csv(file)
            for name in table.columns.intersection(["graph"] if task == "graph" else ["id", "source", "target"]):
                table[name] = table[name].str.replace(renamed, r"x\g<0>", regex=True)
            (table[["id", "kind"]] if (task, file) == ("bare", "n.csv") else table).to_csv(file, index=False)

    write(0, "^none")
    fit(TASKS.get(task, TASKS["node"]), epochs=1)
    for renamed in ("^.", r"^.\d*[05]$"):
        write(0, renamed)
        assert "under other ids" in fails("test --ckpt_path run")
    write(1, "^.")
    assert "test" in cli("test --ckpt_path run")


@pytest.mark.parametrize("task", ["node", "weight", "edge", "graph"])
def test_a_column_of_another_table_that_gives_the_target_away_is_named(task):
    nodes, edges = write_tables(300)
    kind = nodes.set_index("id").kind
    if task == "graph":
        members, graphs = pd.read_csv("gn.csv"), pd.read_csv("g.csv")
        members.assign(told=members.graph.map(graphs.set_index("graph").label)).to_csv("gn.csv", index=False)
    elif task == "edge":
        edges.assign(stars=edges.source.map(kind)).to_csv("e.csv", index=False)
        nodes.rename(columns={"kind": "told"}).to_csv("n.csv", index=False)
    else:
        both = pd.concat([edges, edges.rename(columns={"source": "target", "target": "source"})]).drop(columns="stars")
        both.assign(told=both.source.map(kind).map({"ant": 1, "bee": 5, "cat": 9})).to_csv("e.csv", index=False)
    flags = TASKS.get(task, f"{TASKS['node']} --data.source.weight told") + " --data.source.directed true"
    assert [line.split("'")[1] for line in giveaways(prepared(flags).problem)] == ["told"]
