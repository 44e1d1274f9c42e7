"""A label on each of many graphs. Batches are cut from one packed store."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.graph import STAGES, TRAIN, Graph
from lit_gnn.data.keys import text_keys
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.neighbours import View
from lit_gnn.data.modules.base import BaseData, Masks
from lit_gnn.data.modules.node import names_of
from lit_gnn.data.modules.preparing import Subject
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems import record, targets
from lit_gnn.data.problems.splits import Parts
from lit_gnn.errors import UserError
from lit_gnn.schema import Batch, Inputs, Sizes
from lit_gnn.sparse import Pattern, Sparse, offsets


class GraphData(BaseData):
    """Whole graphs to classify or to put a number on.

    Args:
        target: The column of the graph table to predict, or several yes/no columns.
    """

    level = "graphs"
    kinds = ("random", "public", "folds")
    usual_shares = (0.1, 0.1)
    usual_batch_size = 64

    def __init__(self, *args: Any, target: str | list[str] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.loader == "sampled" or self.fanout:
            raise UserError("A graph task takes whole graphs, not samples. Use --data.batch_size to save memory.")
        self.target_names, self.loader = names_of(target), "full"

    def _is_timed(self, graph: Graph) -> bool:
        return False

    def _subject(self, graph: Graph, layout: Layout, kind: str) -> Subject:
        if graph.graph_ids is None:
            raise UserError("A graph task needs many graphs: a graph column in the tables, and --data.source.graphs.")
        target, y = self._labels(graph, len(graph.graph_ids))
        given = None if kind == "random" else graph.graphs.split
        return Subject(text_keys(graph.graph_ids), y, target, targets.labelled(y), given, None)

    def _file_keys(self, layout: Layout, kind: str) -> tuple[pa.Table, Tensor]:
        table = record.read_split_file(str(self.split.file), ["graph"])
        return table, text_keys(table["graph"].cast(pa.string()))

    def nodes_seen(self, layout: Layout, parts: Parts, stage: str) -> Tensor | None:
        return None if stage == "predict" else parts.part[layout.graph_index] == STAGES[stage]

    def edges_seen(self, layout: Layout, parts: Parts, stage: str) -> Tensor | None:
        nodes = self.nodes_seen(layout, parts, stage)
        return None if nodes is None else nodes[layout.edges.index[0]]

    def _masks(self, stage: str) -> Masks:
        return None, None, None  # no edge leaves its graph, so one store serves every stage

    @cached_property
    def members(self) -> Pattern:
        """[graphs, nodes]"""
        layout = self.prepared.layout
        assert layout.graph_index is not None
        sizes = torch.bincount(layout.graph_index, minlength=len(self.prepared.keys))
        return Pattern(offsets(sizes), torch.arange(layout.num_nodes), layout.num_nodes)

    def _learn_more(self, data: Prepared) -> None:
        trained = (data.parts.part == TRAIN) & data.parts.scored
        data.learnt["mean_nodes"] = int(trained[data.layout.graph_index].sum()) / int(trained.sum())

    def describe(self) -> Sizes:
        return replace(super().describe(), mean_nodes=self.prepared.learnt["mean_nodes"])

    def inputs_for(self, view: View, query: Tensor, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        chosen, nodes = self.members.rows(query)
        side = self.prepared.layout.side
        side, nodes = None if side is None else side[nodes].to(self.device), nodes.to(self.device)
        order = torch.arange(len(nodes), device=self.device)
        pattern, entries = view.block.edges.pattern.rows(nodes)
        # A graph's nodes stand together in both numberings, so an edge moves as its destination does.
        col = pattern.col + (order - nodes).index_select(0, pattern.row)
        block = view.block.take(Pattern(pattern.rowptr, col, len(nodes)), entries)
        block.edges.symmetric, block.constant = view.block.edges.symmetric, view.x[nodes]
        graphs = Sparse(Pattern(chosen.rowptr.to(self.device), order, len(nodes)))
        # Each node is in one graph, so the backward pass needs no sort.
        by_node = Pattern(torch.arange(len(nodes) + 1, device=self.device), graphs.pattern.row, len(query))
        graphs.pattern.transposed = by_node, order
        return Inputs(block.constant, [block], graphs, side), torch.arange(len(query), device=self.device)

    def item_features(self, view: View, examples: Examples) -> Tensor | None:
        graph_x = self.prepared.graph_x
        return None if graph_x is None else graph_x[examples.query].to(self.device)

    def _scored_at_once(self) -> int:
        return 4 * (self._step_size or 1)

    def exact_batches(self, view: View, examples: Examples) -> Iterator[Batch]:
        return (self._own_batch(view, chunk, None) for chunk in examples.chunks(self._scored_at_once()))

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        assert self.prepared.layout.graph_ids is not None
        return {"graph": self.prepared.layout.graph_ids[rows]}
