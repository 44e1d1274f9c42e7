"""Several node types' tables as one, for a target or a time that runs through all of them."""

import torch
from torch import Tensor

from lit_gnn.data.graph import UNUSED, Items, NodeType
from lit_gnn.data.tables.cells import stacked
from lit_gnn.data.tables.table import find_column


def stack(types: list[NodeType]) -> Items:
    """A column is blank for the types that lack it."""
    if len(types) == 1:
        return types[0].items
    items = Items(split=stack_split(types), time=stack_time(types))
    for name in (name for one in types for name in one.items.columns):
        if find_column(items.columns, name) is None:
            items.columns[name] = stacked([find_column(one.items.columns, name) or one.count for one in types])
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
