"""A graph that is split and encoded: tensors and plain data only, so it can be cached and memory-mapped."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.edges import Edges, pair_codes
from lit_gnn.data.encoding import TableEncoder
from lit_gnn.data.graph import SIDES, Compounds, Graph, Pairs, Relation
from lit_gnn.data.keys import Texts, node_keys, text_keys
from lit_gnn.data.preprocessor import NodeTableEncoder, Preprocessor
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.data.stacking import stack_time
from lit_gnn.schema import Target
from lit_gnn.sparse import Features, Joined, Pattern, Sparse
from lit_gnn.sparse.attributes import Attributes


@dataclass
class Layout:
    """The nodes and edges, without their columns and before any split."""

    ids: Texts
    node_keys: Tensor
    types: list[str]
    starts: list[int]  # each type's first node, and then the number of nodes
    edges: Edges
    relations: list[Relation]
    directed: bool
    node_time: Tensor | None
    graph_ids: Texts | None
    graph_index: Tensor | None
    side: Tensor | None
    folds: int = 0
    pairs: Pairs | None = None
    silent: Tensor | None = None
    compounds: Compounds | None = None
    dated: bool = False

    @staticmethod
    def of(graph: Graph, edges: Edges) -> "Layout":
        counts = torch.tensor([one.count for one in graph.types])
        graph_keys = None if graph.graph_ids is None else text_keys(graph.graph_ids)[graph.graph_index]
        return Layout(
            Texts.of(graph.ids),
            node_keys(graph.ids, torch.repeat_interleave(counts) if len(counts) > 1 else None, graph_keys),
            [one.name for one in graph.types],
            graph.starts,
            edges,
            graph.relations,
            graph.directed,
            stack_time(graph.types),
            None if graph.graph_ids is None else Texts.of(graph.graph_ids),
            graph.graph_index,
            graph.side,
            graph.folds,
            graph.pairs,
            graph.silent,
            graph.compounds,
            graph.dated,
        )

    @property
    def num_nodes(self) -> int:
        return len(self.node_keys)

    @property
    def num_edges(self) -> int:
        return self.edges.index.size(1)

    def nodes_of(self, place: int) -> slice:
        """The nodes of one type."""
        return slice(self.starts[place], self.starts[place + 1])

    def type_of(self, nodes: Tensor) -> Tensor:
        return torch.bucketize(nodes, torch.tensor(self.starts[1:], device=nodes.device), right=True)

    @property
    def sources(self) -> slice:
        """The nodes that a predicted pair may start from: those of the first relation's source type."""
        return self.nodes_of(self.relations[0].source)

    @property
    def targets(self) -> slice:
        return self.nodes_of(self.relations[0].target)

    @property
    def ordered(self) -> bool:
        """Whether (u, v) differs from (v, u)."""
        return not self.relations[0].symmetric

    @property
    def reversible(self) -> bool:
        """Whether a pair's reverse is another pair that could be an edge too."""
        return self.ordered and self.sources == self.targets

    def shape(self) -> dict[str, Any]:
        """What a later version of the graph must share with this one."""
        relations = [[one.source, one.target] for one in self.relations]
        weighted = self.edges.weight is not None
        return {"directed": self.directed, "weighted": weighted, "types": self.types, "relations": relations}

    def codes(self, pairs: Tensor | None = None) -> Tensor:
        """One number for each of these pairs, or each edge; the same for both orders if undirected."""
        return pair_codes(self.edges.index if pairs is None else pairs, self.num_nodes, self.directed)

    @property
    def type_column(self) -> str:
        """What outputs call the column that holds a node's type."""
        return "side" if self.types == SIDES else "type"

    def name_nodes(self, nodes: Tensor) -> dict[str, pa.Array]:
        """The user's ids, and what else tells nodes with one id apart."""
        columns = {"id": self.ids[nodes]} | self._graph_of(nodes)
        if len(self.types) > 1:
            columns[self.type_column] = pa.array(self.types).take(self.type_of(nodes.cpu()).numpy())
        return columns

    def name_pairs(self, pairs: Tensor) -> dict[str, pa.Array]:
        return {"source": self.ids[pairs[0]], "target": self.ids[pairs[1]]} | self._graph_of(pairs[0])

    def _graph_of(self, nodes: Tensor) -> dict[str, pa.Array]:
        if self.graph_ids is None or self.graph_index is None:
            return {}
        return {"graph": self.graph_ids[self.graph_index[nodes.cpu()]]}


@dataclass
class Prepared:
    """`query`, `keys`, `y` and `parts` have an entry for each of the problem's items."""

    layout: Layout
    query: Tensor  # [items] nodes or graphs, or [2, items] pairs
    keys: Tensor
    y: Tensor
    parts: Parts
    target: Target
    preprocessor: Preprocessor
    x: Features
    edge_x: Tensor | None
    graph_x: Tensor | None
    senders: Pattern
    edge_of_entry: Tensor | None  # see `adjacency`
    learnt: dict[str, Any]  # what one kind of problem learns besides, as plain data for the checkpoint
    notes: list[str] = field(default_factory=list)
    attributes: Attributes = Attributes()
    # The rest is for items that each see their own past.
    items_are_nodes: bool = False  # each is a node as it arrives, and not a question about one at some later time
    amounts: list[tuple[list[str], Tensor]] = field(default_factory=list)  # each node type's, and then the edges'
    time_names: Texts | None = None  # each question's time, as the user writes it

    @property
    def time(self) -> Tensor | None:
        return self.parts.time


STORED_CLASSES = [Prepared, Layout, Edges, Relation, Texts, Parts, Target, Pattern, Sparse, Joined]
STORED_CLASSES += [Attributes, Compounds, Pairs, Preprocessor, NodeTableEncoder, TableEncoder]
