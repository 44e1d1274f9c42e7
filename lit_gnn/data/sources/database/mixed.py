"""Columns that look like numbers and are categories. Among a database's many columns some always are."""

from dataclasses import replace

import pyarrow as pa

from lit_gnn.data.columns.column_types import infer_type
from lit_gnn.data.graph import Column
from lit_gnn.data.sources.database.linked import LinkedTable
from lit_gnn.data.tables.cells import is_text, matches, probe
from lit_gnn.data.tables.numbers import read_numbers, without_gaps
from lit_gnn.errors import UserError

_FEW_VALUES = 200
_MORE_THAN_MISTAKES = 0.05


def declare_mixed_columns(table: LinkedTable) -> None:
    """Makes categories of sizes such as 1, 2 and 5+. A few odd cells among many numbers are mistakes."""
    for column in table.features.values():
        if not column.declared and infer_type(column) == "number" and _is_mixed(column):
            column.declared = table.schema.types[column.name] = "category"


def _is_mixed(column: Column) -> bool:
    if not is_text(column.values):
        return False
    few = probe(column)
    few_values = len(few.values.unique()) <= min(_FEW_VALUES, len(few.values) // 4)
    if few_values:
        few = replace(column, values=pa.chunked_array([column.values.unique()]))
    try:
        read_numbers(few)
    except UserError:
        odd = ~matches(without_gaps(few).drop_null(), r"[-+]?[\d., ]+")
        return bool(odd.mean() > (0 if few_values else _MORE_THAN_MISTAKES))
    return False
