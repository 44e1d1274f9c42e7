"""Several number targets at once, with gaps, and losses of the user's choice."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from kit import EDGES, GRAPHS, NODES, cli, fails, fit, predict, write_tables
from sklearn.metrics import mean_squared_error, r2_score
from test_own_models import one_graph

from lit_gnn.data import FromPyG, GraphData


def write_numbers():
    """Two targets of very different units in each table, with a fifth of each missing."""
    nodes, edges = write_tables()
    graphs, rng = pd.read_csv("g.csv"), np.random.default_rng(0)
    sizes = pd.read_csv("gn.csv").groupby("graph").size()[graphs.graph].to_numpy()
    tables = {"n": (nodes, nodes["size"]), "e": (edges, edges.pop("stars")), "g": (graphs, sizes)}
    for name, (table, signal) in tables.items():
        for column, values in {"small": 0.01 * signal, "large": 5000 - 1000 * signal}.items():
            noise = values.std() * rng.normal(size=len(table)) / 5
            table[column] = np.where(rng.random(len(table)) < 0.2, np.nan, values + noise)
        table.drop(columns=["kind", "label"], errors="ignore").to_csv(f"{name}.csv", index=False)


@pytest.mark.parametrize("task, file", [(NODES, "n.csv"), (EDGES, "e.csv"), (GRAPHS, "g.csv")])
def test_each_level_learns_them_and_scores_as_scikit_learn_does(task, file):
    write_numbers()
    printed = cli(f"fit {task} --data.target [small,large] --data.split.test 0.3 --trainer.max_epochs 40 --run_dir run")
    assert "lacks" not in printed
    results, found = json.loads(Path("run/results.json").read_text()), predict()
    truth, tested = pd.read_csv(file), pd.read_parquet("run/split.parquet").split == "test"
    scores = []
    for name in ("small", "large"):
        rows = tested & truth[name].notna()
        pair = truth[name][rows], found[f"prediction_{name}"][rows]
        assert results["test"][f"rmse:{name}"] == pytest.approx(mean_squared_error(*pair) ** 0.5, rel=1e-4)
        scores.append(r2_score(*pair))
    assert results["test"]["r2"] == pytest.approx(np.mean(scores), abs=1e-4) and min(scores) > 0.5
    assert results["baselines"]["mean"]["r2"] <= 0
    assert "small" in cli(f"inspect {task} --data.target [small,large]")


def test_a_datasets_matrix_of_numbers_is_several_targets():
    graphs = [one_graph(5) for _ in range(30)]
    for number, data in enumerate(graphs):
        data.y = torch.tensor([[number / 2, torch.nan if number % 3 else -number, 1000.0 * number]])
    target = GraphData(FromPyG(graphs)).problem.prepared.target
    assert target.objective == "regression" and [one.name for one in target.numbers] == ["y0", "y1", "y2"]


def test_a_loss_of_ones_own_decides_what_is_predicted():
    write_numbers()
    flags = (
        f"{NODES} --data.target large --data.source.ignore [small,size] --model.head linear --data.label_inputs false"
    )
    fit(f"{flags} --model.loss own_models.pinball", epochs=40)
    truth = pd.read_csv("n.csv").large
    assert 0.8 < (predict(flags="--trust own_models").prediction > truth)[truth.notna()].mean() < 0.98
    huber = fit(
        f"{NODES} --data.target [small,large] --model.loss huber --model.loss_args '{{delta: 0.5}}'", "huber", 20
    )
    assert huber["test"]["r2"] > 0.5
    assert "Did you mean 'huberloss'" in fails(f"fit {flags} --model.loss hubrloss")
