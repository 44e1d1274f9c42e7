"""Baselines against scikit-learn, networkx and closed forms, computed from split.parquet alone."""

from pathlib import Path
from tempfile import mkdtemp

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from test_report import fit as fit_tables

from lit_gnn.baselines.labels_only import DECAYS, MAX_STEPS, SHRINKAGES
from lit_gnn.reports import report


@pytest.fixture
def fit(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "plots_for", lambda found: {})

    def run(config, *flags, **tables):
        folder = Path(mkdtemp(dir=tmp_path))
        results, page = fit_tables(folder, config, *flags, **tables)
        assert "lacks" not in page
        return results, pd.read_parquet(folder / "run/split.parquet")

    return run


def communities():
    rng, graph = np.random.default_rng(0), nx.planted_partition_graph(3, 100, 0.05, 0.012, seed=0)
    nodes = pd.DataFrame({"id": range(300), "kind": np.repeat(list("abc"), 100)})
    nodes[["u", "v", "w"]] = np.eye(3).repeat(100, 0) + rng.standard_normal((300, 3))
    nodes["split"] = rng.choice(["train", "val", "test"], 300)
    return graph, nodes, nx.to_pandas_edgelist(graph)


def test_node_baselines(fit):
    graph, nodes, edges = communities()
    found = fit("node/tables", "--data.target", "kind", nodes=nodes, edges=edges)[0]["baselines"]
    train, val, test = (nodes[nodes.split == part] for part in ("train", "val", "test"))
    assert found["majority"]["accuracy"] == pytest.approx((test.kind == train.kind.mode()[0]).mean())

    linear = LogisticRegression().fit(train[["u", "v", "w"]], train.kind)
    auroc = metrics.roc_auc_score(test.kind, linear.predict_proba(test[["u", "v", "w"]]), multi_class="ovr")
    assert found["features_only"]["auroc"] == pytest.approx(auroc, abs=0.04)

    step = np.diag([degree > 0 for _, degree in graph.degree]) - nx.normalized_laplacian_matrix(graph).toarray()
    seeds = pd.get_dummies(nodes.kind).to_numpy(float) * (nodes.split == "train").to_numpy()[:, None]
    walks = [np.linalg.matrix_power(step, k + 1) @ seeds for k in range(MAX_STEPS)]
    spreads = (sum(decay**k * walk for k, walk in enumerate(walks)) + 1e-15 * seeds.sum(0) for decay in DECAYS)
    right = [np.array(list("abc"))[spread.argmax(1)] == nodes.kind for spread in spreads]
    best = max(right, key=lambda one: one[val.index].mean())
    assert found["label_propagation"]["accuracy"] == pytest.approx(best[test.index].mean())


def test_no_baseline_learns_from_test_labels(fit):
    _, nodes, edges = communities()
    nodes = nodes.assign(kind=np.where(nodes.kind == "a", "yes", "no"))
    flipped = nodes.assign(kind=nodes.kind.mask(nodes.split == "test", nodes.kind.map({"yes": "no", "no": "yes"})))
    first, second = (fit("node/tables", "--data.target", "kind", nodes=n, edges=edges)[0] for n in (nodes, flipped))
    assert len(first["baselines"]) == 3
    for name, scores in first["baselines"].items():
        for metric in ("accuracy", "auroc"):
            assert scores[metric] + second["baselines"][name][metric] == pytest.approx(1), name


def test_features_only_learns_what_no_line_can_and_the_verdict_says_so(fit):
    rng = np.random.default_rng(0)
    nodes = pd.DataFrame(rng.uniform(-1, 1, (800, 2)), columns=["u", "v"]).reset_index(names="id")
    nodes["height"] = 100 * nodes.u.abs() + 50 * (nodes.v > 0)
    edges = pd.DataFrame(rng.integers(800, size=(1000, 2)), columns=["source", "target"])
    results, split = fit("node/tables", "--data.target", "height", nodes=nodes, edges=edges)
    train, test = (nodes.height[split.split == part] for part in ("train", "test"))
    assert results["baselines"]["mean"]["mae"] == pytest.approx((test - train.mean()).abs().mean(), rel=1e-5)
    assert results["baselines"]["features_only"]["r2"] > 0.97
    assert any(remark.startswith("The blend does not beat features_only") for remark in results["remarks"])


