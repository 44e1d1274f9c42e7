"""A sum of messages that are each mapped by the weight of their relation and direction, with no loop over those."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.sparse import Features, Pattern, Sparse, offsets

MIN_TILE, MAX_TILE = 8, 1024  # rows that share one weight in a batched product
FEW_CHANNELS = 16  # up to this many, a GPU does better with one plain product, whose shape is fixed


@dataclass(eq=False)
class Relational:
    """A sparse matrix whose entries each belong to a channel."""

    edges: Sparse
    channel: Tensor
    channels: int

    def __call__(self, x: Features, weights: Tensor) -> Tensor:
        """[destinations, outputs], from `weights` of [channels, inputs, outputs]."""
        if not isinstance(x, Tensor):  # sparse features are mapped first, by every weight
            mapped = x @ weights.transpose(0, 1).flatten(1)
            return self._from_mapped @ mapped.reshape(-1, weights.size(2))
        if gpu.is_fast(x.device) and self.channels <= FEW_CHANNELS:
            return (self._by_channel @ x).view(self.edges.shape[0], -1) @ weights.flatten(0, 1)
        gather, tile_channels, scatter = self._tiles
        sums = (gather @ x).view(len(tile_channels), -1, x.size(1))
        return scatter @ torch.bmm(sums, weights.index_select(0, tile_channels)).flatten(0, 1)

    @cached_property
    def _from_mapped(self) -> Sparse:
        pattern = self.edges.pattern
        col = pattern.col * self.channels + self.channel
        return Sparse(Pattern(pattern.rowptr, col, pattern.num_cols * self.channels), self.edges.values)

    @cached_property
    def _by_channel(self) -> Sparse:
        pattern = self.edges.pattern
        rows = pattern.row * self.channels + self.channel
        return self.edges.take(*Pattern.of(rows, pattern.col, pattern.num_rows * self.channels, pattern.num_cols))

    @cached_property
    def _tiles(self) -> tuple[Sparse, Tensor, Sparse]:
        """The matrix that sums each destination's messages of each channel, each tile's channel, and the way back.

        Only the sums that exist get a row, so many relations cost no more than few. A channel's rows stand
        together, and are padded to whole tiles.
        """
        pattern, count = self.edges.pattern, self.edges.shape[0]
        group = self.channel * count + pattern.row
        exists = torch.zeros(self.channels * count, dtype=torch.bool, device=group.device).index_fill_(0, group, True)
        exists = exists.view(self.channels, count)
        sizes = exists.sum(1)
        # Counting would wait for a GPU, so there the tiles are as many as the sums could need at most.
        is_bounded = gpu.is_fast(group.device)
        sums = min(len(group), exists.numel()) if is_bounded else int(sizes.sum())
        tile = min(max(sums // (8 * self.channels), MIN_TILE), MAX_TILE)
        tiles = (sizes + tile - 1) // tile
        total = sums // tile + self.channels if is_bounded else max(int(tiles.sum()), 1)
        tiles[-1] += total - tiles.sum()
        row_of = exists.cumsum(1).add_(offsets(tiles)[:-1].unsqueeze(1) * tile - 1).flatten()[group]
        rows = torch.arange(total * tile, device=group.device)
        gather = self.edges.take(*Pattern.of(row_of, pattern.col, len(rows), pattern.num_cols))
        # A row of padding holds zeros, so any destination may take it.
        destination = (rows % count).scatter_(0, row_of, pattern.row)
        scatter = Sparse(Pattern.of(destination, rows, count, len(rows))[0])
        return gather, torch.repeat_interleave(tiles, output_size=total), scatter
