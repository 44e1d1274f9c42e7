"""For a typed graph with no time: what each node reaches along each path of one or two relations, on average.

An author is then described by the words of their papers, the venues of those, and their co-authors' words.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lit_gnn.data.keys import find
from lit_gnn.data.prepared import Prepared
from lit_gnn.sparse import Sparse, as_matrix

MAX_ENTRIES = 64  # of one node's mean. A hub's would otherwise fill the row of every node that reaches it.
MAX_NAMED = 20_000  # rows of a type that are each a feature
MAX_PATHS = 24


@dataclass(frozen=True)
class Step:
    """One relation, followed one way."""

    relation: int
    backward: bool
    start: int
    end: int


def _steps(data: Prepared, start: int) -> Iterator[Step]:
    for number, relation in enumerate(data.layout.relations):
        if relation.source == start:
            yield Step(number, False, start, relation.target)
        if relation.target == start and not relation.symmetric:
            yield Step(number, True, start, relation.source)


def _adjacency(data: Prepared, step: Step) -> sp.csr_array:
    """[nodes of its start, nodes of its end]"""
    layout = data.layout
    index = layout.edges.index.numpy()
    if layout.edges.relation is not None:
        index = index[:, layout.edges.relation.numpy() == step.relation]
    if layout.relations[step.relation].symmetric:
        index = np.c_[index, index[::-1]]
    rows, columns = index[::-1] if step.backward else index
    starts, counts = layout.starts, np.diff(layout.starts)
    entries = np.ones(len(rows), np.float32), (rows - starts[step.start], columns - starts[step.end])
    return sp.csr_array(entries, shape=(counts[step.start], counts[step.end]))


def plan_paths(data: Prepared, entity: int) -> dict[str, Any]:
    """Plain data: the paths from a type, and for each type the rows that count as features by their ids."""
    paths = [[step] for step in _steps(data, entity)]
    for (first,) in list(paths):
        one_to_many = _adjacency(data, first).sum(0).max(initial=0) <= 1  # so going back reaches the start alone
        paths += [
            [first, step] for step in _steps(data, first.end) if step.relation != first.relation or not one_to_many
        ]
    paths, layout, named = paths[:MAX_PATHS], data.layout, dict[int, Tensor]()
    for path in paths:
        # A row that few others name, such as an order, tells nothing by its id. A venue or a product does.
        degrees = _adjacency(data, path[-1]).sum(0)
        rows = np.flatnonzero(degrees >= 5)
        if path[-1].end != entity and len(rows):
            rows = rows[np.argsort(-degrees[rows], kind="stable")[:MAX_NAMED]]
            named.setdefault(path[-1].end, torch.from_numpy(np.sort(rows)) + layout.starts[path[-1].end])
    return {
        "paths": [[list(vars(step).values()) for step in path] for path in paths],
        "keys": {place: layout.node_keys[nodes] for place, nodes in named.items()},
        "ids": {place: layout.ids[nodes].to_pylist() for place, nodes in named.items()},
    }


class PathMeans:
    """Each path's means have unit length, so that no path outweighs another by its width."""

    def __init__(self, data: Prepared, plan: dict[str, Any]) -> None:
        self.data, self.names, self._products = data, list[tuple[str, str]](), []
        for steps in plan["paths"]:
            first, *rest = path = [Step(*step) for step in steps]
            route = " > ".join(data.layout.types[step.end] for step in path)
            for names, x in self._described(path[-1].end, plan):
                for step in rest:
                    x = _largest(_shares(_adjacency(data, step)) @ x)
                self._products.append((first, x))
                self.names += [(column, f"mean over {route}: {name}") for column, name in names]
        self._first = {step: _shares(_adjacency(data, step)) for step, _ in self._products}

    def _described(self, place: int, plan: dict[str, Any]) -> Iterator[tuple[list[tuple[str, str]], sp.csr_array]]:
        """The names and the values of a type's columns, and then of its ids."""
        data, nodes = self.data, self.data.layout.nodes_of(place)
        preprocessor, count = data.preprocessor, nodes.stop - nodes.start
        left, right = preprocessor.feature_starts()[place : place + 2]
        if right > left:
            x = as_matrix(data.x[torch.arange(nodes.start, nodes.stop)])[:, left:right]
            yield preprocessor.feature_names()[left:right], x
        if place in plan["keys"]:
            name, column = data.layout.types[place], find(data.layout.node_keys[nodes], plan["keys"][place]).numpy()
            rows = np.flatnonzero(column >= 0)
            entries = np.ones(len(rows), np.float32), (rows, column[rows])
            names = [(name, f"{name} is {one}") for one in plan["ids"][place]]
            yield names, sp.csr_array(entries, shape=(count, len(names)))

    def __call__(self, nodes: Tensor) -> list[Sparse]:
        means = []
        for step, x in self._products:
            mean = _largest(self._first[step][nodes.cpu().numpy() - self.data.layout.starts[step.start]] @ x)
            length = np.sqrt((mean * mean).sum(1))
            # Among few dense columns the length is a signal, such as the size of the orders.
            means.append(Sparse.from_scipy(_scaled(mean, length) if mean.shape[1] > MAX_ENTRIES else mean))
        return means


def _scaled(matrix: sp.csr_array, divisors: np.ndarray) -> sp.csr_array:
    data = matrix.data / np.maximum(divisors, 1e-9).repeat(np.diff(matrix.indptr))
    return sp.csr_array((data.astype(np.float32), matrix.indices, matrix.indptr), matrix.shape)


def _shares(adjacency: sp.csr_array) -> sp.csr_array:
    return _scaled(adjacency, adjacency.sum(1))


def _largest(matrix: sp.csr_array) -> sp.csr_array:
    """Only the MAX_ENTRIES largest of each row."""
    matrix.sort_indices()
    counts = np.diff(matrix.indptr)
    if counts.max(initial=0) > MAX_ENTRIES:
        order = np.lexsort((-np.abs(matrix.data), np.arange(len(counts)).repeat(counts)))
        matrix.data[order[np.arange(matrix.nnz) - matrix.indptr[:-1].repeat(counts) >= MAX_ENTRIES]] = 0
        matrix.eliminate_zeros()
    return matrix
