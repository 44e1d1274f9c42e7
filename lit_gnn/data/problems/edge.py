"""A label on each edge."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.edges import check_one_part
from lit_gnn.data.graph import TRAIN, Graph, Items
from lit_gnn.data.keys import find, find_sorted
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.past.amounts import amounts_of
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems.base import Job
from lit_gnn.data.problems.inputs.biases import fit_biases, summing_by
from lit_gnn.data.problems.inputs.views import Masks, Named
from lit_gnn.data.problems.labels import targets
from lit_gnn.data.problems.pairs import PairProblem
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.problems.splitting import given, visible
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.data.tables.reading import read_table
from lit_gnn.data.view import View
from lit_gnn.sparse import Features, first_columns

AS_SOURCE, AS_TARGET = "labels of its edges as a source", "labels of its edges as a target"
MAX_END_FEATURES = 64  # the trees read the ends' own features where there are no more than this


def _describe_end(biases: Tensor, errors: Tensor, counts: Tensor) -> Tensor:
    return torch.cat([biases, (errors + 1) / (counts + 2), counts.log1p() / 3], 1)


@dataclass(eq=False)
class EdgeProblem(PairProblem):
    kind = "Edge"
    split_kinds = ("random", "public", "inductive", "time")
    usual_shares = (0.1, 0.1)

    def arrange(self, graph: Graph) -> Graph:
        return given.for_edge_labels(super().arrange(graph))

    def delay(self, layout: Layout) -> float:
        """An edge's label, such as a rating, comes with it."""
        return super().delay(layout) or 0.0

    def keeps_every_row(self, split_kind: str) -> bool:
        return True

    def subject(self, graph: Graph, layout: Layout, split_kind: str) -> Subject:
        edges = layout.edges
        target, y, graph.edges = self.take_labels(graph.edges, graph, layout.num_edges)
        self._check_edges(layout, y, split_kind)
        keys = self._keys(layout.node_keys[edges.index], edges.own_time, layout, split_kind)
        if split_kind == "public":
            check_one_part(graph, keys.unique(return_inverse=True)[1])
        return Subject(edges.index, keys, y, target, targets.labelled(y), edges.split, self._item_times(layout))

    def learn(self, data: Prepared) -> dict[str, Any]:
        return {"usual_edge": None if data.edge_x is None else data.edge_x[data.parts.part == TRAIN].mean(0)}

    def edges_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        if stage != "predict":
            return super().edges_seen(layout, query, parts, stage)
        seen = (parts.part == TRAIN) | visible.edges_seen(parts, "test")
        seen = seen if parts.fresh is None else seen | parts.fresh
        return seen if layout.silent is None else seen & ~layout.silent

    def masks(self, stage: str) -> Masks:
        masks = super().masks(stage)
        return replace(
            masks, labels=None if masks.labels is None or masks.edges is None else masks.labels & masks.edges
        )

    def inputs_of_predict(self) -> Tensor | None:
        return self.view("predict").edge_mask if self.hidden_share else None

    def _seen_labels(self, view: View) -> tuple[Tensor, Tensor]:
        data = self.prepared
        assert view.label_mask is not None
        rows = view.label_mask.nonzero().squeeze(1)
        return data.layout.edges.index[:, rows], targets.as_inputs(data.target, data.y[rows], view.label_mask[rows])

    def derived_features(self, view: View) -> Named:
        derived = super().derived_features(view)
        if view.label_mask is None:
            return derived
        index, labels = (gpu.send(values, self.device) for values in self._seen_labels(view))
        layout = self.prepared.layout
        biases, counts = fit_biases(index, labels, layout.num_nodes, not layout.ordered)
        for end, name in enumerate((AS_SOURCE, AS_TARGET)):
            left = (labels - biases[1 - end][index[1 - end]] - biases[end][index[end]]).abs().mean(1)
            ends = index[end] if layout.ordered else index.flatten()
            spread = summing_by(ends, layout.num_nodes)(left.repeat(len(ends) // max(len(left), 1)).unsqueeze(1))
            derived[name] = _describe_end(biases[end], spread, counts[end])
        return derived

    def timed_features(self, nodes: np.ndarray, times: np.ndarray) -> Named:
        assert self.timed is not None
        if not self.label_inputs:
            return {}
        labels = self.timed.edge_labels
        return {
            name: _describe_end(*labels.of_end(end, nodes, times)) for end, name in enumerate((AS_SOURCE, AS_TARGET))
        }

    def _same_pair_labels(self, view: View, pairs: Tensor) -> Tensor:
        """The mean label of the view's rows that join the same two nodes, and whether there are any."""
        layout = self.prepared.layout
        if view.describer is None:
            index, labels = self._seen_labels(view)
            codes, group = layout.codes(index).unique(return_inverse=True)
            labels = torch.cat([labels, torch.ones(len(labels), 1)], 1)
            # One more row, of zeros, stands for any other pair.
            totals = labels.new_zeros(len(codes) + 1, labels.size(1)).index_add_(0, group, labels)
            view.describer = codes, totals / totals[:, -1:].clamp(min=1)
        codes, means = view.describer
        return means[find_sorted(layout.codes(pairs), codes)]

    def _own_columns(self, examples: Examples) -> Tensor:
        """[examples, width]: an edge's columns, or those that came with an asked pair."""
        edge_x = self.prepared.edge_x
        if edge_x is None:
            return torch.zeros(len(examples), 0)
        return edge_x[examples.rows] if examples.edge_x is None else examples.edge_x

    def item_features(self, view: View, examples: Examples) -> Tensor | None:
        if examples.query.dim() == 1:
            return None
        data, columns = self.prepared, []
        if data.edge_x is not None:
            columns.append(gpu.send(self._own_columns(examples), self.device))
        columns += [gpu.send(values, self.device) for values in self._label_features(view, examples)]
        if self.timed is not None and self.history_names:
            columns.append(gpu.send(self.timed.history_for_network(examples), self.device))
        return torch.cat(columns, 1) if columns else None

    def _label_features(self, view: View, examples: Examples) -> list[Tensor]:
        """What other edges' labels say of the two ends, of the same pair earlier, and of the reverse edge."""
        layout, pairs, names = self.prepared.layout, examples.query, (AS_SOURCE, AS_TARGET)
        if not self.label_inputs:
            return []
        if (timed := self.timed) is None:
            ends = gpu.send(pairs, self.device)
            source, target = (view.derived[name][end] for name, end in zip(names, ends, strict=True))
            of_pairs = [self._same_pair_labels(view, pairs.flip(0))] if layout.reversible else []
        else:
            labels, times = timed.edge_labels, timed.times_of(examples).numpy()
            source, target = (_describe_end(*labels.of_end(end, pairs[end].numpy(), times)) for end in (0, 1))
            of_pairs = [
                labels.of_pairs(one, times) for one in ([pairs, pairs.flip(0)] if layout.reversible else [pairs])
            ]
        return [*([source, target] if layout.ordered else [source + target, source * target]), *of_pairs]

    def _end_names(self) -> list[tuple[str, str]]:
        names = self.prepared.preprocessor.feature_names()
        return names if len(names) <= MAX_END_FEATURES else []

    def tree_features(self, examples: Examples) -> Features:
        """The edge's own columns, its ends', and its history."""
        data, width = self.prepared, len(self._end_names())
        source, target = (first_columns(data.x[end], width).to_dense() for end in examples.query)
        ends = [source, target] if data.layout.ordered else [source.minimum(target), source.maximum(target)]
        history = [] if self.timed is None else [self.timed.history(examples)]
        return torch.cat([self._own_columns(examples), *ends, *history], 1)

    def tree_feature_names(self) -> list[tuple[str, str]]:
        data = self.prepared
        own = data.preprocessor.edges.dense_names(0 if data.edge_x is None else data.edge_x.size(1))
        return own + 2 * self._end_names() + self.history_names

    def asked_examples(self, pairs: Tensor, table: Any) -> tuple[Examples, list[str]]:
        """Unless the table has all the edge columns, each pair takes those of a usual training edge."""
        data, count = self.prepared, pairs.size(1)
        if data.learnt["usual_edge"] is None:
            return super().asked_examples(pairs, table)
        encoder, ids = data.preprocessor.edges, pa.chunked_array([data.layout.ids.array.cast(pa.string())])
        found = read_table(table, self.source.encoding, pairs=True, ids=[ids])
        missing = [name for name in encoder.used_columns() if found.find(name) is None]
        missing += ["edge_attr"] if encoder.width else []
        if missing:
            return Examples(pairs, edge_x=data.learnt["usual_edge"].expand(count, -1))[:], missing
        items = Items(found.columns)
        edge_x, amounts = encoder.transform_densely(items, count), amounts_of(encoder, items, count)[1]
        return Examples(pairs, edge_x=edge_x, amounts=amounts)[:], []

    def asked_jobs(self, asked: Examples) -> list[Job]:
        """An asked pair that is a known edge gets the view that hides it, as its own row does."""
        layout = self.prepared.layout
        codes = layout.codes(asked.query), layout.codes()
        row = find(*codes) if self.prepared.parts.kind != "time" else torch.full((len(asked),), -1)
        known = asked[row >= 0]
        jobs = [(view, known[cast(Tensor, part.items)]) for view, part in self.prediction_jobs(row[row >= 0])]
        return [*jobs, (partial(self.view, "predict"), asked[row < 0])]

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        return {"row": pa.array(rows.numpy())} | super().name_items(rows)