def test_link_baselines_see_training_edges_only(fit):
    edges = nx.to_pandas_edgelist(nx.powerlaw_cluster_graph(200, 4, 0.6, seed=0))
    results, split = fit("link/tables", edges=edges)
    split = split.astype({"source": int, "target": int})
    graph, held = (nx.empty_graph(200) for _ in range(2))
    graph.add_edges_from(split[(split.split == "train") & (split.label == 1)][["source", "target"]].to_numpy())
    test = split[split.split == "test"]
    pairs = list(zip(test.source, test.target, strict=True))
    expected = {
        "adamic_adar": [round(score, 9) for *_, score in nx.adamic_adar_index(graph, pairs)],
        "popularity": [(graph.degree[u] + 1) * (graph.degree[v] + 1) for u, v in pairs],
    }
    for name, scores in expected.items():
        assert results["baselines"][name]["auroc"] == pytest.approx(metrics.roc_auc_score(test.label, scores), abs=1e-3)
        assert results["baselines"][name]["accuracy"] > 0.55

    held.add_edges_from(test[test.label == 1][["source", "target"]].to_numpy())
    known = nx.difference(nx.from_pandas_edgelist(edges), held)

    def recall(luck):
        shares = []
        for node in (node for node in held if held[node]):
            candidates = set(graph) - set(known[node]) - {node}
            ranked = sorted(candidates, key=lambda other: -graph.degree[other] - luck * (other in held[node]))
            shares.append(len(set(ranked[:10]) & set(held[node])) / len(held[node]))
        return np.mean(shares)

    assert 0 < recall(-0.5) - 1e-9 <= results["baselines"]["popularity"]["recall@10"] <= recall(0.5) + 1e-9


@pytest.mark.parametrize("directed", [True, False])
def test_bias_is_the_exact_ridge_fit(fit, directed):
    rng = np.random.default_rng(0)
    edges = nx.to_pandas_edgelist(nx.gnm_random_graph(60, 700, seed=0, directed=directed))
    edges["stars"] = rng.normal(size=60)[edges.source] + rng.normal(size=60)[edges.target] + rng.normal(3, 1, 700)
    results, split = fit("edge/tables", "--data.target", "stars", "--data.source.directed", directed, edges=edges)
    x = np.c_[np.eye(120)[edges.source] + np.eye(120)[edges.target + 60 * directed], np.ones(700)]
    y, (train, val, test) = edges.stars.to_numpy(), ((split.split == s).to_numpy() for s in ("train", "val", "test"))
    gram, moments = x[train].T @ x[train], x[train].T @ y[train]
    errors = [x @ np.linalg.solve(gram + np.diag([size] * 120 + [0]), moments) - y for size in SHRINKAGES]
    best = min(errors, key=lambda error: (error[val] ** 2).mean())
    assert results["baselines"]["bias"]["rmse"] == pytest.approx((best[test] ** 2).mean() ** 0.5, rel=1e-4)


def test_a_bipartite_graph_has_no_adamic_adar(fit):
    edges = pd.DataFrame(np.random.default_rng(0).integers(40, size=(300, 2)), columns=["source", "target"])
    assert list(fit("link/tables", "--data.source.bipartite", True, edges=edges)[0]["baselines"]) == [
        "popularity",
        "item_knn",
        "ease",
    ]


@pytest.mark.parametrize(("regular", "auroc"), [(0, 1), (1, 0.5)])
def test_colour_refinement_fails_on_regular_graphs_only(fit, regular, auroc):
    results, _ = fit("graph/isomorphism", "--data.source.pairs", 100, "--data.source.regular", regular)
    for name in ("weisfeiler_lehman", "untrained_encoder"):
        assert results["baselines"][name]["auroc"] == pytest.approx(auroc), name
