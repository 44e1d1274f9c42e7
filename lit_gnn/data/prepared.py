"""A graph that is split and encoded: tensors and plain data only, so it can be cached and memory-mapped."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.edges import Edges, edge_codes
from lit_gnn.data.keys import Texts
from lit_gnn.data.problems.splits import Parts
from lit_gnn.schema import Target
from lit_gnn.sparse import Features, Joined, Pattern, Sparse


@dataclass
class Layout:
    """The nodes and edges, before any split."""

    ids: Texts
    node_keys: Tensor
    edges: Edges
    directed: bool
    num_sources: int | None
    node_time: Tensor | None
    graph_ids: Texts | None
    graph_index: Tensor | None
    side: Tensor | None

    @property
    def num_nodes(self) -> int:
        return len(self.node_keys)

    @property
    def num_edges(self) -> int:
        return self.edges.index.size(1)

    @property
    def ordered(self) -> bool:
        """Whether (u, v) differs from (v, u)."""
        return self.directed or self.num_sources is not None

    def codes(self, pairs: Tensor | None = None) -> Tensor:
        """One number for each of these pairs, or each edge; the same for both orders if undirected."""
        return torch.from_numpy(edge_codes(self.edges.index if pairs is None else pairs, self.num_nodes, self.directed))

    def name_nodes(self, nodes: Tensor) -> dict[str, pa.Array]:
        """The user's ids, and what else tells nodes with one id apart."""
        columns = {"id": self.ids[nodes]} | self._graph_of(nodes)
        if self.num_sources is not None:
            columns["side"] = pa.array(["source", "target"]).take((nodes >= self.num_sources).long().cpu().numpy())
        return columns

    def name_pairs(self, pairs: Tensor) -> dict[str, pa.Array]:
        return {"source": self.ids[pairs[0]], "target": self.ids[pairs[1]]} | self._graph_of(pairs[0])

    def _graph_of(self, nodes: Tensor) -> dict[str, pa.Array]:
        if self.graph_ids is None or self.graph_index is None:
            return {}
        return {"graph": self.graph_ids[self.graph_index[nodes.cpu()]]}


@dataclass
class Prepared:
    """`keys`, `y` and `parts` have an entry for each of the task's items: nodes, edges or graphs."""

    layout: Layout
    keys: Tensor
    y: Tensor
    parts: Parts
    target: Target
    x: Features
    edge_x: Tensor | None
    graph_x: Tensor | None
    senders: Pattern
    edge_of_entry: Tensor | None  # see `adjacency`
    learnt: dict[str, Any]  # the encoders, which travel in the checkpoint
    notes: list[str] = field(default_factory=list)


STORED_CLASSES = [Prepared, Layout, Edges, Texts, Parts, Target, Pattern, Sparse, Joined]
