"""An encoder that passes no messages."""

from torch import Tensor, nn

from lit_gnn.errors import UserError
from lit_gnn.nn.dense import Dense
from lit_gnn.nn.encoders import Encoder
from lit_gnn.schema import Inputs, Needs, Sizes


class Lookup(Encoder):
    """A vector for each node: its learned one (--data.embed_ids), plus a linear map of its columns.

    Args:
        width: Of the vectors.
    """

    def __init__(self, width: int = 512) -> None:
        super().__init__()
        if width < 1:
            raise UserError(f"Every width must be at least 1, not {width}.")
        self.width = width

    def build(self, sizes: Sizes, outputs: int | None) -> int:
        # A bias would move every node at once, which slows training down.
        self.vectors = Dense(sizes.features, outputs or self.width, bias=False)
        nn.init.normal_(self.vectors.weight, std=0.01)
        self.needs = Needs(0, floats_per_node=4 * self.width)
        return outputs or self.width

    def forward(self, inputs: Inputs) -> Tensor:
        return self.vectors(inputs.x)
