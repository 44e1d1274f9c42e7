"""The graph as one stage, or one training step, may see it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

from torch import Tensor

from lit_gnn.schema import Inputs
from lit_gnn.sparse import Features
from lit_gnn.sparse.block import Block


@dataclass(eq=False)
class View:
    block: Block
    x: Features
    edge_mask: Tensor | None = None  # the edges that it holds; None for all
    label_mask: Tensor | None = None  # the labels that `x` was made from
    node_mask: Tensor | None = None  # the nodes that it holds; None for all. The rest are isolated rows.
    derived: dict[str, Tensor] = field(default_factory=dict)  # the last columns of `x`, by name
    describer: Any = None  # of pairs, made on first use

    def __post_init__(self) -> None:
        self.block.constant = self.x
        self.inputs = Inputs(self.x, [self.block])
        self.num_nodes = self.block.num_targets if self.node_mask is None else int(self.node_mask.sum())

    @cached_property
    def dense_x(self) -> Tensor:
        return self.x.to_dense()

    @cached_property
    def core(self) -> tuple[Inputs, Tensor]:
        """Inputs of the view's own nodes only, and each node's row in them."""
        assert self.node_mask is not None
        mask = self.node_mask.to(self.block.places.device)
        cut, nodes = self.block.rows(mask.nonzero().squeeze(1)).compact()
        block = replace(cut, whole=None, sources=None, constant=self.x[nodes])
        block.edges.symmetric = self.block.edges.symmetric
        return Inputs(cast(Features, block.constant), [block]), mask.cumsum(0) - 1
