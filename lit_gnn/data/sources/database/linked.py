"""Tables whose links are resolved to row numbers."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa

from lit_gnn.data.graph import Column
from lit_gnn.data.sources.database.matching import find_rows, joined
from lit_gnn.data.sources.database.schema import ForeignKey, TableSchema
from lit_gnn.data.tables.ids import check_distinct, id_keys
from lit_gnn.data.tables.table import Table
from lit_gnn.errors import UserError


@dataclass
class LinkedTable:
    name: str
    table: Table  # every column, as it was read
    schema: TableSchema
    parent_rows: dict[ForeignKey, np.ndarray] = field(default_factory=dict)  # as `find_rows` gives them
    time: np.ndarray | None = None  # float64; -inf for a row that always existed, inf for one that is never seen
    written_later: dict[str, str] = field(default_factory=dict)  # column: how it tells the future

    @property
    def count(self) -> int:
        return self.table.count

    @property
    def features(self) -> dict[str, Column]:
        """The columns that a model may read."""
        spent = {*self.schema.id_columns, self.schema.time, *self.schema.ignore, *self.written_later}
        return {name: column for name, column in self.table.columns.items() if name not in spent}

    @cached_property
    def key(self) -> Column:
        """Each row's id. Without a key, it is the row's number, from 1."""
        if self.schema.key:
            return joined(self.table.find_all(self.schema.key))
        return Column("row", pa.chunked_array([np.arange(1, self.count + 1)]), lambda row: self.table.name)

    def rows_of(self, ids: Column) -> np.ndarray:
        """The row of each id, or a negative number."""
        return find_rows(ids, self.key)


LinkedTables = dict[str, LinkedTable]


def link_tables(tables: dict[str, Table], schemas: dict[str, TableSchema]) -> LinkedTables:
    linked = {name: LinkedTable(name, table, schemas[name]) for name, table in tables.items()}
    for one in linked.values():
        if one.schema.key and one.count:
            advice = f"Keep one row for each, or give table '{one.name}' another key in --data.source.schema."
            check_distinct(one.key, id_keys(one.key), advice)
    for child in linked.values():
        for link in child.schema.links:
            parent = linked[link.parent]
            named = link.parent_columns or parent.schema.key
            if len(named) != len(link.columns):
                has = f"the key {', '.join(named)}" if named else "no key"
                raise UserError(
                    f"Table '{child.name}' links to '{parent.name}' by {link.name}, but that table has {has}. "
                    "Give both the same number of columns in --data.source.schema."
                )
            key = joined(parent.table.find_all(named)) if link.parent_columns else parent.key
            child.parent_rows[link] = find_rows(joined(child.table.find_all(link.columns)), key)
    return linked


def children(parent: LinkedTable, tables: LinkedTables) -> list[tuple[LinkedTable, np.ndarray]]:
    """Each link to this table: the table that holds it, and the row that each of its rows names."""
    return [
        (child, rows)
        for child in tables.values()
        for link, rows in child.parent_rows.items()
        if link.parent == parent.name
    ]
