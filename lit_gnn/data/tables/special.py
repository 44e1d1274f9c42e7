"""The columns that are not features: split, time and weight; and the types that a user may declare."""

import numpy as np
import pyarrow.compute as pc

from lit_gnn.data.graph import STAGES, UNUSED, Column
from lit_gnn.data.tables.cells import as_text, flags, is_text, matches, positions, reject, subset
from lit_gnn.data.tables.dates import DAY_FIRST, MONTH_FIRST, looks_dated
from lit_gnn.data.tables.numbers import COMMA, POINT, read_numbers, reject_two_readings
from lit_gnn.data.tables.table import Table
from lit_gnn.errors import UserError, suggest

# What a user may declare, and the type that results.
TYPES = {name: name for name in ("number", "boolean", "category", "date", "tokens", "text", "vector")} | {
    POINT: "number",
    COMMA: "number",
    DAY_FIRST: "date",
    MONTH_FIRST: "date",
}
_SPLITS = (
    STAGES
    | dict.fromkeys(["valid", "validation", "validate", "dev"], STAGES["val"])
    | {"training": STAGES["train"], "testing": STAGES["test"]}
    | dict.fromkeys(["unused", "none", "na", "nan"], UNUSED)
)


def declare_types(tables: list[Table], types: dict[str, str] | None) -> None:
    """Marks the columns that --data.source.types names, in whichever tables have them."""
    for name, kind in (types or {}).items():
        if kind.lower() not in TYPES:
            raise UserError(f"--data.source.types: '{kind}' is not a column type. {suggest(kind, TYPES)}")
        for column in filter(None, (table.find(name) for table in tables)):
            column.declared = kind.lower()


def read_split(column: Column) -> np.ndarray:
    text = pc.utf8_lower(as_text(column))
    found = positions(text, list(_SPLITS))
    problem = "is not train, val, test or blank. Correct it, or add --data.source.ignore '[split]'."
    reject(column, (found < 0) & flags(text.is_valid()), problem)
    return np.array([*_SPLITS.values(), UNUSED], np.int8)[found]


def holds_dates(column: Column) -> bool:
    probe = subset(column, np.arange(min(len(column.values), 1000)))
    return TYPES.get(column.declared or "") == "date" or looks_dated(probe)


def checked_times(column: Column, times: np.ndarray) -> np.ndarray:
    """The times that were read from a column of the graph, which may have no gaps."""
    reject(column, ~np.isfinite(times), "should be a date or a number. Fill it in, or remove the row.")
    return np.require(times, requirements="W")


def read_weight(column: Column) -> np.ndarray:
    with np.errstate(over="ignore"):
        weights = read_numbers(column)[0].astype(np.float32)
    reject(column, ~np.isfinite(weights), "should be a number, the edge's weight. Fill it in, or remove the row.")
    problem = "is negative, which an edge weight cannot be. Without --data.source.weight it is a feature."
    reject(column, weights < 0, problem)
    return weights


def check_thousands(table: Table) -> None:
    """Semicolons come from places where 1.234 is over a thousand, so there it needs other evidence."""
    if table.delimiter != ";":
        return
    unclear = r"-?(\d{1,3}|[1-9]\d{0,2}\.\d{3})"
    suspects = []
    for column in table.columns.values():
        if matches(column.values[:1000], r"-?(\d+\.(\d\d?|\d{4,})|0\.\d+)").any():
            return
        present = column.values.drop_null()
        if column.declared in (None, "number") and matches(present[:100], unclear).all():
            suspects += [column] if matches(present, unclear).all() else []
    for column in suspects:
        reject_two_readings(column, flags(pc.match_substring(column.values, ".")))


def check_totals(table: Table) -> None:
    """A spreadsheet's last row of sums would pass for one more item."""
    last = [column.values[-1:] for column in table.columns.values()]
    if not any(is_text(cell) and matches(cell, "(grand )?totals?:?|sum|summe|合计|总计").any() for cell in last):
        return
    for column in table.columns.values():
        try:
            numbers = read_numbers(column)[0]
        except UserError:
            continue
        if table.count > 2 and numbers[-1] and np.isclose(numbers[-1], np.nansum(numbers[:-1]), rtol=1e-3):
            raise UserError(f"{column.locate(table.count - 1)}: this is a row of totals, not data. Remove it.")
