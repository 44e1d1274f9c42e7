"""Describes a pair by its place in one view of the graph: degrees, short paths and feature similarity."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from lit_gnn.block import Block
from lit_gnn.data.problems.overlap import ENTRIES_AT_ONCE, cuts_within_budget, overlap
from lit_gnn.sparse import Features, Pattern, Sparse, pair_dot

PAIRS_AT_ONCE = 2**16
DENSE_PROFILE, PROFILE_WIDTH = 15_000_000, 128
WALK_BUDGET = 4_000_000
MOST_KEPT = 250_000  # nodes whose two-step paths fit in memory together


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


def _in_threads(work: Callable[..., np.ndarray], *ends: np.ndarray) -> np.ndarray:
    """SciPy's sparse kernels use one core each, and release the interpreter."""
    count = min(torch.get_num_threads(), len(ends[0]) // 1024 + 1)
    if count == 1:
        return work(*ends)
    with ThreadPoolExecutor(count) as pool:
        return np.concatenate(list(pool.map(work, *(np.array_split(end, count) for end in ends))), -1)


def _product(first: Any, second: Any) -> Any:
    """With sorted rows, which `overlap` needs. Two transposes sort faster than sort_indices."""
    return (first @ second).tocsc().tocsr()


def _longer_paths(one: Any, two: Any, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """[2, pairs] weights of the paths of three and of four steps."""
    return np.stack([(overlap(two, a, one, b) + overlap(one, a, two, b)) / 2, overlap(two, a, two, b)])


class PairDescriber:
    """Knows one view only, so an edge that the view hides leaves every degree and path."""

    def __init__(
        self, block: Block, profile: Tensor, keys: Tensor, directed: bool, bipartite: bool, width: int
    ) -> None:
        self.profile, self.keys, self.width, self.bipartite = profile, keys, width, bipartite
        self.incoming = _ones(_along_edges(block)) if directed else None
        self.links = _ones(block.edges.pattern)
        if self.incoming is not None:
            self.outgoing = self.incoming.T.tocsr()
            self.links = self.incoming.maximum(self.outgoing)
        self._all_two_steps: Any = None
        self.degree = np.diff(self.links.indptr).astype(np.float32)
        scale = (self.degree + 1) ** -0.5
        self.normalised = self.links.copy()
        self.normalised.data = scale.repeat(np.diff(self.links.indptr)) * scale[self.links.indices]

    @cached_property
    def narrow(self) -> Any:
        """The normalised adjacency, with each node's least connected neighbours only."""
        order = self.keys.numpy().argsort()
        order = order[self.degree[order].argsort(kind="stable")]
        rank = np.empty_like(order)
        rank[order] = np.arange(len(order))
        return _strongest(self.normalised, self.width, rank)

    @cached_property
    def _middle_weights(self) -> np.ndarray:
        """What a common neighbour adds to their count, to Adamic-Adar and to resource allocation."""
        return np.stack([self.degree**0, 1 / np.log(self.degree + 2), 1 / (self.degree + 1)], 1)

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

    def _two_steps(self, nodes: np.ndarray) -> Any:
        """The weights of two-step paths from these nodes. If they are a good part of the graph, all are kept."""
        many = len(self.degree) < min(8 * len(nodes), MOST_KEPT)
        if self._all_two_steps is None and many and not self.bipartite and self._two_steps_fit:
            self._all_two_steps = _product(self.narrow, self.narrow)
        return _product(self.narrow[nodes], self.narrow) if self._all_two_steps is None else self._all_two_steps[nodes]

    def __call__(self, pairs: Tensor) -> Tensor:
        """[pairs, 16], with 7 more columns on a directed graph."""
        entries = np.full(pairs.size(1), ENTRIES_AT_ONCE // PAIRS_AT_ONCE)
        if not self._two_steps_fit:
            entries = np.maximum(entries, self._two_step_counts[pairs.cpu().numpy()].sum(0))
        pieces = pairs.cpu().tensor_split(cuts_within_budget(entries).tolist(), 1)
        return torch.cat([self._describe(piece) for piece in pieces]).to(pairs.device)

    def _describe(self, pairs: Tensor) -> Tensor:
        nodes, local = pairs.unique(return_inverse=True)
        (u, v), (a, b), index = pairs.numpy(), local.numpy(), nodes.numpy()
        one = self.normalised[index]
        reach = np.unique(a) if self.bipartite else np.arange(len(index))
        two = self._two_steps(index[reach])
        du, dv, zero = self.degree[u], self.degree[v], np.zeros(len(u), np.float32)
        if self.bipartite:  # paths between the sides have odd lengths
            three = _in_threads(lambda a, b: overlap(two, a, one, b), reach.searchsorted(a), b)
            count = adamic = resource = four = zero
        else:
            count, adamic, resource = overlap(self.links, u, self.links, v, self._middle_weights).T
            three, four = _in_threads(partial(_longer_paths, one, two), a, b)
            du, dv = (du, dv) if self.incoming is not None else (np.minimum(du, dv), np.maximum(du, dv))
        columns = [
            np.log1p(du) / 2,
            np.log1p(dv) / 2,
            1 / (1 + du),
            1 / (1 + dv),
            np.log1p(count),
            np.log1p(adamic),
        ]
        columns += [np.log1p(100 * resource) / 2, np.sqrt(count / (du + dv - count + 1))]
        columns += [np.log1p(1e4 * three) / 3, np.log1p(1e5 * four) / 4]
        if self.incoming is not None:
            columns += [self.incoming[u, v], np.log1p(overlap(self.outgoing, u, self.incoming, v))]
            columns += [np.log1p(overlap(self.incoming, u, self.outgoing, v))]
            columns += [np.log1p(np.diff(m.indptr)[end]) / 2 for m in (self.incoming, self.outgoing) for end in (u, v)]
        paths = torch.from_numpy(np.stack(columns, 1).astype(np.float32))
        return torch.cat([paths, self._similarities(nodes, local, one, None if self.bipartite else two)], 1)

    def _similarities(self, nodes: Tensor, pairs: Tensor, one: Any, two: Any) -> Tensor:
        """Cosines between the ends' features, as they are and spread over one and two steps."""
        own = self.profile[nodes]
        near = (Sparse.from_scipy(one) @ self.profile).addcmul_(
            own, torch.from_numpy(1 / (self.degree[nodes.numpy()] + 1)).unsqueeze(1)
        )
        far = near if two is None else (Sparse.from_scipy(two) @ self.profile).add_(near)
        levels = [own, near, far]
        norms = [torch.linalg.vector_norm(level, dim=1).clamp(min=1e-9) for level in levels]

        def cosine(i: int, j: int) -> Tensor:
            return pair_dot(levels[i], levels[j], pairs) / (norms[i][pairs[0]] * norms[j][pairs[1]])

        forth, back = cosine(0, 2), cosine(2, 0)
        if not self.bipartite and self.incoming is None:
            forth, back = forth.minimum(back), forth.maximum(back)
        cosines = torch.stack([cosine(0, 0), cosine(1, 1), cosine(2, 2), forth, back], 1)
        return 4 * torch.cat([cosines, cosines[:, :1].abs().sqrt()], 1)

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
        order = np.lexsort((-walks.data, walks.row))
        order = order if allowed is None else order[allowed.cpu().numpy()[walks.col[order]]]
        row, col = walks.row[order], walks.col[order]
        best = np.arange(len(row)) - row.searchsorted(row) < count
        return row[best], col[best]
