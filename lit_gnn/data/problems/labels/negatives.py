"""Draws pairs of nodes that are not edges, in bulk."""

import numpy as np
import torch
from torch import Tensor

from lit_gnn.data.edges import pair_codes
from lit_gnn.errors import UserError
from lit_gnn.sparse import spans

ROUNDS = 64
CROWDED_SHARE = 0.25


def _repeats(codes: np.ndarray) -> np.ndarray:
    repeated = np.ones(len(codes), bool)
    repeated[np.unique(codes, return_index=True)[1]] = False
    return repeated


class NegativeSampler:
    """Joins a node of `pool` among `sources` to another of its group among `targets`."""

    def __init__(
        self,
        avoid: Tensor,
        pool: Tensor,
        num_nodes: int,
        directed: bool,
        sources: slice,
        targets: slice,
        group: Tensor | None,
    ) -> None:
        self.num_nodes, self.directed = num_nodes, directed
        self.keeps_source = directed or sources != targets
        self.group = np.zeros(num_nodes, np.int64) if group is None else group.numpy()
        nodes = pool.numpy()
        self.sources = nodes[(nodes >= sources.start) & (nodes < sources.stop)]
        partners = nodes[(nodes >= targets.start) & (nodes < targets.stop)]
        self.targets = partners[np.argsort(self.group[partners], kind="stable")]
        self.count = np.bincount(self.group[partners], minlength=self.group.max() + 1)
        self.start = self.count.cumsum() - self.count
        self.sources = self.sources[self.count[self.group[self.sources]] > 0]

        inside = np.zeros(num_nodes, bool)
        inside[nodes] = True
        first, second = avoid.numpy()
        relevant = inside[first] & inside[second] & (first != second)
        # np.unique would hash, 50 times slower.
        codes = np.sort(pair_codes(avoid, num_nodes, directed).numpy()[relevant])
        self.codes = codes[np.diff(codes, prepend=-1) > 0]
        # Most draws miss this table, and so skip the binary search.
        self.maybe = np.zeros(8 * len(self.codes) + 1, bool)
        self.maybe[self.codes % len(self.maybe)] = True
        pairs = int(self.count[self.group[self.sources]].sum())
        if sources == targets:
            pairs = (pairs - len(self.sources)) // (1 if directed else 2)
        self.free = pairs - len(self.codes)

    def _codes(self, pairs: np.ndarray) -> np.ndarray:
        return pair_codes(torch.from_numpy(pairs), self.num_nodes, self.directed).numpy()

    def _unfit(self, pairs: np.ndarray) -> np.ndarray:
        codes, unfit = self._codes(pairs), pairs[0] == pairs[1]
        suspects = np.flatnonzero(self.maybe[codes % len(self.maybe)])
        place = self.codes.searchsorted(codes[suspects]).clip(max=len(self.codes) - 1)
        unfit[suspects] |= self.codes[place] == codes[suspects]
        return unfit

    def _partners(self, sources: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if len(self.count) == 1:
            return np.stack([sources, self.targets[rng.integers(len(self.targets), size=len(sources))]])
        group = self.group[sources]
        return np.stack([sources, self.targets[self.start[group] + rng.integers(self.count[group])]])

    def _every_free_pair(self) -> np.ndarray:
        group = self.group[self.sources]
        places, _ = spans(torch.from_numpy(self.start[group]), torch.from_numpy(self.count[group]))
        pairs = np.stack([self.sources.repeat(self.count[group]), self.targets[places.numpy()]])
        pairs = pairs[:, ~self._unfit(pairs)]
        return pairs[:, np.sort(np.unique(self._codes(pairs), return_index=True)[1])]

    def _is_crowded(self, ends: np.ndarray, taken: np.ndarray) -> np.ndarray:
        """Whether each end stands here more often than it could find different non-neighbours with ease."""
        joined = np.concatenate(np.divmod(np.r_[self.codes, taken], self.num_nodes)[: 1 if self.directed else 2])
        free = self.count[self.group] - np.bincount(joined, minlength=self.num_nodes)
        return (np.bincount(ends, minlength=self.num_nodes) > CROWDED_SHARE * free)[ends]

    def uniform(self, count: int, rng: np.random.Generator, distinct: bool = False) -> Tensor:
        """[2, count]"""
        if self.free < (count if distinct else 1):
            raise UserError(
                f"The graph is too dense: {count:,} negatives are needed and only {self.free:,} pairs are not "
                "edges. Lower --data.split.val, .test or --data.held_out_negatives."
            )
        if self.free < len(self.codes) + 2 * count * distinct:  # then listing all pairs is O(edges)
            pairs = self._every_free_pair()
            return torch.from_numpy(pairs[:, rng.choice(pairs.shape[1], count, replace=not distinct)])
        pairs, todo = np.empty((2, count), np.int64), np.arange(count)
        while len(todo):
            drawn = self._partners(self.sources[rng.integers(len(self.sources), size=len(todo))], rng)
            pairs[:, todo if len(todo) < count else slice(None)] = drawn
            todo = todo[self._unfit(drawn)]
            if distinct and not len(todo):
                todo = np.flatnonzero(_repeats(self._codes(pairs)))
        return torch.from_numpy(pairs)

    def sharing(
        self, positives: Tensor, each: int, rng: np.random.Generator, distinct: bool = False, used: Tensor | None = None
    ) -> Tensor:
        """[2, positives * each]. Each positive's negatives stand together and share one of its ends.

        `distinct` pairs stand once in all, and are none of `used`. An end with too few non-neighbours for that has
        them once for each positive.
        """
        count = positives.size(1)
        end = np.zeros(count, np.int64) if self.keeps_source else rng.integers(2, size=count)
        owner = np.arange(count).repeat(each)
        pairs = np.tile(positives.numpy()[end, np.arange(count)][owner], (2, 1))
        todo = np.arange(len(owner))
        taken = np.empty(0, np.int64) if used is None else self._codes(used.numpy())
        crowded = self._is_crowded(pairs[0], taken) if distinct else False
        for _ in range(ROUNDS):
            pairs[:, todo] = drawn = self._partners(pairs[0, todo], rng)
            todo = todo[self._unfit(drawn)]
            if distinct:
                codes = np.where(crowded, -1 - (owner * self.num_nodes + pairs[1]), self._codes(pairs))
                todo = np.union1d(todo, np.flatnonzero(_repeats(np.r_[taken, codes])[len(taken) :]))
            if not len(todo):
                return torch.from_numpy(pairs)
        if distinct:
            raise UserError(
                f"The graph is too dense: a node has too few non-neighbours for {each} negatives that share an end "
                "with its edge. Lower --data.held_out_negatives, or use --data.negatives uniform."
            )
        pairs[:, todo] = self.uniform(len(todo), rng).numpy()  # these ends are joined to nearly every node
        return torch.from_numpy(pairs)
