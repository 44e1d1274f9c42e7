"""Finding the columns that were written after their row. A table is as of its export, so they tell the future."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lit_gnn.data.columns.column_types import infer_type
from lit_gnn.data.graph import Column
from lit_gnn.data.sources.database.linked import LinkedTable, LinkedTables, children
from lit_gnn.data.sources.database.times import holds_moments
from lit_gnn.data.tables.cells import subset
from lit_gnn.data.tables.moments import FIRST_YEAR, LAST_YEAR, clock_kind, read_moments
from lit_gnn.data.tables.numbers import read_numbers
from lit_gnn.errors import UserError

_SAMPLE = 5000  # rows of a table whose numbers are compared with what links to them
_AGREEMENT = 0.5  # beyond chance. A stored total may be stale, or pass over cancelled orders.


def drop_backward_links(tables: LinkedTables) -> None:
    """`customers.last_order_id` names one of the customer's own orders, picked in hindsight."""
    for table in tables.values():
        for link, rows in list(table.parent_rows.items()):
            other, linked = tables[link.parent], np.flatnonzero(rows >= 0)
            if other is table or other.count <= table.count or not len(linked):
                continue
            back = [owners for child, owners in children(table, tables) if child is other]
            kept = set(link.columns) & {*table.schema.keep, *table.schema.key}
            if not kept and any((owners[rows[linked]] == linked).mean() > 0.9 for owners in back):
                del table.parent_rows[link]
                table.schema.links.remove(link)
                table.written_later |= dict.fromkeys(link.columns, f"it names one of the row's own {other.name}")


def late_dates(columns: list[Column], times: np.ndarray, dated: bool) -> dict[str, int]:
    """The columns with dates later than their rows' `times`, and how many. Blanking such dates would tell too."""
    timed = np.isfinite(times)
    own = Column("time", pa.chunked_array([times[timed]]), str)
    if not dated and clock_kind(own) == "date":  # Unix times, or numbers such as 20240131
        times, dated = times.copy(), True
        times[timed] = read_moments(own, dated)
    in_years = not dated and timed.any() and times[timed].min() >= FIRST_YEAR and times[timed].max() < LAST_YEAR
    comparable: tuple[str, ...] = ("date", "year")
    if not (dated or in_years):  # on a clock of plain numbers, a year is a time only if the clock gets that far
        comparable = ("number", "year") if (times[timed] >= FIRST_YEAR).any() else ("number",)
    moments = (column for column in columns if holds_moments(column) and clock_kind(column) in comparable)
    counts = {column.name: int((read_moments(column, dated) > times).sum()) for column in moments}
    return {name: count for name, count in counts.items() if count}


def mark_late_dates(table: LinkedTable, times: np.ndarray, dated: bool) -> None:
    for name, count in late_dates(_suspects(table), times, dated).items():
        table.written_later[name] = f"it is later than its row's time in {count:,} row(s)"


def mark_totals(table: LinkedTable, tables: LinkedTables) -> None:
    """Marks the numbers that sum up linked rows over all time."""
    sample = np.arange(0, table.count, table.count // _SAMPLE + 1)
    stored = {column.name: values for column in _suspects(table) if (values := _numbers(column, sample)) is not None}
    if not stored:
        return
    place = np.full(table.count + 2, -1, np.int32)  # the two spare entries serve blank and dangling links
    place[sample] = np.arange(len(sample))
    born = np.full(len(sample), -np.inf) if table.time is None else table.time[sample]
    for child, owners in _descendants(table, place, tables):
        rows = np.flatnonzero(owners >= 0)
        owners = owners[rows]
        # An invoice's total is known with its lines, which are no later than it.
        if child.time is None or not (child.time[rows] > born[owners]).any():
            continue
        for what, summary, judged in _summaries(child, rows, owners, len(sample)):
            for name, values in stored.items():
                if _agrees(values[judged], summary[judged]):
                    table.written_later.setdefault(name, f"it is the all-time {what}")
        last = np.full(len(sample), -np.inf)
        np.maximum.at(last, owners, child.time[rows])
        for name, values in stored.items():
            if _in_line(values, last):
                table.written_later.setdefault(name, f"it follows the time of the last row of {child.name}")


def _suspects(table: LinkedTable) -> list[Column]:
    return [column for name, column in table.features.items() if name not in table.schema.keep]


def _numbers(column: Column, rows: np.ndarray) -> np.ndarray | None:
    few = subset(column, rows)
    try:
        return read_numbers(few)[0] if infer_type(few) in ("number", "boolean") else None
    except UserError:  # reported when the column is encoded, if it ever is
        return None


def _descendants(
    table: LinkedTable, place: np.ndarray, tables: LinkedTables
) -> Iterator[tuple[LinkedTable, np.ndarray]]:
    """The tables one and two links below, with the `place` of the row that each of their rows belongs to."""
    for child, rows in children(table, tables):
        yield child, place[rows]
        onward = np.append(place[rows], np.array([-1, -1], np.int32))
        for grandchild, lower in children(child, tables):
            yield grandchild, onward[lower]


def _summaries(
    child: LinkedTable, rows: np.ndarray, owners: np.ndarray, size: int
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """What a stored total may be: its description, its value for each owner, and the owners to judge by."""
    counts = np.bincount(owners, minlength=size).astype(np.float64)
    yield f"count of {child.name}", counts, counts > (0 if counts.max() > 1 else -1)
    for name, column in child.table.columns.items():
        if name in child.schema.id_columns or name == child.schema.time or (values := _numbers(column, rows)) is None:
            continue
        known = np.isfinite(values)
        present, values = owners[known], values[known]
        count, total, squares = (np.bincount(present, weights, size) for weights in (None, values, values**2))
        mean = total / np.maximum(count, 1)
        # The sum of one row, or the mean of equal ones, may be a price that the rows copied.
        yield f"sum of {child.name}.{name}", total, count > 1
        yield f"mean of {child.name}.{name}", mean, squares - total * mean > 1e-9 * squares


def _agrees(values: np.ndarray, summary: np.ndarray) -> bool:
    """Whether the two are equal, to their rounding, far more often than chance would have it."""
    if len(values) < 3:
        return False
    rounding = 0.5 if (np.nan_to_num(values) % 1 == 0).all() else 0.051

    def share_equal(other: np.ndarray) -> float:
        return float(np.isclose(values, other, rtol=1e-4, atol=rounding).mean())

    shuffles = np.random.default_rng(0)
    chance = np.mean([share_equal(shuffles.permutation(summary)) for _ in range(5)])
    return bool(chance < 1 and share_equal(summary) - chance > _AGREEMENT * (1 - chance) + 0.5 / np.sqrt(len(values)))


def _in_line(values: np.ndarray, times: np.ndarray) -> bool:
    """Whether the values are those times on another scale, as `days_since_last_order` is."""
    known = np.isfinite(values) & np.isfinite(times)
    if known.sum() < 10 or not np.ptp(values[known]) or not np.ptp(times[known]):
        return False
    return bool(abs(np.corrcoef(values[known], times[known])[0, 1]) > 0.998)
