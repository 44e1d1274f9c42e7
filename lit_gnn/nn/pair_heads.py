"""Heads for links and edges. On an undirected graph each gives (u, v) and (v, u) the same output."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_gnn.errors import UserError
from lit_gnn.nn.dense import Dense, Dropout, mlp
from lit_gnn.nn.heads import Head
from lit_gnn.nn.ranking import link_loss
from lit_gnn.schema import Batch, Sizes
from lit_gnn.sparse import Pattern, Sparse, pair_dot


class PairHead(Head):
    def factors(self, z: Tensor) -> tuple[Tensor, Tensor] | None:
        """Two matrices whose product holds every pair's score, where the head has them."""
        return None


class _Factored(PairHead):
    """Adds a linear map of the pair's own features, where it has any, to a product of embeddings."""

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        self.own = Dense(sizes.item_features, outputs) if sizes.item_features else None

    def _add_own(self, out: Tensor, batch: Batch) -> Tensor:
        return out if self.own is None else out + self.own(batch.item_x)


class Dot(_Factored):
    """The dot product of the two embeddings. It has one output, and cannot tell (u, v) from (v, u)."""

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        if outputs != 1:
            raise UserError(f"The Dot head has one output, and this target needs {outputs}. Choose Bilinear.")
        super().build(width, outputs, sizes)

    def factors(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return z, z

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        return self._add_own(pair_dot(z, z, batch.query).unsqueeze(1), batch)


class Bilinear(_Factored):
    """One trained matrix for each output: z_u' W_k z_v."""

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        super().build(width, outputs, sizes)
        self.ordered = sizes.ordered
        start = torch.eye(width) if outputs == 1 else 0
        self.weight = nn.Parameter(start + torch.randn(outputs, width, width) / width)
        self.bias = nn.Parameter(torch.zeros(outputs))

    def _mapped(self, z: Tensor) -> list[Tensor]:
        weight = self.weight if self.ordered else (self.weight + self.weight.mT) / 2
        return [z @ matrix for matrix in weight]

    def factors(self, z: Tensor) -> tuple[Tensor, Tensor]:
        left = torch.cat([self._mapped(z)[0], self.bias.expand(len(z), 1)], 1)
        return left, F.pad(z, (0, 1), value=1.0)

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        out = torch.stack([pair_dot(left, z, batch.query) for left in self._mapped(z)], 1)
        return self._add_own(out + self.bias, batch)


class Concat(PairHead):
    """A linear layer or an MLP on the two embeddings side by side; undirected, the mean of both orders.

    Args:
        hidden_channels: The MLP's inner widths. With none, the head is linear.
        dropout: Between the MLP's layers.
    """

    def __init__(self, hidden_channels: list[int] = [64], dropout: float = 0.0) -> None:  # noqa: B006
        super().__init__()
        self.hidden_channels, self.dropout = list(hidden_channels), dropout

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        widths = [width, *self.hidden_channels, outputs]
        self.ordered = sizes.ordered
        self.ends = Dense(width, 2 * widths[1])
        self.own = Dense(sizes.item_features, widths[1], bias=False) if sizes.item_features else None
        self.rest = mlp(widths, self.dropout)[1:]

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        # The first layer runs once for each node; a pair then sums two of its rows.
        ends = self.ends(z).view(2 * len(z), -1)
        own = None if self.own is None else self.own(batch.item_x)

        def score(pairs: Tensor) -> Tensor:
            col = torch.stack([2 * pairs[0], 2 * pairs[1] + 1], 1).flatten()
            h = Sparse(Pattern(torch.arange(0, len(col) + 1, 2, device=z.device), col, len(ends))) @ ends
            return self.rest(h if own is None else h + own)

        return score(batch.query) if self.ordered else (score(batch.query) + score(batch.query.flip(0))) / 2


def _rows(z: Tensor, index: Tensor) -> Tensor:
    """z[index] as a sparse product, whose backward pass is several times faster than index_add."""
    return Sparse(Pattern(torch.arange(len(index) + 1, device=z.device), index, len(z))) @ z


class Product(PairHead):
    """An MLP on the element-wise product of the embeddings; directed, the source's is mapped first.

    Args:
        hidden_channels: The MLP's inner widths.
        dropout: Between the MLP's layers.
    """

    def __init__(self, hidden_channels: list[int] = [64], dropout: float = 0.0) -> None:  # noqa: B006
        super().__init__()
        self.hidden_channels, self.dropout = list(hidden_channels), Dropout(dropout)

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        self.as_source = Dense(width, width) if sizes.ordered else nn.Identity()
        self.layers = mlp([width + sizes.item_features, *self.hidden_channels, outputs], self.dropout.p)
        self.own = Dense(sizes.item_features, outputs, bias=False) if sizes.item_features else None

    def _product(self, z: Tensor, pairs: Tensor) -> Tensor:
        return _rows(self.as_source(z), pairs[0]) * _rows(z, pairs[1])

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        product = self._product(z, batch.query)
        if self.own is None or batch.item_x is None:
            return self.layers(product)
        return self.layers(torch.cat([product, batch.item_x], 1)) + self.own(batch.item_x)


class Structural(PairHead):
    """An MLP on the pair's common neighbours, short paths, degrees, feature similarity and dot product.

    When recommending, it reads item-to-item scores, popularity and recency in place of the paths.
    The dot product has a loss of its own, so that it can retrieve candidates for the MLP to rank.

    Args:
        hidden_channels: The MLP's inner widths.
        dropout: Between the MLP's layers.
    """

    reads_structure = True

    def __init__(self, hidden_channels: list[int] = [64, 64], dropout: float = 0.0) -> None:  # noqa: B006
        super().__init__()
        self.hidden_channels, self.dropout = list(hidden_channels), dropout

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        self.retrieve = Bilinear()
        self.retrieve.build(width, 1, Sizes(0, sizes.target, ordered=sizes.ordered))
        self.layers = mlp([sizes.item_features + 1, *self.hidden_channels, outputs], self.dropout)

    def factors(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the retrieval score."""
        return self.retrieve.factors(z)

    def _rank(self, retrieval: Tensor, batch: Batch) -> Tensor:
        assert batch.item_x is not None
        return self.layers(torch.cat([batch.item_x, (retrieval.detach() if self.training else retrieval).asinh()], 1))

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        return self._rank(self.retrieve(z, batch), batch)

    def with_losses(self, z: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        retrieval = self.retrieve(z, batch)
        return self._rank(retrieval, batch), {"retrieval_loss": link_loss(retrieval, batch)}
