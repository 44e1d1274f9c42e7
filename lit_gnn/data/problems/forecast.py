"""Questions about nodes, each at a time: will this customer leave, and what will they spend?"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.graph import Column, Graph, Items
from lit_gnn.data.keys import Texts, mix, node_keys
from lit_gnn.data.past.clock import Clock
from lit_gnn.data.prepared import Layout, Parts, Prepared
from lit_gnn.data.problems.labels import targets, timed_labels
from lit_gnn.data.problems.labels.timed_labels import TimedLabels
from lit_gnn.data.problems.node import NodeProblem
from lit_gnn.data.problems.preparing.later_columns import undated_children
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.problems.splitting import record
from lit_gnn.data.sources.database.building import DatabaseGraph
from lit_gnn.data.sources.database.windows import WindowQuery
from lit_gnn.data.tables.cells import as_text, reject
from lit_gnn.data.tables.moments import show_moment
from lit_gnn.data.tables.reading import TableLike, files_of, read_table
from lit_gnn.data.tables.table import find_column
from lit_gnn.errors import UserError

SAME_LABEL = "--data.query gives one label in {} window, so there is nothing to learn."
GIVEN_LABELS = "(a DataFrame)"  # stands in a config for labels that Python gave


def question_keys(nodes: Tensor, time: np.ndarray) -> Tensor:
    """From the nodes' keys."""
    return mix(nodes, torch.from_numpy((time + 0.0).view(np.int64)))


