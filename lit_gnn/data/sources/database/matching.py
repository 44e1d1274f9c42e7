"""Finding rows by the values of one or more columns."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import as_text, flags, is_text, matches, subset
from lit_gnn.data.tables.ids import id_keys, lookup

BLANK, DANGLING = -1, -2
KEY_SEPARATOR = "|"


def joined(columns: Sequence[Column]) -> Column:
    """Several columns as one of ids, such as `north|12`. It is blank where any part is."""
    if len(columns) == 1:
        return columns[0]
    parts = [pc.replace_substring_regex(as_text(column), r"^(-?\d+)\.0$", r"\1") for column in columns]
    escaped = [pc.replace_substring_regex(part, r"([|\\])", r"\\\1") for part in parts]
    values = pc.binary_join_element_wise(*escaped, KEY_SEPARATOR)
    return Column(", ".join(column.name for column in columns), values, columns[0].locate)


def is_unique(column: Column) -> bool:
    """Whether every row has a value of its own."""
    head = column.values[:1000]
    if column.values.null_count or len(head.unique()) < len(head):
        return False
    keys = id_keys(column)
    return bool((lookup(keys, keys) == np.arange(len(keys))).all()) if len(keys) else True


def find_rows(column: Column, key: Column) -> np.ndarray:
    """int32: for each value, the row of `key` that holds it, or BLANK or DANGLING."""
    rows = np.full(len(column.values), BLANK, np.int32)
    present, keyed = _present(column), _present(key)
    rows[present] = DANGLING
    if present.any() and keyed.any():
        found = lookup(_keys(column, present), _keys(key, keyed))
        rows[present] = np.where(found < 0, DANGLING, np.flatnonzero(keyed)[found])
    if is_text(column.values) and len(unmatched := np.flatnonzero(rows == DANGLING)):
        rows[unmatched[matches(subset(column, unmatched).values, "null|none|nan?|n/a")]] = BLANK
    return rows


def _present(column: Column) -> np.ndarray:
    return ~flags(pc.is_null(column.values, nan_is_null=True))


def _keys(column: Column, present: np.ndarray) -> pa.ChunkedArray:
    return id_keys(column if present.all() else replace(column, values=column.values.filter(present)))
