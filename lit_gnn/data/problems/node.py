"""A label on each node, or on each node of one type."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.graph import STAGES, Graph
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems.base import Problem
from lit_gnn.data.problems.inputs.path_means import PathMeans, plan_paths
from lit_gnn.data.problems.inputs.views import Named
from lit_gnn.data.problems.labels import targets
from lit_gnn.data.problems.labels.statistics import STATISTICS
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.problems.splitting import record, visible
from lit_gnn.data.problems.splitting.in_time import last_moment
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.data.sources.database.building import DatabaseGraph
from lit_gnn.data.stacking import stack, stack_split
from lit_gnn.data.tables.table import find_column
from lit_gnn.data.view import View
from lit_gnn.errors import UserError, suggest
from lit_gnn.schema import Target, TreeRows
from lit_gnn.sparse import Features, first_columns, join

NEIGHBOURS_LABELS = "neighbours' labels"


@dataclass(eq=False)
class NodeProblem(Problem):
    kind, level = "Node", "nodes"
    split_kinds: ClassVar[tuple[str, ...]] = ("public", "full", "random", "inductive", "attach", "time", "folds")
    usual_shares = (0.1, 0.2)

    entity: str | None = None
    statistic: str | None = None

    def predicted_types(self, graph: Graph) -> slice:
        """Their places: the entity's, else that of the one type that came with labels, else all."""
        names = [one.name for one in graph.types]
        entity = self.entity or (self.restored or {}).get("learnt", {}).get("entity")
        if entity is not None:
            found = [place for place, name in enumerate(names) if name.casefold() == entity.casefold()]
            if not found:
                raise UserError(f"--data.entity: there is no node type '{entity}'. {suggest(entity, names)}")
        elif isinstance(graph, DatabaseGraph):
            raise UserError(f"Name the table to predict with --data.entity: one of {', '.join(names)}.")
        else:
            found = [place for place, one in enumerate(graph.types) if one.items.y is not None]
            if len(found) > 1:
                labelled = ", ".join(names[place] for place in found)
                raise UserError(f"Several node types have labels: {labelled}. Name one with --data.entity.")
        return slice(found[0], found[0] + 1) if found else slice(0, len(names))

    def has_own_split(self, graph: Graph) -> bool:
        return stack_split(graph.types[self.predicted_types(graph)]) is not None

    def is_timed(self, graph: Graph) -> bool:
        """A predicted node's time is its own or, where all edges join the same two types, its first edge's."""
        types = graph.types[self.predicted_types(graph)]
        if isinstance(graph, DatabaseGraph):
            return graph.contents.has_arrivals(types[0].name)
        own_times = any(one.items.time is not None for one in types)
        joined_types = {frozenset((relation.source, relation.target)) for relation in graph.relations}
        return own_times or (len(joined_types) == 1 and graph.edges.time is not None)

    def subject(self, graph: Graph, layout: Layout, split_kind: str) -> Subject:
        places = self.predicted_types(graph)
        nodes, types = torch.arange(layout.starts[places.start], layout.starts[places.stop]), graph.types[places]
        if isinstance(graph, DatabaseGraph):  # a target may well have been written later
            table = graph.contents.tables[types[0].name]
            left_out = {one.name: one for one in table.table.find_all(self.target_names)}
            left_out = {name: one for name, one in left_out.items() if name not in table.schema.id_columns}
            types[0].items = replace(types[0].items, columns=types[0].items.columns | left_out)
        items = stack(types)
        if self.statistic:
            if self.request.objective not in (None, "regression"):
                raise UserError(f"{self.statistic} is a number. Drop --model.objective.")
            target = Target(**self.restored["target"]) if self.restored else Target("regression", self.statistic)
            y = torch.zeros(len(nodes), dtype=torch.float64)
        else:
            target, y, rest = self.take_labels(items, graph, len(nodes))
            for one in types:
                kept = {name: column for name, column in one.items.columns.items() if find_column(rest.columns, name)}
                one.items = replace(one.items, columns=kept)
        times = _arrivals(layout)[nodes] if split_kind == "time" else None
        if times is not None and (unknown := times.isposinf()).any():  # as of the end, and neither learnt nor scored
            times = times.clamp(max=float(times.masked_fill(unknown, -torch.inf).max()))
            y[unknown] = targets.blank(target, int(unknown.sum())).to(y.dtype)
        if isinstance(graph, DatabaseGraph):
            if self.restored is None and layout.node_time is not None and not self.is_timed(graph):
                graph.notes.append(
                    f"Table {types[0].name} has no time, so each prediction sees all rows of every table. To predict "
                    "what happens next, give --data.query or --data.labels."
                )
        elif super().is_timed(graph) and not self.is_timed(graph):
            graph.notes.append(
                f"The nodes of {types[0].name} have no time, so each prediction sees the whole graph. To predict what "
                "happens next, give them one, or give --data.labels."
            )
        return Subject(nodes, layout.node_keys[nodes], y, target, targets.labelled(y), items.split, times, True)

    def finish_labels(self, subject: Subject, layout: Layout, parts: Parts) -> None:
        if not self.statistic:
            return
        for stage in STAGES:
            edges, rows = self.edges_seen(layout, subject.query, parts, stage), parts.items(stage)
            index = layout.edges.index if edges is None else layout.edges.index[:, edges]
            nodes = self.nodes_seen(layout, subject.query, parts, stage)
            subject.y[rows] = self._statistic(index, layout, nodes)[subject.query[rows]]

    def _statistic(self, index: Tensor, layout: Layout, nodes: Tensor | None) -> Tensor:
        compute = STATISTICS[str(self.statistic)]
        if nodes is None or not nodes.any():
            return compute(index, layout.num_nodes, layout.directed)
        number = nodes.cumsum(0) - 1
        return compute(number[index], int(nodes.sum()), layout.directed)[number]

    def learn(self, data: Prepared) -> dict[str, Any]:
        """The predicted type, so that a later graph needs no labels to show it."""
        first, last = data.layout.type_of(torch.stack(data.query.aminmax())).tolist()
        if first != last or len(data.layout.types) == 1:
            return {"entity": None}
        sees_every_edge = data.time is None and self.edges_seen(data.layout, data.query, data.parts, "train") is None
        wants_paths = sees_every_edge and not self.transforms
        return {"entity": data.layout.types[first], "paths": plan_paths(data, first) if wants_paths else None}

    def label_name(self, target: Target) -> str | None:
        return f"statistic:{self.statistic}" if self.statistic else target.name

    def file_keys(self, layout: Layout, split_kind: str) -> tuple[pa.Table, Tensor]:
        table = record.read_split_file(str(self.split.file), ["id"])
        usual = self.predicted_types(self.graph).start
        return table, record.file_node_keys(table, "id", record.file_types(table, layout, usual))

    def nodes_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        if parts.time is not None and stage != "predict":  # for what is learnt from whole tables, such as scales
            until, nodes = last_moment(parts, STAGES[stage]), torch.ones(layout.num_nodes, dtype=torch.bool)
            nodes = nodes if layout.node_time is None else layout.node_time <= until
            return nodes.index_fill(0, query[parts.time > until], False).index_fill(0, query[parts.time <= until], True)
        seen = visible.nodes_seen(parts, stage)
        return None if seen is None else torch.ones(layout.num_nodes, dtype=torch.bool).index_put_((query,), seen)

    def edges_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        nodes = self.nodes_seen(layout, query, parts, stage)
        edges = visible.edges_between(layout.edges, nodes)
        if edges is None or parts.time is None or layout.edges.time is None:
            return edges
        return edges & (layout.edges.time <= last_moment(parts, STAGES[stage]))

    def derived_features(self, view: View) -> Named:
        """Adds the mean label one and two steps away. A step hides the labels that it supervises."""
        derived, data, block = super().derived_features(view), self.prepared, view.block
        if view.label_mask is None:
            return derived
        labels = torch.cat([targets.as_inputs(data.target, data.y, view.label_mask), view.label_mask.unsqueeze(1)], 1)
        known = labels.new_zeros(data.layout.num_nodes, labels.size(1)).index_copy_(0, data.query, labels)
        near = (block.by_channel.edges @ gpu.send(known, self.device)).view(len(known), block.channels, -1)
        far = block.edges @ (near.sum(1) * block.inverse_degree)
        return derived | {NEIGHBOURS_LABELS: describe_labels(torch.cat([near, far.unsqueeze(1)], 1))}

    def timed_features(self, nodes: np.ndarray, times: np.ndarray) -> Named:
        assert self.timed is not None
        return {NEIGHBOURS_LABELS: describe_labels(self.timed.node_labels(nodes, times))} if self.label_inputs else {}

    def item_features(self, view: View, examples: Examples) -> Tensor | None:
        if self.timed is None or not self.history_names:
            return None
        return gpu.send(self.timed.history_for_network(examples), self.device)

    def tree_features(self, examples: Examples) -> Features:
        width = len(self.prepared.preprocessor.feature_names())
        if (timed := self.timed) is None:
            own = first_columns(self.prepared.x[examples.query], width)
            return own if self._path_means is None else join(own, *self._path_means(examples.query))
        own = timed.past.own_features(examples.query.numpy(), timed.times_of(examples).numpy())
        return join(first_columns(own, width), timed.history(examples))

    def tree_feature_names(self) -> list[tuple[str, str]]:
        along_paths = [] if self._path_means is None else self._path_means.names
        return self.prepared.preprocessor.feature_names() + along_paths + self.history_names

    @cached_property
    def _path_means(self) -> PathMeans | None:
        plan = self.prepared.learnt.get("paths")
        return None if plan is None else PathMeans(self.prepared, plan)

    def tree_rows(self) -> TreeRows:
        return replace(super().tree_rows(), along_paths=self._path_means is not None)

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        layout = self.prepared.layout
        columns = layout.name_nodes(self.prepared.query[rows])
        if self.prepared.learnt["entity"]:
            del columns[layout.type_column]
        return columns


def _arrivals(layout: Layout) -> Tensor:
    """Each node's own time. One that has none appears with its first edge or, if it has none either, last of all."""
    assert layout.edges.time is not None
    own = torch.full((layout.num_nodes,), -torch.inf).double() if layout.node_time is None else layout.node_time
    if own.isfinite().all():
        return own
    timed = layout.edges.time.isfinite()
    index, time = layout.edges.index[:, timed], layout.edges.time[timed]
    last = torch.full_like(own, float(torch.cat([time, own[own.isfinite()]]).max()))
    return torch.where(own > -torch.inf, own, last.scatter_reduce(0, index.flatten(), time.repeat(2), "amin"))


def describe_labels(sums: Tensor) -> Tensor:
    """Shrunk means and how far to trust them, from [nodes, sums, width + 1] labels whose last column counts."""
    count = sums[..., -1:]
    return torch.cat([sums[..., :-1] / (count + 0.5), count / (count + 1)], 2).flatten(1)
