"""Flat heads for whole graphs."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_gnn.errors import UserError
from lit_gnn.nn.dense import Dropout, mlp
from lit_gnn.nn.encoders import Encoder, Stack
from lit_gnn.nn.heads import Head
from lit_gnn.nn.layers import GINConv
from lit_gnn.schema import Batch, Sizes
from lit_gnn.sparse import Pattern, Sparse

Reduction = Literal["sum", "mean", "max"]


def pool(z: Tensor, graphs: Sparse, reduction: str) -> Tensor:
    if reduction == "max":
        index = graphs.pattern.row.unsqueeze(1).expand_as(z)
        return z.new_zeros(graphs.shape[0], z.size(1)).scatter_reduce(0, index, z, "amax", include_self=False)
    total = graphs @ z
    return total if reduction == "sum" else total / graphs.pattern.counts.clamp(min=1).unsqueeze(1)


class GraphHead(Head):
    """Reads one vector out of each graph, joins the graph's own columns, and applies an MLP."""

    def __init__(self, hidden_channels: list[int] | None, dropout: float) -> None:
        super().__init__()
        self.hidden_channels, self.dropout = hidden_channels or [], Dropout(dropout)

    def build_output(self, width: int, outputs: int, sizes: Sizes) -> None:
        self.output = mlp([width + sizes.item_features, *self.hidden_channels, outputs], self.dropout.p)

    def embed(self, z: Tensor, batch: Batch) -> Tensor:
        """[graphs, width]"""
        raise NotImplementedError

    def finish(self, embedding: Tensor, batch: Batch) -> Tensor:
        embedding = self.dropout(embedding)
        return self.output(embedding if batch.item_x is None else torch.cat([embedding, batch.item_x], 1))

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        return self.finish(self.embed(z, batch), batch)


class Pool(GraphHead):
    """Several reductions over each graph's nodes, side by side.

    Args:
        reductions: Any of sum, mean and max.
        hidden_channels: The inner widths of the MLP that follows.
        dropout: Before each of its layers.
    """

    def __init__(
        self,
        reductions: list[Reduction] = ["sum", "mean", "max"],  # noqa: B006
        hidden_channels: list[int] | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(hidden_channels, dropout)
        self.reductions = list(reductions)
        if not reductions:
            raise UserError("--model.head.reductions needs at least one of sum, mean and max.")

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        # Sums over large graphs would swamp the other inputs.
        self.sum_scale = max(sizes.mean_nodes, 1.0) ** -0.5
        self.build_output(width * len(self.reductions), outputs, sizes)
        self._last_map: tuple[nn.Linear, ...] = ()  # in a tuple, as its weights stay the encoder's

    def take_last_map(self, encoder: Encoder) -> None:
        """GIN ends in a linear map. After a sum or a mean it gives the same result, on one row for each graph."""
        if type(self) not in (Pool, Sum, Mean) or "max" in self.reductions or type(encoder) is not Stack:
            return
        if encoder.layers and type(layer := encoder.layers[-1]) is GINConv and not (encoder.residual or encoder.jump):
            layer.leaves_last_map, self._last_map = True, (layer.nn[-1],)

    def _reduce(self, z: Tensor, graphs: Sparse, reduction: str) -> Tensor:
        pooled = pool(z, graphs, reduction)
        for last in self._last_map:
            nodes = graphs.pattern.counts.clamp(max=None if reduction == "sum" else 1, min=0).unsqueeze(1)
            pooled = F.linear(pooled, last.weight) + nodes * last.bias
        return pooled

    def _pool(self, z: Tensor, graphs: Sparse) -> Tensor:
        pooled = [self._reduce(z, graphs, r) * (self.sum_scale if r == "sum" else 1) for r in self.reductions]
        return torch.cat(pooled, 1)

    def embed(self, z: Tensor, batch: Batch) -> Tensor:
        assert batch.inputs.graphs is not None
        return self._pool(z, batch.inputs.graphs)


class Sum(Pool):
    def __init__(self, hidden_channels: list[int] | None = None, dropout: float = 0.0) -> None:
        super().__init__(["sum"], hidden_channels, dropout)


class Mean(Pool):
    def __init__(self, hidden_channels: list[int] | None = None, dropout: float = 0.0) -> None:
        super().__init__(["mean"], hidden_channels, dropout)


class Max(Pool):
    def __init__(self, hidden_channels: list[int] | None = None, dropout: float = 0.0) -> None:
        super().__init__(["max"], hidden_channels, dropout)


class Compare(Sum):
    """For items that are two graphs: the distance between their sums, column by column."""

    def embed(self, z: Tensor, batch: Batch) -> Tensor:
        graphs, side = batch.inputs.graphs, batch.inputs.side
        if graphs is None or side is None:
            raise UserError("The Compare head needs pairs of graphs, as the IsomorphicPairs source makes.")
        pattern: Pattern = graphs.pattern
        # The logarithm lifts the small differences that one rewired edge makes.
        return ((Sparse(pattern, 2.0 * side - 1) @ z).abs() * 100).log1p()
