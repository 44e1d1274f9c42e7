"""The shipped configs on real datasets, and downloads from a local server."""

import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from kit import fails, fit, prepared
from torch_geometric import datasets, transforms

from lit_gnn.commands import shipped_configs

BENCHMARKS = [
    name
    for name in shipped_configs()
    if name.split("/")[0] in ("node", "link", "graph")
    and not name.endswith(("tables", "sampled", "database", "molecules", "triples"))
]


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_shipped_config_trains(name, real):
    # The knowledge graph's config names no folder, and a small graph shows as well that it trains.
    edges = f"--data.source.edges {real}/triples/umls" if name == "link/wn18rr" else ""
    fit(f"--config {name} {edges} --trainer.check_val_every_n_epoch 1", epochs=2)
    assert np.isfinite(pd.read_csv("run/metrics.csv").values).all()


@pytest.mark.parametrize(
    "name, metric, floor, counts",
    [
        ("node/cora_gcn", "accuracy", 0.8, [140, 500, 1000]),
        ("node/pubmed_gat", "accuracy", 0.75, [60, 500, 1000]),
        ("link/cora_gcn", "auroc", 0.86, [4488, 263, 527]),
        ("link/hidden_edges", "auroc", 0.86, [4488, 263, 527]),
        ("node/clustering", "r2", 0.1, [1897, 270, 541]),
        ("node/pagerank", "r2", 0.5, [1897, 270, 541]),
        ("graph/proteins_diffpool", "accuracy", 0.65, [891, 111, 111]),
    ],
)
def test_the_recipes_reach_their_scores(name, metric, floor, counts, real):
    results = fit(f"--config configs/{name}.yaml", epochs=None)
    assert results["test"][metric] > floor and list(results["counts"].values()) == counts


@pytest.mark.parametrize("kind", ["public", "full", "random"])
def test_planetoid_equals_pygs(kind, real):
    shutil.copytree(real / "CiteSeer", "copy/CiteSeer", copy_function=shutil.copyfile)
    Path("copy/CiteSeer").chmod(0o755)
    theirs = datasets.Planetoid("copy", "CiteSeer", kind, transform=transforms.NormalizeFeatures())[0]
    data = prepared(f"--config node/cora_gcn --data.source.name citeseer --data.split.kind {kind}").problem
    torch.testing.assert_close(data.view("train").x.to_dense(), theirs.x)
    assert data.view("train").block.edge_index.unique(dim=1).equal(theirs.edge_index.unique(dim=1))
    for stage, count in data.counts().items():
        assert count == theirs[f"{stage}_mask"].sum()
        assert kind == "random" or theirs[f"{stage}_mask"][data.examples(stage).query].all()
    assert data.examples("train").y.bincount().equal(theirs.y[theirs.train_mask].bincount())


def test_tu_features_and_fixed_folds(real):
    assert prepared("--config graph/proteins_diffpool --data.source.name MUTAG").model.network.sizes.edge_features == 4
    assert fit("--config graph/proteins_diffpool --data.source.name MUTAG --model.encoder.layer GINE")["epochs"] == 3
    file = real / "folds/ENZYMES_splits.json"
    data = prepared(f"--config graph/enzymes_best --data.split.file {file} --data.split.fold 3").problem
    assert data.examples("test").query.tolist() == sorted(json.loads(file.read_text())[3]["test"])


def test_the_tables_configs_reach_their_floors(real):
    def tables(name):
        return f"--data.source.nodes {real}/tables/{name}/nodes.csv --data.source.edges {real}/tables/{name}/edges.csv"

    assert fit(f"--config node/tables {tables('facebook')} --data.target page_type", "a", 8)["test"]["accuracy"] > 0.94
    assert fit(f"--config link/tables {tables('facebook')} --model.recall_at null", "b", 2)["test"]["auroc"] > 0.97
    assert fit(f"--config node/tables {tables('chameleon')} --data.target traffic", "c", None)["test"]["r2"] > 0.1


@pytest.mark.parametrize(
    "file, flags",
    [
        ("bitcoin_otc/edges.csv", "--data.target weight --data.source.directed true"),
        ("movielens/ratings.csv", "--data.target rating --data.source.bipartite true"),
    ],
)
def test_edge_labels_beat_a_fitted_bias_model(file, flags, real):
    from sklearn.linear_model import Ridge
    from sklearn.preprocessing import OneHotEncoder

    rmse = fit(f"--config edge/tables --data.source.edges {real}/tables/{file} {flags}", epochs=None)["test"]["rmse"]
    table, part = pd.read_csv(real / "tables" / file), pd.read_parquet("run/split.parquet").split.values
    x, y = OneHotEncoder().fit_transform(table.iloc[:, :2]), table.iloc[:, 2].values
    errors = [
        Ridge(alpha).fit(x[part == "train"], y[part == "train"]).predict(x[part == "test"]) - y[part == "test"]
        for alpha in (1, 3, 10)
    ]
    assert rmse < min(np.sqrt(np.mean(error**2)) for error in errors)


class Mirror(SimpleHTTPRequestHandler):
    fault = None

    def copyfile(self, source, output):
        body = source.read()
        last = self.path.endswith(("graph", "zip"))
        output.write({"cut": body[: len(body) // 2], "junk": b"x" * len(body)}.get(last and self.fault, body))

    def log_message(self, *args):
        pass


@pytest.mark.parametrize(
    "config, name", [("node/cora_gcn", "Cora"), ("graph/proteins_diffpool --data.source.name MUTAG", "MUTAG")]
)
def test_a_download_is_whole_or_leaves_nothing(config, name, real, monkeypatch):
    Path("served").mkdir()
    server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Mirror, directory=Path("served").absolute()))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("LIT_GNN_MIRROR", f"http://127.0.0.1:{server.server_port}")
    monkeypatch.setenv("LIT_GNN_DATA", "datasets")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert "404" in fails(f"fit --config {config}")
    Path("staged", name).mkdir(parents=True)
    for file in (real / name / "raw").iterdir():
        shutil.copyfile(file, Path("served" if name == "Cora" else f"staged/{name}", file.name))
    shutil.make_archive(f"served/{name}", "zip", "staged")
    for fault in ("cut", "junk"):
        monkeypatch.setattr(Mirror, "fault", fault)
        assert name in fails(f"fit --config {config}") and not list(Path("datasets").iterdir())
    monkeypatch.setattr(Mirror, "fault", None)
    first = fit(f"--config {config}")
    server.shutdown()
    server.server_close()
    assert fit(f"--config {config}", "offline")["test"] == first["test"]
