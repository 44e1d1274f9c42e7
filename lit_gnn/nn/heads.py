"""Heads turn embeddings and a query into outputs. These are the base class and the heads for nodes."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from lit_gnn.nn.dense import Dropout, mlp
from lit_gnn.saving.described import Described
from lit_gnn.schema import Batch, Sizes

HISTORY_WIDTH, HISTORY_DROPOUT = 64, 0.2


class Head(Described, nn.Module, ABC):
    """Made from its options alone; `build` adds the weights once the data's sizes are known."""

    extends_encoder = False  # the encoder's last layer gives the outputs
    reads_structure = False  # `batch.item_x` describes each pair's place in the graph
    reads_trees = False  # boosted trees join its outputs, unless --model.trees says otherwise
    expert_names: list[str] = []  # of the models in `experts`, where the head is a blend

    @abstractmethod
    def build(self, width: int, outputs: int, sizes: Sizes) -> None: ...

    @abstractmethod
    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        """[items, outputs]"""

    def experts(self, z: Tensor, batch: Batch) -> Tensor:
        """[items, experts, outputs] of models that each train alone, and that validation data weighs."""
        return self(z, batch).unsqueeze(1)

    def with_losses(self, z: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The outputs, and any further training losses by name, each [items]."""
        return self(z, batch), {}


class NodeHead(Head):
    pass


def _history_reader(sizes: Sizes, outputs: int) -> nn.Module | None:
    """For the history features that a timed node comes with."""
    return mlp([sizes.item_features, HISTORY_WIDTH, outputs], HISTORY_DROPOUT) if sizes.item_features else None


class MLP(NodeHead):
    """ReLU and dropout on the embedding, then an MLP.

    Args:
        hidden_channels: The MLP's inner widths.
        dropout: Before each linear layer.
    """

    def __init__(self, hidden_channels: list[int] = [64], dropout: float = 0.0) -> None:  # noqa: B006
        super().__init__()
        self.hidden_channels, self.dropout = list(hidden_channels), Dropout(dropout)

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        self.history = _history_reader(sizes, HISTORY_WIDTH)
        width += 0 if self.history is None else HISTORY_WIDTH
        self.layers = mlp([width, *self.hidden_channels, outputs], self.dropout.p)

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        z = z.index_select(0, batch.query)
        z = z if self.history is None else torch.cat([z, self.history(batch.item_x)], 1)
        return self.layers(self.dropout(z.relu()))


class Linear(MLP):
    """ReLU and dropout on the embedding, then one linear layer.

    Args:
        dropout: Before the linear layer.
    """

    def __init__(self, dropout: float = 0.0) -> None:
        super().__init__([], dropout)


class Conv(NodeHead):
    """One more layer of the encoder gives the outputs, as in the original GCN."""

    extends_encoder = True

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        self.history = _history_reader(sizes, outputs)

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        out = z.index_select(0, batch.query)
        return out if self.history is None else out + self.history(batch.item_x)
