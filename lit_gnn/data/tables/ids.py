"""Ids: any text. Those that are plain integers are handled as integers, which is many times faster."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import as_text, composed, flags, is_text, matches, positions, reject, substitute
from lit_gnn.errors import UserError


def id_text(column: Column) -> pa.ChunkedArray:
    """The ids as text. None may be blank."""
    text = as_text(column)
    if text.null_count:
        reject(column, flags(text.is_null()), "should be an id. Fill it in, or remove the row.")
    if pa.types.is_decimal(column.values.type):
        return substitute(text, r"\.0+$", "")
    saved_as_float = r"-?\d+\.0"
    if matches(text[:1], saved_as_float).all() and matches(text, saved_as_float).all():
        return pc.utf8_slice_codeunits(text, 0, -2)
    return text


def id_keys(column: Column) -> pa.ChunkedArray:
    """The ids as int64 where that loses nothing (007 is not 7), else as text."""
    values = column.values
    if pa.types.is_integer(values.type) and values.type != pa.uint64() and not values.null_count:
        return values.cast(pa.int64())
    if is_text(values) and (keys := narrowed(column).values).type == pa.int64():
        return keys
    return _narrow(id_text(column))


def distinct_ids(column: Column) -> pa.ChunkedArray:
    """Each id once, in the form of `id_keys`. Blanks are passed over."""
    values = column.values
    if values.type == pa.int64() and not values.null_count and (size := _table_size([values])):
        seen = np.zeros(size, bool)
        for chunk in values.chunks:
            seen[chunk.to_numpy()] = True
        return pa.chunked_array([np.flatnonzero(seen)])
    values = pa.chunked_array([values.unique()])
    present = as_text(replace(column, values=values)).is_valid()
    return pa.chunked_array([id_keys(replace(column, values=values.filter(present))).unique()])


def narrowed(column: Column) -> Column:
    """The column with integers in place of their text, where that loses nothing. They are far quicker to compare."""
    is_whole_text = is_text(column.values) and not column.values.null_count
    return replace(column, values=_narrow(column.values)) if is_whole_text else column


def _narrow(text: pa.ChunkedArray) -> pa.ChunkedArray:
    digits = all(pc.all(pc.ascii_is_decimal(part)).as_py() for part in (text[:100], text))
    if not digits or pc.max(pc.binary_length(text)).as_py() > 18:
        return text
    if pc.any(pc.not_equal(text.filter(pc.starts_with(text, "0")), "0")).as_py():
        return text
    return text.cast(pa.int64())


def _alike(keys: list[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    return keys if all(one.type == pa.int64() for one in keys) else [one.cast(pa.string()) for one in keys]


def _table_size(keys: list[pa.ChunkedArray]) -> int:
    """The length of an array that the keys can index directly, or 0 if there is no small one."""
    if keys[0].type != pa.int64() or not all(len(one) for one in keys):
        return 0
    bounds = [value for one in keys for value in pc.min_max(one).as_py().values()]
    return max(bounds) + 1 if min(bounds) >= 0 and max(bounds) < 2 * sum(map(len, keys)) + 1024 else 0


def lookup(keys: pa.ChunkedArray, known: pa.ChunkedArray) -> np.ndarray:
    """The place of each key among distinct `known` ones, or -1."""
    keys, known = _alike([keys, known])
    if size := _table_size([keys, known]):
        table = np.full(size, -1, np.int32)
        table[known.to_numpy()] = np.arange(len(known), dtype=np.int32)
        return np.concatenate([table[chunk.to_numpy()] for chunk in keys.chunks])
    found = positions(keys, known.combine_chunks())
    if is_text(keys) and (found < 0).any():  # the same accent, stored in two ways
        return np.where(found < 0, positions(composed(keys), composed(known).combine_chunks()), found)
    return found


def match_ids(column: Column, known: pa.ChunkedArray) -> np.ndarray:
    """`lookup` for a raw column. An id as it is written comes first: 7.0 may be a node beside 7."""
    if is_text(known) and is_text(column.values):
        found = positions(column.values, known.combine_chunks())
        if (found >= 0).all():
            return found
    return lookup(id_keys(column), known)


def factorize(keys: list[pa.ChunkedArray]) -> tuple[np.ndarray, pa.ChunkedArray]:
    """Numbers the keys of columns of one length as they first appear, row by row.

    Returns the int64 numbers [columns, rows] and the distinct keys.
    """
    keys, rows = _alike(keys), len(keys[0])
    joined = pa.chunked_array([chunk for one in keys for chunk in one.chunks], keys[0].type)
    distinct = None
    if size := _table_size(keys):
        codes = np.concatenate([chunk.to_numpy() for chunk in joined.chunks])
    else:
        coded = joined.dictionary_encode().combine_chunks()
        codes, distinct = coded.indices.to_numpy().astype(np.int64), coded.dictionary
        size = len(distinct)
    codes = codes.reshape(len(keys), rows)
    first = np.full(size, codes.size)
    for offset, row in enumerate(codes):
        np.minimum.at(first, row, np.arange(offset, codes.size, len(keys)))
    used = np.flatnonzero(first < codes.size)
    order = used[np.argsort(first[used])]
    numbers = np.zeros(size, np.int32)
    numbers[order] = np.arange(len(order), dtype=np.int32)
    for row in codes:
        row[:] = numbers[row]
    return codes, pa.chunked_array([order if distinct is None else distinct.take(order)])


def check_distinct(column: Column, keys: pa.ChunkedArray, advice: str = "Keep one row for each.") -> None:
    codes, distinct = factorize([keys])
    if len(distinct) < len(keys):
        row = int((codes[0] != np.arange(len(keys))).argmax())
        earlier = column.locate(int(codes[0, row])).rpartition(", ")[2]
        raise UserError(
            f"{column.locate(row)}: the id '{column.values[row]}' is repeated; {earlier} has it too "
            f"(ids come from column '{column.name}'). {advice}"
        )
