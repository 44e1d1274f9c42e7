"""The features of a pair of nodes. `paths.py` follows the paths behind them on the host, `device_paths.py` on a GPU."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lit_gnn.sparse import pair_dot

Spread = tuple[Tensor, Tensor]  # a row of features for each node, and the rows' lengths


def least_connected_first(degree: Tensor, by_key: Tensor) -> Tensor:
    """Each node's place in that order. `by_key` lists the nodes in the order that breaks ties."""
    order = by_key[degree[by_key].argsort(stable=True)]
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))


def levels_of(own: Tensor, degree: Tensor, one_step: Tensor, two_steps: Tensor | None) -> list[Spread]:
    """Features as they are, and spread over one and two steps. Takes the memory of the steps' sums."""
    near = one_step.addcmul_(own, (1 / (degree + 1)).unsqueeze(1))
    far = near if two_steps is None else two_steps.add_(near)
    return [(level, torch.linalg.vector_norm(level, dim=1).clamp(min=1e-9)) for level in (own, near, far)]


class PairFeatures(ABC):
    """Knows one view only, so an edge that the view hides leaves every degree and path.

    Its matrices are of the subclass's own kind. They hold a 1 for each pair of different nodes that an edge joins.
    """

    bipartite: bool
    links: Any  # in either direction
    incoming: Any = None  # only on a directed graph
    outgoing: Any = None

    @abstractmethod
    def _row_lengths(self, matrix: Any) -> Tensor: ...

    @abstractmethod
    def _entries(self, matrix: Any, row: Tensor, col: Tensor) -> Tensor: ...

    @abstractmethod
    def _overlap(self, first: Any, a: Tensor, second: Any, b: Tensor, weights: Tensor | None = None) -> Tensor:
        """`(first[a] * second[b]) @ weights`. Without weights, the rows' dot products."""

    @cached_property
    def degrees(self) -> list[Tensor]:
        """In either direction; and on a directed graph, in and out."""
        matrices = [self.links] if self.incoming is None else [self.links, self.incoming, self.outgoing]
        return [self._row_lengths(matrix).float() for matrix in matrices]

    @cached_property
    def _middle_weights(self) -> Tensor:
        """What a common neighbour adds to their count, to Adamic-Adar and to resource allocation."""
        degree = self.degrees[0]
        return torch.stack([torch.ones_like(degree), 1 / (degree + 2).log(), 1 / (degree + 1)], 1)

    def _longer_paths(self, one: Any, two: Any, a: Tensor, b: Tensor) -> Tensor:
        """[2, pairs] weights of the paths of three and of four steps, from those of one and of two."""
        three = self._overlap(two, a, one, b)
        if self.bipartite:  # paths between the sides have odd lengths
            return torch.stack([three, torch.zeros_like(three)])
        return torch.stack([(three + self._overlap(one, a, two, b)) / 2, self._overlap(two, a, two, b)])

    def _path_columns(self, pairs: Tensor, longer_paths: Tensor) -> list[Tensor]:
        (u, v), (three, four), (degree, *in_and_out) = pairs, longer_paths, self.degrees
        du, dv = degree.index_select(0, u), degree.index_select(0, v)
        if self._is_symmetric:
            du, dv = du.minimum(dv), du.maximum(dv)
        if self.bipartite:
            count = adamic = resource = torch.zeros_like(du)
        else:
            count, adamic, resource = self._overlap(self.links, u, self.links, v, self._middle_weights).t().contiguous()
        columns = [du.log1p() / 2, dv.log1p() / 2, 1 / (1 + du), 1 / (1 + dv), count.log1p(), adamic.log1p()]
        columns += [(100 * resource).log1p() / 2, (count / (du + dv - count + 1)).sqrt()]
        columns += [(1e4 * three).log1p() / 3, (1e5 * four).log1p() / 4]
        if self.incoming is not None:
            columns.append(self._entries(self.incoming, u, v))
            columns.append(self._overlap(self.outgoing, u, self.incoming, v).log1p())
            columns.append(self._overlap(self.incoming, u, self.outgoing, v).log1p())
            columns += [one_way[end].log1p() / 2 for one_way in in_and_out for end in (u, v)]
        return columns

    def _similarities(self, levels: list[Spread], pairs: Tensor) -> list[Tensor]:
        """Cosines between the ends' features. Here `pairs` holds rows of the levels."""

        def cosine(i: int, j: int) -> Tensor:
            (first, first_length), (second, second_length) = levels[i], levels[j]
            return pair_dot(first, second, pairs) / (first_length[pairs[0]] * second_length[pairs[1]])

        own, forth, back = cosine(0, 0), cosine(0, 2), cosine(2, 0)
        if self._is_symmetric:
            forth, back = forth.minimum(back), forth.maximum(back)
        return [4 * column for column in (own, cosine(1, 1), cosine(2, 2), forth, back, own.abs().sqrt())]

    @property
    def _is_symmetric(self) -> bool:
        """Whether (u, v) and (v, u) are one pair."""
        return not self.bipartite and self.incoming is None
