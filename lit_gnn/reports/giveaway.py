"""Finds columns that give the target away."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lit_gnn.baselines.contenders import as_numbers, sample
from lit_gnn.data.columns.feature_matrix import encode_columns, feature_columns
from lit_gnn.data.keys import find, occurrence
from lit_gnn.data.problems.base import Problem
from lit_gnn.data.tables.cells import subset
from lit_gnn.sparse import as_matrix

ROWS, MIN_ROWS = 1200, 40
LEFT_OVER = 0.03  # of the error that a constant makes
MAX_MEMBERS = 200_000  # edges or nodes that are averaged
Encoded = tuple[Any, list[tuple[str, str]]]  # a sparse matrix, and the column and the name of each feature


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


def _node_columns(problem: Problem, nodes: Tensor) -> Encoded:
    preprocessor, names = problem.prepared.preprocessor, []
    features: list[int] = []
    for start, encoder in zip(preprocessor.feature_starts(), preprocessor.nodes, strict=False):
        names += (own := feature_columns(encoder.table.encoders))
        features += range(start + encoder.table.width, start + encoder.table.width + len(own))
    return as_matrix(problem.prepared.x[nodes])[:, features], names


def _table_columns(problem: Problem, level: str, rows: Tensor) -> Encoded:
    """Of edges or graphs."""
    prepared, preprocessor = problem.prepared, problem.prepared.preprocessor
    table, x = (preprocessor.graphs, prepared.graph_x) if level == "graphs" else (preprocessor.edges, prepared.edge_x)
    if table is None or x is None or not (names := feature_columns(table.encoders)):
        return sp.csr_array((len(rows), 0)), []
    if x.shape[1] >= len(table.feature_names()):
        return as_matrix(x[rows])[:, table.width :], names
    # Wide columns were folded together. Their rows are the table's own, unless repeated edges were merged.
    if level == "edges" and problem.graph.edge_index.size(1) != len(x):
        rows = find(prepared.layout.codes()[rows], prepared.layout.codes(problem.graph.edge_index))
    columns = {name: subset(one, rows.numpy()) for name, one in getattr(problem.graph, level).columns.items()}
    return sp.csr_array(encode_columns(table.encoders, columns, len(rows))), names


def _edge_columns(problem: Problem, edges: Tensor) -> Encoded:
    x, names = _table_columns(problem, "edges", edges)
    if (weight := problem.prepared.layout.edges.weight) is None:
        return x, names
    name = getattr(problem.source, "weight", None) or "edge_weight"
    return sp.hstack([x, sp.csr_array(weight[edges].unsqueeze(1).numpy())], "csr"), [*names, (name, name)]


def _averaged(
    problem: Problem, rows: Tensor, owners: Tensor, read: Callable[[Problem, Tensor], Encoded], times: Tensor | None
) -> Encoded:
    """The mean columns of each item's members. `owners` has each member's node or graph, and `times` its time."""
    prepared, query = problem.prepared, problem.prepared.query[rows]
    members = torch.isin(owners, query).nonzero().squeeze(1)
    members = members[sample(len(members), MAX_MEMBERS)]
    width = int(query.max()) + 1
    item, member = (_one_hot(query, width) @ _one_hot(owners[members], width).T).nonzero()
    if times is not None and prepared.time is not None:  # an item reads only what came before it, or with it
        earlier = (times[members][member] <= prepared.time[rows][item]).numpy()
        item, member = item[earlier], member[earlier]
    means = sp.csr_array((1 / np.bincount(item)[item], (item, member)), (len(rows), len(members)))
    x, names = read(problem, members) if len(members) else (sp.csr_array((0, 0)), [])
    return means @ x, names


def _one_hot(numbers: Tensor, width: int) -> Any:
    return sp.csr_array((np.ones(len(numbers)), numbers.numpy(), np.arange(len(numbers) + 1)), (len(numbers), width))


def _encoded(problem: Problem, rows: Tensor) -> Encoded:
    """The items' own columns as the model gets them, and those of their edges, their ends or their nodes."""
    layout, query = problem.prepared.layout, problem.prepared.query[..., rows]
    edges, has_edge_columns = layout.edges, problem.prepared.edge_x is not None or layout.edges.weight is not None
    if problem.level == "edges":
        found = [_edge_columns(problem, rows), *(_node_columns(problem, end) for end in query)]
    elif problem.level == "nodes":
        found = [_node_columns(problem, query)]
        found += [_averaged(problem, rows, end, _edge_columns, edges.time) for end in edges.index if has_edge_columns]
    else:
        assert layout.graph_index is not None
        found = [
            _table_columns(problem, "graphs", rows),
            _averaged(problem, rows, layout.graph_index, _node_columns, None),
        ]
        if has_edge_columns:
            found.append(_averaged(problem, rows, layout.graph_index[edges.index[0]], _edge_columns, None))
    x = sp.hstack([x for x, _ in found], "csc", np.float32)
    x.indices, x.indptr = sp.safely_cast_index_arrays(x)
    return x, [name for _, names in found for name in names]


def giveaways(problem: Problem) -> list[str]:
    """A sentence for each column from which a small tree, fitted on some training rows, predicts the others."""
    prepared, target = problem.prepared, problem.prepared.target
    if not problem.has_labels or len(rows := _rows(problem)) < MIN_ROWS:
        return []
    x, names = _encoded(problem, rows)
    if not (spans := spans_of(names)):
        return []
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
        column = x[:, span]
        column = column.toarray() if len(span) < 50 else column
        with config_context(skip_parameter_validation=True), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            guess = tree.set_params(random_state=0).fit(column[::2], fit).predict(column[1::2])
        if np.any(telling & (error(guess.reshape(held.shape)) <= LEFT_OVER * plain)):
            is_molecular = prepared.layout.compounds is not None
            remedy = "drop it from --data.source.columns" if is_molecular else f"add --data.source.ignore '[{name}]'"
            found.append(
                f"The column '{name}' alone predicts '{target.name}' almost perfectly. If it is not known before the "
                f"target is, the scores mean nothing: {remedy}."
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
