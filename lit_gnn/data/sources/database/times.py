"""When each row appeared: which column says so, and what a row with no time of its own takes."""

import numpy as np

from lit_gnn.data.columns.column_types import infer_type
from lit_gnn.data.graph import Column
from lit_gnn.data.sources.database import names
from lit_gnn.data.sources.database.linked import LinkedTable, LinkedTables, children
from lit_gnn.data.sources.database.matching import BLANK
from lit_gnn.data.tables.cells import probe
from lit_gnn.data.tables.moments import clock_kind, read_moments
from lit_gnn.errors import UserError

_MOSTLY_FILLED, _HALF_FILLED = 0.9, 0.5
# The share of linking rows that may be older than the row that they name, as dirty data has some.
_OUT_OF_ORDER = 0.2


def assign_times(tables: LinkedTables, dated: bool | None) -> bool:
    """Sets each table's time, and returns whether times are dates. `dated` is that answer, if it is known."""
    candidates = {name: _candidates(table, tables) for name, table in tables.items()}
    if dated is None:
        dated = any(clock_kind(column) == "date" for columns in candidates.values() for column in columns)
    # Children come before their parents, whose time is checked against theirs.
    for table in sorted(tables.values(), key=lambda table: -_depth(table, tables)):
        columns = candidates[table.name] or (_snapshot_dates(table, tables) if dated else [])
        _choose_time(table, columns, tables, dated)
    for table in tables.values():
        if table.time is not None and np.isnan(table.time).any():
            table.time = np.where(np.isnan(table.time), _first_mention(table, tables), table.time)
    return dated


def inherit_times(tables: LinkedTables) -> None:
    """A row of a table with no time takes the latest time of the rows that it links to."""
    heirs = [table for table in tables.values() if table.time is None]
    mentions = {table.name: _first_mention(table, tables) for table in heirs if timed_children(table, tables)}
    for table in sorted(heirs, key=lambda table: _depth(table, tables)):
        links = [(tables[link.parent].time, rows) for link, rows in table.parent_rows.items()]
        timed = [(times, rows) for times, rows in links if times is not None]
        if not timed:
            continue
        latest = np.full(table.count, np.nan)
        for times, rows in timed:
            latest[rows >= 0] = np.fmax(latest[rows >= 0], times[rows[rows >= 0]])
        if table.name in mentions:
            # A customer with no sales agent was always there, and any was there by the time of their first order.
            latest[np.logical_and.reduce([rows == BLANK for _, rows in timed])] = -np.inf
            latest = np.fmin(latest, mentions[table.name])
        table.time = np.where(np.isnan(latest), np.inf, latest)


def _depth(table: LinkedTable, tables: LinkedTables, below: tuple[str, ...] = ()) -> int:
    """The longest chain of links from this table."""
    below = (*below, table.name)
    parents = {link.parent for link in table.parent_rows} - set(below)
    return max((1 + _depth(tables[parent], tables, below) for parent in parents), default=0)


def timed_children(table: LinkedTable, tables: LinkedTables) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each link from another table with a time column: the rows that it names, and when."""
    return [
        (rows[rows >= 0], child.time[rows >= 0])
        for child, rows in children(table, tables)
        if child is not table and child.schema.time and child.time is not None
    ]


def _first_mention(table: LinkedTable, tables: LinkedTables) -> np.ndarray:
    """The time of the first row that links to each row, or inf."""
    first = np.full(table.count, np.inf)
    for rows, times in timed_children(table, tables):
        np.fmin.at(first, rows, times)
    return first


def _candidates(table: LinkedTable, tables: LinkedTables) -> list[Column]:
    """The columns that may be the table's time."""
    if "time" in table.schema.settled:
        return table.table.find_all([table.schema.time] if table.schema.time else [])
    is_event = _is_event(table, tables)
    found = []
    for column in table.table.columns.values():
        if column.name in table.schema.ignore or names.is_birth(column.name) or not table.count:
            continue
        # With no time, an event would be seen by every prediction. Any date is safer than none.
        enough = _HALF_FILLED if table.parent_rows or names.is_creation(column.name) else _MOSTLY_FILLED
        if not is_event and (names.is_revision(column.name) or _share_filled(column) < enough):
            continue
        is_link = any(link.columns == (column.name,) for link in table.schema.links)
        if len(probe(column).values.unique()) > 1 and holds_moments(column, is_link):
            found.append(column)
    return found


def _snapshot_dates(table: LinkedTable, tables: LinkedTables) -> list[Column]:
    """One date throughout is no time, except in a table with a row about each row of another, as of that date."""
    describes = any(link.columns == tuple(table.schema.key) for link in table.schema.links)
    if not describes or "time" in table.schema.settled or not table.count or not _is_event(table, tables):
        return []
    columns = (column for column in table.table.columns.values() if column.name not in table.schema.ignore)
    return [column for column in columns if not names.is_birth(column.name) and infer_type(column) == "date"]


def holds_moments(column: Column, is_link: bool = False) -> bool:
    """Whether it holds dates, or numbers that are named like times. A link's small numbers are ids."""
    kind = infer_type(column)
    if kind != "number" or not names.is_moment(column.name):
        return kind == "date"
    try:
        return clock_kind(column) != "number" or not is_link
    except UserError:  # not all numbers after all, as a race's times are not
        return False


def _share_filled(column: Column) -> float:
    return 1 - column.values.null_count / len(column.values)


def _choose_time(table: LinkedTable, candidates: list[Column], tables: LinkedTables, dated: bool) -> None:
    if "time" in table.schema.settled:
        table.time = read_moments(candidates[0], dated) if candidates else None
        return
    if dated:
        # Among dates, a year is the time of an event or of a season's row, or else a plain fact, such as a car's.
        yearly = [column.name for column in candidates] if _is_event(table, tables) else table.schema.key
        kinds = {column.name: ("date", "year") if column.name in yearly else ("date",) for column in candidates}
        candidates = [
            column for column in candidates if clock_kind(column) in kinds[column.name] or _counts_days(column)
        ]
    readings = [(column, read_moments(column, dated)) for column in candidates]
    for column, times in sorted(readings, key=lambda reading: _rank(reading[0], reading[1], dated)):
        early = [(when < times[rows]).mean() for rows, when in timed_children(table, tables) if len(rows)]
        # Rows come after the row that they name, unless it is an occasion: tickets are sold before the match.
        if min(early, default=0) <= _OUT_OF_ORDER or names.is_occasion(column.name, table.name):
            table.schema.time, table.time = column.name, times
            return


def _counts_days(column: Column) -> bool:
    """Whether it holds a spreadsheet's day numbers, as dates become when their format is lost."""
    return clock_kind(column) == "number" and 2e4 < np.nanmedian(read_moments(probe(column), False)) < 7e4


def _is_event(table: LinkedTable, tables: LinkedTables) -> bool:
    """Whether its rows name others, and nothing names them."""
    return bool(table.parent_rows) and not children(table, tables)


def _rank(column: Column, times: np.ndarray, dated: bool) -> tuple[bool | float, ...]:
    """Lower is better. Of an order's dates, the earliest is when its row was written. Of numbers, the finest is."""
    sparse = _share_filled(column) < _MOSTLY_FILLED
    kind = ("date", "year", "number").index(clock_kind(column))
    earliness = float(np.nanmean(times)) if dated else -len(probe(column).values.unique())
    return sparse, kind, names.is_revision(column.name), not names.is_creation(column.name), earliness
