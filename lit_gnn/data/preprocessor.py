"""Every table's fitted encoders. They are fitted once and then frozen: restoring a run is loading them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import scipy.sparse as sp
import torch
from torch import Tensor

from lit_gnn.data.columns.drift import changed_columns
from lit_gnn.data.columns.text_model import TextModel
from lit_gnn.data.encoding import TableEncoder, one_hot_ids
from lit_gnn.data.graph import Graph, Items
from lit_gnn.data.stacking import stack
from lit_gnn.errors import UserError
from lit_gnn.sparse import Features, Sparse, as_matrix, join

# Past this many nodes, an embedding for each costs more than the rest of a training step.
MAX_EMBEDDED = 200_000
DENSE_TYPES = 2  # with more types than this, most of a row of features is other types' zeros


@dataclass(frozen=True)
class FeatureOptions:
    """The DataModule's options of these names."""

    normalize: str | None = None
    structure: bool | None = None
    embed_ids: bool | None = None
    both_ways: bool = False
    text_model: str | None = None
    transform: tuple[Callable[[Any], Any], ...] = ()


@dataclass(frozen=True)
class TrainingRows:
    """Masks of what training sees, and so what encoders may learn from. None is all."""

    nodes: Tensor | None
    edges: Tensor | None
    graphs: Tensor | None
    meets_scored_nodes: bool  # so an embedding that is learned for each node can carry over


@dataclass(frozen=True)
class NodeTableEncoder:
    types: list[int]  # the places of the node types that it encodes
    name: str  # theirs, which stands before their columns' names; empty in a graph of one table
    table: TableEncoder

    def items(self, graph: Graph) -> Items:
        return stack([graph.types[place] for place in self.types])

    def feature_names(self) -> list[tuple[str, str]]:
        prefix = f"{self.name}." if self.name else ""
        return [(prefix + column, prefix + feature) for column, feature in self.table.feature_names()]


@dataclass(frozen=True)
class Preprocessor:
    """The nodes' features are each encoder's in turn, zero for other types' nodes, and then any learned ids."""

    nodes: list[NodeTableEncoder]
    edges: TableEncoder
    graphs: TableEncoder | None
    ids: Tensor | None  # the keys of the nodes that have a learned embedding
    structure: bool  # degrees are features
    typed: bool  # each relation and direction has its own weights
    id_columns: dict[str, list[str]]  # see Graph.id_columns

    @staticmethod
    def fit(
        graph: Graph, node_keys: Tensor, seen: TrainingRows, options: FeatureOptions, transformed: bool
    ) -> "Preprocessor":
        """With `transformed`, nodes that have no features may yet get them from a transform."""
        if options.normalize and all(one.items.x is None for one in graph.types):
            raise UserError("--data.normalize applies to a dataset's own features. Table columns are scaled already.")
        text_model = TextModel.find(options.text_model) if options.text_model else None
        nodes, starts, several = [], graph.starts, len(graph.types) > 1
        for place, one in enumerate(graph.types):
            rows = None if seen.nodes is None else seen.nodes[starts[place] : starts[place + 1]]
            table = TableEncoder.fit(one.items, rows, options.normalize, text_model)
            nodes.append(NodeTableEncoder([place], one.name if several else "", table))
        bare = not transformed and not any(encoder.table.feature_names() for encoder in nodes)
        embeds = options.embed_ids
        if embeds is None:
            # One relation between two types is users and items, whose ids say more than their columns.
            helps = bare or (several and len(graph.relations) == 1)
            embeds = helps and seen.meets_scored_nodes and graph.num_nodes <= MAX_EMBEDDED
        structure = bare if options.structure is None else options.structure
        if bare and not embeds and not structure:
            raise UserError("The nodes have no features. Set --data.structure or --data.embed_ids to true.")
        return Preprocessor(
            nodes,
            TableEncoder.fit(graph.edges, seen.edges, None, text_model),
            None if seen.graphs is None else TableEncoder.fit(graph.graphs, seen.graphs, None, text_model),
            (node_keys if seen.nodes is None else node_keys[seen.nodes]) if embeds else None,
            structure,
            several or len(graph.relations) > 1,
            graph.id_columns,
        )

    def state(self) -> dict[str, Any]:
        """Plain data, for a checkpoint."""
        nodes = [vars(encoder) | {"table": encoder.table.state()} for encoder in self.nodes]
        return vars(self) | {"nodes": nodes, "edges": self.edges.state(), "graphs": self.graphs and self.graphs.state()}

    @staticmethod
    def from_state(state: dict[str, Any], text_model: str | None = None) -> "Preprocessor":
        restore = partial(TableEncoder.from_state, text_model=text_model)
        tables: dict[str, Any] = {
            "nodes": [NodeTableEncoder(**one | {"table": restore(one["table"])}) for one in state["nodes"]],
            "edges": restore(state["edges"]),
            "graphs": state["graphs"] and restore(state["graphs"]),
        }
        return Preprocessor(**state | tables)

    def node_features(self, graph: Graph, node_keys: Tensor) -> Features:
        counts = [sum(graph.types[place].count for place in encoder.types) for encoder in self.nodes]
        blocks = [one.table.transform(one.items(graph), count) for one, count in zip(self.nodes, counts, strict=True)]
        x = _diagonal(blocks)
        return x if self.ids is None else join(x, one_hot_ids(node_keys, self.ids))

    def feature_names(self) -> list[tuple[str, str]]:
        """The column and the name of each feature that comes from the nodes' own tables."""
        return [name for encoder in self.nodes for name in encoder.feature_names()]

    def feature_starts(self) -> list[int]:
        """Where each node encoder's features begin, and then their number."""
        return [0, *accumulate(len(encoder.table.feature_names()) for encoder in self.nodes)]

    def tables(self) -> Iterator[tuple[str, TableEncoder]]:
        """Each table's encoder, with a word for one of its rows."""
        yield from ((encoder.name or "node", encoder.table) for encoder in self.nodes)
        yield "edge", self.edges
        if self.graphs is not None:
            yield "graph", self.graphs

    def changed_columns(self, graph: Graph) -> list[str]:
        """A sentence for each column that no longer looks as it did in training."""
        items = [*(encoder.items(graph) for encoder in self.nodes), graph.edges, graph.graphs]
        pairs = zip(self.tables(), items, strict=False)
        return [note for (_, table), rows in pairs for note in changed_columns(table.encoders, rows.columns)]


def _diagonal(blocks: list[Features]) -> Features:
    """Each block below and to the right of the one before. The encoders alone decide whether it is sparse."""
    if len(blocks) == 1:
        return blocks[0]
    dense = [block for block in blocks if isinstance(block, Tensor)]
    if len(dense) == len(blocks) and sum(block.size(1) > 0 for block in dense) <= DENSE_TYPES:
        return torch.block_diag(*dense)
    matrices = [as_matrix(block) for block in blocks]
    width, left = sum(matrix.shape[1] for matrix in matrices), 0
    for place, matrix in enumerate(matrices):
        matrices[place] = sp.csr_array((matrix.data, matrix.indices + left, matrix.indptr), (matrix.shape[0], width))
        left += matrix.shape[1]
    return Sparse.from_scipy(sp.vstack(matrices, "csr"))
