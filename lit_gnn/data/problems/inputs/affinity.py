"""Describes a user and an item by what recommenders know of them: shared tastes, popularity, recency and repeats.

A user is a source of a bipartite graph, and an item a target. Here each side is numbered from 0.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array
from torch import Tensor

from lit_gnn.data.problems.inputs.matrices import best_in_rows, leading_axes, ones_at, values_at
from lit_gnn.data.problems.inputs.overlap import cuts_within_budget, overlap
from lit_gnn.index import Index
from lit_gnn.sparse import Pattern, Sparse, pair_dot

# The item-to-item models: each one's rank, and its penalty in units of a user's mean squared length.
MODELS = ((256, 2.0), (256, 0.5), (64, 0.5), (32, 0.5), (12, 0.5))
PEERS = 50  # the most similar users, whose items are counted
AUDIENCE = 256  # of an item's users, those among whom peers are sought
SHRINK = 5  # users that are added to each item's in a cosine, so that two rare items do not seem alike by chance
HALF_LIVES = (0.01, 0.05, 0.25)  # of popularity, as shares of all edges so far
TASTE_HALF_LIFE = 5  # of a user's latest taste, in edges


@dataclass
class Side:
    """The users, or the items."""

    first: int  # its first node
    keys: Tensor
    profile: Tensor  # [nodes, width] unit rows from their columns; the width may be 0
    rare: Any  # [nodes, features] sparse unit rows of the words and categories that few nodes share


class _Offer(NamedTuple):
    items: Tensor  # that may be offered
    by_ease: Index  # of those items
    popular: Tensor
    favour: np.ndarray  # [all items] a little over 1, or 0 for an item that may not be offered


def _log_ages(ages: Tensor, owner: Tensor, count: int, which: str) -> Tensor:
    """[count] the least or the greatest age of each node's edges, on a log scale; that of no edge is 0."""
    return torch.zeros(count).scatter_reduce(0, owner, ages, which, include_self=False).add(0.002).log() / 3 + 1