@dataclass(eq=False)
class ForecastProblem(NodeProblem):
    """An item is a node and a time, so one node may come many times."""

    split_kinds = ("public", "full", "random", "time", "folds")

    labels: TableLike | None = None
    query: str | None = None
    horizon: float | str | None = None
    otherwise: Any = None

    def predicted_types(self, graph: Graph) -> slice:
        """The entity's place; in a bipartite graph, unless it is named, the sources'."""
        places = super().predicted_types(graph)
        return slice(places.start, places.start + 1)

    def use_labels(self, labels: TableLike) -> None:
        """In place of the config's, before anything is read."""
        self.labels, self.source.other_files = labels, files_of(labels)

    def is_timed(self, graph: Graph) -> bool:
        return True

    def has_own_split(self, graph: Graph) -> bool:
        return self.labels is not None and self._from_table.split is not None

    def delay(self, layout: Layout) -> float | None:
        """A query's label is known once its window has ended."""
        delay = super().delay(layout)
        return delay if self.query is None else Clock.of(layout).horizon(self.horizon) + (delay or 0.0)

    # Reading the labels.

    @cached_property
    def _from_table(self) -> TimedLabels:
        graph, source = self.graph, self.source
        place = self.predicted_types(graph).start
        ids = pa.chunked_array([graph.ids[graph.starts[place] : graph.starts[place + 1]]])
        key_names = graph.id_columns.get("nodes", [])
        if isinstance(graph, DatabaseGraph):
            key_names = list(graph.contents.tables[graph.types[place].name].schema.key)
        assert self.labels is not None
        if isinstance(self.labels, str) and self.labels.endswith(GIVEN_LABELS):
            raise UserError("This run's labels were a DataFrame. Give them again with --data.labels.")
        names = ["time", *self.target_names]
        table = read_table(self.labels, source.encoding, names=names, title="the labels DataFrame")
        key = Column("id", ids, "the graph, node {}".format)
        return timed_labels.from_table(table, key, key_names, getattr(source, "time", None), Clock.of(graph))

    def _with_known_ids(self, labels: TimedLabels, graph: Graph, place: int) -> TimedLabels:
        """A later export may lack rows that training had labels for. Any other unknown id is a mistake."""
        unknown = labels.rows < 0
        if unknown.any() and self.restored is not None:
            ids = as_text(labels.ids).fill_null("").combine_chunks()
            keys = question_keys(node_keys(ids, torch.full((len(ids),), place)), labels.time)
            gone = unknown & torch.isin(keys, self.restored["record"]["keys"]).numpy()
            if gone.any() and not unknown.all():
                graph.notes.append(f"Left out {gone.sum():,} labels whose ids are no longer in the data.")
                labels = labels.take(np.flatnonzero(~gone))
        where = f"'{graph.types[place].name}'" if len(graph.types) > 1 else "the graph"
        reject(labels.ids, labels.rows < 0, f"is not an id of {where}. Correct it, or remove the row.")
        return labels

    def _from_query(self, graph: Graph, layout: Layout, place: int) -> TimedLabels:
        if not isinstance(graph, DatabaseGraph):
            raise UserError("--data.query needs a database: use --config node/database, or else --data.labels.")
        horizon, name = Clock.of(layout).horizon(self.horizon), graph.types[place].name
        query = WindowQuery(graph.contents.tables, graph.dated, str(self.query), name)
        # A later export keeps training's windows, so that each label keeps its part.
        first = None if self.restored is None else self.restored["learnt"]["first_window"]
        starts = query.starts(horizon, first)
        if (labels := timed_labels.from_query(query, starts, horizon, self.otherwise)) is not None:
            span = " to ".join(show_moment(time, graph.dated) for time in labels.time[[0, -1]])
            graph.notes.append(f"--data.query gave {len(labels.time):,} labels, for windows that start from {span}.")
            graph.notes += query.notes()
            if self.restored is None and all(len(one.values.unique()) == 1 for one in labels.columns.values()):
                hint = "Set --data.otherwise for the rows that it omits." if self.otherwise is None else ""
                raise UserError(" ".join([SAME_LABEL.format("every"), *query.notes(), hint]).strip())
            return labels
        if first is None or not query.entity.count:
            raise UserError(
                f"--data.query gives no label to any row of '{name}' that exists when its window starts. A timed table "
                f"holds the window's rows only: past.{name} has the earlier ones."
            )
        time, shown = np.array([first]), pa.chunked_array([[show_moment(first, graph.dated)]])
        return TimedLabels(query.entity.key, np.zeros(1, np.int64), time, shown, {})  # too short to score, not to ask

    def _target_columns(self, labels: TimedLabels) -> list[str]:
        if self.target_names:
            return self.target_names
        if self.restored is not None:
            return [self.restored["target"]["name"]]
        return list(labels.columns) if len(labels.columns) == 1 else []

    def subject(self, graph: Graph, layout: Layout, split_kind: str) -> Subject:
        if graph.edges.time is None and layout.node_time is None:
            option = "--data.source.schema" if isinstance(graph, DatabaseGraph) else "--data.source.time"
            raise UserError(
                f"The labels have times and the tables have none, so each would see its future. Set {option}."
            )
        place = self.predicted_types(graph).start
        if self.labels is not None and self.query is not None and self.restored is None:
            raise UserError("--data.labels and --data.query each give the labels. Drop one.")
        if self.labels is not None:
            labels = self._with_known_ids(self._from_table, graph, place)
            del self._from_table
        else:
            labels = self._from_query(graph, layout, place)
        names, entity = self._target_columns(labels), graph.types[place]
        target, y, _ = replace(self, target_names=names).take_labels(Items(labels.columns), graph, len(labels.time))
        for column in filter(None, (find_column(entity.items.columns, name) for name in names)):
            kept = {name: other for name, other in entity.items.columns.items() if other is not column}
            entity.items = replace(entity.items, columns=kept)
            graph.notes.append(f"Left out the column '{column.name}' of {entity.name}, which is named like the target.")
        nodes, time = torch.from_numpy(labels.rows).long() + layout.starts[place], torch.from_numpy(labels.time)
        if self.restored is None and isinstance(graph, DatabaseGraph):
            graph.notes += undated_children(graph, entity.name)
        keys = question_keys(layout.node_keys[nodes], labels.time)
        split = None if labels.split is None else torch.from_numpy(labels.split)
        time_names = Texts.of(labels.time_names.combine_chunks())
        return Subject(nodes, keys, y, target, targets.labelled(y), split, time, time_names=time_names)

    def finish_labels(self, subject: Subject, layout: Layout, parts: Parts) -> None:
        super().finish_labels(subject, layout, parts)
        if self.query is not None and self.restored is None:
            trained = subject.y[parts.items("train")]
            if len(trained) > 1 and (trained == trained[0]).all():
                hint = "It runs on each past window in turn, so it should name no fixed date."
                raise UserError(f"{SAME_LABEL.format('every training')} {hint}")

    def learn(self, data: Prepared) -> dict[str, Any]:
        assert data.time is not None
        return super().learn(data) | {"first_window": float(data.time.min())}

    def file_keys(self, layout: Layout, split_kind: str) -> tuple[pa.Table, Tensor]:
        table = record.read_split_file(str(self.split.file), ["id", "time"])
        time = Clock.of(layout).times(Column("time", table["time"], f"{self.split.file}, row {{}}".format))
        return table, question_keys(super().file_keys(layout, split_kind)[1], time)

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        assert self.prepared.time_names is not None
        return super().name_items(rows) | {"time": self.prepared.time_names[rows]}

    # Asking about another time.

    def read_at(self, at: Any) -> tuple[float, str]:
        """The time on the graph's clock, and as the outputs show it."""
        return Clock.of(self.prepared.layout).moment(at, "--at"), str(at).strip().removesuffix(" 00:00:00")

    @property
    def entity_nodes(self) -> slice:
        layout = self.prepared.layout
        return layout.nodes_of(int(layout.type_of(self.prepared.query[:1])))

    def existing_at(self, time: float) -> Tensor:
        """The predicted type's nodes that exist then. A node with no time always does."""
        nodes, born = torch.arange(self.entity_nodes.start, self.entity_nodes.stop), self.prepared.layout.node_time
        return nodes if born is None else nodes[born[nodes] < time]

    def only_the_past(self) -> list[str]:
        """A note for `predict` without --at: a query's labels are all of windows that have ended."""
        if self.query is None or self.labels is not None:
            return []
        assert self.timed is not None
        dated = self.prepared.layout.dated
        step = 24 * 3600 if dated else 1
        start = show_moment(np.ceil(self.timed.past.now / step) * step, dated)
        return [f"These rows are of past windows. For the one that follows the data, add --at '{start}'."]

    def staleness(self, time: float) -> list[str]:
        """A note if the data ends long before this time: to the model, everyone has then gone quiet."""
        data, timed = self.prepared, self.timed
        assert timed is not None and data.learnt["history"] is not None
        if time - timed.past.now <= 3 * data.learnt["history"]["usual_gap"]:
            return []
        end = show_moment(np.floor(timed.past.now), data.layout.dated)
        return [f"The data ends at {end}, and the time from then to --at counts as one in which nothing happened."]
