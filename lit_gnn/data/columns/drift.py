"""Names the columns of a later table that no longer look as they did in training."""

from lit_gnn.data.columns.base import ColumnEncoder
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import probe
from lit_gnn.data.tables.table import find_column

MIN_ROWS = 20


def changed_columns(encoders: list[ColumnEncoder], columns: dict[str, Column]) -> list[str]:
    notes = []
    for encoder in encoders:
        column = find_column(columns, encoder.name)
        if not encoder.width or column is None or len(column.values) < MIN_ROWS:
            continue
        few = probe(column)
        if change := encoder.change(encoder.transform(few)) if len(few.values) else "is blank throughout":
            notes.append(f"Column '{encoder.name}' {change}.")
    return notes
