"""Finds columns that give the target away."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_gnn.baselines.contenders import as_numbers, sample
from lit_gnn.data import BaseData, encoding
from lit_gnn.data.features import encode_columns, feature_columns
from lit_gnn.data.keys import occurrence
from lit_gnn.data.tables.cells import subset
from lit_gnn.sparse import as_matrix

ROWS, FEWEST_ROWS = 1200, 40
LEFT_OVER = 0.03  # of the error that a constant makes


def _rows(data: BaseData) -> Tensor:
    """Training rows. Classes get equal room, so that a rare one counts, and stand together."""
    rows = data.prepared.parts.items("train")
    rows = rows[sample(len(rows), 200 * ROWS)]
    y = data.prepared.y[rows]
    if y.is_floating_point():
        return rows[sample(len(rows), ROWS)]
    order = torch.from_numpy(np.random.default_rng(0).permutation(len(rows)))
    order = order[occurrence(y[order]) < max(ROWS // len(data.prepared.target.classes), 6)]
    return rows[order[y[order].argsort(stable=True)]]


def _encoded(data: BaseData, rows: Tensor) -> Any:
    """The features of the table's columns, as the model gets them."""
    prepared, learnt = data.prepared, data.prepared.learnt[data.level]
    x = {"nodes": prepared.x, "edges": prepared.edge_x, "graphs": prepared.graph_x}[data.level]
    if x is not None and x.shape[1] >= len(encoding.feature_names(learnt)):
        return as_matrix(x[rows])[:, learnt["width"] :].tocsc()
    # Wide columns of edges and graphs were folded together.
    columns = {name: subset(column, rows.numpy()) for name, column in getattr(data.graph, data.level).columns.items()}
    return encode_columns(learnt["columns"], columns, len(rows))


def giveaways(data: BaseData) -> list[str]:
    """A sentence for each column from which a small tree, fitted on some training rows, predicts the others."""
    prepared, target = data.prepared, data.prepared.target
    spans = spans_of(feature_columns(prepared.learnt[data.level]["columns"])) if data.has_labels else {}
    if not spans or len(rows := _rows(data)) < FEWEST_ROWS:
        return []
    from scipy.sparse import issparse
    from sklearn import config_context
    from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

    x, y, found = _encoded(data, rows), prepared.y[rows], []
    leaves = 2 * len(target.classes) + 24
    tree = (DecisionTreeRegressor if y.is_floating_point() else DecisionTreeClassifier)(max_leaf_nodes=leaves)
    if target.objective == "regression":
        y = y.unique(return_inverse=True)[1].double()  # ranks, so that no outlier decides
    truth = (as_numbers(target, y) if target.objective == "multilabel" else y).numpy()
    fit, held = truth[::2], truth[1::2]

    def error(guess: Any) -> np.ndarray:
        return np.sum((guess - held) ** 2 if y.is_floating_point() else guess != held, 0)

    plain = error(fit.mean(0) if y.is_floating_point() else np.bincount(fit).argmax())
    telling = plain >= (4 if target.objective != "regression" else 1e-9)  # a few rare rows are matched by luck
    for name, span in spans.items():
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


def spans_of(names: list[tuple[str, str]]) -> dict[str, list[int]]:
    """Each column's features, from the column and name of each feature."""
    spans: dict[str, list[int]] = {}
    for feature, (column, _) in enumerate(names):
        spans.setdefault(column, []).append(feature)
    return spans
