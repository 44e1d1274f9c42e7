"""The TU collection of graph datasets."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.datasets import TUDataset

from lit_gnn.data.graph import NODES, Column, Graph, Items, NodeType, Source
from lit_gnn.data.sources.download import read_dataset
from lit_gnn.data.sources.pyg import numbered, one_way
from lit_gnn.errors import UserError


class TU(Source):
    """A dataset of many graphs, from the folder that LIT_GNN_DATA names.

    Args:
        name: Such as PROTEINS, ENZYMES or MUTAG.
        attributes: Use the nodes' and edges' numeric attributes as well as their labels.
    """

    def __init__(self, name: str = "PROTEINS", attributes: bool = True) -> None:
        if Path(name).name != name or name.startswith("."):
            raise UserError(f"--data.source.name: '{name}' is not a dataset's name.")
        self.name, self.attributes = name, attributes

    def read(self) -> Graph:
        return read_dataset(self.name, TUDataset.url, [f"{self.name}.zip"], self._parse)

    def _table(self, raw: Path, part: str, dtype: type) -> Tensor | None:
        file = raw / f"{self.name}_{part}.txt"
        return torch.from_numpy(np.loadtxt(file, dtype, delimiter=",", ndmin=2)) if file.exists() else None

    def _items(self, raw: Path, level: str, rows: Tensor | slice) -> Items:
        items = Items()
        if (labels := self._table(raw, f"{level}_labels", np.int64)) is not None:
            codes = (column.unique(return_inverse=True)[1] for column in labels.T)
            items.x = torch.cat([torch.nn.functional.one_hot(code) for code in codes], 1).float()[rows]
        if self.attributes and (values := self._table(raw, f"{level}_attributes", np.float32)) is not None:
            for number, column in enumerate(values[rows].T.contiguous().numpy()):
                name = f"{level} attribute {number}"
                items.columns[name] = Column(name, pa.chunked_array([column]), f"{level} {{}}".format, "number")
        return items

    def _parse(self, raw: Path) -> Graph:
        edges, member = (self._table(raw, part, np.int64) for part in ("A", "graph_indicator"))
        y = self._table(raw, "graph_labels", np.int64)
        y = self._table(raw, "graph_attributes", np.float64) if y is None else y
        if edges is None or member is None or y is None:
            raise FileNotFoundError("the edges, the graph indicator or the labels are missing")
        index = edges.T - 1
        rows, directed = one_way(index, len(member))
        return Graph(
            numbered(len(member)),
            index[:, rows].contiguous(),
            directed,
            types=[NodeType(NODES, len(member), self._items(raw, "node", slice(None)))],
            edges=self._items(raw, "edge", rows),
            graphs=Items(y=y, y_signed=True),
            graph_ids=numbered(len(y)),
            graph_index=member.squeeze(1) - 1,
        )
