"""A label on each edge."""

from typing import Any, cast

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data import encoding
from lit_gnn.data.edges import check_one_part
from lit_gnn.data.graph import TRAIN, Graph, Items
from lit_gnn.data.keys import find
from lit_gnn.data.loading.batches import Batches, Examples
from lit_gnn.data.loading.neighbours import View
from lit_gnn.data.modules.base import Masks, Named
from lit_gnn.data.modules.node import names_of
from lit_gnn.data.modules.pairs import PairData
from lit_gnn.data.modules.preparing import Subject
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems import splits, targets
from lit_gnn.data.problems.biases import fit_biases
from lit_gnn.data.problems.splits import Parts

AS_SOURCE, AS_TARGET = "labels of its edges as a source", "labels of its edges as a target"


class EdgeData(PairData):
    """Edges to classify or to put a number on. Every row is kept.

    Args:
        target: The column to predict, or several yes/no columns.
        label_inputs: Labels of other training edges are inputs, except those that a step supervises.
    """

    kinds = ("random", "public", "inductive", "time")
    usual_shares = (0.1, 0.1)

    def __init__(
        self, *args: Any, target: str | list[str] | None = None, label_inputs: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.target_names, self.label_inputs = names_of(target), label_inputs
        self._asked_x: Tensor | None = None

    def _keeps_every_row(self, kind: str) -> bool:
        return True

    def _subject(self, graph: Graph, layout: Layout, kind: str) -> Subject:
        edges = layout.edges
        target, y = self._labels(graph, layout.num_edges)
        self._check_direction(layout, y, kind)
        keys = self._keys(layout.node_keys[edges.index], edges.time, layout, kind)
        if kind == "public":
            check_one_part(graph, keys.unique(return_inverse=True)[1])
        return Subject(keys, y, target, targets.labelled(y), edges.split, edges.time)

    def _learn_more(self, data: Prepared) -> None:
        data.learnt["usual_edge"] = None if data.edge_x is None else data.edge_x[data.parts.part == TRAIN].mean(0)

    def edges_seen(self, layout: Layout, parts: Parts, stage: str) -> Tensor | None:
        if stage != "predict":
            return super().edges_seen(layout, parts, stage)
        seen = (parts.part == TRAIN) | splits.edges_seen(parts, "test")
        return seen if parts.fresh is None else seen | parts.fresh

    def _masks(self, stage: str) -> Masks:
        edges, labels, nodes = super()._masks(stage)
        return edges, None if labels is None or edges is None else labels & edges, nodes

    def _seen_by_predict(self) -> Tensor | None:
        return self.view("predict").edge_mask if self._hide else None

    def _seen_labels(self, view: View) -> tuple[Tensor, Tensor]:
        data = self.prepared
        assert view.label_mask is not None
        rows = view.label_mask.nonzero().squeeze(1)
        return data.layout.edges.index[:, rows], targets.as_inputs(data.target, data.y[rows], view.label_mask[rows])

    def _derived_features(self, view: View) -> Named:
        derived = super()._derived_features(view)
        if view.label_mask is None:
            return derived
        index, labels = (values.to(self.device) for values in self._seen_labels(view))
        layout = self.prepared.layout
        biases, counts = fit_biases(index, labels, layout.num_nodes, not layout.ordered)
        for end, name in enumerate((AS_SOURCE, AS_TARGET)):
            left = (labels - biases[1 - end][index[1 - end]] - biases[end][index[end]]).abs().mean(1)
            ends = index[end] if layout.ordered else index.flatten()
            spread = torch.bincount(ends, left.repeat(len(ends) // max(len(left), 1)), len(counts[end])).float()
            derived[name] = torch.cat(
                [biases[end], (spread.unsqueeze(1) + 1) / (counts[end] + 2), counts[end].log1p() / 3], 1
            )
        return derived

    def _same_pair_labels(self, view: View, pairs: Tensor) -> Tensor:
        """The mean label of the view's rows that join the same two nodes, and whether there are any."""
        layout = self.prepared.layout
        if view.describer is None:
            index, labels = self._seen_labels(view)
            codes, group = layout.codes(index).unique(return_inverse=True)
            labels = torch.cat([labels, torch.ones(len(labels), 1)], 1)
            totals = labels.new_zeros(len(codes) + 1, labels.size(1)).index_add_(0, group, labels)
            view.describer = torch.cat([codes, torch.tensor([2**62])]), totals / totals[:, -1:].clamp(min=1)
        codes, means = view.describer
        asked = layout.codes(pairs)
        place = torch.searchsorted(codes, asked)
        return (means[place] * (codes[place] == asked).unsqueeze(1)).to(self.device)

    def item_features(self, view: View, examples: Examples) -> Tensor | None:
        if examples.query.dim() == 1:
            return None
        data, columns = self.prepared, []
        if data.edge_x is not None:
            own = (
                data.edge_x[examples.rows]
                if self._asked_x is None or examples.rows is not None
                else self._asked_x[examples.items]
            )
            columns.append(own.to(self.device))
        if view.label_mask is not None:
            source, target = (
                view.derived[name][end] for name, end in zip((AS_SOURCE, AS_TARGET), examples.query, strict=True)
            )
            columns += [source, target] if data.layout.ordered else [source + target, source * target]
            if data.parts.kind == "time":
                columns.append(self._same_pair_labels(view, examples.query))
            if data.layout.directed and data.layout.num_sources is None:
                columns.append(self._same_pair_labels(view, examples.query.flip(0)))
        return torch.cat(columns, 1) if columns else None

    def ask_pairs(self, table: Any) -> list[str]:
        """Sets predict to label these pairs. Returns the edge columns that the table lacks."""
        from lit_gnn.data.tables.reading import read_table

        self.asked_pairs, learnt = self.find_nodes(table, ["source", "target"]), self.prepared.learnt
        if learnt["usual_edge"] is None:
            return []
        count = self.asked_pairs.size(1)
        used = [column["name"] for column in learnt["edges"]["columns"] if column["type"] != "unused"]
        found = read_table(
            table,
            getattr(self.source, "encoding", None),
            pairs=True,
            ids=[pa.chunked_array([self.prepared.layout.ids.array.cast(pa.string())])],
        )
        missing = [name for name in used if found.find(name) is None] + ["edge_attr"] * bool(learnt["edges"]["width"])
        self._asked_x = learnt["usual_edge"].expand(count, -1)
        if not missing:
            self._asked_x = encoding.encode_densely(Items(found.columns), learnt["edges"], count)
        return missing

    def predict_dataloader(self) -> Batches:
        if self.wanted != "outputs" or self.asked_pairs is None:
            return super().predict_dataloader()
        # An asked pair that is a known edge gets the view that hides it, as its own row does.
        layout, asked = self.prepared.layout, Examples(self.asked_pairs)[:]
        codes = layout.codes(asked.query), layout.codes()
        row = find(*codes) if self.prepared.parts.kind != "time" else torch.full((len(asked),), -1)
        known = asked[row >= 0]
        jobs = [(view, known[cast(Tensor, part.items)]) for view, part in self.prediction_jobs(row[row >= 0])]
        return self._exact([*jobs, (lambda: self.view("predict"), asked[row < 0])])

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        return {"row": pa.array(rows.numpy())} | super().name_items(rows)
