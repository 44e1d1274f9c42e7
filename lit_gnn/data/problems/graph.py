"""A label on each of many graphs."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.graph import STAGES, TRAIN, UNUSED, Graph
from lit_gnn.data.keys import text_keys
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems.base import Problem
from lit_gnn.data.problems.inputs.views import Masks
from lit_gnn.data.problems.labels import targets
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.problems.splitting import record, splits
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.data.view import View
from lit_gnn.errors import UserError
from lit_gnn.schema import Sizes, TreeRows
from lit_gnn.sparse import Features, Pattern, offsets


@dataclass(eq=False)
class GraphProblem(Problem):
    kind, level = "Graph", "graphs"
    split_kinds = ("random", "public", "folds", "scaffold")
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
        if graph.compounds is not None:
            y[~graph.compounds.parsed] = targets.blank(target, 1)
        given = None if split_kind == "random" else graph.graphs.split
        keys = text_keys(graph.graph_ids)
        if split_kind == "public" and given is not None and self.restored is None:
            _check_one_part(graph.graph_ids, keys, given.masked_fill(~targets.labelled(y), UNUSED))
        return Subject(torch.arange(count), keys, y, target, targets.labelled(y), given, None)

    def assign(self, subject: Subject, layout: Layout, split_kind: str) -> Parts:
        if split_kind != "scaffold":
            return super().assign(subject, layout, split_kind)
        if layout.compounds is None:
            raise UserError("A scaffold split needs molecules: use --config graph/molecules.")
        shares = self.split.shares(self.usual_shares)
        part = splits.by_scaffold(layout.compounds.scaffold, subject.labelled, *shares, self.split.seed)
        return Parts(split_kind, part, subject.labelled)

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
        compounds = data.layout.compounds
        mean_nodes = int(trained[data.layout.graph_index].sum()) / int(trained.sum())
        return {"mean_nodes": mean_nodes, "descriptors": compounds.descriptor_names if compounds else []}

    def sizes(self) -> Sizes:
        return replace(super().sizes(), mean_nodes=self.prepared.learnt["mean_nodes"])

    def item_features(self, view: View, examples: Examples) -> Tensor | None:
        graph_x = self.prepared.graph_x
        return None if graph_x is None else gpu.send(graph_x[examples.query], self.device)

    def tree_features(self, examples: Examples) -> Features:
        graph_x = self.prepared.graph_x
        columns = torch.zeros(len(examples), 0) if graph_x is None else graph_x[examples.query]
        return torch.cat([columns, self._descriptors[examples.query]], 1)

    def tree_rows(self) -> TreeRows:
        return replace(super().tree_rows(), redundant=self.prepared.layout.compounds is not None)

    def tree_feature_names(self) -> list[tuple[str, str]]:
        data = self.prepared
        own = [] if data.preprocessor.graphs is None else data.preprocessor.graphs.feature_names()
        return own + [(name, name) for name in data.learnt.get("descriptors", [])]

    @cached_property
    def _descriptors(self) -> Tensor:
        """[graphs, descriptors]: those of training, by name, since another version of RDKit may have others."""
        data, compounds = self.prepared, self.prepared.layout.compounds
        if not (names := data.learnt.get("descriptors")):
            return torch.zeros(len(data.keys), 0)
        if compounds is None or set(names) - set(compounds.descriptor_names):
            raise UserError("The model reads descriptors that are absent here. Give it molecules, or update RDKit.")
        return compounds.descriptors[:, [compounds.descriptor_names.index(name) for name in names]].nan_to_num()

    def unreadable(self, items: Tensor) -> Tensor | None:
        compounds = self.prepared.layout.compounds
        return None if compounds is None else ~compounds.parsed[items]

    def name_predicted(self, items: Tensor) -> dict[str, pa.Array]:
        if (compounds := self.prepared.layout.compounds) is None:
            return self.name_items(items)
        return {"row": pa.array(items.numpy()), "smiles": compounds.smiles[items]}

    def split_columns(self) -> dict[str, Any]:
        return self.name_predicted(self.every_item()) | super().split_columns()

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        assert self.prepared.layout.graph_ids is not None
        return {"graph": self.prepared.layout.graph_ids[rows]}


def _check_one_part(ids: pa.Array, keys: Tensor, given: Tensor) -> None:
    """Refuses a split column that puts one molecule in two parts. Other graphs have one row each."""
    rows = (given != UNUSED).nonzero().squeeze(1)
    rows = rows[keys[rows].argsort(stable=True)]
    if len(clash := rows[1:][(keys[rows].diff() == 0) & (given[rows].diff() != 0)]):
        raise UserError(
            f"The split column puts {ids[int(clash[0])]} in two parts, so a held-out molecule would have a twin in "
            "training. Give its rows one part, or add --data.split.kind random or scaffold."
        )
