"""Tensors that a dataset or a transform gives by name, such as `pos`, for models whose forward names them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from lit_gnn import gpu

Level = str  # nodes, edges or graphs


@dataclass(frozen=True)
class Attributes:
    """Each tensor has a row for each node, edge or graph. `x` and `edge_attr` stand here if they are integers."""

    nodes: dict[str, Tensor] = field(default_factory=dict)
    edges: dict[str, Tensor] = field(default_factory=dict)
    graphs: dict[str, Tensor] = field(default_factory=dict)

    def _changed(self, level: Level, change: Callable[[Tensor], Tensor]) -> "Attributes":
        named = getattr(self, level)
        return replace(self, **{level: {name: change(values) for name, values in named.items()}}) if named else self

    def take(self, level: Level, rows: Tensor) -> "Attributes":
        """With only these rows of one level."""
        return self._changed(level, lambda values: values[gpu.send(rows, values.device)])

    def to(self, device: torch.device) -> "Attributes":
        moved = self
        for level in vars(self):
            moved = moved._changed(level, lambda values: gpu.send(values, device))
        return moved

    def with_batch(self, graph_index: Tensor) -> "Attributes":
        """Where a batch holds several graphs' nodes and does not say which is whose."""
        return replace(self, nodes=self.nodes | {"batch": graph_index})

    def by_name(self) -> dict[str, Tensor]:
        return self.graphs | self.edges | self.nodes

    def forms(self) -> dict[str, dict[str, Any]]:
        """Plain data: the level, the shape of one row and the type of each."""
        return {
            name: {"level": level, "shape": list(values.shape[1:]), "dtype": str(values.dtype).removeprefix("torch.")}
            for level, named in vars(self).items()
            for name, values in named.items()
        }

    @staticmethod
    def example(forms: dict[str, dict[str, Any]], counts: dict[Level, int]) -> "Attributes":
        """Stand-ins of these forms. Integers are 0, which every embedding has."""
        example = Attributes()
        for name, form in forms.items():
            dtype = getattr(torch, form["dtype"])
            values = torch.full([counts[form["level"]], *form["shape"]], int(dtype.is_floating_point), dtype=dtype)
            getattr(example, form["level"])[name] = values
        return example
