"""Recommending from a database: which rows of another table will each row meet in the next window of time?"""

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.graph import STAGES, TEST, TRAIN, VAL, Column, Graph, Items, NodeType
from lit_gnn.data.past.clock import Clock
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems.labels.timed_labels import entity_rows, take_ids
from lit_gnn.data.problems.preparing.later_columns import leave_out_late_dates
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.problems.recommend import RecommendProblem
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.data.sources.database.building import DatabaseGraph
from lit_gnn.data.sources.database.contents import Contents
from lit_gnn.data.sources.database.linked import LinkedTable
from lit_gnn.data.sources.database.windows import MAX_WINDOWS, WindowQuery
from lit_gnn.data.tables.cells import as_text
from lit_gnn.data.tables.moments import show_moment
from lit_gnn.errors import UserError
from lit_gnn.schema import Search


@dataclass(kw_only=True)
class MeetingGraph(Graph):
    """Entities and partners, with an edge for each window in which two met. Its time is the window's start."""

    whole_windows: np.ndarray  # the starts of those that the data covers


@dataclass(eq=False)
class PartnerProblem(RecommendProblem):
    """The query's answers for earlier windows are the history. Unless told, the last two validate and test."""

    split_kinds = ("time",)  # type: ignore[assignment]
    counts_repeats = True

    entity: str | None = None
    partner: str | None = None
    query: str | None = None
    horizon: float | str | None = None
    at: float | None = None  # predicts as of this time; else as of the data's end

    # From tables to windows.

    def arrange(self, graph: Graph) -> MeetingGraph:
        if not isinstance(graph, DatabaseGraph):
            raise UserError("--data.query needs a database. Use --config link/database.")
        if self.query is None or self.horizon is None:
            raise UserError(
                'Say what to recommend, as in --data.entity customers --data.horizon 30d --data.query "select '
                'customer_id as id, product_id from orders".'
            )
        database = replace(graph, notes=list(graph.notes), types=list(map(replace, graph.types)))
        contents, entity = database.contents, database.contents.table(self.entity, "--data.entity")
        query = WindowQuery(contents.tables, database.dated, self.query, entity.name)
        horizon = Clock.of(database).horizon(self.horizon)
        whole, starts = self._windows(query, horizon)
        rows, partners, time = _meetings(query, starts, horizon)
        if self.restored is None:
            leave_out_late_dates(database, torch.zeros(0, dtype=torch.int64), torch.from_numpy(whole[:1]))
        users, user_ids = _side(database, entity.name)
        if (table := self._partner_table(contents, entity, partners)) is not None:
            (items, item_ids), met = _side(database, table.name), table.rows_of(partners)
        else:
            items, item_ids, met = _side_of_values(partners, time)
        items.name = "partner" if items.name == users.name else items.name
        known = (rows >= 0) & (met >= 0)
        if self.restored is None and not known.any():
            raise UserError(f"--data.query joins no row of '{users.name}' to one of '{items.name}', in any window.")
        window = np.searchsorted(starts, time[known])
        codes = torch.from_numpy((window * users.count + rows[known]) * items.count + met[known]).unique()
        index = torch.stack([codes // items.count % users.count, codes % items.count + users.count])
        span = " to ".join(show_moment(start, database.dated) for start in starts[[0, -1]])
        notes = [f"--data.query joined {users.name} to {items.name} {len(codes):,} times, in windows from {span}."]
        notes += [f"Left out {(~known).sum():,} of its rows, whose ids are in no table."] if not known.all() else []
        return MeetingGraph(
            pa.concat_arrays([user_ids, item_ids]),
            index,
            types=[users, items],
            edges=Items(time=torch.from_numpy(starts)[codes // (users.count * items.count)]),
            dated=database.dated,
            id_columns=database.id_columns,
            keep=[*users.items.columns, *items.items.columns],  # they were judged as the database's
            notes=database.notes + notes + query.notes(),
            whole_windows=whole,
        )

    def _windows(self, query: WindowQuery, horizon: float) -> tuple[np.ndarray, np.ndarray]:
        """The starts of the windows that can be scored, and of all: the data's two ends may fill one in part."""
        # A later export keeps training's windows, so that each pair keeps its part.
        first: Any = None if self.restored is None else self.restored["learnt"]["first_window"]
        whole = query.starts(horizon, first)
        earliest, last = (whole[0], whole[-1]) if len(whole) else (first, first - horizon)
        if self.at is None:
            return whole, np.r_[earliest - horizon, whole, last + horizon]
        count = min(max(int(np.ceil((self.at - earliest) / horizon)) + 1, 1), MAX_WINDOWS)
        return whole[:0], self.at - horizon * np.arange(count, 0, -1)

    def _partner_table(self, contents: Contents, entity: LinkedTable, partners: Column) -> LinkedTable | None:
        """The table whose ids the query's second column holds. None for values of no table, such as a category."""
        if self.partner is not None:
            return contents.table(self.partner, "--data.partner")
        links = {(link.name, link.parent) for table in contents.tables.values() for link in table.parent_rows}
        links |= {(", ".join(one.schema.key), name) for name, one in contents.tables.items() if one.schema.key}
        named = {parent for column, parent in links if column.casefold() == partners.name.casefold()}
        if not named and not any(table.table.find(partners.name) for table in contents.tables.values()):  # an alias
            used = {parent for column, parent in links if re.search(rf"\b{re.escape(column)}\b", str(self.query), re.I)}
            named = {name for name in used - {entity.name} if (contents.tables[name].rows_of(partners) >= 0).any()}
            named = {name for name in named if contents.tables[name].schema.key != ["id"]} or named
        if len(named) > 1:
            raise UserError(
                f"The query's column '{partners.name}' could hold ids of {' or '.join(sorted(named))}. Name the table "
                "with --data.partner."
            )
        return contents.tables[named.pop()] if named else None

    # Items and parts.

    def subject(self, graph: Graph, layout: Layout, split_kind: str) -> Subject:
        assert isinstance(graph, MeetingGraph) and layout.edges.own_time is not None
        layout.edges.time = time = layout.edges.own_time  # a pair belongs to its window, even if an end is newer
        subject = super().subject(graph, layout, split_kind)
        self._whole_windows = graph.whole_windows
        existed = True if layout.node_time is None else (layout.node_time[layout.edges.index] < time).all(0)
        subject.labelled = torch.isin(time, torch.from_numpy(graph.whole_windows)) & existed
        return subject

    def assign(self, subject: Subject, layout: Layout, split_kind: str) -> Parts:
        if self.split.has_shares or self.split.has_dates:
            return super().assign(subject, layout, split_kind)
        assert subject.time is not None
        if len(starts := subject.time[subject.labelled].unique()) < len(STAGES):
            raise UserError("--data.query gives pairs in fewer than 3 windows. Shorten --data.horizon.")
        part = torch.full(subject.time.shape, TRAIN, dtype=torch.int8)
        part[subject.time >= starts[-2]], part[subject.time >= starts[-1]] = VAL, TEST
        return Parts(split_kind, part, subject.labelled)

    def learn(self, data: Prepared) -> dict[str, Any]:
        return super().learn(data) | {"first_window": float(self._whole_windows[0])}

    def nodes_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        """The rows that exist when the stage's last window starts; for training, when validation's first does."""
        if stage == "predict" or layout.node_time is None or layout.edges.time is None:
            return None
        times = layout.edges.time[parts.items("val" if stage == "train" else stage)]
        moment = (times.min() if stage == "train" else times.max()) if len(times) else torch.inf
        ends = layout.edges.index[:, self.edges_seen(layout, query, parts, stage)].flatten()
        return (layout.node_time < moment).index_fill(0, ends, True)

    def nodes_before(self, moment: float) -> Tensor | None:
        born = self.prepared.layout.node_time
        return None if born is None else born < moment

    def no_negatives(self, stage: str) -> Tensor:
        """A pair of another window is a true negative in this one."""
        return self.prepared.parts.part == STAGES[stage]

    def slice_length(self) -> int:
        return 1  # and with it the rest of its window

    # Asking about another time.

    def read_at(self, at: Any) -> float:
        return Clock.of(self.prepared.layout).moment(at, "--at")

    def asked_search(self, *question: Any) -> tuple[Tensor, Search]:
        sources, search = super().asked_search(*question)
        if self.at is None or (existing := self.nodes_before(self.at)) is None:
            return sources, search
        allowed = existing.to(self.device) if search.allowed is None else existing.to(self.device) & search.allowed
        if not existing[sources].any() or not allowed[search.candidates].any():
            raise UserError("Nothing exists yet at that time. Choose a later one for --at.")
        return sources[existing[sources]], replace(search, allowed=allowed)


def _meetings(query: WindowQuery, starts: np.ndarray, horizon: float) -> tuple[np.ndarray, Column, np.ndarray]:
    """Over all windows: the entity's row, the partner's id, and the window's start."""
    entity, rows, times, name = query.entity, [], [], ""
    partners: list[pa.Array] = []
    for window in query.run(starts, horizon):
        ids = take_ids(window.answer, list(entity.schema.key))
        if len(window.answer.columns) != 1:
            raise UserError("--data.query must give two columns: id, and the partner's id, such as product_id.")
        rows.append(entity_rows(entity, ids))
        (partner,) = window.answer.columns.values()
        name = partner.name
        partners += as_text(partner).cast(pa.string()).chunks
        times.append(np.full(len(rows[-1]), window.start))
    column = Column(name, pa.chunked_array(partners, pa.string()), lambda _: "--data.query")
    return np.concatenate(rows), column, np.concatenate(times)


def _side(database: DatabaseGraph, name: str) -> tuple[NodeType, pa.Array]:
    for one, start in zip(database.types, database.starts, strict=False):
        if one.name == name:
            return replace(one, items=replace(one.items, split=None)), database.ids[start : start + one.count]
    raise UserError(f"The rows of '{name}' only join two other tables, so they cannot be recommended or asked about.")


def _side_of_values(values: Column, time: np.ndarray) -> tuple[NodeType, pa.Array, np.ndarray]:
    """A node for each value, which exists from just after the start of its first window."""
    encoded = values.values.combine_chunks().dictionary_encode()
    place, born = encoded.indices.fill_null(-1).to_numpy(), np.full(len(encoded.dictionary), np.inf)
    np.minimum.at(born, place[place >= 0], time[place >= 0])
    return NodeType(values.name, len(born), Items(time=torch.from_numpy(born))), encoded.dictionary, place
