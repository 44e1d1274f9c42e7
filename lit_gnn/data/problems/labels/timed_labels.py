"""Labels that stand apart from their nodes, each with a time: from a table, or from a query over past windows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.graph import Column
from lit_gnn.data.past.clock import Clock
from lit_gnn.data.sources.database.linked import LinkedTable
from lit_gnn.data.sources.database.matching import find_rows, joined
from lit_gnn.data.sources.database.windows import ENOUGH_LABELS, ENOUGH_WINDOWS, Window, WindowQuery
from lit_gnn.data.tables.cells import as_text, flags, is_numeric, probe, reject, subset
from lit_gnn.data.tables.dates import looks_dated
from lit_gnn.data.tables.moments import show_moment
from lit_gnn.data.tables.special import read_split
from lit_gnn.data.tables.table import INDEX, Table
from lit_gnn.errors import UserError


@dataclass
class TimedLabels:
    ids: Column
    rows: np.ndarray  # of the predicted table; negative where it has no such id
    time: np.ndarray
    time_names: pa.ChunkedArray  # each time as the user writes it
    columns: dict[str, Column]  # the target is among them
    split: np.ndarray | None = None

    def take(self, chosen: np.ndarray) -> "TimedLabels":
        return TimedLabels(
            subset(self.ids, chosen),
            self.rows[chosen],
            self.time[chosen],
            self.time_names.take(chosen),
            {name: subset(column, chosen) for name, column in self.columns.items()},
            None if self.split is None else self.split[chosen],
        )


def take_ids(table: Table, key_names: list[str]) -> Column:
    """The column `id`, or else those that are named as the predicted table's key."""
    found = table.find_all(["id"]) or table.find_all(key_names)
    if not found:
        raise UserError(f"{table.name} has no column 'id', which says whose label a row is. It has {_listed(table)}.")
    for column in found:
        del table.columns[column.name]
    return joined(found)


def _listed(table: Table) -> str:
    return ", ".join(list(table.columns)[:12])


def from_table(table: Table, key: Column, key_names: list[str], time_name: str | None, clock: Clock) -> TimedLabels:
    """`key` holds the predicted table's ids. Its columns' names, and the graph's `time_name`, may serve here too."""
    if not table.count:
        raise UserError(f"{table.name} has no rows. It needs an id, a time and the target in each.")
    table.columns.pop(INDEX, None)
    ids = take_ids(table, key_names)
    dates = [column for column in table.columns.values() if looks_dated(probe(column))]
    column = table.find("time", time_name, "timestamp") or (dates[0] if len(dates) == 1 else None)
    if column is None:
        raise UserError(
            f"{table.name} has no column 'time', which says when each prediction is made. It has {_listed(table)}."
        )
    time = clock.times(table.columns.pop(column.name))
    reject(column, ~np.isfinite(time), "should be the time of the prediction. Fill it in, or remove the row.")
    if pa.types.is_timestamp(column.values.type):
        moments, moment = np.unique(time, return_inverse=True)
        names = pa.chunked_array([pa.array([show_moment(one, clock.counts_seconds) for one in moments]).take(moment)])
    else:
        names = as_text(column)
    split = table.find("split")
    parts = read_split(table.columns.pop(split.name)) if split else None
    return TimedLabels(ids, find_rows(ids, key), time, names, table.columns, parts)


def from_query(query: WindowQuery, starts: np.ndarray, horizon: float, otherwise: Any) -> TimedLabels | None:
    """The labels of the rows that exist at each window's start, oldest first. None if there are none."""
    entity, count = query.entity, 0
    parts: list[tuple[np.ndarray, np.ndarray, pa.Table]] = []
    for window in query.run(starts[::-1], horizon):
        rows, values = _window_labels(window, entity, otherwise)
        parts.insert(0, (rows, np.full(len(rows), window.start), values))
        count += len(rows)
        if count >= ENOUGH_LABELS and len(parts) >= ENOUGH_WINDOWS:
            break
    if not count:
        return None
    rows, time = (np.concatenate([part[place] for part in parts]) for place in (0, 1))
    values = pa.concat_tables([part[2] for part in parts], promote_options="permissive")
    names = pa.array([show_moment(start, query.dated) for start in starts]).take(np.searchsorted(starts, time))

    def locate(item: int) -> str:
        return f"--data.query, for {entity.key.values[int(rows[item])]} at {names[item]}"

    columns = {name: Column(name, values[name], locate) for name in values.column_names}
    for column in columns.values():  # a count of orders is an amount, however few values it takes
        if is_numeric(column.values) and len(column.values.drop_null().unique()) > 2:
            column.declared = "number"
    return TimedLabels(subset(entity.key, rows), rows, time, pa.chunked_array([names]), columns)


def entity_rows(entity: LinkedTable, ids: Column) -> np.ndarray:
    """The row of each id in a query's answer, or a negative number. Refuses ids of some other table."""
    rows = entity.rows_of(ids)
    if len(rows) > 10 and (rows < 0).all():
        reject(ids, rows < 0, f"is no id of table '{entity.name}'. Check the query's id, and --data.entity.")
    return rows


def _window_labels(window: Window, entity: LinkedTable, otherwise: Any) -> tuple[np.ndarray, pa.Table]:
    answer = window.answer
    ids = take_ids(answer, list(entity.schema.key))
    if not answer.columns:
        raise UserError("--data.query gives no label. Select one beside the id, as in `count(*) as orders`.")
    rows = entity_rows(entity, ids)
    row_of = np.full(entity.count, -1)  # each entity's row of the answer
    named = np.flatnonzero(rows >= 0)
    row_of[rows[named]] = named
    repeats = named[row_of[rows[named]] != named]
    for column in answer.columns.values():
        if len(repeats) and not column.values.take(repeats).equals(column.values.take(row_of[rows[repeats]])):
            raise UserError(f"--data.query gives one id several values of '{column.name}'. Add `group by 1`.")
    exists = np.ones(entity.count, bool) if entity.time is None else entity.time < window.start
    chosen = np.flatnonzero(exists & ((row_of >= 0) | (otherwise is not None)))
    values = {name: _filled(subset(column, row_of[chosen]), otherwise) for name, column in answer.columns.items()}
    return chosen, pa.table(values)


def _filled(column: Column, otherwise: Any) -> pa.ChunkedArray:
    """The column with `otherwise` at its gaps, in a type that holds both."""
    values = column.values
    if is_numeric(values):
        values = values.cast(pa.float64(), safe=False)
        values = pc.if_else(flags(pc.is_nan(values)), None, values)
    if otherwise is None:
        return values
    for spelling in (pa.scalar(str(otherwise)), pa.scalar(otherwise)):
        try:
            return values.fill_null(spelling.cast(values.type))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            continue
    example = as_text(replace(column, values=values.drop_null()[:1])).to_pylist()
    raise UserError(f"--data.otherwise {otherwise} is not a value like those of '{column.name}': {''.join(example)}.")
