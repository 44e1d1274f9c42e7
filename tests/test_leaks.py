"""One property over every task and split: what is hidden from training cannot change what it learns.

Under a time split a held-out edge's label is an input of later edges; test_time.py has that split's further property.
"""

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from kit import EDGES, LINKS, NODES, TASKS, fails, fit, predict, prepared, same_weights, weights, write_tables

from lit_gnn.data.problems.splitting import visible
from lit_gnn.schema import derive_seed

KINDS = {
    "node": ["random", "public", "full", "folds", "inductive", "attach", "time"],
    "link": ["random", "public", "progressive", "inductive", "time"],
    "edge": ["random", "public", "inductive", "time"],
    "graph": ["random", "public", "folds"],
}
CASES = [(task, kind, "") for task, kinds in KINDS.items() for kind in kinds]
CASES += [(task, "random", "--data.loader sampled --data.fanout [3,3]") for task in ("node", "link", "edge")]
CASES += [("node", "attach", "--model.consistency 1"), ("link", "random", "--model.head dot --data.structure true")]
for whole_graph in ("--model.encoder.norm batch", "--model.encoder.virtual_node true"):
    CASES += [("node", "attach", whole_graph), ("link", "inductive", whole_graph), ("graph", "random", whole_graph)]
OWN = ("--model.encoder own_models.Normed", "--data.transform own_models.add_neighbour_sum")
CASES += [
    (task, kind, own) for own in OWN for task, kind in [("node", "attach"), ("link", "random"), ("graph", "random")]
]
CASES += [("node", "attach", "--model.encoder.layer own_models.MaxDifference --data.loader sampled")]
LABELS = {"node": ("n.csv", "kind"), "edge": ("e.csv", "stars"), "graph": ("g.csv", "label")}


def first_run(task, kind, extra):
    """Fits once, and returns the flags of a run with that very split."""
    write_tables(300)
    if kind in ("public", "full"):
        file = LABELS.get(task, ["e.csv"])[0]
        table = pd.read_csv(file)
        table.assign(split=np.resize(["train", "train", "val", "test", "train"], len(table))).to_csv(file, index=False)
    flags = (
        f"{TASKS[task]} {extra} "
        + "--data.source.time day " * (kind == "time")
        + "--model.recall_at null " * (task == "link")
    )
    fit(f"{flags} --data.split.kind {kind}", "first")
    return f"{flags} --data.split.file first/split.parquet", pd.read_parquet("first/split.parquet")


def alter_labels(task, split, parts):
    file, column = LABELS[task]
    table, rows = pd.read_csv(file), split.part.isin(parts).values
    table.loc[rows, column] = -3 * table[column][rows] if task == "edge" else np.roll(table[column][rows].values, 1)
    assert not table.equals(pd.read_csv(file))
    table.to_csv(file, index=False)


def alter_hidden(task, kind, split):
    """Changes every label, feature and edge that the split hides from training."""
    rng, held = np.random.default_rng(1), split[split.part.isin(["val", "test"])]
    if task != "link":
        alter_labels(task, split, ["val", "test"])
    node_file, edge_file = ("gn.csv", "ge.csv") if task == "graph" else ("n.csv", "e.csv")
    nodes, edges = pd.read_csv(node_file), pd.read_csv(edge_file)
    if task == "graph":
        nodes.loc[nodes.graph.isin(held.graph), "mass"] *= 50
        edges = edges[~edges.graph.isin(held.graph) | (rng.random(len(edges)) < 0.5)]
    elif task == "node" and kind in ("inductive", "attach", "time"):
        nodes.loc[nodes.id.isin(held.id), ["size", "colour"]] = 99.0, "green"
        hidden = edges.source.isin(held.id) | edges.target.isin(held.id)
        edges.loc[hidden, "stars"] = 77.0
        edges = edges if kind == "time" else edges[~hidden | (rng.random(len(edges)) < 0.5)]
    elif task != "node":
        hidden = edges.set_index(["source", "target"]).index.isin(held.set_index(["source", "target"]).index)
        edges.loc[hidden, "stars"] += 50
        if kind == "inductive":
            nodes.loc[nodes.id.isin([*held.source, *held.target]), "size"] = 99.0
        edges = edges[~hidden | (rng.random(len(edges)) < 0.6)]
    nodes.to_csv(node_file, index=False)
    edges.to_csv(edge_file, index=False)


def last_weights_hold(task, kind, extra=""):
    flags, split = first_run(task, kind, extra)
    alter_hidden(task, kind, split)
    fit(flags, "second")
    return same_weights("first/last.ckpt", "second/last.ckpt")


@pytest.mark.parametrize("task, kind, extra", CASES)
def test_what_is_hidden_cannot_change_the_last_weights(task, kind, extra):
    assert last_weights_hold(task, kind, extra)


