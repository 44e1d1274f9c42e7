"""Follows the short paths of one view with SciPy: to describe pairs, and to find the nodes near a source."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from lit_gnn.data.keys import order_of
from lit_gnn.data.problems.inputs.overlap import ENTRIES_AT_ONCE, by_dense_rows, cuts_within_budget, overlap
from lit_gnn.data.problems.inputs.pair_features import PairFeatures, Spread, least_connected_first, levels_of
from lit_gnn.sparse import Features, Pattern, Sparse
from lit_gnn.sparse.block import Block

PAIRS_AT_ONCE = 2**16
DENSE_PROFILE, PROFILE_WIDTH = 15_000_000, 128
WALK_BUDGET = 4_000_000
SEARCHED_PAIRS = 16  # of one source
MAX_KEPT = 250_000  # nodes whose two-step paths fit in memory together


def walk_width(degree: Tensor) -> int:
    """How many neighbours the longer paths follow from each node: as many as the budget of walks allows."""
    width = 1024
    while width > 8:
        followed = degree.clamp(max=width)
        # The second sum is what a hub costs: each of its neighbours walks through it.
        if (followed**2).sum() <= WALK_BUDGET and (followed * degree).sum() <= 4 * WALK_BUDGET:
            break
        width //= 2
    return width


def profiles(x: Features, rarity: Tensor) -> Tensor:
    """Unit rows of the features, weighted by `rarity`; wide ones on a large graph are randomly projected."""
    if x.shape[1] <= PROFILE_WIDTH or x.shape[0] * x.shape[1] <= DENSE_PROFILE:
        return F.normalize(x.to_dense() * rarity)
    projection = torch.randn(x.shape[1], PROFILE_WIDTH, generator=torch.Generator().manual_seed(0))
    return F.normalize(x @ (projection * rarity.unsqueeze(1)))


def _strongest(matrix: Any, width: int, tiebreak: np.ndarray) -> Any:
    """The `width` largest entries of each row."""
    counts = np.diff(matrix.indptr)
    kept = (counts <= width).repeat(counts)
    crowded, sizes = np.flatnonzero(~kept), counts[counts > width].astype(np.int64)
    order = (np.arange(len(sizes)).repeat(sizes) << 32 | tiebreak[matrix.indices[crowded]]).argsort()
    kept[crowded[order[np.arange(len(order)) - (sizes.cumsum() - sizes).repeat(sizes) < width]]] = True
    rowptr = np.r_[0, counts.clip(max=width).cumsum()].astype(matrix.indptr.dtype)
    return csr_array((matrix.data[kept], matrix.indices[kept], rowptr), matrix.shape)


def _along_edges(block: Block) -> Pattern:
    """The messages that follow a directed graph's edges, without those that run against them."""
    return block.edges.pattern if block.channel is None else block.edges.pattern.where(block.channel == 0)[0]


