"""Knowledge graphs: ranks against a plain loop, the forms of input, inverses, and predictions."""

import json
from collections import Counter
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from kit import cli, fails, fit, predict, prepared, same_weights, weights
from scipy.stats import rankdata

import lit_gnn
from lit_gnn.data.loading import triples
from lit_gnn.data.problems.inputs import fact_paths
from lit_gnn.data.problems.inputs.known_facts import Answers
from lit_gnn.metrics import filtered_ranks
from lit_gnn.nn import reranker
from lit_gnn.sparse import Pattern

TRIPLES = "--config link/triples --data.source.edges f.csv --model.encoder.width 32"


def write_facts():
    """Forty people in eight families. `child` is the inverse of `parent`."""
    rows = [(f"p{a}", "kin", f"p{b}") for a in range(40) for b in range(40) if a != b and a % 8 == b % 8]
    rows += [(f"p{a}", "near", f"p{b}") for a in range(40) for b in range(40) if (a + 1) % 8 == b % 8]
    rows += [row for a in range(32) for row in ((f"p{a}", "parent", f"p{a + 8}"), (f"p{a + 8}", "child", f"p{a}"))]
    table = pd.DataFrame(rows, columns=["head", "relation", "tail"])
    table.to_csv("f.csv", index=False)
    return table


def plain_ranks(held_out, every, score):
    """Filtered ranks of both ends. `score(head, relation, tail, side)` scores one fact."""
    nodes, ranks = sorted({node for head, _, tail in every for node in (head, tail)}), []
    for fact in held_out:
        for side in (2, 0):
            rivals = [(*fact[:side], node, *fact[side + 1 :]) for node in nodes]
            rivals = [fact, *(one for one in rivals if one not in every)]
            ranks.append(rankdata([-score(*one, side) for one in rivals])[0])
    return np.array(ranks)


def test_ties_share_their_mean_rank():
    scores = torch.tensor([[1.0, 1, 1, 5, 0], [2, 2, 2, 2, 2]])
    known = Pattern(torch.tensor([0, 2, 2]), torch.tensor([0, 3]), 5)
    assert filtered_ranks(scores, torch.tensor([0, 4]), known).tolist() == [2, 3]


def test_metrics_baseline_and_predictions_agree_with_a_plain_loop():
    table = write_facts()
    printed = cli(f"fit {TRIPLES} --data.path_steps 0 --trainer.max_epochs 15 --run_dir run")
    results, split = json.loads(Path("run/results.json").read_text()), pd.read_parquet("run/split.parquet")
    every = set(table.itertuples(index=False, name=None))
    train, test = (
        list(split[split.split == part][["source", "relation", "target"]].itertuples(index=False, name=None))
        for part in ("train", "test")
    )
    assert "lacks" not in printed and "share their part" in printed
    inverse = {"kin": "kin", "parent": "child", "child": "parent", "near": None}
    assert not any((tail, inverse[relation], head) in train for head, relation, tail in test)

    counts = Counter((fact[1], side, fact[side]) for fact in train for side in (0, 2))
    degree = Counter(fact[side] for fact in train for side in (0, 2))
    ranks = plain_ranks(test, every, lambda *one: counts[one[1], one[3], one[one[3]]] + degree[one[one[3]]] / 1000)
    assert results["baselines"]["frequency"]["mrr"] == pytest.approx((1 / ranks).mean())

    vectors = weights("run/best.ckpt")["network.head.relations"].numpy()
    model = lit_gnn.load("run")
    z = model.embeddings().set_index("id")
    z, names = dict(zip(z.index, z.values[:, :16] + 1j * z.values[:, 16:], strict=True)), sorted(inverse)

    def complex_score(head, relation, tail, side):
        anchor, answer = (head, tail) if side == 2 else (tail, head)
        vector = vectors[names.index(relation) + 4 * (side == 0)]
        return (z[anchor] * (vector[:16] + 1j * vector[16:]) * z[answer].conj()).sum().real

    ranks = plain_ranks(test, every, complex_score)
    expected = {"mrr": (1 / ranks).mean()} | {f"hits@{k}": (ranks <= k).mean() for k in (1, 3, 10)}
    assert results["test"] == pytest.approx(expected) and expected["mrr"] > 0.7
    assert sorted(predict(flags="--part test")["rank"]) == sorted(ranks)

    Path("q.csv").write_text("head,relation\np3,near\np1,kin\n")
    listed = predict(flags="--top_k 3 --sources q.csv")
    assert list(listed.columns) == ["source", "relation", "target", "score", "rank"]
    unknown = [node for node in z if ("p3", "near", node) not in every]
    assert listed.target[:3].tolist() == sorted(unknown, key=lambda one: -complex_score("p3", "near", one, 2))[:3]
    assert model.predict(pairs=listed).score.tolist() == pytest.approx(listed.score.tolist(), rel=1e-4)
    heads = model.predict(top_k=5, sources=pd.DataFrame({"relation": ["near"], "tail": ["p3"]}), candidates=["p4"])
    assert heads[["source", "relation", "target"]].values.tolist() == [["p4", "near", "p3"]]
    assert len(model.predict(top_k=2, sources=["p3"])) == 2 * len(inverse)
    Path("q.csv").write_text("head,relation\np3,hates\n")
    assert "'hates'" in fails("predict --ckpt_path run --top_k 3 --sources q.csv")
    assert "not for triples" in fails("explain --ckpt_path run --id p1 --to p2")


