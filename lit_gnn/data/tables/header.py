"""Whether the first row of a text file names the columns or is data."""

import re
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.tables.cells import name_words
from lit_gnn.data.tables.dialect import heads_numbers, is_number, names_a_column

_END_WORDS = (
    "source|target|src|dst|dest|destination|origin|from|to|id|node|vertex|user|item|name|head|tail|start|end|"
    "parent|child|sender|receiver|recipient|follower|followee|followed|citing|cited|customer|product|left|right|"
    "subject|predicate|relation|payer|payee"
)


@dataclass
class Hints:
    """What the caller knows of a table before it is read. `read_table` describes each."""

    header: bool | None
    names: Collection[str]
    pairs: bool
    ids: list[pa.ChunkedArray]
    role: str
    missing: list[str]
    first_part: list[str] | None = None  # the header of the table's first part; empty if it has none


def has_header(rows: list[list[str]], columns: list[pa.ChunkedArray], hints: Hints) -> bool | None:
    """None if the file cannot tell. `rows` are the first rows, and `columns` the whole file."""
    first, pairs = rows[0], hints.pairs
    keys = first[: 2 if pairs else 1]
    # In a list of edges between words, one end may well be "graph" or "source".
    named = names_a_column(first[2 if pairs else 0 :], hints.names)
    named = named or all(cell.lower() in hints.names for cell in first[:2])
    if hints.first_part is not None and not named:
        return len(set(first) & set(hints.first_part)) > len(first) / 2
    # One option serves all tables, so "no header" spares a table that plainly has one.
    if hints.header or named and (hints.header is None or not (pairs and _ends_recur(first, columns))):
        return True
    if hints.ids and all(any(_holds(known, cell) for known in hints.ids) for cell in keys):
        return False
    if hints.header is False:
        return not pairs and heads_numbers(rows)
    if not first[0] and len(first) > 1:
        return True
    if any(map(is_number, keys)):  # pandas calls unnamed columns 0, 1, 2
        return not pairs and first == [str(place) for place in range(max(len(first), 3))]
    return _heads_edges(rows, columns, hints.ids) if pairs else _heads_items(rows)


def _heads_items(rows: list[list[str]]) -> bool:
    if heads_numbers(rows):
        return True
    # A header may hold numbers, such as years, but no fraction, no name twice, and no value of its own column.
    first, below = rows[0], [row for row in rows[1:] if len(row) == len(rows[0]) and row != rows[0]]
    names = [cell for cell in first if cell]
    numbers = [cell for cell in names if is_number(cell)]
    counted = len(numbers) > 1 and numbers == [str(place) for place in range(len(numbers))]
    judged = [(place, cell) for place, cell in enumerate(first) if cell and not (counted and cell in numbers)]
    recurs = any(row[place] == cell for row in below for place, cell in judged)
    like_data = len(set(numbers)) < len(numbers) or not all(map(str.isdecimal, numbers)) or recurs
    return not like_data and not _like_the_rest(rows, 1)


def _heads_edges(rows: list[list[str]], columns: list[pa.ChunkedArray], ids: list[pa.ChunkedArray]) -> bool | None:
    first = rows[0]
    if _ends_recur(first, columns):
        return False
    if heads_numbers(rows):
        return True
    if ids:
        return not any(_holds(known, cell) for known in ids for cell in first)
    if any(map(is_number, first)) or _like_the_rest(rows, 2):
        return False
    if all(any(re.fullmatch(_END_WORDS, word) for word in name_words(cell)) for cell in first[:2]):
        return True
    # Where nearly every value comes again, two that never do are names.
    repeats = all(len(values) > 20 and 5 * len(values.unique()) < len(values) for values in columns[:2])
    return True if repeats or len(rows) > 1 and _coded_below(rows, 2) else None


def _holds(values: pa.ChunkedArray, cell: str) -> bool:
    return bool(pc.any(pc.equal(values.cast(pa.string()), cell)).as_py())


def _ends_recur(first: list[str], columns: list[pa.ChunkedArray]) -> bool:
    return any(_holds(values[1:], cell) for values in columns[:3] for cell in first[:2])


def _coded_below(rows: list[list[str]], width: int) -> bool:
    """Whether the ids below the first row all have digits, as n17 does."""
    return all(re.search(r"\d", cell) for row in rows[1:] for cell in row[:width])


def _like_the_rest(rows: list[list[str]], width: int) -> bool:
    """Whether the first row's ids are numbered like those below: n1 above n2 and n17."""
    shapes = [[re.sub(r"\d+", "0", cell) for cell in row[:width]] for row in rows]
    return _coded_below(rows, width) and shapes[0] in shapes[1:]
