"""Labels from SQL: the query runs on each past window of time, and its answer is the label at the window's start."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lit_gnn.data.columns.column_types import infer_type
from lit_gnn.data.graph import Column
from lit_gnn.data.sources.database.linked import LinkedTable, LinkedTables
from lit_gnn.data.sources.database.sql import connect, quoted, select
from lit_gnn.data.tables.cells import is_text
from lit_gnn.data.tables.dates import DAY, read_dates
from lit_gnn.data.tables.ids import id_keys
from lit_gnn.data.tables.moments import show_moment
from lit_gnn.data.tables.numbers import read_booleans, read_numbers
from lit_gnn.data.tables.table import Table
from lit_gnn.data.tables.typed import from_arrow
from lit_gnn.errors import UserError

MIN_WINDOWS = 3  # one each to train, validate and test
MAX_WINDOWS = 1000
# Older windows are passed over once there are this many labels, and this many windows.
ENOUGH_LABELS, ENOUGH_WINDOWS = 1_000_000, 6


@dataclass
class Window:
    """The rows from `start` up to, and not including, `end`."""

    start: float
    end: float
    answer: Table  # the query's rows


class WindowQuery:
    """A query in which each timed table holds one window's rows, and `past.TABLE` the rows before it.

    `window_start()` and `window_end()` give its bounds. `entity` is the table that is predicted.
    """

    def __init__(self, tables: LinkedTables, dated: bool, query: str, entity: str) -> None:
        self.dated, self.query = dated, query
        self.entity = tables[entity]
        # Typing and sorting a large table is slow, so those that the query cannot mean are left alone.
        self.tables = [table for name, table in tables.items() if _mentions(query, name)]
        if not self.tables:
            raise UserError(f"--data.query names none of the tables: {', '.join(tables)}.")

    def _is_windowed(self, table: LinkedTable) -> bool:
        """A customer's time that comes from their sales agent is no event, so no window holds it."""
        return table.time is not None and (table is not self.entity or bool(table.schema.time))

    def _read_in_windows(self) -> list[LinkedTable]:
        return [one for one in self.tables if self._is_windowed(one) and _mentions(self.query, one.name, True)]

    def notes(self) -> list[str]:
        """A join of orders to the customers or products of the same window alone is rarely meant."""
        timed = self._read_in_windows()
        named = {link.parent for table in timed if table.schema.time for link in table.parent_rows}
        return [
            f"In --data.query, {name} holds only the rows that are new in a window. past.{name} has the earlier ones."
            for name in (table.name for table in timed if table.name in named)
        ]

    def starts(self, horizon: float, origin: float | None = None) -> np.ndarray:
        """Ascending times whose windows follow one another: from `origin`, or else so as to end with the data."""
        if not (timed := self._read_in_windows()):
            raise UserError(
                "--data.query reads no table that has a time, so every window would give the same labels. "
                "`lit-gnn inspect` shows each table's time, and --data.source.schema sets it."
            )
        largest = max(timed, key=lambda table: table.count)
        assert largest.time is not None
        first, end = _covered(largest.time[np.isfinite(largest.time)], self.dated, horizon)
        if origin is not None:
            return origin + horizon * np.arange(max((end - origin) // horizon, 0))[-MAX_WINDOWS:]
        count = min(int(np.ceil((end - first) / horizon)) - 1, MAX_WINDOWS)
        if count < MIN_WINDOWS:
            raise UserError(
                f"Table '{largest.name}' runs from {show_moment(first, self.dated)} to {show_moment(end, self.dated)}: "
                f"too short for some history and then {MIN_WINDOWS} windows. Shorten --data.horizon."
            )
        return end - horizon * np.arange(count, 0, -1)

    def run(self, starts: np.ndarray, horizon: float) -> Iterator[Window]:
        """The query's answer for each window, in the order given."""
        by_time = [(table, *self._sorted(table)) for table in self.tables]
        with connect() as connection:
            connection.execute("create schema past; create schema scratch")
            for start in map(float, starts):
                end = start + horizon
                for name, time in (("window_start", start), ("window_end", end)):
                    value = f"make_timestamp({round(time * 1e6)})" if self.dated else repr(time)
                    connection.execute(f"create or replace macro {name}() as {value}")
                for table, rows, times in by_time:
                    first, last = (len(rows),) * 2 if times is None else np.searchsorted(times, [start, end])
                    connection.register(table.name, rows[first if self._is_windowed(table) else 0 : last])
                    earlier = f"past {table.name}"
                    connection.register(earlier, rows[:first])
                    connection.execute(f"create or replace view past.{quoted(table.name)} as from {quoted(earlier)}")
                answer = select(connection, self.query)
                title = f"the answer of --data.query at {show_moment(start, self.dated)}"
                yield Window(start, end, from_arrow(title, list(zip(answer.column_names, answer.columns, strict=True))))

    def _sorted(self, table: LinkedTable) -> tuple[pa.Table, np.ndarray | None]:
        """The table with SQL's types, in order of time, so that a window is a slice."""
        wanted = [
            column
            for place, column in enumerate(table.table.columns.values())
            if place == 0 or _mentions(self.query, column.name) or _may_read_any_column(self.query)
        ]
        rows = pa.table(
            {column.name: _typed(column, table, self.dated, _mentions(self.query, column.name)) for column in wanted}
        )
        if table.time is None or (np.diff(table.time) >= 0).all():
            return rows, table.time
        order = np.argsort(table.time, kind="stable")
        return rows.take(order), table.time[order]


def _mentions(query: str, name: str, in_window: bool = False) -> bool:
    not_past = r'(?<!past\.)(?<!past\.")' if in_window else ""
    return re.search(rf"{not_past}(?<!\w){re.escape(name)}(?!\w)", query, re.IGNORECASE) is not None


def _may_read_any_column(query: str) -> bool:
    return re.search(r"(?<!\()\*|\b(columns|natural)\b|#\d", query, re.IGNORECASE) is not None


def _covered(times: np.ndarray, dated: bool, horizon: float) -> tuple[float, float]:
    """The first time, and the round time up to which the rows are complete. Stray dates, such as 2099, do not count."""
    if not len(times):
        return 0.0, 0.0
    low, high = np.quantile(times, [0.005, 0.995], method="nearest")
    margin = max((high - low) / 10, horizon)
    times = times[(times >= low - margin) & (times <= high + margin)]
    unit = min(DAY if dated else 1, horizon)
    # Where times are whole days, the last day is there in full.
    whole = bool((times[:: len(times) // 10_000 + 1] % unit == 0).all())
    return float(times.min()), float((times.max() // unit + whole) * unit)


def _typed(column: Column, table: LinkedTable, dated: bool, named: bool) -> pa.ChunkedArray | pa.Array:
    """A text file's column as numbers, dates or booleans. A mistake is an error if the query names the column."""
    if not is_text(column.values) or column.values.null_count == len(column.values):
        return column.values
    try:
        kind = infer_type(column)
        if kind == "date":
            is_time = dated and column.name == table.schema.time and table.time is not None
            seconds = table.time if is_time and not column.values.null_count else read_dates(column)[0]
            assert seconds is not None
            return pa.array(np.round(seconds * 1e6), mask=~np.isfinite(seconds)).cast(pa.int64()).cast("timestamp[us]")
        if kind == "boolean":
            return pa.array(read_booleans(column), from_pandas=True).cast(pa.bool_())
        if kind != "number":
            return column.values
        if column.name in table.schema.id_columns and not column.values.null_count:
            return id_keys(column)
        numbers = read_numbers(column)[0]
        finite = numbers[np.isfinite(numbers)]
        if np.abs(finite).max(initial=0) >= 2**53:  # long ids, whose last digits a float would lose
            return column.values
        values = pa.array(numbers, from_pandas=True)
        return values.cast(pa.int64()) if (finite % 1 == 0).all() and not np.isinf(numbers).any() else values
    except UserError:
        if named:
            raise
        return column.values