def test_the_relation_is_found_in_any_column_and_a_folder_gives_the_split():
    table = write_facts()
    expected = sorted(prepared(TRIPLES).problem.prepared.keys.tolist())
    table[["head", "tail", "relation"]].to_csv("f.csv", index=False, header=False)
    assert sorted(prepared(TRIPLES).problem.prepared.keys.tolist()) == expected
    Path("parts").mkdir()
    for name, rows in {"train": table[2::3], "valid": table[1::3], "test": table[::3]}.items():
        rows.to_csv(f"parts/{name}.txt", sep="\t", index=False, header=False)
    problem = prepared(TRIPLES.replace("f.csv", "parts")).problem
    assert sorted(problem.prepared.keys.tolist()) == expected and problem.counts()["test"] == len(table[::3])
    assert any("have their exact inverse in training" in note for note in problem.prepared.notes)
    table[["head", "tail"]].to_csv("f.csv", index=False)
    assert "--data.source.relation" in fails(f"fit {TRIPLES}")


def test_test_facts_pick_neither_weights_nor_epoch(monkeypatch):
    monkeypatch.setattr(reranker, "MIN_QUESTIONS", 1)
    table = write_facts().sample(frac=1, random_state=0)
    table["split"] = np.resize(["train"] * 6 + ["val", "test"], len(table))
    table["head"].drop_duplicates().rename("id").to_csv("n.csv", index=False)  # fixes the nodes' order
    for folder, rows in (("a", table), ("b", table.drop(table.index[table.split == "test"][5:]))):
        rows.to_csv("f.csv", index=False)
        fit(f"{TRIPLES} --data.source.nodes n.csv", folder, 4)
    logs = [pd.read_csv(next(Path(folder).rglob("metrics.csv")))["val/mrr"].dropna() for folder in "ab"]
    assert same_weights("a/best.ckpt", "b/best.ckpt") and logs[0].equals(logs[1])
    assert weights("a/best.ckpt")["reranker.last"].any()


def paths_over(triples, nodes, relations, steps):
    head, relation, tail = torch.tensor(triples).t()
    pairs = torch.stack([torch.cat([head, tail]), torch.cat([tail, head])])
    return fact_paths.FactPaths(
        Answers(pairs, torch.cat([relation, relation + relations]), nodes), 2 * relations, steps
    )


