"""Whole graphs: pooling, the virtual node and DiffPool."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from kit import GRAPHS, cli, fails, fit, predict, prepared, write_tables
from test_layers import assert_same, graph
from torch_geometric import nn as pyg
from torch_geometric.data import Data

import lit_gnn
from lit_gnn.data import IsomorphicPairs
from lit_gnn.nn.diffpool import dense_diff_pool, sparse_diff_pool
from lit_gnn.nn.pooling import pool
from lit_gnn.sparse import Pattern, Sparse, offsets


def members(*sizes, device="cpu"):
    return Sparse(Pattern(offsets(torch.tensor(sizes)), torch.arange(sum(sizes)), sum(sizes))).to(device)


@pytest.mark.parametrize("directed, weighted", [(False, False), (True, True)])
def test_diffpool_equals_pygs_on_one_graph(directed, weighted, device):
    block, x = graph(directed, weighted, device)
    x.requires_grad_()
    logits = torch.randn(len(x), 5, device=device, requires_grad=True)
    dense = block.edges.to_dense()

    def flat(level):
        return torch.cat([level[0].flatten(), level[1].flatten(), 1e4 * level[2].flatten(), level[3].flatten()])

    for ours in (
        sparse_diff_pool(x, block.edges, logits, members(len(x), device=device)),
        dense_diff_pool(x[None], dense[None], logits[None]),
    ):
        assert_same(flat(ours), flat(pyg.dense_diff_pool(x, dense, logits)), [x, logits], [x, logits])


@pytest.mark.parametrize(
    "name, theirs", [("sum", pyg.global_add_pool), ("mean", pyg.global_mean_pool), ("max", pyg.global_max_pool)]
)
def test_flat_pooling_equals_pygs(name, theirs):
    z, graphs = torch.randn(10, 3, requires_grad=True), members(1, 4, 5)
    assert_same(pool(z, graphs, name), theirs(z, graphs.pattern.row), [z], [z])


HEADS = ["sum", "mean", "max", "pool", "diffpool --model.head.clusters [3,2]", "sum --model.encoder.virtual_node true"]


@pytest.mark.parametrize("head", HEADS)
def test_a_prediction_depends_on_neither_the_batch_nor_the_node_order(head):
    write_tables()
    fit(f"{GRAPHS} --model.head {head}")
    together = predict()
    assert len(together) == 60  # one has a single node, and one has no edges
    pd.read_csv("gn.csv").sample(frac=1, random_state=0).to_csv("gn.csv", index=False)
    pd.testing.assert_frame_equal(predict(flags="--data.batch_size 1"), together, atol=1e-5)


def test_auxiliary_losses_are_per_graph_and_logged_apart():
    write_tables()
    flags = f"{GRAPHS} --model.head diffpool --model.head.clusters [3,2]"
    run = prepared(flags)
    model, data = run.model.eval(), run.data.batcher
    examples, view = run.problem.examples("train")[:4], run.problem.view("train")
    together = model.losses(next(data.exact_batches(view, examples)))
    for number in range(4):
        alone = model.losses(next(data.exact_batches(view, examples[number : number + 1])))
        for name in ("loss", "link_loss", "entropy_loss"):
            torch.testing.assert_close(alone[name][0], together[name][number], atol=1e-5, rtol=1e-4)
    fit(flags)
    assert {"train/link_loss", "train/entropy_loss"} < set(pd.read_csv("run/metrics.csv"))
    cli("predict --ckpt_path run/best.ckpt --clusters c.csv --embeddings z.csv")
    clusters = pd.read_csv("c.csv")
    assert clusters[["graph", "id"]].equals(pd.read_csv("gn.csv")[["graph", "id"]]) and clusters.cluster.max() < 3
    assert pd.read_csv("z.csv").shape == (60, 65)


def test_hierarchical_pooling_separates_what_a_sum_cannot():
    data = [torch.tensor([[-1.0], [-2], [0], [1], [2]]) * (10 if g % 2 else 1) for g in range(40)]
    path = torch.tensor([[0, 1, 1, 2, 2, 3, 3, 4], [1, 0, 2, 1, 3, 2, 4, 3]])
    graphs = [Data(x=x, edge_index=path, y=torch.tensor([g % 2])) for g, x in enumerate(data)]
    options = {"model.encoder.hidden_channels": [], "model.lr": 0.01, "trainer.max_epochs": 40, "report": False}
    pooled = lit_gnn.fit("graph/proteins_diffpool", data=graphs, options=options)
    summed = lit_gnn.fit("graph/proteins_diffpool", data=graphs, options=options | {"model.head": "sum"})
    assert (pooled.results["test"]["accuracy"], summed.results["test"]["accuracy"]) == (1, 0.5)


def test_one_huge_graph_among_small_ones_costs_no_padding():
    write_tables()
    huge = pd.DataFrame({"graph": "g0", "id": [f"v{v}" for v in range(1, 20_000)], "mass": 0.0})
    huge.to_csv("gn.csv", mode="a", header=False, index=False)
    huge.assign(mass="v0").to_csv("ge.csv", mode="a", header=False, index=False)
    run = prepared(f"{GRAPHS} --model.head diffpool --model.head.clusters [8]")
    batch = next(run.data.batcher.exact_batches(run.problem.view("train"), run.problem.examples_of(torch.arange(60))))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
        run.model.losses(batch)
    assert 20_000 < max(saved) < 21_000 * 300


def test_targets_of_every_kind_and_unlabelled_graphs():
    write_tables()
    table = pd.read_csv("g.csv").iloc[:-1]
    ring = (table.label == "ring") * 1.0
    table.assign(label=ring + np.arange(59) / 100).to_csv("g.csv", index=False)
    assert fit(GRAPHS, epochs=40)["test"]["r2"] > 0.3 and len(predict()) == 60
    table.assign(a=ring.mask(np.arange(59) % 7 == 0), b=1 - ring).drop(columns="label").to_csv("g.csv", index=False)
    assert fit(f"{GRAPHS} --data.target [a,b]", "multi", epochs=20)["test"]["auroc"] > 0.9
    assert list(predict("multi")) == ["graph", "prediction", "p_a", "p_b"]


def test_folds_cover_every_graph_once():
    write_tables()
    parts = [
        prepared(f"{GRAPHS} --data.split.kind folds --data.split.folds 4 --data.split.fold {f}").problem.prepared
        for f in range(4)
    ]
    assert torch.cat([p.parts.items("test") for p in parts]).sort().values.tolist() == list(range(60))
    assert all(abs(p.y[p.parts.items("test")].float().mean() - 0.5) < 0.04 for p in parts)
    assert "not one of 4 folds" in fails(
        f"fit {GRAPHS} --data.split.kind folds --data.split.folds 4 --data.split.fold 4"
    )


def test_isomorphism_labels_are_true_and_beat_a_constant():
    source = IsomorphicPairs(pairs=40).graph
    whole = nx.empty_graph(source.num_nodes)
    whole.add_edges_from(source.edge_index.T.tolist())
    kept_degrees = 0
    for number, label in enumerate(source.graphs.y.tolist()):
        first, second = (whole.subgraph(range(start, start + 12)) for start in (24 * number, 24 * number + 12))
        assert nx.is_isomorphic(first, second) == label
        kept_degrees += not label and nx.degree_histogram(first) == nx.degree_histogram(second)
    assert kept_degrees >= 5
    assert fit("--config graph/isomorphism --data.source.pairs 300", epochs=15)["test"]["accuracy"] > 0.8
