"""Follows a view's short paths on the fast GPU path. Every size is known beforehand, so nothing waits.

Entries that are dropped or merged are not cut out. They move to the row of a filler node, which no pair names.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.keys import order_of
from lit_gnn.data.prepared import Layout
from lit_gnn.data.problems.inputs.pair_features import PairFeatures, least_connected_first, levels_of
from lit_gnn.sparse import Pattern, Sparse, offsets
from lit_gnn.sparse.block import Block

MAX_WALKS = 2**26  # of two steps. Sorting them takes about 5 GB, and beyond that the host follows them in pieces.
UNIT = 2**36  # weights are summed as whole multiples of 1 / UNIT, which gives one result in any order


def most_walks(layout: Layout, width: int) -> int:
    """A bound on any view's walks of two steps that follow `width` neighbours from each node."""
    degree = torch.bincount(layout.edges.index.flatten())
    followed = degree.clamp(max=width)
    return int(min((degree * followed).sum(), width * followed.sum()))


def _merged(row: Tensor, col: Tensor, keep: Tensor, filler: int, weights: Tensor | None = None) -> Sparse:
    """The kept entries with sorted rows and no repeats. Repeats' `weights` are summed; with none, entries are 1."""
    size = filler + 1
    codes, order = torch.where(keep, row * size + col, size * size - 1).sort()
    place = offsets(codes[1:] != codes[:-1])[: len(codes)]
    distinct = torch.full_like(codes, size * size - 1).scatter_(0, place, codes)
    rowptr = torch.searchsorted(distinct, torch.arange(size + 1, device=row.device) * size)
    pattern = Pattern(rowptr, distinct % size, size)
    if weights is None:
        return Sparse(pattern)
    totals = offsets((weights * keep * UNIT).round().long()[order])
    starts = torch.searchsorted(place, torch.arange(len(place) + 1, device=row.device))
    return Sparse(pattern, totals[starts].diff().float() / UNIT)


class DevicePaths(PairFeatures):
    """PairDescriber's features, for one view's block. `profile` and `by_key` hold the filler too."""

    def __init__(self, block: Block, profile: Tensor, by_key: Tensor, layout: Layout, width: int, walks: int) -> None:
        self.block, self.filler, self.bipartite = block, layout.num_nodes, layout.sources != layout.targets
        row, col = block.edges.pattern.row, block.edges.pattern.col
        keep = row != col
        if layout.reversible:
            keep = keep if block.channel is None else keep & (block.channel == 0)
            self.incoming, self.outgoing = _merged(row, col, keep, self.filler), _merged(col, row, keep, self.filler)
            row, col, keep = torch.cat([row, col]), torch.cat([col, row]), keep.repeat(2)
        self.links = _merged(row, col, keep, self.filler)
        pattern, degree = self.links.pattern, self.degrees[0]
        scale = (degree + 1).rsqrt()
        self.one = Sparse(pattern, scale[pattern.row] * scale[pattern.col])
        narrow = self._narrowed(least_connected_first(degree, by_key), width)
        self.two = self._two_steps(narrow, width, walks)
        spread_twice = None if self.bipartite else narrow @ (narrow @ profile)
        self.levels = levels_of(profile, degree, self.one @ profile, spread_twice)

    def _narrowed(self, rank: Tensor, width: int) -> Sparse:
        """`one` with each row's neighbours in the order of their rank, and no weight beyond the first `width`."""
        pattern = self.one.pattern
        order = (pattern.row * len(rank) + rank[pattern.col]).argsort()
        place_in_row = torch.arange(len(order), device=order.device) - pattern.rowptr[pattern.row]
        followed = (place_in_row < width) & (pattern.row != self.filler)
        return Sparse(Pattern(pattern.rowptr, pattern.col[order], len(rank)), self.one.weights[order] * followed)

    def _two_steps(self, narrow: Sparse, width: int, walks: int) -> Sparse:
        """`narrow @ narrow`, from a list of all its walks that is padded to `walks`."""
        pattern, weights = narrow.pattern, narrow.weights
        starts = offsets(pattern.counts[pattern.col].clamp(max=width) * (weights > 0))
        walk = torch.arange(walks, device=starts.device)
        exists = walk < starts[-1]
        first = (torch.searchsorted(starts, walk, right=True) - 1) * exists
        second = (pattern.rowptr[pattern.col[first]] + walk - starts[first]) * exists
        return _merged(pattern.row[first], pattern.col[second], exists, self.filler, weights[first] * weights[second])

    def _row_lengths(self, matrix: Sparse) -> Tensor:
        return matrix.pattern.counts

    def _entries(self, matrix: Sparse, row: Tensor, col: Tensor) -> Tensor:
        steps = torch.arange(self.filler + 2, device=row.device)
        return self._overlap(matrix, row, Sparse(Pattern(steps, steps[:-1], self.filler + 1)), col)

    def _overlap(self, first: Sparse, a: Tensor, second: Sparse, b: Tensor, weights: Tensor | None = None) -> Tensor:
        from lit_gnn.sparse.launch import overlap

        return overlap(first, a, second, b, weights)

    def __call__(self, pairs: Tensor) -> Tensor:
        longer_paths = self._longer_paths(self.one, self.two, *pairs)
        return torch.stack([*self._path_columns(pairs, longer_paths), *self._similarities(self.levels, pairs)], 1)


class DeviceDescriber:
    """Holds what all views share, and the paths of the view that it was last asked about."""

    def __init__(self, layout: Layout, profile: Tensor, width: int, device: torch.device) -> None:
        self.layout, self.width, self.device, self.walks = layout, width, device, most_walks(layout, width)
        self.profile = F.pad(profile.to(device), (0, 0, 0, 1))
        self.by_key = F.pad(order_of(layout.node_keys), (0, 1), value=layout.num_nodes).to(device)
        self.paths: DevicePaths | None = None

    @staticmethod
    def has_kernel(device: torch.device) -> bool:
        return gpu.uses_triton(device)

    def __call__(self, block: Block, pairs: Tensor) -> Tensor:
        if self.paths is None or self.paths.block is not block:
            self.paths = None  # frees the last view's before the next are made
            self.paths = DevicePaths(block, self.profile, self.by_key, self.layout, self.width, self.walks)
        return self.paths(gpu.send(pairs, self.device))