def test_walks_are_networkxs_simple_paths_and_a_hub_cannot_multiply_them(monkeypatch):
    rows = {(a, r, b) for a, r, b in np.random.default_rng(0).integers([12, 2, 12], size=(25, 3)).tolist()}
    graph, start = nx.MultiGraph([(a, b) for a, _, b in rows]), torch.tensor([min(rows)[0]])
    walks = paths_over(sorted(rows), 12, 2, 3).walks(start, torch.tensor([0]))
    expected = nx.all_simple_edge_paths(graph, int(start), set(graph) - {int(start)}, 3)
    assert Counter(zip(walks.end.tolist(), walks.steps.tolist(), strict=True)) == Counter(
        (path[-1][1], len(path)) for path in expected
    )
    monkeypatch.setattr(fact_paths, "WIDEST", 100)
    crowded = paths_over([(a, 0, b) for a in range(30) for b in range(a)], 30, 1, 4)
    assert 0 < crowded.walks(torch.arange(1), torch.tensor([0])).steps.bincount().max() <= 100


def test_a_fact_is_no_evidence_for_itself():
    apart = paths_over([(2 * n, n % 2, 2 * n + 1) for n in range(20)], 40, 2, 3)
    assert not len(apart.count_rules(torch.arange(40))["rules"])
    twins = paths_over([(2 * n, relation, 2 * n + 1) for n in range(20) for relation in (0, 1)], 40, 2, 3)
    confidence = twins.count_rules(torch.arange(40))["confidence"]
    assert confidence.flatten().tolist() == pytest.approx([20 / (20 + fact_paths.DOUBT)] * 8)


def test_paths_find_what_embeddings_miss_and_predict_agrees():
    """Lines of three generations. No two share a node, so only a rule tells a fact from the other two."""
    steps = [("a", "parent", "b"), ("b", "parent", "c"), ("a", "grandparent", "c")]
    rows = [(f"{head}{n}", relation, f"{tail}{n}") for n in range(400) for head, relation, tail in steps]
    table = pd.DataFrame(rows, columns=["head", "relation", "tail"])
    table[:-1].to_csv("f.csv", index=False)
    flags = f"{TRIPLES} --data.split.val 0.1"
    alone, results = fit(f"{flags} --data.path_steps 0", "alone"), fit(flags)
    assert results["test"]["mrr"] > max(0.6, alone["test"]["mrr"] + 0.3)
    assert (1 / predict(flags="--part test")["rank"]).mean() == pytest.approx(results["test"]["mrr"])
    model = lit_gnn.load("run")
    listed = model.predict(top_k=1200, sources=table[-1:][["head", "relation"]])
    assert listed.target[0] == "c399" and listed.score.sum() == pytest.approx(1, abs=1e-4)
    assert model.predict(pairs=listed[:5]).score.tolist() == pytest.approx(listed.score[:5].tolist(), rel=1e-4)
    assert "from 0 to 10" in fails(f"fit {TRIPLES} --data.path_steps 11")


@pytest.mark.parametrize("messages", [False, True])
def test_it_learns_from_a_sample_of_rivals_and_with_messages(monkeypatch, messages):
    monkeypatch.setattr(triples, "DRAWN", 10)
    write_facts()
    stack = "--model.encoder Stack --model.encoder.hidden_channels [32] --model.encoder.residual true"
    flags = TRIPLES.replace("--model.encoder.width 32", stack) if messages else TRIPLES
    assert fit(f"{flags} --data.batch_size 16 --model.lr 0.1", epochs=8)["test"]["mrr"] > 0.5


def test_umls(real):
    assert fit(f"--config link/triples --data.source.edges {real}/triples/umls", epochs=20)["test"]["mrr"] > 0.94


def test_tune_has_a_space_for_triples():
    write_facts()
    assert "trial 1:" in cli(f"tune {TRIPLES} --trainer.max_epochs 1 --trials 2 --run_dir study")
