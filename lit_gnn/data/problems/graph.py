"""A label on each of many graphs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.graph import STAGES, TRAIN, Graph
from lit_gnn.data.keys import text_keys
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.neighbours import View
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems import record, targets
from lit_gnn.data.problems.base import Job, Problem
from lit_gnn.data.problems.preparing import Subject
from lit_gnn.data.problems.splits import Parts
from lit_gnn.data.problems.views import Masks
from lit_gnn.errors import UserError
from lit_gnn.schema import Sizes
from lit_gnn.sparse import Features, Pattern, offsets


@dataclass(eq=False)
class GraphProblem(Problem):
    kind, level = "Graph", "graphs"
    split_kinds = ("random", "public", "folds")
    usual_shares = (0.1, 0.1)

    def has_own_split(self, graph: Graph) -> bool:
        return graph.graphs.split is not None

    def is_timed(self, graph: Graph) -> bool:
        return False

    def subject(self, graph: Graph, layout: Layout, split_kind: str) -> Subject:
        if graph.graph_ids is None:
            raise UserError("A graph task needs many graphs: a graph column in the tables, and --data.source.graphs.")
        count = len(graph.graph_ids)
        target, y, graph.graphs = self.take_labels(graph.graphs, graph, count)
        given = None if split_kind == "random" else graph.graphs.split
        return Subject(torch.arange(count), text_keys(graph.graph_ids), y, target, targets.labelled(y), given, None)

    def file_keys(self, layout: Layout, split_kind: str) -> tuple[pa.Table, Tensor]:
        table = record.read_split_file(str(self.split.file), ["graph"])
        return table, text_keys(table["graph"].cast(pa.string()))

    def nodes_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        return None if stage == "predict" else parts.part[layout.graph_index] == STAGES[stage]

    def edges_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        nodes = self.nodes_seen(layout, query, parts, stage)
        return None if nodes is None else nodes[layout.edges.index[0]]

    def masks(self, stage: str) -> Masks:
        return Masks()  # no edge leaves its graph, so one store serves every stage

    @cached_property
    def members(self) -> Pattern:
        """[graphs, nodes]"""
        layout = self.prepared.layout
        assert layout.graph_index is not None
        sizes = torch.bincount(layout.graph_index, minlength=len(self.prepared.keys))
        return Pattern(offsets(sizes), torch.arange(layout.num_nodes), layout.num_nodes)

    def learn(self, data: Prepared) -> dict[str, Any]:
        trained = (data.parts.part == TRAIN) & data.parts.scored
        return {"mean_nodes": int(trained[data.layout.graph_index].sum()) / int(trained.sum())}

    def sizes(self) -> Sizes:
        return replace(super().sizes(), mean_nodes=self.prepared.learnt["mean_nodes"])

    def item_features(self, view: View, examples: Examples) -> Tensor | None:
        graph_x = self.prepared.graph_x
        return None if graph_x is None else graph_x[examples.query].to(self.device)

    def tree_features(self, examples: Examples) -> Features:
        graph_x = self.prepared.graph_x
        return torch.zeros(len(examples), 0) if graph_x is None else graph_x[examples.query]

    def embedding_jobs(self) -> list[Job]:
        return self.asked_jobs()

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        assert self.prepared.layout.graph_ids is not None
        return {"graph": self.prepared.layout.graph_ids[rows]}
