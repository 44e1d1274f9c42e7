"""Several node types' tables as one, for a target or a time that runs through all of them."""

from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.graph import UNUSED, Column, Items, NodeType
from lit_gnn.data.tables.cells import as_text, is_numeric
from lit_gnn.data.tables.table import find_column


def stack(types: list[NodeType]) -> Items:
    """A column is blank for the types that lack it."""
    if len(types) == 1:
        return types[0].items
    counts, items = [one.count for one in types], Items(split=stack_split(types), time=stack_time(types))
    for name in (name for one in types for name in one.items.columns):
        if find_column(items.columns, name) is None:
            items.columns[name] = _stack_column([find_column(one.items.columns, name) for one in types], counts)
    return items


def stack_split(types: list[NodeType]) -> Tensor | None:
    return _stack_tensors([one.items.split for one in types], types, torch.tensor(UNUSED, dtype=torch.int8))


def stack_time(types: list[NodeType]) -> Tensor | None:
    return _stack_tensors([one.items.time for one in types], types, torch.tensor(torch.nan).double())


def _stack_tensors(parts: list[Tensor | None], types: list[NodeType], blank: Tensor) -> Tensor | None:
    if all(part is None for part in parts):
        return None
    return torch.cat(
        [blank.expand(one.count) if part is None else part for part, one in zip(parts, types, strict=True)]
    )


def _stack_column(parts: list[Column | None], counts: list[int]) -> Column:
    present = [column for column in parts if column]
    if len({column.values.type for column in present}) > 1:
        numeric = all(is_numeric(column.values) for column in present)
        parts = [
            column
            and replace(column, values=column.values.cast(pa.float64(), safe=False) if numeric else as_text(column))
            for column in parts
        ]
    first, starts = next(filter(None, parts)), [0, *accumulate(counts)]
    chunks: list[pa.Array] = []
    for column, count in zip(parts, counts, strict=True):
        chunks += column.values.chunks if column else [pa.nulls(count, first.values.type)]

    def locate(item: int) -> str:
        place = bisect_right(starts, item) - 1
        column = parts[place]
        return column.locate(item - starts[place]) if column else first.locate(0).rpartition(", row")[0]

    return replace(first, values=pa.chunked_array(chunks, first.values.type), locate=locate)
