"""Dates and times, in the spellings that people save, as seconds since 1970. No zone means UTC."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import contains, declare, flags, matches, reject, substitute
from lit_gnn.data.tables.numbers import looks_numeric, read_numbers, without_gaps

DAY_FIRST, MONTH_FIRST = "date_dmy", "date_mdy"
DAY = 86400
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_CLOCK = r"([ T,]+\d\d?:\d\d.{0,24})?"
_YEAR_LAST = r"(\d\d?[./-]\d\d?[./-]\d{4}|\d\d?/\d\d?/\d\d|\d\d[.-]\d\d[.-]\d\d)" + _CLOCK
_WORDED = rf"([a-z]{{3,9}},? )?(\d\d?[a-z.]{{0,2}}[ -]{_MONTH}|{_MONTH} \d\d?[a-z]{{0,2}})[ ,-]+\d\d(\d\d)?{_CLOCK}"
_DATE = rf"\d{{4}}[./年-]\d\d?[./月-]\d\d?日?{_CLOCK}|(19|20)\d\d-(0\d|1[0-2])|{_YEAR_LAST}|{_WORDED}"


def looks_dated(column: Column) -> bool:
    """Whether most values are dates. The rest are then mistakes, which `read_dates` reports."""
    if _is_typed(column.values):
        return True
    text = without_gaps(column).drop_null()
    return contains(text, r"\d") and 2 * int(matches(text, _DATE).sum()) > len(text)


def read_dates(column: Column, usual: str | None = None) -> tuple[np.ndarray, str | None]:
    """float64 seconds with NaN at gaps, and the order of day and month if the values show one.

    `usual` is the order to assume where the values allow both, as 01/02/2024 does.
    """
    if _is_typed(column.values):
        return _seconds(column.values), None
    text = without_gaps(column)
    try:
        return _seconds(text), None
    except pa.ArrowInvalid:
        pass
    if looks_numeric(replace(column, values=text.drop_null()[:1000])):
        return _from_numbers(column), None
    import pandas as pd

    distinct = text.combine_chunks().dictionary_encode(null_encoding="encode")
    spelled, rows = distinct.dictionary, distinct.indices.to_numpy()
    dated, year_last = matches(spelled, _DATE), matches(spelled, _YEAR_LAST)
    order = _order(column, spelled, year_last, rows, usual) if year_last.any() else None
    spelled = substitute(spelled, r"^(\d{4})[./年](\d+)[./月](\d+)日?", r"\1-\2-\3")
    spelled = substitute(spelled, r"^(\d\d?[./-]\d\d?[./-])([0-6]\d)\b", r"\120\2")
    spelled = substitute(spelled, r"^(\d\d?[./-]\d\d?[./-])([7-9]\d)\b", r"\119\2")
    iso = r"\3-\1-\2" if order == MONTH_FIRST else r"\3-\2-\1"
    series = substitute(spelled, r"^(\d\d?)[./-](\d\d?)[./-](\d{4}),?", iso).to_pandas()
    seconds = np.full(len(spelled), np.nan)
    # The lenient parser would swap an impossible month with the day, so it sees only dates with words.
    for style, chosen in (("ISO8601", dated), ("mixed", dated & matches(spelled, ".*[a-z]{2}.*"))):
        if not (chosen := chosen & np.isnan(seconds)).any():
            continue
        parsed = pd.to_datetime(series[chosen], format=style, errors="coerce", utc=True)
        seconds[chosen] = _seconds(pa.array(parsed))
    seconds = seconds[rows]
    problem = f"is not a date. Write it like 2024-01-31, or add {declare(column, 'category')}."
    reject(column, np.isnan(seconds) & flags(text.is_valid()), problem)
    return seconds, order


def _order(column: Column, spelled: pa.Array, chosen: np.ndarray, rows: np.ndarray, usual: str | None) -> str:
    if column.declared in (DAY_FIRST, MONTH_FIRST):
        return column.declared
    parts = pc.extract_regex(spelled, r"^(?P<a>\d\d?)[./-](?P<b>\d\d?)")
    first, second = (pc.struct_field(parts, n).cast(pa.int8()).fill_null(0).to_numpy() * chosen for n in "ab")
    if (first > 12).any() or (second > 12).any():
        return DAY_FIRST if (first > 12).sum() >= (second > 12).sum() else MONTH_FIRST
    if usual is None and not matches(spelled, r"\d+\..*")[chosen].all():  # nobody puts the month first with dots
        problem = (
            f"could have the day or the month first. Add {declare(column, DAY_FIRST)} or {MONTH_FIRST}, "
            "or write dates like 2024-01-31."
        )
        reject(column, (first != second)[rows], problem)
    return usual or DAY_FIRST


def _from_numbers(column: Column) -> np.ndarray:
    """The ranges of spreadsheet day numbers, 20240131, Unix seconds and milliseconds do not overlap."""
    numbers = read_numbers(column)[0]
    typical = np.nanmedian(numbers)
    if 1e4 <= typical < 1e5:
        return (numbers - 25569) * DAY
    if 1e7 <= typical < 3e7:
        text = substitute(without_gaps(column), r"^(\d{4})(\d\d)(\d\d)(\.0)?$", r"\1-\2-\3")
        if looks_dated(replace(column, values=text)):
            return read_dates(replace(column, values=text))[0]
    reject(column, np.isfinite(numbers) & (typical < 1e8), "is not a date. Write it like 2024-01-31.")
    return numbers / 1000 ** int(max(np.log10(typical) - 8, 0) // 3)


def _is_typed(values: pa.ChunkedArray) -> bool:
    return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)


def _seconds(values: pa.ChunkedArray) -> np.ndarray:
    micros = values.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return micros.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / 1e6
