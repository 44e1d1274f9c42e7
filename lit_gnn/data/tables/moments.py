"""Points in time on one clock: seconds since 1970 where the data has dates, and else its own numbers."""

import numpy as np

from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import is_text, matches, probe
from lit_gnn.data.tables.dates import DAY, looks_dated, read_dates
from lit_gnn.data.tables.numbers import looks_numeric, read_numbers
from lit_gnn.data.tables.special import TYPES

FIRST_YEAR, LAST_YEAR = 1500, 2200
_YEAR = 365.2425 * DAY


def clock_kind(column: Column) -> str:
    """One of date (Unix times and 20240131 too), year, and number for any other count of time."""
    few = probe(column)
    if TYPES.get(column.declared or "") == "date" or looks_dated(few):
        return "date"
    if column.declared == "number" or not len(few.values) or not looks_numeric(few):
        return "number"
    numbers = read_numbers(few)[0]
    numbers = numbers[np.isfinite(numbers)]
    whole = bool((numbers % 1 == 0).all())
    if whole and numbers.min() >= FIRST_YEAR and numbers.max() < LAST_YEAR:
        return "year"
    compact = whole and numbers.min() >= 1.5e7 and numbers.max() < 2.2e7
    compact = compact and (numbers % 100).max() <= 31 and (numbers // 100 % 100).max() <= 12
    return "date" if compact or np.median(numbers) >= 3e8 else "number"


def read_moments(column: Column, dated: bool) -> np.ndarray:
    """float64, with NaN at gaps. Among dates a year is its 1 January, and among years a date is a fraction."""
    kind = clock_kind(column)
    if not len(column.values) or column.values.null_count == len(column.values):
        return np.full(len(column.values), np.nan)
    if dated and kind == "year":
        years = read_numbers(column)[0]
        starts = (np.nan_to_num(years) - 1970).astype("datetime64[Y]").astype("datetime64[s]")
        return np.where(np.isnan(years), np.nan, starts.astype(np.float64))
    if dated:
        return np.array(read_dates(column)[0])
    if not looks_dated(probe(column)):
        return np.array(read_numbers(column)[0])
    seconds = read_dates(column)[0]
    years = np.nan_to_num(seconds).astype("datetime64[s]").astype("datetime64[Y]")
    return 1970 + years.astype(np.float64) + (seconds - years.astype("datetime64[s]").astype(np.float64)) / _YEAR


def day_order(column: Column) -> str | None:
    """Whether the day or the month comes first, for dates that end in their year. Few later rows may not show it."""
    few = probe(column)
    if not is_text(few.values) or not looks_dated(few) or matches(few.values, r"\d{4}.*").all():
        return None
    return read_dates(column)[1]


def show_moment(time: float, dated: bool) -> str:
    if not dated:
        return f"{time:.15g}"
    return str(np.datetime64(round(time), "s")).replace("T", " ").removesuffix(" 00:00:00")
