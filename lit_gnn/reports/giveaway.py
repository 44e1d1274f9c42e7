"""Finds columns that give the target away."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_gnn.baselines.contenders import as_numbers, sample
from lit_gnn.data.columns.features import encode_columns, feature_columns
from lit_gnn.data.keys import occurrence
from lit_gnn.data.problems.base import Problem
from lit_gnn.data.tables.cells import subset
from lit_gnn.sparse import as_matrix

ROWS, FEWEST_ROWS = 1200, 40
LEFT_OVER = 0.03  # of the error that a constant makes


def _rows(problem: Problem) -> Tensor:
    """Training rows. Classes get equal room, so that a rare one counts, and stand together."""
    rows = problem.prepared.parts.items("train")
    rows = rows[sample(len(rows), 200 * ROWS)]
    y = problem.prepared.y[rows]
    if y.is_floating_point():
        return rows[sample(len(rows), ROWS)]
    order = torch.from_numpy(np.random.default_rng(0).permutation(len(rows)))
    order = order[occurrence(y[order]) < max(ROWS // len(problem.prepared.target.classes), 6)]
    return rows[order[y[order].argsort(stable=True)]]


def _encoded(problem: Problem, rows: Tensor) -> tuple[Any, list[tuple[str, str]]]:
    """The features of the items' own columns as the model gets them, and each one's column and name."""
    prepared, preprocessor = problem.prepared, problem.prepared.preprocessor
    if problem.level == "nodes":
        starts, names = preprocessor.feature_starts(), []
        features: list[int] = []
        for start, encoder in zip(starts, preprocessor.nodes, strict=False):
            names += (own := feature_columns(encoder.table.encoders))
            features += range(start + encoder.table.width, start + encoder.table.width + len(own))
        return as_matrix(prepared.x[prepared.query[rows]])[:, features].tocsc(), names
    table = preprocessor.graphs or preprocessor.edges
    x, names = prepared.graph_x if problem.level == "graphs" else prepared.edge_x, feature_columns(table.encoders)
    if x is not None and x.shape[1] >= len(table.feature_names()):
        return as_matrix(x[rows])[:, table.width :].tocsc(), names
    # Wide columns of edges and graphs were folded together.
    columns = getattr(problem.graph, problem.level).columns
    return encode_columns(
        table.encoders, {name: subset(one, rows.numpy()) for name, one in columns.items()}, len(rows)
    ), names


def giveaways(problem: Problem) -> list[str]:
    """A sentence for each column from which a small tree, fitted on some training rows, predicts the others."""
    prepared, target = problem.prepared, problem.prepared.target
    if not problem.has_labels or len(rows := _rows(problem)) < FEWEST_ROWS:
        return []
    x, names = _encoded(problem, rows)
    if not (spans := spans_of(names)):
        return []
    from scipy.sparse import issparse
    from sklearn import config_context
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    y, found = prepared.y[rows], []
    leaves = 2 * len(target.classes) + 24
    tree = (DecisionTreeRegressor if y.is_floating_point() else DecisionTreeClassifier)(max_leaf_nodes=leaves)
    if target.objective == "regression":
        ranks = [
            column.nan_to_num(float(column.nanmean())).unique(return_inverse=True)[1] for _, column in target.columns(y)
        ]
        y = torch.stack(ranks, 1).squeeze(1).double()  # so that no outlier decides
    truth = (as_numbers(target, y) if target.objective == "multilabel" else y).numpy()
    fit, held = truth[::2], truth[1::2]

    def error(guess: Any) -> np.ndarray:
        return np.sum((guess - held) ** 2 if y.is_floating_point() else guess != held, 0)

    plain = error(fit.mean(0) if y.is_floating_point() else np.bincount(fit).argmax())
    telling = plain >= (4 if target.objective != "regression" else 1e-9)  # a few rare rows are matched by luck
    for name, span in _worth_a_tree(x, truth, spans).items():
        column = x[:, span[0] : span[-1] + 1]
        column = column.toarray() if issparse(column) and len(span) < 50 else column
        with config_context(skip_parameter_validation=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            guess = tree.set_params(random_state=0).fit(column[::2], fit).predict(column[1::2])
        if np.any(telling & (error(guess.reshape(held.shape)) <= LEFT_OVER * plain)):
            found.append(
                f"The column '{name}' alone predicts '{target.name}' almost perfectly. If it is not known before the "
                f"target is, the scores mean nothing: leave it out with --data.source.ignore '[{name}]'."
            )
    return found


def _worth_a_tree(x: Any, truth: np.ndarray, spans: dict[str, list[int]]) -> dict[str, list[int]]:
    """Drops the narrow columns whose order leaves the labels about as mixed as chance does. A tree for each is slow."""
    narrow = [feature for span in spans.values() if len(span) <= 2 for feature in span]
    shuffled = np.random.default_rng(0).permutation(len(truth))  # so that ties hold no order
    values, labels = x[:, narrow][shuffled], truth[shuffled].reshape(len(truth), -1)
    order = np.argsort(values if isinstance(values, np.ndarray) else values.toarray(), axis=0, kind="stable")

    def mixing(ordered: np.ndarray) -> np.ndarray:
        steps = np.diff(ordered, axis=0)
        return np.sum(steps**2 if truth.dtype.kind == "f" else steps != 0, 0)

    sorts_labels = np.any([mixing(label[order]) < 0.75 * mixing(label) for label in labels.T], 0)
    dull = {feature for feature, sorts in zip(narrow, sorts_labels, strict=True) if not sorts}
    return {name: span for name, span in spans.items() if not dull.issuperset(span)}


def spans_of(names: list[tuple[str, str]]) -> dict[str, list[int]]:
    """Each column's features, from the column and name of each feature."""
    spans: dict[str, list[int]] = {}
    for feature, (column, _) in enumerate(names):
        spans.setdefault(column, []).append(feature)
    return spans