def _ones(pattern: Pattern) -> Any:
    matrix = Sparse(pattern.where(pattern.row != pattern.col)[0]).to_scipy()
    matrix = csr_array((matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)), matrix.shape)
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def _in_threads(work: Callable[..., Tensor], *ends: Tensor) -> Tensor:
    """SciPy's sparse kernels use one core each, and release the interpreter."""
    count = min(torch.get_num_threads(), len(ends[0]) // 1024 + 1)
    if count == 1:
        return work(*ends)
    with ThreadPoolExecutor(count) as pool:
        return torch.cat(list(pool.map(work, *(end.tensor_split(count) for end in ends))), -1)


def _product(first: Any, second: Any) -> Any:
    """With sorted rows, which `overlap` needs. Two transposes sort faster than sort_indices."""
    return (first @ second).tocsc().tocsr()


class _Surroundings(NamedTuple):
    """A row for each of some nodes."""

    one: Any  # the weights of paths of one step
    two: Any
    levels: list[Spread]  # the features, spread along those paths


class PairDescriber(PairFeatures):
    def __init__(
        self, block: Block, profile: Tensor, keys: Tensor, directed: bool, bipartite: bool, width: int
    ) -> None:
        self.profile, self.keys, self.width, self.bipartite = profile, keys, width, bipartite
        self.incoming = _ones(_along_edges(block)) if directed else None
        self.links = _ones(block.edges.pattern)
        if self.incoming is not None:
            self.outgoing = self.incoming.T.tocsr()
            self.links = self.incoming.maximum(self.outgoing)
        self._described = 0  # nodes, so far
        self._of_all: _Surroundings | None = None  # of every node
        self.degree = self.degrees[0].numpy()
        scale = (self.degree + 1) ** -0.5
        self.normalised = self.links.copy()
        self.normalised.data = scale.repeat(np.diff(self.links.indptr)) * scale[self.links.indices]

    @cached_property
    def narrow(self) -> Any:
        """The normalised adjacency, with each node's least connected neighbours only."""
        rank = least_connected_first(self.degrees[0], order_of(self.keys))
        return _strongest(self.normalised, self.width, rank.numpy())

    def _row_lengths(self, matrix: Any) -> Tensor:
        return torch.from_numpy(np.diff(matrix.indptr))

    def _entries(self, matrix: Any, row: Tensor, col: Tensor) -> Tensor:
        return torch.from_numpy(matrix[row.numpy().copy(), col.numpy().copy()])  # SciPy sets its indices' flags

    def _overlap(self, first: Any, a: Tensor, second: Any, b: Tensor, weights: Tensor | None = None) -> Tensor:
        if self._of_all is not None and second is self._of_all.two:
            return torch.from_numpy(self._overlap_with_two_steps(first, a.numpy(), b.numpy()))
        middle = None if weights is None else weights.numpy()
        return torch.from_numpy(overlap(first, a.numpy(), second, b.numpy(), middle))

    def _overlap_with_two_steps(self, first: Any, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """A search pairs each source with many nodes. It is cheaper to walk a step further from the source, once."""
        assert self._of_all is not None
        sources, place = np.unique(a, return_inverse=True)
        if len(a) > SEARCHED_PAIRS * len(sources):
            own, back = first[sources], self._narrow_back
            walks = np.diff(back.indptr)[own.indices].sum()
            if walks < min(self._two_step_counts[b].sum() / 4, ENTRIES_AT_ONCE):  # a walk costs as much as 4 entries
                return by_dense_rows(own @ back, place, self.narrow, b, np.ones(len(self.degree), np.float32))
        return overlap(first, a, self._of_all.two, b)

    @cached_property
    def _narrow_back(self) -> Any:
        return self.narrow.T.tocsr()

    def _walks_onward(self, step: Any, walks: np.ndarray) -> np.ndarray:
        """For each node, the sum of `walks` over its neighbours in `step`: a bound on the nodes that they reach."""
        ones = csr_array((np.ones(step.nnz, np.float32), step.indices, step.indptr), step.shape)
        return (ones @ walks.astype(np.float32)).clip(max=len(self.degree)).astype(np.int64)

    @cached_property
    def _two_step_counts(self) -> np.ndarray:
        return self._walks_onward(self.narrow, np.diff(self.narrow.indptr))

    @cached_property
    def _two_steps_fit(self) -> bool:
        return self._two_step_counts.sum() <= ENTRIES_AT_ONCE

    def _surroundings(self, nodes: Tensor, sources: Tensor | None = None) -> _Surroundings:
        """On a bipartite graph, only the `sources` among the nodes need two steps."""
        one = self.normalised[nodes.numpy()]
        two = _product(self.narrow[(nodes if sources is None else nodes[sources]).numpy()], self.narrow)
        spread_twice = None if self.bipartite else Sparse.from_scipy(two) @ self.profile
        spread_once = Sparse.from_scipy(one) @ self.profile
        levels = levels_of(self.profile[nodes], self.degrees[0][nodes], spread_once, spread_twice)
        return _Surroundings(one, two, levels)

    def __call__(self, pairs: Tensor) -> Tensor:
        """[pairs, 16], with 7 more columns on a directed graph."""
        entries = np.full(pairs.size(1), ENTRIES_AT_ONCE // PAIRS_AT_ONCE)
        if not self._two_steps_fit:
            entries = np.maximum(entries, self._two_step_counts[pairs.cpu().numpy()].sum(0))
        pieces = pairs.cpu().tensor_split(cuts_within_budget(entries).tolist(), 1)
        return torch.cat([self._describe(piece) for piece in pieces]).to(pairs.device)

    def _describe(self, pairs: Tensor) -> Tensor:
        count = len(self.degree)
        if self._of_all is None:
            nodes, local = pairs.unique(return_inverse=True)
            self._described += len(nodes)
            # Once the pieces have cost half as much as the whole graph would, that is done and kept.
            if count < min(2 * self._described, MAX_KEPT) and not self.bipartite and self._two_steps_fit:
                self._of_all = self._surroundings(torch.arange(count))
        local = local if self._of_all is None else pairs
        sources, a = local[0].unique(return_inverse=True) if self.bipartite else (None, local[0])
        one, two, levels = self._of_all or self._surroundings(nodes, sources)
        longer_paths = _in_threads(partial(self._longer_paths, one, two), a, local[1])
        return torch.stack([*self._path_columns(pairs, longer_paths), *self._similarities(levels, local)], 1)

    def nearby(self, sources: Tensor, count: int, allowed: Tensor | None = None) -> Tensor:
        """[2, n] places in `sources` and nodes: for each, the `count` that the heaviest short paths reach."""
        index = sources.cpu().numpy()
        # Sorting needs several times the memory of the walks themselves.
        pieces = np.split(np.arange(len(index)), cuts_within_budget(4 * self._nearby_counts[index]))
        found = [self._nearby(index[places], count, allowed) for places in pieces]
        rows = np.concatenate([places[row] for places, (row, _) in zip(pieces, found, strict=True)])
        return torch.from_numpy(np.stack([rows, np.concatenate([col for _, col in found])])).to(sources.device)

    @cached_property
    def _nearby_counts(self) -> np.ndarray:
        onward = self._walks_onward(self.narrow, self.degree) if self.bipartite else np.diff(self.narrow.indptr)
        return self._walks_onward(self.links, onward)

    def _nearby(self, index: np.ndarray, count: int, allowed: Tensor | None) -> tuple[np.ndarray, np.ndarray]:
        walks = self.normalised[index] @ self.narrow
        walks = walks @ self.normalised if self.bipartite else walks
        walks = (walks - walks.multiply(self.links[index])).tocoo()
        # As codes, since a lexsort is several times slower. The bits of positive floats are in their order.
        order = ((walks.row.astype(np.int64) << 32) - walks.data.view(np.int32)).argsort(kind="stable")
        order = order if allowed is None else order[allowed.cpu().numpy()[walks.col[order]]]
        row, col = walks.row[order], walks.col[order]
        best = np.arange(len(row)) - row.searchsorted(row) < count
        return row[best], col[best]
