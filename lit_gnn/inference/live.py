"""The graph of a loaded model: read on first use, held in memory, and changed by `update`."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data import BaseData, Source
from lit_gnn.data.columns.drift import changed_columns
from lit_gnn.data.graph import Graph
from lit_gnn.data.id_index import UNKNOWN_ID
from lit_gnn.data.preprocessor import Preprocessor
from lit_gnn.data.problems.node import NodeProblem
from lit_gnn.data.sources.database.building import DatabaseGraph
from lit_gnn.data.tables.cells import reject
from lit_gnn.data.tables.ids import id_text
from lit_gnn.errors import UserError, suggest
from lit_gnn.inference import databases
from lit_gnn.inference.growing import GrowingGraph
from lit_gnn.inference.predictor import Predictor, asked_ids
from lit_gnn.inference.questions import Question
from lit_gnn.inference.rows import Rows, read_rows
from lit_gnn.tasks import Task

NODE_TABLES = ("nodes", "target_nodes")  # by the place of their type
# A node's inputs hold its neighbours' degrees, and labels two steps away. Without those, one step gives its own degree.
FURTHER_STEPS = 2
# After this many neighbourhoods of over half the graph with no update between, all nodes are predicted and kept.
MAX_LARGE_CUTS = 3


class LiveGraph:
    """`data` holds the checkpoint's settings and state, and is never read itself. One thread at a time."""

    def __init__(self, task: Task, data: BaseData, source: Source, device: torch.device, keeps: bool = True) -> None:
        self.task, self.data, self.source, self.device, self.keeps = task, data, source, device, keeps
        assert data.problem.restored is not None
        self._stored = data.problem.restored
        self._last: Predictor | None = None  # of the whole graph, as it was when last needed
        self._changed: set[int] | None = None  # the nodes whose rows or edges changed since; None if none did
        self._database: DatabaseGraph | None = None
        self._growing: GrowingGraph | None = None
        self._large_cuts = 0

    # Answering.

    def _predictor_on(self, graph: Graph | None, keeps: bool) -> Predictor:
        return Predictor.on(self.task, self.data, self.source, graph, self.device, keeps)

    @property
    def predictor(self) -> Predictor:
        """Of the whole graph, with every update."""
        if self._last is None or self._changed is not None:
            self._last = None  # frees its memory first
            graph = self._database if self._growing is None else self._growing.whole()
            self._last = self._predictor_on(graph, self.keeps)
            self._changed = None
            if graph is None:
                _say(self._last.problem.prepared.notes)
        return self._last

    def table(self, question: Question) -> pa.Table:
        if self._growing is not None and self._changed is not None and question.given == ["ids"] and self._steps:
            return self._from_neighbourhood(question, self._growing, self._changed)
        table, notes = self.predictor.table(question)
        _say(notes)
        return table

    @cached_property
    def _steps(self) -> int | None:
        """How far from a node the graph can change its prediction; None where there is no such limit."""
        problem, hops = replace(self.data.problem, source=self.source), self.task.encoder.needs.hops
        if type(problem) is not NodeProblem or hops is None or self._stored["record"]["kind"] == "time":
            return None
        if problem.transforms or problem.statistic:
            return None
        return hops + (FURTHER_STEPS if problem.label_inputs or self._preprocessor.structure else 1)

    def _from_neighbourhood(self, question: Question, graph: GrowingGraph, changed: set[int]) -> pa.Table:
        """Runs the ordinary code on the part of the graph that the asked nodes depend on."""
        column = asked_ids(self.data.problem, question.ids, graph.base.ids)
        column = replace(column, values=id_text(column))
        found = torch.stack([graph.find(place, column) for place in range(len(graph.base.types))])
        reject(column, (found < 0).all(0).numpy(), UNKNOWN_ID)
        nodes, edges = graph.around(found[found >= 0], self._steps or 0)
        self._large_cuts += 2 * len(nodes) > graph.num_nodes
        if self._last is not None and changed.isdisjoint(nodes.tolist()):
            predictor = self._last
        elif self._large_cuts > MAX_LARGE_CUTS:
            predictor = self.predictor
        else:
            predictor = self._predictor_on(graph.cut(nodes, edges), keeps=False)
        return predictor.table(replace(question, ids=column.values.to_pylist()))[0]

    # Updating.

    @cached_property
    def _preprocessor(self) -> Preprocessor:
        return Preprocessor.from_state(self._stored["preprocessor"])

    def _read(self) -> Graph:
        if not self.source.is_read:
            self._last = None  # it came from the cache, and the files may have changed since
        return self.source.graph_as_in(self._preprocessor.id_columns)

    def update(self, tables: dict[str, Any]) -> None:
        """Takes all of the rows or, if any is refused, none."""
        base = self._database or self._read()
        if isinstance(base, DatabaseGraph):
            options = self._preprocessor.id_columns, self.source.encoding
            graph = databases.with_rows(base, tables, *options, self.data.problem.target_names)
            self._last, self._database = self._predictor_on(graph, self.keeps), graph
            return
        if base.graph_index is not None:
            raise UserError("update is for one graph. Give new graphs to predict: predict(nodes=..., edges=...).")
        if len({(one.source, one.target) for one in base.relations}) > 1 or len(base.types) > len(NODE_TABLES):
            raise UserError("Tables cannot name this graph's relations. Give the new graph to predict: predict(data=).")
        known = [*NODE_TABLES[: len(base.types)], "edges"]
        for name in tables.keys() - known:
            raise UserError(f"update: this graph has no table '{name}'. {suggest(name, known)}")
        rows = {name: self._checked_rows(tables[name], name, base) for name in known if name in tables}
        self._growing = growing = self._growing or GrowingGraph(base)
        for name, some in rows.items():
            if some.count:
                nodes: Tensor = (
                    growing.add_edges(some) if name == "edges" else growing.add_nodes(known.index(name), some)
                )
                self._changed, self._large_cuts = self._changed or set(), 0
                self._changed.update(nodes.tolist())

    def _checked_rows(self, given: Any, name: str, base: Graph) -> Rows:
        problem, items, encoder = self.data.problem, base.edges, self._preprocessor.edges
        if name != "edges":
            place = NODE_TABLES.index(name)
            items = base.types[place].items
            encoder = next(one.table for one in self._preprocessor.nodes if place in one.types)
        targets = problem.target_names if (problem.level == "edges") == (name == "edges") else []
        rows = read_rows(given, name, self.source, base, items, encoder, targets)
        if targets and rows.count:
            problem.take_labels(rows.items, replace(base, notes=[]), rows.count)
        _say(changed_columns(encoder.encoders, rows.items.columns))
        return rows


def _say(notes: list[str]) -> None:
    for note in notes:
        print(note, flush=True)
