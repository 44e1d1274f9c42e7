"""Heads turn embeddings and a query into outputs. These are the base class and the heads for nodes."""

from abc import ABC, abstractmethod

from torch import Tensor, nn

from lit_gnn.described import Described
from lit_gnn.nn.dense import Dropout, mlp
from lit_gnn.schema import Batch, Sizes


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
        self.layers = mlp([width, *self.hidden_channels, outputs], self.dropout.p)

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        return self.layers(self.dropout(z.index_select(0, batch.query).relu()))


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
        """The weights are the encoder's."""

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        return z.index_select(0, batch.query)
