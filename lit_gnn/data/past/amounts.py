"""A table's columns as numbers in their own units, which is what sums and means along the links need."""

import numpy as np
import torch
from torch import Tensor

from lit_gnn.data.columns.category import Category
from lit_gnn.data.columns.number import Number
from lit_gnn.data.encoding import TableEncoder
from lit_gnn.data.graph import Items
from lit_gnn.data.tables.table import find_column

MOST_AMOUNTS, MOST_CATEGORIES = 32, 8


def amounts_of(table: TableEncoder, items: Items, count: int, prefix: str = "") -> tuple[list[str], Tensor]:
    """The names, and [count, names] with NaN at gaps. A column of few categories gives a 0 or 1 for each."""
    numbers: dict[str, np.ndarray] = {}
    flags: dict[str, np.ndarray] = {}
    for encoder in table.encoders:
        if (column := find_column(items.columns, encoder.name)) is None:
            continue
        if isinstance(encoder, Number) and encoder.type != "date":
            numbers[encoder.name] = np.asarray(encoder.parse(column), np.float32)
        elif isinstance(encoder, Category) and encoder.width <= MOST_CATEGORIES:
            flags |= dict(zip(encoder.feature_names(), encoder.transform(column).toarray().T, strict=True))  # type: ignore[union-attr]
    if items.x is not None and items.x.size(1) <= MOST_AMOUNTS:
        numbers |= {f"x{place}": values for place, values in enumerate(items.x.numpy().T)}
    chosen = list((numbers | flags).items())[:MOST_AMOUNTS]
    values = np.stack([values for _, values in chosen], 1) if chosen else np.empty((count, 0), np.float32)
    return [prefix + name for name, _ in chosen], torch.from_numpy(values)
