"""What a recommender must beat. Each is fitted on the [sources, targets] matrix of the edges that a stage sees."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array, issparse, vstack
from torch import Tensor

from lit_gnn.data.problems.inputs.matrices import best_in_rows, ones_at, values_at
from lit_gnn.data.problems.inputs.overlap import cuts_within_budget
from lit_gnn.sparse import Sparse

EASE_SIDE = 5000  # the largest matrix that EASE inverts: 100 MB, and a few seconds
EASE_RIDGES = (0.5, 1.5, 4.5)  # in units of the mean degree of the inverted side
NEIGHBOURS, SHRINKS, LONGEST_HISTORY = 100, (5.0, 50.0), 1000
HALF_LIVES = (0.002, 0.01, 0.05, 0.25)  # as shares of all edges so far
SOURCES_AT_ONCE = 256


@dataclass
class History:
    """Edges, with each side numbered from 0."""

    source: np.ndarray
    target: np.ndarray
    time: np.ndarray | None
    shape: tuple[int, int]

    @cached_property
    def matrix(self) -> Any:
        return ones_at(self.source, self.target, self.shape)

    @cached_property
    def degree(self) -> np.ndarray:
        return np.bincount(self.matrix.indices, minlength=self.shape[1]).astype(np.float32)

    def weights(self, half_life: float) -> np.ndarray:
        """Of each edge: a half for each `half_life` of the edges that came later."""
        if self.time is None:
            return np.ones(len(self.source))
        later = len(self.time) - np.sort(self.time).searchsorted(self.time, "right")
        return 0.5 ** (later / len(self.time) / half_life)


@dataclass
class Recommender:
    """`personal` gives some sources' scores for the targets in `columns`; `common` is added to every source's."""

    common: np.ndarray
    personal: Callable[[np.ndarray], Any] | None = None
    columns: np.ndarray | None = None  # None for all

    def rows(self, sources: np.ndarray) -> Tensor:
        """[sources, targets]"""
        scores = np.tile(self.common.astype(np.float32), (len(sources), 1))
        if self.personal is not None:
            own = self.personal(sources)
            scores[:, slice(None) if self.columns is None else self.columns] += own.toarray() if issparse(own) else own
        return torch.from_numpy(scores)

    def pairs(self, source: np.ndarray, target: np.ndarray) -> Tensor:
        scores, column = self.common[target].astype(np.float64), np.arange(len(self.common))
        if self.personal is None:
            return torch.from_numpy(scores)
        if self.columns is not None:
            column = np.full_like(column, -1)
            column[self.columns] = np.arange(len(self.columns))
        order = np.flatnonzero(column[target] >= 0)
        order = order[source[order].argsort()]
        starts = np.unique(source[order], return_index=True)[1]
        for rows in filter(len, np.split(order, starts[::SOURCES_AT_ONCE])):
            sources, place = np.unique(source[rows], return_inverse=True)
            own, at = self.personal(sources), column[target[rows]]
            scores[rows] += values_at(own, place, at) if issparse(own) else own[place, at]
        return torch.from_numpy(scores)


def _popular(history: History, half_life: float) -> np.ndarray:
    return np.bincount(history.target, history.weights(half_life), history.shape[1])


def tiebreak(history: History) -> np.ndarray:
    """A source with no edge gets the popular targets, as any practitioner would see to."""
    counts = _popular(history, HALF_LIVES[-2])
    return 1e-5 * counts / max(counts.max(), 1e-9)


def popularity(history: History, half_life: float) -> Recommender:
    """The most edges so far or, with times, lately."""
    return Recommender(_popular(history, half_life))


def repeats(history: History, half_life: float) -> Recommender:
    """What the source has met most, or most lately; then what is popular."""
    counts = csr_array((history.weights(half_life) + 1e-4, (history.source, history.target)), history.shape)
    return Recommender(tiebreak(history), lambda sources: counts[sources])


def _inverse(gram: Any, ridge: float) -> tuple[Tensor, float]:
    gram = torch.from_numpy(gram.toarray())
    penalty = ridge * max(float(gram.diagonal().mean()), 1)
    gram.diagonal().add_(penalty)
    return torch.cholesky_inverse(torch.linalg.cholesky(gram)), penalty


def ease(history: History, ridge: float) -> Recommender:
    """EASE (Steck 2019). It is exact if either side has at most EASE_SIDE nodes, and else keeps the popular targets."""
    matrix, common = history.matrix, tiebreak(history)
    if matrix.shape[0] <= min(EASE_SIDE, matrix.shape[1]):
        # By Woodbury's identity, the inverse over the sources serves for that over the targets.
        inverse, penalty = _inverse(matrix @ matrix.T, ridge)
        by_target = Sparse.from_scipy(matrix.T.tocsr())
        own_share = torch.zeros(matrix.shape[1])
        for some in torch.arange(matrix.shape[1]).split(2048):
            own_share[some] = ((by_target[some] @ inverse) * by_target[some].to_dense()).sum(1)
        smoother = inverse.mul_(-penalty)
        smoother.diagonal().add_(1)

        def scores(sources: np.ndarray) -> np.ndarray:
            smoothed = (by_target @ smoother[:, sources]).t().numpy()
            return (smoothed - matrix[sources].toarray() * own_share.numpy()) / (1 - own_share.numpy())

        return Recommender(common, scores)
    columns = np.argsort(-history.degree, kind="stable")[:EASE_SIDE]
    kept = matrix[:, columns]
    weights, _ = _inverse(kept.T @ kept, ridge)
    weights = weights.div_(-weights.diagonal().clone()).fill_diagonal_(0).contiguous()
    return Recommender(common, lambda sources: (Sparse.from_scipy(kept[sources]) @ weights).numpy(), columns)


def item_knn(history: History, shrink: float) -> Recommender:
    """Each target's nearest targets by the cosine of their sources, shrunk where those are few."""
    matrix, length = history.matrix, np.sqrt(history.degree)
    # A source's pairs grow with the square of its edges, so the longest histories keep their popular targets.
    short = best_in_rows(matrix, LONGEST_HISTORY, history.degree[matrix.indices])
    by_target, nearest = short.T.tocsr(), []
    entries = (by_target @ np.diff(short.indptr)).clip(max=matrix.shape[1])
    for targets in filter(len, np.split(np.arange(matrix.shape[1]), cuts_within_budget(4 * entries.astype(np.int64)))):
        shared = by_target[targets] @ short
        own = targets.repeat(np.diff(shared.indptr))
        shared.data *= (shared.indices != own) / (length[own] * length[shared.indices] + shrink)
        nearest.append(best_in_rows(shared, NEIGHBOURS, shared.data, above=0))
    similar = vstack(nearest, "csr")
    return Recommender(tiebreak(history), lambda sources: matrix[sources] @ similar)