@pytest.mark.parametrize(
    "task, kind, extra", [case for case in CASES if case[0] != "link" and case[:2] != ("edge", "time")]
)
def test_test_labels_change_neither_the_best_weights_nor_any_prediction(task, kind, extra):
    flags, split = first_run(task, kind, extra)
    before = predict("first", "--trust own_models")
    alter_labels(task, split, ["test"])
    fit(flags, "second")
    assert same_weights("first/best.ckpt", "second/best.ckpt") and predict("second", "--trust own_models").equals(
        before
    )


@pytest.mark.parametrize(
    "task, kind, rule, leak",
    [
        ("link", "random", "edges_known", lambda parts, stage: torch.ones_like(parts.scored)),
        ("edge", "random", "edges_seen", lambda parts, stage: torch.ones_like(parts.scored)),
        ("node", "random", "labels_seen", lambda parts, stage: parts.scored),
        ("node", "attach", "nodes_seen", lambda parts, stage: None),
    ],
)
def test_a_planted_leak_is_caught(task, kind, rule, leak, monkeypatch):
    monkeypatch.setattr(visible, rule, leak)
    assert not last_weights_hold(task, kind)


def first_epochs_order(data):
    rows = data.examples("train").rows
    return rows[np.random.default_rng(derive_seed(data.seed, 0)).permutation(len(rows))]


@pytest.mark.parametrize("flags", [NODES, EDGES, f"{EDGES} --data.source.directed true"])
def test_a_supervised_label_is_hidden_from_its_own_step(flags):
    write_tables()
    run = prepared(flags)
    model, y = run.model.eval(), run.problem.prepared.y
    before = list(run.data.train_dataloader())
    row = first_epochs_order(run.problem)[0]
    y[row] = y[row] + 40 if y.is_floating_point() else (y[row] + 1) % 3
    run.problem._views.clear()
    after = list(run.data.train_dataloader())
    assert before[0].y[0] != after[0].y[0]
    assert model(before[0]).equal(model(after[0])) and not model(before[1]).equal(model(after[1]))


@pytest.mark.parametrize("loader", ["full", "sampled"])
def test_a_hidden_link_leaves_messages_degrees_and_paths(loader):
    write_tables()
    run = prepared(f"{LINKS} --data.loader {loader}")
    data = run.problem
    batch, rows = next(iter(run.data.train_dataloader())), first_epochs_order(data)
    hidden = rows[: int(batch.y.sum())]
    index = data.prepared.layout.edges.index
    graph = nx.empty_graph(150)
    graph.add_edges_from(index[:, rows[~torch.isin(rows, hidden)]].T.tolist())
    assert len(data.view_without("train", hidden).block.edges.pattern.col) == 2 * graph.number_of_edges()
    for (u, v), features in zip(index[:, hidden].T.tolist(), batch.item_x, strict=False):
        assert (2 * features[:2]).expm1().round().tolist() == sorted([graph.degree[u], graph.degree[v]])
        assert features[4].expm1().round() == len(list(nx.common_neighbors(graph, u, v)))


def test_a_target_is_never_a_weight():
    write_tables()
    assert "also the edge weight" in fails(f"fit {EDGES} --data.source.weight stars".replace("stars", "day"))


def test_pretraining_is_refused_if_it_saw_what_is_held_out():
    write_tables()
    plain = "--model.encoder.hidden_channels [8] --data.source.ignore [stars,day]"
    node, link = (
        f"--config node/example --data.source Tables {NODES.partition('tables ')[2]} {plain}",
        f"{LINKS} {plain}",
    )
    fit(node, "node")
    assert "labels of" in fails(f"fit {node} --model.pretrained node/best.ckpt --seed_everything 1")
    assert "edges that this split holds out" in fails(f"fit {link} --model.pretrained node/best.ckpt")
    fit(link, "link")
    assert "edges that this split holds out" in fails(
        f"fit {link} --model.pretrained link/best.ckpt --seed_everything 1"
    )
    assert "read the target 'kind'" in fails(f"fit {node} --model.pretrained link/best.ckpt")
    fit(f"{link} --data.source.ignore [stars,day,kind]", "blind")
    assert "differs" in fails(f"fit {node} --model.pretrained blind/best.ckpt --model.encoder.hidden_channels [9]")
    fit(f"{node} --model.pretrained blind/best.ckpt --model.freeze true", "frozen")
    name = "network.encoder.layers.0.lin.weight"
    assert weights("frozen/last.ckpt")[name].equal(weights("blind/best.ckpt")[name])


def test_a_frozen_encoder_keeps_its_batch_statistics():
    flags = "--config node/example --model.encoder.norm batch"
    fit(flags, "first")
    fit(f"{flags} --model.pretrained first --model.freeze true", "frozen")
    before, after = weights("first/best.ckpt"), weights("frozen/last.ckpt")
    assert all(before[name].equal(after[name]) for name in before if name.startswith("network.encoder."))
