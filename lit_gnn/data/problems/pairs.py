"""What the link and edge tasks share: their items are edges, and a query is a pair of nodes."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lit_gnn.data.edges import is_mirrored
from lit_gnn.data.graph import STAGES, TRAIN, UNUSED, Column, Graph
from lit_gnn.data.id_index import UNKNOWN_ID, IdIndex, id_columns
from lit_gnn.data.keys import mix, pair_keys
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.prepared import Layout
from lit_gnn.data.problems.base import Job, Problem
from lit_gnn.data.problems.inputs.views import Masks
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.problems.splitting import record, splits, visible
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.data.tables.cells import reject
from lit_gnn.data.view import View
from lit_gnn.errors import UserError


@dataclass(eq=False)
class PairProblem(Problem):
    level = "edges"

    def has_own_split(self, graph: Graph) -> bool:
        return graph.edges.split is not None

    def arrange(self, graph: Graph) -> Graph:
        if graph.pre_transform:
            raise UserError(
                f"The dataset's {graph.pre_transform} has read every edge, held-out ones too. For a Data object, "
                "pass it as transform. If it reads no edges, add --data.source.transform_first true."
            )
        return graph

    def _keys(self, ends: Tensor, time: Tensor | None, layout: Layout, split_kind: str) -> Tensor:
        keys = pair_keys(ends[0], ends[1], layout.directed)
        if split_kind == "time" and time is None:
            raise UserError("This split is by time, so the edges need their time column.")
        return mix(keys, time.view(torch.int64)) if split_kind == "time" and time is not None else keys

    @staticmethod
    def _item_times(layout: Layout) -> Tensor | None:
        """An edge that has always existed counts among the first."""
        time = layout.edges.time
        return None if time is None else time.clamp(min=time[time.isfinite()].min())

    def _check_edges(self, layout: Layout, y: Tensor, split_kind: str) -> None:
        if len(layout.relations) > 1:
            names = ", ".join(f"'{relation.name}'" for relation in layout.relations[:5])
            raise UserError(f"{self.kind}Task predicts one relation, and this graph has several: {names}. Keep one.")
        fresh = self.restored is None and split_kind != "time"
        if fresh and layout.directed and is_mirrored(layout.edges.index, layout.num_nodes, y):
            raise UserError(
                "Nearly every edge also stands reversed, so a held-out edge's reverse would give it away. The graph "
                "is undirected: drop --data.source.directed."
            )

    def _read_split_file(self, layout: Layout) -> tuple[pa.Table, Tensor]:
        """Its rows, and the keys of each row's two ends."""
        table = record.read_split_file(str(self.split.file), ["source", "target"])
        types = {"source": layout.relations[0].source, "target": layout.relations[0].target}
        ends = [record.file_node_keys(table, end, torch.full((len(table),), place)) for end, place in types.items()]
        return table, torch.stack(ends)

    def file_keys(self, layout: Layout, split_kind: str) -> tuple[pa.Table, Tensor]:
        table, ends = self._read_split_file(layout)
        if "label" in table.column_names:
            positive = pc.equal(table["label"], 1)
            table, ends = table.filter(positive), ends[:, torch.tensor(positive.to_numpy())]
        time = torch.tensor(table["time"].to_numpy()) if "time" in table.column_names else None
        return table, self._keys(ends, time, layout, split_kind)

    def nodes_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        if stage == "predict" or parts.kind not in ("inductive", "time"):
            return None
        part, code = parts.part, STAGES[stage]
        edges = part == code if parts.kind == "inductive" else (part != UNUSED) & (part <= code)
        return torch.zeros(layout.num_nodes, dtype=torch.bool).index_fill_(
            0, layout.edges.index[:, edges].flatten(), True
        )

    def edges_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        seen = visible.edges_seen(parts, stage)
        return seen if layout.silent is None else seen & ~layout.silent

    def view_without(self, stage: str, rows: Tensor) -> View:
        """Hides these edges, and all other rows between the same two nodes, as the split does for held-out ones."""
        usual, keys = self.view(stage), self.prepared.keys
        assert usual.edge_mask is not None
        if self._has_repeated_pairs:
            kept = ~torch.isin(keys, keys[rows])
        else:
            kept = torch.ones_like(usual.edge_mask).index_fill_(0, rows, False)
        labels = None if usual.label_mask is None else usual.label_mask & kept
        return self.make_view(Masks(usual.edge_mask & kept, labels, usual.node_mask))

    @cached_property
    def _has_repeated_pairs(self) -> bool:
        ordered = np.sort(self.prepared.keys.numpy())
        return bool((ordered[1:] == ordered[:-1]).any())

    def assign(self, subject: Subject, layout: Layout, split_kind: str) -> Parts:
        split, seed = self.split, self.split_seed
        if split_kind == "inductive":
            part = splits.cut_nodes(
                split, self.usual_shares, layout.node_keys, layout.graph_index, layout.edges.index, seed
            )
            return Parts(split_kind, part, splits.supervised_share(split, subject.keys, part, subject.labelled, seed))
        if split_kind == "random":
            subject.given = None
        parts = super().assign(subject, layout, split_kind)
        if split_kind == "progressive":
            share = splits.supervised_share(split, subject.keys, parts.part, subject.labelled, seed)
            parts.scored = parts.scored & (share | (parts.part != TRAIN))
        return parts

    @cached_property
    def _id_indexes(self) -> list[IdIndex]:
        """Of the sources, and of the targets."""
        layout = self.prepared.layout
        first = IdIndex(layout.ids.array[layout.sources])
        if layout.graph_index is not None and first.has_repeats:
            raise UserError("Node ids repeat between this data's graphs, so an id alone does not name a node.")
        return [first, first if layout.sources == layout.targets else IdIndex(layout.ids.array[layout.targets])]

    def read_ids(self, table: Any, names: list[str]) -> list[Column]:
        by_table = self.prepared.preprocessor.id_columns
        ends = by_table.get("edges", [])
        trained = [ends] if len(names) == 2 else [by_table.get("nodes", []), ends[:1]]
        if names == ["target"]:
            trained = [["id"], by_table.get("target_nodes", by_table.get("nodes", [])), ends[1:]]
        return id_columns(table, names, self.source.encoding, self.prepared.layout.ids.array, trained)

    def place_ids(self, column: Column, are_targets: bool) -> Tensor:
        """Each id's node, or -1."""
        layout, places = self.prepared.layout, self._id_indexes[are_targets].first_places(column)
        return torch.where(places < 0, -1, places + (layout.targets if are_targets else layout.sources).start)

    def find_nodes(self, table: Any, names: list[str]) -> Tensor:
        """[names, rows]: the nodes that a table of ids names. Any column but `target` names sources."""
        found = []
        for name, column in zip(names, self.read_ids(table, names), strict=True):
            found.append(self.place_ids(column, name == "target"))
            reject(column, (found[-1] < 0).numpy(), UNKNOWN_ID)
        return torch.stack(found)

    def asked_examples(self, pairs: Tensor, table: Any) -> tuple[Examples, list[str]]:
        """The pairs that a table asks about, and the names of the edge columns that it lacks."""
        return Examples(pairs)[:], []

    def asked_jobs(self, asked: Examples) -> list[Job]:
        return [(partial(self.view, "predict"), asked)]

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        layout = self.prepared.layout
        return layout.name_pairs(layout.edges.index[:, rows])

    def split_columns(self) -> dict[str, Any]:
        time = self.prepared.layout.edges.own_time
        timed = {"time": time.numpy()} if time is not None and self.prepared.parts.kind == "time" else {}
        return super().split_columns() | timed
