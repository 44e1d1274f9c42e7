"""What the link and edge tasks share: their items are edges, and a query is a pair of nodes."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lit_gnn.data.edges import is_mirrored
from lit_gnn.data.graph import STAGES, TRAIN, UNUSED
from lit_gnn.data.keys import mix, pair_keys
from lit_gnn.data.modules.base import BaseData
from lit_gnn.data.modules.preparing import Subject
from lit_gnn.data.prepared import Layout
from lit_gnn.data.problems import record, splits
from lit_gnn.data.problems.splits import Parts
from lit_gnn.errors import UserError


class PairData(BaseData):
    level = "edges"
    asked_pairs: Tensor | None = None  # what predict scores, in place of the task's own items

    def _keys(self, ends: Tensor, time: Tensor | None, layout: Layout, kind: str) -> Tensor:
        keys = pair_keys(ends[0], ends[1], layout.directed)
        if kind == "time" and time is None:
            raise UserError("This split is by time, so the edges need their time column.")
        return mix(keys, time.view(torch.int64)) if kind == "time" and time is not None else keys

    def _check_direction(self, layout: Layout, y: Tensor, kind: str) -> None:
        fresh = self.restored is None and kind != "time"
        if fresh and layout.directed and is_mirrored(layout.edges.index, layout.num_nodes, y):
            raise UserError(
                "Nearly every edge also stands reversed, so a held-out edge's reverse would give it away. The graph "
                "is undirected: drop --data.source.directed."
            )

    def _read_split_file(self, layout: Layout) -> tuple[pa.Table, Tensor]:
        """Its rows, and the keys of each row's two ends."""
        table = record.read_split_file(str(self.split.file), ["source", "target"])
        second = layout.num_sources is not None
        return (
            table,
            torch.stack([record.file_node_keys(table, "source"), record.file_node_keys(table, "target", second)]),
        )

    def _file_keys(self, layout: Layout, kind: str) -> tuple[pa.Table, Tensor]:
        table, ends = self._read_split_file(layout)
        if "label" in table.column_names:
            positive = pc.equal(table["label"], 1)
            table, ends = table.filter(positive), ends[:, torch.tensor(positive.to_numpy())]
        time = torch.tensor(table["time"].to_numpy()) if "time" in table.column_names else None
        return table, self._keys(ends, time, layout, kind)

    def nodes_seen(self, layout: Layout, parts: Parts, stage: str) -> Tensor | None:
        if stage == "predict" or parts.kind not in ("inductive", "time"):
            return None
        part, code = parts.part, STAGES[stage]
        edges = part == code if parts.kind == "inductive" else (part != UNUSED) & (part <= code)
        return torch.zeros(layout.num_nodes, dtype=torch.bool).index_fill_(
            0, layout.edges.index[:, edges].flatten(), True
        )

    def edges_seen(self, layout: Layout, parts: Parts, stage: str) -> Tensor | None:
        return splits.edges_seen(parts, stage)

    def _assign(self, subject: Subject, layout: Layout, kind: str) -> Parts:
        split, seed = self.split, self.split_seed
        if kind == "inductive":
            part = splits.cut_nodes(
                split, self.usual_shares, layout.node_keys, layout.graph_index, layout.edges.index, seed
            )
            return Parts(kind, part, splits.supervised_share(split, subject.keys, part, subject.labelled, seed))
        if kind == "random":
            subject.given = None
        parts = super()._assign(subject, layout, kind)
        if kind == "progressive":
            share = splits.supervised_share(split, subject.keys, parts.part, subject.labelled, seed)
            parts.scored = parts.scored & (share | (parts.part != TRAIN))
        return parts

    def find_nodes(self, table: Any, names: list[str]) -> Tensor:
        """[names, rows]: the nodes that a table of ids names. In a bipartite graph only `target` is the second side."""
        from lit_gnn.data.tables.ids import find_ids
        from lit_gnn.data.tables.reading import read_ids

        layout = self.prepared.layout
        ids, found = layout.ids.array, []
        if layout.graph_index is not None and pc.count_distinct(ids).as_py() < len(ids):
            raise UserError("Node ids repeat between this data's graphs, so an id alone does not name a node.")
        by_table = self.prepared.learnt["id_columns"]
        ends = by_table.get("edges", [])
        trained = [ends] if len(names) == 2 else [by_table.get("nodes", []), ends[:1]]
        columns = read_ids(table, names, getattr(self.source, "encoding", None), ids.cast(pa.string()), trained)
        for name, column in zip(names, columns, strict=True):
            start = (layout.num_sources or 0) * (name == "target")
            side = ids[start:] if name == "target" else ids[: layout.num_sources]
            found.append(find_ids(column, side.cast(pa.string())) + start)
        return torch.from_numpy(np.stack(found))

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        layout = self.prepared.layout
        return layout.name_pairs(layout.edges.index[:, rows])

    def name_predicted(self, items: Tensor) -> dict[str, pa.Array]:
        if self.asked_pairs is None:
            return self.name_items(items)
        row = {"row": pa.array(items.numpy())} if self.has_labels else {}
        return row | self.prepared.layout.name_pairs(self.asked_pairs[:, items])

    def _split_columns(self) -> dict[str, Any]:
        time = self.prepared.layout.edges.time
        timed = {"time": time.numpy()} if time is not None and self.prepared.parts.kind == "time" else {}
        return super()._split_columns() | timed
