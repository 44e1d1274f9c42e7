"""A table's columns as numbers in their own units, which is what sums and means along the links need."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lit_gnn.data.columns.category import Category
from lit_gnn.data.columns.number import Number
from lit_gnn.data.encoding import TableEncoder
from lit_gnn.data.graph import Items
from lit_gnn.data.tables.dates import DAY
from lit_gnn.data.tables.table import find_column

MAX_AMOUNTS = 32
FEW_VALUES, OF_MANY_VALUES = 8, 3  # a category with more values than the first gives only its commonest
DATE_MARK = " (date)"  # ends the name of a column of days since 1970


def amounts_of(table: TableEncoder, items: Items, count: int, prefix: str = "") -> tuple[list[str], Tensor]:
    """The names, and [count, names] with NaN at gaps. A category gives a 0 or 1 for each common value."""
    numbers: dict[str, np.ndarray] = {}
    flags: list[tuple[int, str, np.ndarray]] = []
    for encoder in table.encoders:
        if (column := find_column(items.columns, encoder.name)) is None:
            continue
        if isinstance(encoder, Number) and encoder.type == "date":
            numbers[encoder.name + DATE_MARK] = (encoder.parse(column) / DAY).astype(np.float32)
        elif isinstance(encoder, Number):
            numbers[encoder.name] = np.asarray(encoder.parse(column), np.float32)
        elif isinstance(encoder, Category):
            places = encoder.commonest if encoder.width <= FEW_VALUES else encoder.commonest[:OF_MANY_VALUES]
            values = sp.csr_array(encoder.transform(column))[:, places].astype(bool).toarray().T
            names = encoder.feature_names()
            flags += [(rank, names[place], values[rank]) for rank, place in enumerate(places)]
    if items.x is not None and items.x.size(1) <= MAX_AMOUNTS:
        numbers |= {f"x{place}": values for place, values in enumerate(items.x.numpy().T)}
    # Each category's commonest value comes before any one's second.
    numbers |= {name: values for _, name, values in sorted(flags, key=lambda flag: flag[0])}
    names = list(numbers)[:MAX_AMOUNTS]
    table_of_amounts = np.empty((count, len(names)), np.float32)
    for place, name in enumerate(names):
        table_of_amounts[:, place] = numbers[name]
    return [prefix + name for name in names], torch.from_numpy(table_of_amounts)
