"""Run folders that lit-gnn 0.1.0 wrote, with its predictions. Their configs name the tables beside them."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from kit import TESTS, cli, fit

import lit_gnn

STORED = TESTS / "stored/format_1"
RUNS = sorted(path.parent.name for path in STORED.glob("*/best.ckpt"))
ASKED = {"link": "--top_k 3", "bipartite_link": "--top_k 3", "time_link": "--pairs pairs.csv"}


@pytest.fixture(autouse=True)
def stored_runs(scratch):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)


# Their items saw later edges then, and see only their own past now.
SEE_LESS_NOW = ["time_edge", "time_node"]


@pytest.mark.parametrize("run", [run for run in RUNS if run not in ["example", *SEE_LESS_NOW]])
def test_it_predicts_the_same(run):
    cli(f"predict --ckpt_path {run} --output now.csv {ASKED.get(run, '')}")
    then = pd.read_csv(f"{run}/predictions.csv")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv")[then.columns], then, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("run", SEE_LESS_NOW)
def test_a_time_split_keeps_its_items_weights_and_parts(run):
    cli(f"predict --ckpt_path {run} --output now.csv")
    then, now = pd.read_csv(f"{run}/predictions.csv"), pd.read_csv("now.csv")
    assert list(now) == list(then) and now.iloc[:, 0].equals(then.iloc[:, 0])
    assert now.iloc[:, -1].corr(then.iloc[:, -1]) > 0.6
    printed = cli(f"test --ckpt_path {run}")
    counts = json.loads(Path(run, "results.json").read_text())["counts"]
    assert all(re.search(rf"{stage} +\d+ +{count}\n", printed) for stage, count in counts.items())


@pytest.mark.parametrize("run", [run for run in RUNS if run not in SEE_LESS_NOW])
def test_it_scores_the_same(run):
    then = json.loads(Path(run, "results.json").read_text())["test"]
    now = lit_gnn.load(run).test()
    assert {name: now[name] for name in then} == pytest.approx(then, rel=1e-4)


@pytest.mark.parametrize("run", RUNS)
def test_it_goes_on_and_runs_again(run):
    epochs = len(pd.read_csv(f"{run}/metrics.csv")) if run != "example" else 10
    cli(f"fit --ckpt_path {run}/last.ckpt --trainer.max_epochs {epochs + 2} --report false")
    assert len(pd.read_csv(f"{run}/metrics.csv")) > epochs
    assert fit(f"--config {run}/config.yaml", "again", epochs=1)["epochs"] == 1