class Affinity:
    """Knows one view's edges only, so an edge that the view hides leaves every count and model."""

    def __init__(
        self, edges: Tensor, time: Tensor | None, users: Side, items: Side, rank: int, counts_repeats: bool
    ) -> None:
        self.users, self.items, self.time, self.rank, self.counts_repeats = users, items, time, rank, counts_repeats
        self.user, self.item = edges[0] - users.first, edges[1] - items.first
        self.shape = len(users.keys), len(items.keys)
        self.matrix = ones_at(self.user.numpy(), self.item.numpy(), self.shape)
        self.user_degree = torch.from_numpy(np.diff(self.matrix.indptr)).float()
        self.item_degree = torch.from_numpy(np.bincount(self.matrix.indices, minlength=self.shape[1])).float()
        self.history = Sparse(Sparse.from_scipy(self.matrix).pattern)  # [users, items]
        self._offers: dict[int, tuple[Tensor | None, _Offer]] = {}
        self._votes: tuple[np.ndarray, Any] | None = None

    # Time.

    @cached_property
    def ages(self) -> Tensor:
        """For each edge, the share of the edges that came later. It has no unit, so it suits any pace."""
        assert self.time is not None
        later = len(self.time) - torch.searchsorted(self.time.sort().values, self.time, right=True)
        return later / max(len(self.time), 1)

    def _by_pair(self, weights: Tensor) -> Any:
        return csr_array((weights.float().numpy(), (self.user.numpy(), self.item.numpy())), self.shape)

    def _latest_history(self) -> Sparse:
        """[users, items], where each user's last few edges weigh most."""
        moment = self.ages.unique(return_inverse=True)[1]
        codes = self.user * len(self.ages) + moment
        ordered = codes.sort().values
        later = torch.searchsorted(ordered, codes) - torch.searchsorted(ordered, codes - moment)
        weights = 0.5 ** (later / TASTE_HALF_LIFE).clamp(max=20)
        return Sparse.from_scipy(self._by_pair(weights / torch.bincount(self.user, weights)[self.user]))

    @cached_property
    def _repeats(self) -> list[Any]:
        """[users, items] counts of each pair's edges: of all, and of the recent ones."""
        return [self._by_pair(0.5 ** (self.ages / life).clamp(max=20)) for life in (torch.inf, *HALF_LIVES[1:])]

    @cached_property
    def popularity(self) -> Tensor:
        """[items, kinds] on a log scale. Each user weighs alike in some kinds, as in recall."""
        each = self.user_degree[self.user].rsqrt()
        weights = [each]
        if self.time is not None:
            weights += [share * 0.5 ** (self.ages / life) for life in HALF_LIVES for share in (each, 1)]
        counts = torch.stack([torch.zeros(self.shape[1]).index_add_(0, self.item, one) for one in weights], 1)
        return (counts * (self.item_degree > 0).sum() / counts.sum(0).clamp(min=1e-9)).log1p() / 2

    # What is known of each node.

    @cached_property
    def user_columns(self) -> Tensor:
        degree = self.user_degree
        mainstream = (self.history @ self.item_degree.log1p().unsqueeze(1)).squeeze(1) / (degree + 1)
        columns = [degree.log1p() / 2 - 1, 1 / (1 + degree), mainstream / 2 - 1]
        if self.time is not None:
            columns.append(_log_ages(self.ages, self.user, self.shape[0], "amin"))
        return torch.stack(columns, 1)

    @cached_property
    def item_columns(self) -> Tensor:
        degree = self.item_degree
        columns = [degree.log1p() / 2 - 1, 1 / (1 + degree)]
        if self.time is not None:
            columns += [_log_ages(self.ages, self.item, self.shape[1], which) for which in ("amin", "amax")]
        return torch.cat([torch.stack(columns, 1), self.popularity], 1)

    # Scores that are a product of a user's vector and an item's.

    @cached_property
    def factors(self) -> list[tuple[Tensor, Tensor]]:
        return self._item_to_item() + self._by_columns()

    def _item_to_item(self) -> list[tuple[Tensor, Tensor]]:
        """EASE (Steck 2019) on the leading singular vectors, from fine to coarse, and on the latest edges alone."""
        pattern = self.history.pattern
        matrix = Sparse(pattern, (self.user_degree + 1).pow(-0.25)[pattern.row])  # heavy users say less with each edge
        axes, strengths = leading_axes(matrix, self.rank, self.users.keys)
        unit = matrix.weights.square().sum() / (self.user_degree > 0).sum().clamp(min=1) + 1e-9
        tastes, found = 10 * (self.history @ axes), []
        for rank, penalty in MODELS:
            shrunk = axes[:, :rank] * (strengths / (strengths + penalty * unit))[:rank]
            own_share = (shrunk * axes[:, :rank]).sum(1, keepdim=True)  # of an item in predicting itself
            found.append((tastes[:, :rank].contiguous(), shrunk / (1 - own_share).clamp(min=1e-3)))
        return found if self.time is None else [*found, (200 * (self._latest_history() @ axes), found[0][1])]

    def _by_columns(self) -> list[tuple[Tensor, Tensor]]:
        """How like a user's items an item is, and how like an item's users a user is. They serve nodes with no edge."""

        def likings(history: Sparse, profile: Tensor) -> list[Tensor]:
            total, degree = history @ profile, history.pattern.counts.unsqueeze(1)
            usual = total.sum(0) / degree.sum().clamp(min=1)
            return [3 * F.normalize(total), 10 * (total - degree * usual) / (degree + 3)]

        found = []
        if self.items.profile.size(1):
            found += [(liking, self.items.profile) for liking in likings(self.history, self.items.profile)]
        if self.users.profile.size(1):
            found += [(self.users.profile, liking) for liking in likings(self.history.T, self.users.profile)]
        return found

    def _rare_in_common(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """How much of each item's rare features, such as a series or a brand, the user's items have too."""
        users, place = np.unique(user, return_inverse=True)
        met, asked = self.matrix[users] @ self.items.rare, self.items.rare[item].tocoo()
        shared = asked.data * (values_at(met, place[asked.row], asked.col) > 0)
        return np.bincount(asked.row, shared, len(user)).astype(np.float32)

    # What similar users chose.

    @cached_property
    def _audiences(self) -> Any:
        """[items, users], with the least active users of a crowded item. A value is how many each stands for."""
        audiences = self.matrix.T.tocsr()
        by_key = self.users.keys.argsort()
        rank = by_key[self.user_degree[by_key].argsort(stable=True)].argsort().numpy()
        audiences = best_in_rows(audiences, AUDIENCE, -rank[audiences.indices])
        audiences.data = (self.item_degree.numpy() / AUDIENCE).clip(min=1).repeat(np.diff(audiences.indptr))
        return audiences

    @cached_property
    def _cosine_weights(self) -> tuple[Any, Any]:
        """The audiences, weighted for the cosine of two users, and for that of two items."""
        of_users, of_items = self._audiences.copy(), self._audiences.copy()
        of_users.data = np.sqrt(of_users.data / (self.user_degree.numpy()[of_users.indices] + 1))
        of_items.data = np.sqrt(of_items.data / (self.item_degree.numpy() + SHRINK).repeat(np.diff(of_items.indptr)))
        return of_users, of_items

    def _alike(self, users: np.ndarray, audiences: Any) -> Any:
        """[users, all users]: what each shares with each other user."""
        alike = self.matrix[users] @ audiences
        alike.data[alike.indices == users.repeat(np.diff(alike.indptr))] = 0
        return alike

    def votes(self, users: np.ndarray) -> Any:
        """[users, items]: the weighted share of each user's peers that chose the item. `users` ascend."""
        if self._votes is None or not np.array_equal(self._votes[0], users):  # a search asks twice
            alike = self._alike(users, self._cosine_weights[0])
            peers = best_in_rows(alike, PEERS, alike.data)
            peers.data **= 4
            peers.data /= (peers.sum(1) + 1e-9).repeat(np.diff(peers.indptr))
            self._votes = users, peers @ self.matrix
        return self._votes[1]

    def _groups(self, users: np.ndarray) -> list[np.ndarray]:
        """These users in runs whose votes fit in memory."""
        entries = (self.user_degree.numpy()[users] * AUDIENCE).clip(max=self.shape[0]) + self._votes_each
        return np.split(users, cuts_within_budget(entries))

    @cached_property
    def _votes_each(self) -> float:
        return min(self.shape[1], PEERS * float(self.user_degree.square().sum() / max(self.matrix.nnz, 1)))

    def _by_neighbours(self, user: np.ndarray, item: np.ndarray) -> np.ndarray:
        """[2, pairs] the peers' votes, and item-kNN: the sum of the item's cosines with the user's items."""
        found, audiences = np.zeros((2, len(user)), np.float32), self._cosine_weights[1]
        for group in filter(len, self._groups(np.unique(user))):
            rows = np.flatnonzero((user >= group[0]) & (user <= group[-1]))
            place, alike = group.searchsorted(user[rows]), self._alike(group, audiences).sorted_indices()
            found[0, rows] = values_at(self.votes(group), place, item[rows])
            found[1, rows] = overlap(alike, place, audiences, item[rows])
        return found

    # The describer's two jobs.

    def __call__(self, pairs: Tensor) -> Tensor:
        """[pairs, width]"""
        local = pairs.cpu() - torch.tensor([[self.users.first], [self.items.first]])
        user, item = local.numpy()
        columns = [pair_dot(left, right, local).asinh() for left, right in self.factors]
        votes, cosines = torch.from_numpy(self._by_neighbours(user, item))
        columns += [(30 * votes).asinh(), (30 * cosines / (self.user_degree[local[0]] + 1)).asinh()]
        if self.items.profile.size(1):
            columns.append(torch.from_numpy(self._rare_in_common(user, item)))
        if self.counts_repeats:
            columns += [torch.from_numpy(3 * values_at(counts, user, item)).log1p() for counts in self._repeats]
        described = [torch.stack(columns, 1), self.user_columns[local[0]], self.item_columns[local[1]]]
        return torch.cat(described, 1).to(pairs.device)

    def nearby(self, sources: Tensor, count: int, allowed: Tensor | None = None) -> Tensor:
        """[2, n] places in `sources` and nodes: for each, the best few by EASE, by its peers and by popularity.

        `allowed` is a mask of the nodes that may be offered.
        """
        users, place = (sources.cpu() - self.users.first).unique(return_inverse=True)
        items, index, popular, favour = self._offer(count, allowed)
        had = self.matrix[users.numpy()]
        skipped = Sparse.from_scipy(had if allowed is None else had[:, items.numpy()]).pattern
        if self.counts_repeats:
            skipped = Pattern(torch.zeros_like(skipped.rowptr), skipped.col[:0], skipped.num_cols)
        scores, best = index.search(self._queries[users], skipped)
        by_ease = torch.stack([scores.isfinite().nonzero()[:, 0], items[best[scores.isfinite()]]])
        found = [by_ease, torch.cartesian_prod(torch.arange(len(users)), popular).t()]
        for group in filter(len, self._groups(users.numpy())):
            first, votes = int(users.numpy().searchsorted(group[0])), self.votes(group)
            own = had[first : first + len(group)]
            lists = [votes, self._repeats[-1][group]] if self.counts_repeats else [votes - own]
            for weights in lists:
                top = best_in_rows(weights, max(count // 2, 1), weights.data * favour[weights.indices], above=0).tocoo()
                found.append(torch.from_numpy(np.stack([top.row + first, top.col]).astype(np.int64)))
        row, item = torch.cat(found, 1)
        by_source = Pattern.of(row, item, len(users), self.shape[1])[0].rows(place)[0]
        return torch.stack([by_source.row, by_source.col + self.items.first]).to(sources.device)

    @cached_property
    def _queries(self) -> Tensor:
        """Each user's taste, and a little weight on popularity, which orders the items that tastes do not."""
        return F.pad(self.factors[0][0], (0, 1), value=0.05)

    def _offer(self, count: int, allowed: Tensor | None) -> _Offer:
        if count not in self._offers or self._offers[count][0] is not allowed:
            items = torch.arange(self.shape[1])
            items = items if allowed is None else items[allowed.cpu()[items + self.items.first]]
            popularity = self.popularity[items]
            popular = items[popularity.topk(min(max(count // 2, 1), len(items)), 0).indices.unique()]
            vectors = torch.cat([self.factors[0][1][items], popularity.mean(1, keepdim=True)], 1)
            index = Index(self._queries, vectors, count)
            favour = torch.zeros(self.shape[1]).index_copy_(0, items, 1 + popularity.mean(1) / 100)
            self._offers[count] = allowed, _Offer(items, index, popular, favour.numpy())
        return self._offers[count][1]
