"""Metrics and self-supervised labels against scikit-learn, networkx and OGB's definitions."""

import networkx as nx
import numpy as np
import pytest
import torch
from sklearn import metrics as sk

from lit_gnn.data.problems.labels.statistics import clustering, pagerank
from lit_gnn.metrics import hits_at, mean_reciprocal_rank
from lit_gnn.objectives import Binary, Multiclass, Multilabel, Regression
from lit_gnn.schema import Target


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def reference(y, predicted, **options):
    precision, recall, f1, _ = sk.precision_recall_fscore_support(y, predicted, zero_division=0, **options)
    return {"accuracy": sk.accuracy_score(y, predicted), "precision": precision, "recall": recall, "f1": f1}


def test_multiclass():
    y = torch.randint(4, (300,))
    out = torch.randn(300, 4) + 2 * torch.eye(4)[y]
    expected = reference(y, out.argmax(1), average="macro") | {
        "auroc": sk.roc_auc_score(y, out.softmax(1), multi_class="ovr")
    }
    assert Multiclass(Target("multiclass", "y", list("abcd"), [0.25] * 4)).score(out, y) == pytest.approx(
        expected, abs=1e-5
    )


def test_binary_ranks_huge_logits_and_names_the_rarer_class():
    y = (torch.rand(300) < 0.7).long()
    out = (torch.randn(300, 1) + (y == 0)[:, None]).mul(4).round() * 100
    expected = reference(y == 0, out > 0, average="binary")
    expected |= {"auroc": sk.roc_auc_score(y == 0, out), "average_precision": sk.average_precision_score(y == 0, out)}
    assert Binary(Target("binary", "y", ["a", "b"], [0.3, 0.7])).score(out, y) == pytest.approx(expected, abs=1e-5)


def test_a_rare_class_gets_the_cut_of_best_f1_and_calibration_keeps_the_order():
    y = (torch.rand(2000) < 0.05).long()
    out = 3 * (torch.randn(2000, 1) + 2 * y[:, None] - 3)
    objective = Binary(Target("binary", "y", ["ok", "fraud"], [0.95, 0.05]))
    before = sk.log_loss(y, objective.probabilities(out))
    objective.calibrate(out, y)
    precision, recall, _ = sk.precision_recall_curve(y, out)
    assert objective.monitor == "average_precision"
    assert objective.score(out, y)["f1"] == pytest.approx((2 * precision * recall / (precision + recall + 1e-12)).max())
    assert sk.log_loss(y, objective.probabilities(out)) < before
    assert objective.probabilities(out)[:, 1].argsort().equal(out.flatten().argsort())


def test_multilabel_skips_missing_labels():
    y = (torch.rand(200, 3) < 0.4).float()
    out, missing = torch.randn(200, 3) + y - 0.5, torch.rand(200, 3) < 0.2
    scores = Multilabel(Target("multilabel", "y", list("abc"), [0.4] * 3)).score(out, y.masked_fill(missing, torch.nan))
    columns = [(y[~missing[:, c], c], out[~missing[:, c], c]) for c in range(3)]
    assert scores["auroc"] == pytest.approx(np.mean([sk.roc_auc_score(*column) for column in columns]))
    assert scores["f1"] == pytest.approx(np.mean([sk.f1_score(truth, score > 0) for truth, score in columns]))


@pytest.mark.parametrize("unit", [1e-5, 1e4])
def test_regression_is_in_the_users_unit(unit):
    y, out = torch.randn(100).double() * unit, torch.randn(100, 1)
    predicted = (out.flatten() * 2 + 1).double() * unit
    expected = {
        "mae": sk.mean_absolute_error(y, predicted),
        "rmse": sk.root_mean_squared_error(y, predicted),
        "r2": sk.r2_score(y, predicted),
    }
    assert Regression(Target("regression", "y", mean=unit, std=2 * unit)).score(out, y) == pytest.approx(
        expected, rel=1e-5
    )


def test_hits_and_mrr_with_ties():
    positive, negative = torch.tensor([3.0, 2, 0]), torch.tensor([2.0, 2, 1, 5])
    assert [hits_at(k, positive, negative) for k in (1, 2, 4, 5)] == pytest.approx([0, 1 / 3, 2 / 3, 1])
    assert mean_reciprocal_rank(positive, negative) == pytest.approx((1 / 2 + 1 / 3 + 1 / 5) / 3)
    own = torch.tensor([[3.0, 1], [2, 2], [-1, -2]])
    assert mean_reciprocal_rank(positive, own) == pytest.approx((1 / 1.5 + 1 / 2 + 1) / 3)


@pytest.mark.parametrize("directed", [False, True])
def test_statistics_equal_networkx(directed):
    index = torch.randint(50, (2, 200))
    graph = nx.empty_graph(55, nx.DiGraph if directed else nx.Graph)
    graph.add_edges_from(index.T.tolist())
    assert clustering(index, 55, directed).tolist() == pytest.approx(
        list(nx.clustering(graph.to_undirected()).values())
    )
    assert (pagerank(index, 55, directed) / 55).tolist() == pytest.approx(
        list(nx.pagerank(graph, tol=1e-12, max_iter=500).values())
    )
