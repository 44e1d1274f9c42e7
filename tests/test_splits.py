"""Splits, negatives and the table of what combines."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from kit import EDGES, LINKS, NODES, TASKS, TESTS, cli, fails, fit, prepared, write_tables

import lit_gnn
from lit_gnn.data.problems.labels.negatives import NegativeSampler
from lit_gnn.errors import UserError

TIMED = "--data.source.time day"


def pairs(index):
    return [frozenset(pair) for pair in index.T.tolist()]


def messages(data, stage):
    return set(pairs(data.view(stage).block.edge_index))


def positives(data, stage):
    return set(pairs(data.prepared.layout.edges.index[:, data.prepared.parts.items(stage)]))


@pytest.mark.parametrize("seed", range(3))
def test_links_are_in_one_part_and_held_out_negatives_are_distinct_non_edges(seed):
    _, edges = write_tables(seed=seed)
    pd.concat([edges, edges.rename(columns={"source": "target", "target": "source"})[:50], edges[:50]]).to_csv(
        "e.csv", index=False
    )
    data = prepared(f"{LINKS} --seed_everything {seed}").problem
    parts = [positives(data, stage) for stage in ("train", "val", "test")]
    assert sum(map(len, parts)) == len(set.union(*parts)) == len(edges)
    assert all(messages(data, stage) == parts[0] for stage in ("train", "val", "test"))
    drawn = [
        pair for stage in ("val", "test") for pair in pairs(data.examples(stage).query[:, data.examples(stage).y == 0])
    ]
    assert len(drawn) == len(set(drawn)) == len(parts[1]) + len(parts[2])
    assert all(len(pair) == 2 for pair in drawn) and not set(drawn) & set.union(*parts)


def test_training_negatives_are_fresh_exact_and_avoid_training_edges_only():
    write_tables()
    data = prepared(f"{LINKS} --data.train_negatives 3").problem
    rows = data.prepared.parts.items("train")
    first, second = (data.supervise(rows, np.random.default_rng(epoch)) for epoch in range(2))
    drawn = pairs(first.query[:, first.y == 0])
    assert len(drawn) == 3 * len(rows) and all(len(pair) == 2 for pair in drawn) and not first.query.equal(second.query)
    assert not set(drawn) & positives(data, "train") and set(drawn) & positives(data, "test")
    assert first.weight[first.y == 1].sum() == pytest.approx(0.5) and first.weight.sum() == pytest.approx(1)


def test_negatives_on_a_nearly_complete_graph():
    every = torch.combinations(torch.arange(30)).T
    nodes, rng = slice(0, 30), np.random.default_rng(0)
    sampler = NegativeSampler(every[:, 5:], torch.arange(30), 30, False, nodes, nodes, None)
    assert set(pairs(sampler.uniform(5, rng, distinct=True))) == set(pairs(every[:, :5]))
    assert set(pairs(sampler.sharing(every[:, 5:], 1, rng))) <= set(pairs(every[:, :5]))
    with pytest.raises(UserError, match="too dense"):
        sampler.uniform(6, rng, distinct=True)


def test_shared_negatives_keep_one_end():
    write_tables()
    examples = prepared(f"{LINKS} --data.negatives shared --data.held_out_negatives 4").problem.examples("test")
    own = examples.query[:, examples.y == 1].repeat_interleave(4, 1)
    assert (examples.query[0, examples.y == 0] == own).any(0).all()


def test_progressive_reveals_stage_by_stage():
    _, edges = write_tables()
    data = prepared(f"{LINKS} --data.split.kind progressive").problem
    train, val, test = (positives(data, stage) for stage in ("train", "val", "test"))
    base = messages(data, "train")
    assert len(base | train | val | test) == len(base) + len(train) + len(val) + len(test) == len(edges)
    assert (messages(data, "val"), messages(data, "test")) == (base | train, base | train | val)


def test_inductive_link_parts_share_no_node():
    write_tables(600)
    data = prepared(f"{LINKS} --data.split.kind inductive").problem
    stages = ("train", "val", "test")
    nodes = [set(data.examples(s).query.flatten().tolist()).union(*messages(data, s)) for s in stages]
    assert sum(map(len, nodes)) == len(set.union(*nodes))
    assert not any(messages(data, stage) & positives(data, stage) for stage in stages)


@pytest.mark.parametrize("kind, seen", [("inductive", [{0}, {1}, {2}]), ("attach", [{0}, {0, 1}, {0, 1, 2}])])
def test_node_splits_show_each_stage_its_own_edges(kind, seen):
    write_tables(600)
    data = prepared(f"{NODES} --data.split.kind {kind}").problem
    for stage, parts in zip(("train", "val", "test"), seen, strict=True):
        assert set(data.prepared.parts.part[data.view(stage).block.edge_index].flatten().tolist()) == parts


@pytest.mark.parametrize("task", [LINKS, EDGES])
def test_time_splits_keep_every_row_in_order(task):
    _, edges = write_tables()
    pd.concat([edges, edges[:80].assign(day=range(920, 1000))]).to_csv("e.csv", index=False)
    data = prepared(f"{task} {TIMED}").problem
    time, part = data.prepared.layout.edges.time, data.prepared.parts.part
    assert len(time) == len(edges) + 80
    assert time[part == 0].max() < time[part == 1].min() <= time[part == 1].max() < time[part == 2].min()
    assert bool(positives(data, "test") & positives(data, "train")) == (task == EDGES)  # a known link is no new link


def test_a_pairs_rows_stay_together():
    _, edges = write_tables()
    pd.concat([edges, edges.rename(columns={"source": "target", "target": "source"})]).to_csv("e.csv", index=False)
    data = prepared(EDGES).problem
    assert sum(data.counts().values()) == 2 * len(edges) and not positives(data, "train") & positives(data, "test")


def test_rare_classes_reach_every_part_and_the_split_has_its_own_seed():
    nodes, _ = write_tables()
    nodes.loc[:2, "kind"], nodes.loc[3:20, "kind"] = "rare", None
    nodes.to_csv("n.csv", index=False)
    runs = ["--seed_everything 1", "--seed_everything 2 --data.split.seed 1", "--seed_everything 2"]
    first, pinned, other = (prepared(f"{NODES} {flags}").problem for flags in runs)
    assert sorted(first.prepared.parts.part[:3].tolist()) == [0, 1, 2] and sum(first.counts().values()) == 132
    assert first.prepared.parts.part.equal(pinned.prepared.parts.part)
    assert not first.prepared.parts.part.equal(other.prepared.parts.part)


def combinations():
    """The table in the docs: a row for each split or head, a column for each task."""
    text = (TESTS.parent / "docs/splits.md").read_text()
    rows = re.findall(r"^\| (split|head) `(\w+)` *\|(.*)\|$", text, re.MULTILINE)
    assert len(rows) > 15
    return [
        (axis, name, task, cell.strip())
        for axis, name, cells in rows
        for task, cell in zip(TASKS, cells.split("|"), strict=True)
    ]


@pytest.mark.parametrize("axis, name, task, verdict", combinations())
def test_the_documented_combinations_run_and_the_rest_are_refused(axis, name, task, verdict):
    write_tables(300)
    flags = f"{TASKS[task]} --{'data.split.kind' if axis == 'split' else 'model.head'} {name}"
    flags += " --model.recall_at null" * (task == "link") + " --model.encoder.jump false" * (name == "Conv")
    flags += f" {TIMED}" * (name == "time" and task != "graph")
    if name in ("public", "full"):
        file = {"node": "n.csv", "graph": "g.csv"}.get(task, "e.csv")
        table = pd.read_csv(file)
        table.assign(split=np.resize(["train", "train", "val", "test", "train"], len(table))).to_csv(file, index=False)
    if verdict == "no":
        assert name.lower() in fails(f"fit {flags} --run_dir run").lower()
        return
    first = fit(flags, epochs=1)
    assert min(first["counts"].values()) > 0 and all(map(np.isfinite, first["test"].values()))
    assert lit_gnn.load("run").test() == first["test"]
    if axis == "split":  # another run obeys this one's file, negatives included
        timed = f" {TIMED}" * (name == "time")
        fit(f"{TASKS[task]}{timed} --data.split.file run/split.parquet --seed_everything 9", "again", epochs=1)
        pd.testing.assert_frame_equal(pd.read_parquet("again/split.parquet"), pd.read_parquet("run/split.parquet"))


@pytest.mark.parametrize("flags, vals", [("", 9), ("--data.split.val 0.3", 27)])
def test_a_split_column_without_validation_keeps_its_test_part(flags, vals):
    nodes, _ = write_tables()
    nodes.assign(split=np.where(nodes.index < 90, "train", "test")).to_csv("n.csv", index=False)
    data = prepared(f"{NODES} {flags}").problem
    assert data.examples("test").query.tolist() == list(range(90, 150))
    assert data.counts() == {"train": 90 - vals, "val": vals, "test": 60}
    assert "its own split" in fails(f"fit {NODES} --data.split.test 0.3")
    assert "replaces the data's own" in cli(f"inspect {NODES} --data.split.test 0.3 --data.split.kind random")


@pytest.mark.parametrize("task", ["link", "edge"])
def test_a_directed_table_that_lists_each_edge_both_ways_is_refused(task):
    _, edges = write_tables()
    reverse = edges.assign(source=edges.target, target=edges.source)
    pd.concat([edges, reverse]).to_csv("e.csv", index=False)
    assert "stands reversed" in fails(f"fit {TASKS[task]} --data.source.directed true")
    pd.concat([edges, reverse.assign(stars=-edges.stars)]).to_csv("e.csv", index=False)
    assert sum(prepared(f"{TASKS['edge']} --data.source.directed true").problem.counts().values()) == 2 * len(edges)
