"""--model.pretrained on the same task and target, with data that has grown."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
from kit import NODES, TASKS, cli, fails, fit, predict, weights, write_tables

BARELY = "--model.pretrained first --model.lr 1e-9 --model.weight_decay 0 --trainer.max_epochs 1 --report false"


def start(flags):
    return cli(f"fit {flags} {BARELY} --run_dir second")


def assert_same_head():
    first, second = (
        {k: v for k, v in weights(f"{run}/best.ckpt").items() if ".head." in k} for run in ("first", "second")
    )
    assert first
    torch.testing.assert_close(second, first, atol=1e-6, rtol=0)


@pytest.mark.parametrize("task", TASKS)
def test_next_weeks_data_starts_from_the_whole_model_and_tests_on_nothing_learnt(task):
    write_tables()
    whole = {name: pd.read_csv(name) for name in ("n.csv", "e.csv", "g.csv")}
    whole["e.csv"][:600].to_csv("e.csv", index=False)
    whole["n.csv"].assign(kind=whole["n.csv"].kind[:120]).to_csv("n.csv", index=False)
    whole["g.csv"].assign(label=whole["g.csv"].label[:45]).to_csv("g.csv", index=False)
    before = fit(TASKS[task], "first")["counts"]
    for name, table in whole.items():
        table.to_csv(name, index=False)
    assert "The whole model starts from" in start(TASKS[task])
    assert_same_head()
    after = json.loads(Path("second/results.json").read_text())["counts"]
    assert after["train"] > before["train"] and after["test"] >= before["test"]
    first, second = (pd.read_parquet(f"{run}/split.parquet") for run in ("first", "second"))
    names = [name for name in ("id", "graph", "source", "target") if name in first]
    both = first.query("split == 'train'").merge(second, on=names)
    assert len(both) >= before["train"] and not both.split_y.isin(["val", "test"]).any()


@pytest.mark.parametrize("task", ["node", "edge"])
def test_under_a_time_split_later_data_may_repeat_nodes_and_pairs_but_earlier_data_is_refused(task):
    nodes, edges = write_tables()
    nodes["day"] = nodes.index * 1000 // len(nodes)
    edges = pd.concat([edges, edges.assign(day=(edges.day + 100) % 1000)])

    def export(day):
        known = nodes[nodes.day < day] if task == "node" else nodes.drop(columns="day")
        known.to_csv("n.csv", index=False)
        edges[edges.source.isin(known.id) & edges.target.isin(known.id) & (edges.day < day)].to_csv(
            "e.csv", index=False
        )

    flags = f"{TASKS[task]} --data.source.time day"
    export(900)
    fit(flags, "first", epochs=1)
    export(700)
    assert "holds out" in fails(f"fit {flags} {BARELY}")
    export(950)
    assert "The whole model starts from" in start(flags)
    assert_same_head()


@pytest.mark.parametrize("change", ["a class is missing", "the rarer class changes", "the numbers grow"])
def test_the_heads_outputs_keep_their_meaning(change):
    nodes, _ = write_tables()
    early = nodes.index < 60
    if change == "a class is missing":
        old, new = nodes.kind, nodes.kind.where(nodes.kind != "ant")
    elif change == "the rarer class changes":
        old = nodes.kind.eq("ant").map({True: "yes", False: "no"}).where(early)
        new = old.fillna("yes")
    else:
        old, new = nodes.noise.where(early), nodes.noise.where(early, nodes.noise * 3 + 50)
    flags = f"{NODES} --model.head linear --data.label_inputs false"
    nodes.assign(kind=old).to_csv("n.csv", index=False)
    fit(flags, "first")
    nodes.assign(kind=new).to_csv("n.csv", index=False)
    assert "The whole model starts from" in start(flags)
    first, second = predict("first"), predict("second")
    if change == "the numbers grow":
        assert second.prediction.tolist() == pytest.approx(first.prediction.tolist(), abs=1e-4)
    else:  # each run fits its own temperature, which keeps the order
        assert list(first) == list(second)
        assert first.filter(like="p_").idxmax(axis=1).equals(second.filter(like="p_").idxmax(axis=1))


def test_a_new_class_starts_the_encoder_alone_and_says_so():
    nodes, _ = write_tables()
    flags = f"{NODES} --model.head linear --data.label_inputs false"
    split = pd.Series(["train", "train", "train", "val", "test"] * 30)
    nodes.assign(split=split, kind=nodes.kind.replace("cat", "bee")).to_csv("n.csv", index=False)
    fit(flags, "first")
    nodes.assign(split=split).to_csv("n.csv", index=False)
    assert "The head starts afresh" in start(flags)
