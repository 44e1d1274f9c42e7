"""Recommending: its metrics, baselines and index against plain NumPy, and what each item may see."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from kit import cli, fails, fit, predict, prepared, same_weights
from shop import save
from sklearn.metrics import ndcg_score

import lit_gnn
from lit_gnn import index
from lit_gnn.baselines import recommenders
from lit_gnn.data.problems import recommend
from lit_gnn.data.problems.inputs import overlap
from lit_gnn.data.problems.inputs.affinity import SHRINK
from lit_gnn.data.problems.inputs.matrices import best_in_rows, ones_at, values_at
from lit_gnn.nn.ranking import BINARY_SHARE, link_loss
from lit_gnn.schema import Batch, Slates
from lit_gnn.sparse import Pattern

SHOP = "--config link/tables --data.source.edges e.csv --data.source.target_nodes items.csv"
NEXT = (
    "--config link/database --data.source.path shop --data.entity users --data.horizon 20d "
    "--data.query 'select user as id, item from orders'"
)


@pytest.fixture(autouse=True)
def short_epochs(monkeypatch):
    monkeypatch.setattr(recommend, "STEPS", 10)


def write_shop(repeats=False):
    """Each user keeps to one of six genres. The last 12 items have no edge."""
    rng = np.random.default_rng(0)
    user = rng.integers(90, size=1500)
    genre = np.where(rng.random(len(user)) < 0.9, user % 6, rng.integers(6, size=len(user)))
    item = genre + 6 * (20 * rng.random(len(user)) ** 2).astype(int)
    edges = pd.DataFrame({"user": [f"u{n}" for n in user], "item": [f"i{n}" for n in item]})
    edges["day"] = rng.integers(200, size=len(edges))
    edges = edges if repeats else edges.drop_duplicates(["user", "item"], ignore_index=True)
    items = pd.DataFrame({"item": [f"i{n}" for n in range(132)], "genre": [f"g{n % 6}" for n in range(132)]})
    edges.to_csv("e.csv", index=False)
    items.to_csv("items.csv", index=False)
    return edges, items


def write_database(change=lambda orders: orders):
    orders, items = write_shop(repeats=True)
    orders["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(orders.day, "D")
    orders["paid"] = orders.index % 7
    save({"users": pd.DataFrame({"user": [f"u{n}" for n in range(90)]}), "items": items, "orders": change(orders)})
    return orders


def test_it_trains_selects_and_reports_by_recall_and_serves_items_with_no_edge():
    edges, items = write_shop()
    printed = cli(f"fit {SHOP} --data.source.ignore [day] --trainer.max_epochs 4 --run_dir run")
    results = json.loads(Path("run/results.json").read_text())
    assert results["monitor"] == results["interval"]["metric"] == "recall@10" and "Test recall@10 is" in printed
    assert "lacks" not in printed and results["test"]["recall@10"] > 2 * results["baselines"]["popularity"]["recall@10"]

    items.tail(12)[["item"]].to_csv("new.csv", index=False)
    offered = predict(flags="--top_k 2 --candidates new.csv")
    assert set(offered.target) <= set(items.item.tail(12)) and len(offered) == 2 * edges.user.nunique()
    own_genre = offered.source.str[1:].astype(int) % 6 == offered.target.str[1:].astype(int) % 6
    assert own_genre.mean() > 0.9
    Path("new.csv").write_text("id\nnobody\n")
    assert "nobody" in fails("predict --ckpt_path run --top_k 2 --candidates new.csv")
    assert "u1" in cli("explain --ckpt_path run --id u1 --to i7")


def test_ndcg_picks_the_epoch_on_any_graph_and_equals_scikit_learns():
    write_shop()[0].to_csv("e.csv", index=False, header=["source", "target", "day"])
    results = fit("--config link/tables --data.source.edges e.csv --model.head dot --model.monitor ndcg@7", epochs=2)
    split = pd.read_parquet("run/split.parquet").query("label == 1")
    held_out = split.query("split == 'val'")
    nodes = pd.Index(sorted({*split.source, *split.target}))

    def matrix(edges):
        ends = nodes.get_indexer(edges.source), nodes.get_indexer(edges.target)
        return ones_at(np.r_[ends], np.r_[ends[::-1]], (len(nodes),) * 2).toarray()

    run = prepared("--config run/config.yaml")
    run.model.load_state_dict(torch.load("run/best.ckpt", weights_only=True)["state_dict"])
    order = pd.Index(run.problem.prepared.layout.ids.array.to_pylist()).get_indexer(nodes)
    z = run.model.encoder(run.problem.view("val").inputs).detach().numpy()[order]
    scores, truth = z @ z.T - 1e9 * (matrix(split.query("split == 'train'")) + np.eye(len(nodes))), matrix(held_out)
    asked = truth.any(1)
    assert results["monitor"] == "ndcg@7"
    assert results["val"]["ndcg@7"] == pytest.approx(ndcg_score(truth[asked], scores[asked], k=7))


def test_held_out_edges_do_not_reach_training_and_no_slice_sees_its_own_time():
    edges, _ = write_shop()
    edges.user.drop_duplicates().to_csv("n.csv", index=False)  # fixes the nodes' order
    flags = f"{SHOP} --data.source.nodes n.csv --data.source.time day"
    flags += " --data.split.val_from 160 --data.split.test_from 180"
    problem = prepared(flags).problem
    layout = problem.prepared.layout
    time_of = dict(zip(layout.codes().tolist(), layout.edges.time.tolist(), strict=True))
    for view, examples, _ in problem.training_slates(None, np.random.default_rng(0)):
        times = [time_of[code] for code in layout.codes(examples.query[:, examples.y == 1]).tolist()]
        assert layout.edges.time[view.edge_mask].max() < min(times) and max(times) < 160
    fit(flags, "a", 1)
    edges[edges.day < 190].to_csv("e.csv", index=False)
    fit(flags, "b", 1)
    assert same_weights("a/last.ckpt", "b/last.ckpt")


def test_a_slate_with_every_rival_gives_the_full_softmax():
    logits, y = torch.tensor([[2.0], [0.5], [-1.0], [1.0], [3.0]]), torch.tensor([1, 0, 0, 1, 0])
    batch = Batch(
        None, None, None, 5, y, slates=Slates(torch.tensor([0, 0, 0, 1, 1]), torch.tensor([1, 1, 2, 1, 1]), 2)
    )
    binary = torch.nn.functional.binary_cross_entropy_with_logits(logits[:, 0], y.float(), reduction="none")
    softmax = (link_loss(logits, batch) - BINARY_SHARE * binary) / 2
    first, second = torch.tensor([2, 0.5, -1, -1]).log_softmax(0)[0], torch.tensor([1.0, 3]).log_softmax(0)[0]
    assert softmax.tolist() == pytest.approx([-first.item(), 0, 0, -second.item(), 0], abs=1e-6)


@pytest.mark.parametrize("shape", [(30, 50), (50, 30)])
def test_ease_and_item_knn_equal_their_formulas(shape):
    x = (np.random.default_rng(0).random(shape) < 0.2).astype(float)
    history, everyone = recommenders.History(*x.nonzero(), None, shape), np.arange(shape[0])
    inverse = np.linalg.inv(x.T @ x + 1.5 * x.sum() / min(shape) * np.eye(shape[1]))
    cosine = x.T @ x / (np.sqrt(np.outer(x.sum(0), x.sum(0))) + 5) * (1 - np.eye(shape[1]))
    for fitted, expected in (
        (recommenders.ease(history, 1.5), x @ (np.eye(shape[1]) - inverse / inverse.diagonal())),
        (recommenders.item_knn(history, 5), x @ cosine),
    ):
        assert fitted.rows(everyone).numpy() == pytest.approx(expected, abs=1e-4)
        assert fitted.pairs(*np.indices(shape).reshape(2, -1)).numpy() == pytest.approx(expected.ravel(), abs=1e-4)


def test_the_head_reads_item_knn_from_other_users_edges():
    write_shop()
    problem = prepared(f"{SHOP} --data.source.ignore [day]").problem
    affinity = problem.describer(problem.view("val"))
    x = affinity.matrix.toarray()
    scaled, (user, item) = x / np.sqrt(x.sum(0) + SHRINK), np.indices(x.shape).reshape(2, -1)
    expected = (x @ scaled.T * (1 - np.eye(len(x)))) @ scaled
    assert affinity._by_neighbours(user, item)[1] == pytest.approx(expected.ravel(), abs=1e-4)


def test_ease_keeps_the_popular_items_when_both_sides_are_large(monkeypatch):
    monkeypatch.setattr(recommenders, "EASE_SIDE", 10)
    x = np.random.default_rng(0).random((40, 30)) < np.where(np.arange(30) < 10, 0.6, 0.1)
    whole, head = (recommenders.History(*one.nonzero(), None, one.shape) for one in (x, x[:, :10]))
    scores, expected = (recommenders.ease(one, 1).rows(np.arange(40)).numpy() for one in (whole, head))
    assert scores[:, :10] == pytest.approx(expected, abs=1e-4) and abs(scores[:, 10:]).max() < 1e-4


@pytest.mark.parametrize("density", [0.002, 0.3])
def test_sparse_look_ups_equal_dense_ones(density):
    rng = np.random.default_rng(0)
    matrix = ones_at(*(rng.random((60, 900)) < density).nonzero(), (60, 900))
    matrix.data = rng.normal(size=matrix.nnz).astype(np.float32)
    dense, (row, col) = matrix.toarray(), np.indices((60, 900)).reshape(2, -1)
    assert (values_at(matrix, row, col) == dense.ravel()).all()
    third = np.sort(np.where(dense != 0, dense, -np.inf))[:, -3:-2]
    assert (best_in_rows(matrix, 3, matrix.data).toarray() == np.where(dense >= third, dense, 0)).all()


@pytest.mark.parametrize(("spread", "paged"), [(0.5, True), (50, False)])
def test_the_index_keeps_99_percent_of_the_exact_lists(monkeypatch, spread, paged):
    monkeypatch.setattr(index, "INDEXED_FROM", 1000)
    torch.manual_seed(0)
    vectors = torch.randn(80, 48)[torch.randint(80, (8000,))] + spread * torch.randn(8000, 48)
    found, queries = index.Index(vectors, vectors, 10), vectors[:1000]
    scores, members = found.search(queries, Pattern(torch.arange(1001), torch.arange(1000), 8000))
    exact = (queries @ vectors.t()).fill_diagonal_(-torch.inf)
    assert (found.pages is not None) == paged and torch.allclose(scores, exact.gather(1, members), rtol=1e-3)
    assert (members.unsqueeze(2) == exact.topk(10).indices.unsqueeze(1)).any(2).float().mean() >= 0.99


def test_the_index_reads_few_pages_where_a_few_long_vectors_fill_the_lists():
    torch.manual_seed(0)
    vectors, queries = torch.randn(40_000, 16) * torch.randn(40_000, 1).mul(0.6).exp(), torch.randn(2000, 16)
    found = index.Index(queries, vectors, 10)
    members = found.search(queries, Pattern(torch.zeros(2001).long(), torch.zeros(0).long(), 40_000))[1]
    exact = torch.cat([(some @ vectors.t()).topk(10).indices for some in queries.split(250)])
    assert found.pages.reads < 0.05 * len(found.pages.pages)
    assert (members.unsqueeze(2) == exact.unsqueeze(1)).any(2).float().mean() >= 0.99


def test_a_database_counts_repeats_and_predicts_from_the_past_alone():
    orders = write_database()
    printed = cli(f"fit {NEXT} --trainer.max_epochs 2 --run_dir run")
    results = json.loads(Path("run/results.json").read_text())
    last = orders[orders.day > orders.day.max() - pd.Timedelta("20D")]
    assert results["counts"]["test"] == len(last.drop_duplicates(["user", "item"])) and "lacks" not in printed
    assert results["test"]["recall@10"] > 2 * results["baselines"]["popularity"]["recall@10"]
    assert "repeats" in results["baselines"] and lit_gnn.load("run").test() == pytest.approx(results["test"])
    offered = predict(flags="--top_k 3")
    assert len(offered.merge(orders, left_on=["source", "target"], right_on=["user", "item"])) > 0

    then = predict(flags="--top_k 3 --at 2024-05-05")
    write_database(lambda rows: rows.assign(item=rows.item.where(rows.day < "2024-05-05", "i5")))
    pd.testing.assert_frame_equal(then, predict(flags="--top_k 3 --at 2024-05-05"))
    assert not offered.equals(predict(flags="--top_k 3"))


def test_a_querys_partner_is_a_table_or_plain_values():
    write_database()

    def types(column):
        return prepared(NEXT.replace("id, item", f"id, {column}")).problem.prepared.layout.types

    assert types("item as next") == ["users", "items"]
    assert types("paid * 10 as kind") == ["users", "kind"]
    assert "two columns" in fails(f"fit {NEXT.replace('id, item', 'id, item, paid')}")
    assert "Say what to recommend" in fails("fit --config link/database --data.source.path shop")


@pytest.mark.parametrize("directed", [False, True])
def test_a_search_describes_pairs_as_single_questions_do(directed):
    ends = (400 * np.random.default_rng(0).random((1500, 2)) ** 2).astype(int)
    pd.DataFrame(ends, columns=["source", "target"]).to_csv("e.csv", index=False)
    problem = prepared(f"--config link/tables --data.source.edges e.csv --data.source.directed {directed}").problem
    view, pairs = problem.view("val"), torch.cartesian_prod(torch.arange(20), torch.arange(300)).t()
    view.describer = None
    few = problem.describer(view)(pairs[:, ::100])
    assert view.describer._of_all is None
    assert torch.allclose(view.describer(pairs)[::100], few, atol=1e-4) and "_narrow_back" in vars(view.describer)


@pytest.mark.parametrize("density", [0.002, 0.3])
def test_overlaps_equal_dense_products(monkeypatch, density):
    monkeypatch.setattr(overlap, "CACHED_ENTRIES", 2**12)
    rng = np.random.default_rng(0)
    first, second = (ones_at(*(rng.random((60, 900)) < p).nonzero(), (60, 900)) for p in (density / 2, density))
    (a, b), weights = rng.integers(60, size=(2, 400)), rng.random((900, 2))
    expected = (first.toarray()[a] * second.toarray()[b]) @ weights
    assert overlap.overlap(first, a, second, b, weights) == pytest.approx(expected)
