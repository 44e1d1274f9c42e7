"""Small operations on Arrow columns that every part of the table layer shares."""

import re
from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.graph import Column
from lit_gnn.errors import UserError

_PROBED = 1000


def is_text(values: pa.ChunkedArray) -> bool:
    return pa.types.is_string(values.type) or pa.types.is_large_string(values.type)


def is_numeric(values: pa.ChunkedArray) -> bool:
    kind = values.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_list(values: pa.ChunkedArray) -> bool:
    kind = values.type
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def flags(values: pa.ChunkedArray) -> np.ndarray:
    """A boolean column as a mask, false at nulls."""
    return values.fill_null(False).to_numpy(zero_copy_only=False)


def matches(text: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Which cells match `pattern` from end to end, in any letter case."""
    return flags(pc.match_substring_regex(text, f"^(?:{pattern})$", ignore_case=True))


def contains(text: pa.ChunkedArray, pattern: str) -> bool:
    """Whether any cell holds a match. Asking with a short pattern spares compiling a long one for every column."""
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def substitute(text: pa.ChunkedArray, pattern: str, replacement: str) -> pa.ChunkedArray:
    return pc.replace_substring_regex(text, pattern, replacement)


def nulled(values: pa.ChunkedArray | pa.Array, where: np.ndarray | pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Null where the mask is true. Given a single null and a slice of text, pyarrow 18's if_else garbles the text."""
    return pc.if_else(where, pa.nulls(len(values), values.type), values)


def trimmed(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text without its padding, and null where nothing is left."""
    text = pc.utf8_trim(text, " \t\r\n\0\u00a0\u202f\u3000\u200b\ufeff")
    if pc.min(pc.binary_length(text)).as_py() == 0:
        return nulled(text, pc.equal(text, ""))
    return text


def blanked(text: pa.ChunkedArray, gaps: list[str]) -> pa.ChunkedArray:
    """Null where the text is one of `gaps`."""
    for gap in gaps:
        if pc.any(found := pc.equal(text, gap)).as_py():
            text = nulled(text, found)
    return text


def composed(text: pa.ChunkedArray, form: str = "NFC") -> pa.ChunkedArray:
    """One spelling for each accented letter; NFKC also folds full-width digits and no-break spaces."""
    return text if pc.all(pc.string_is_ascii(text)).as_py() is not False else pc.utf8_normalize(text, form)


def as_text(column: Column) -> pa.ChunkedArray:
    """Any flat column as text, so that 7, 7.0 and "7" agree whichever format held them."""
    values = column.values
    if is_text(values):
        return trimmed(values.cast(pa.string()))
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy()
        whole = (numbers == np.round(numbers)) & (np.abs(numbers.astype(np.float64)) < 2.0**63)
        integers = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
        others = pa.array(numbers, mask=np.isnan(numbers)).cast(pa.string())
        return pa.chunked_array([pc.if_else(whole, integers, others)])
    try:
        return values.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise UserError(
            f"{column.locate(0)}: column '{column.name}' holds {values.type}, which cannot be read as "
            f"plain values. Convert it, or leave it out with --data.source.ignore '[{column.name}]'."
        ) from error


def subset(column: Column, rows: np.ndarray) -> Column:
    """The given rows, which keep their places for error messages. A row of -1 is null."""
    values = column.values.take(pa.array(rows, mask=rows < 0) if rows.min(initial=0) < 0 else pa.array(rows))
    return replace(column, values=values, locate=lambda item: column.locate(max(int(rows[item]), 0)))


def probe(column: Column) -> Column:
    """A few of the values that are not null, from all over the column."""
    if not column.values.null_count and len(column.values) <= _PROBED:
        return column
    rows = np.flatnonzero(column.values.is_valid().to_numpy())
    return subset(column, rows[:: len(rows) // _PROBED + 1])


def positions(values: pa.ChunkedArray, known: pa.Array | list[str]) -> np.ndarray:
    """The place of each value in `known`, or -1."""
    known = pa.array(known, pa.string()) if isinstance(known, list) else known
    return pc.index_in(values, value_set=known).fill_null(-1).to_numpy(zero_copy_only=False)


def loose_positions(text: pa.ChunkedArray, known: list[str]) -> np.ndarray:
    """Like `positions`, but a value that is not there as it stands may match in another letter case."""
    found = positions(text, known)
    if (found < 0).sum() > text.null_count:
        lower = pc.utf8_lower(pa.array(known, pa.string()))
        return np.where(found < 0, positions(pc.utf8_lower(text), lower), found)
    return found


def reject(column: Column, bad: np.ndarray, problem: str) -> None:
    """Raises for the first row that `bad` marks. `problem` follows "'x' in column 'y'"."""
    if bad.any():
        row, others = int(bad.argmax()), int(bad.sum()) - 1
        value = column.values[row].as_py()
        shown = "the blank" if value is None else f"'{str(value)[:60]}'"
        more = f" (and {others:,} more)" if others else ""
        raise UserError(f"{column.locate(row)}: {shown} in column '{column.name}'{more} {problem}")


def declare(column: Column, kind: str) -> str:
    """The flag that sets a column's type."""
    return f"--data.source.types '{{{column.name}: {kind}}}'"


def stacked(pieces: list[Column | int]) -> Column:
    """Columns one below the other, in a type that holds them all. A number stands for so many nulls."""
    columns = [piece for piece in pieces if isinstance(piece, Column)]
    filled = [column for column in columns if column.values.null_count < len(column.values)] or columns[:1]
    try:
        schemas = [pa.schema({"values": column.values.type}) for column in filled]
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        kind = pa.string()
    chunks = []
    for piece in pieces:
        if isinstance(piece, int) or piece.values.null_count == len(piece.values):
            chunks.append(pa.nulls(piece if isinstance(piece, int) else len(piece.values), kind))
        elif kind == pa.string() and not is_text(piece.values):
            chunks += as_text(piece).chunks
        else:
            chunks += piece.values.cast(kind, safe=False).chunks
    starts = [0, *accumulate(piece if isinstance(piece, int) else len(piece.values) for piece in pieces)]
    locators = [None if isinstance(piece, int) else piece.locate for piece in pieces]
    first = columns[0].locate

    def locate(row: int) -> str:
        place = bisect_right(starts, row, hi=len(locators)) - 1
        own = locators[place]
        return first(0).partition(", row")[0] if own is None else own(row - starts[place])

    return replace(columns[0], values=pa.chunked_array(chunks, kind), locate=locate)


def name_words(name: str) -> list[str]:
    """The words and numbers of a column's name, in lower case: user and id for user_id, userId or USERID."""
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_a-zA-Z]+", name)]
    if words and (joined := re.fullmatch(r"(user|item|node|movie|product|customer|order|account)id", words[-1])):
        return [*words[:-1], joined[1], "id"]
    return words
