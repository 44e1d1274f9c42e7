"""Adds rows to a database that has been read."""

from dataclasses import replace
from typing import Any

import numpy as np

from lit_gnn.data.sources.database.building import DatabaseGraph, build_graph
from lit_gnn.data.sources.database.contents import recall
from lit_gnn.data.sources.database.linked import LinkedTable
from lit_gnn.data.sources.database.matching import joined
from lit_gnn.data.sources.database.storage import Stored, tidy
from lit_gnn.data.tables.cells import stacked, subset
from lit_gnn.data.tables.ids import check_distinct, id_keys
from lit_gnn.data.tables.reading import read_table
from lit_gnn.data.tables.table import Table
from lit_gnn.errors import UserError
from lit_gnn.inference.rows import in_form_of


def _with_rows(base: LinkedTable, given: Any, encoding: str | None, optional: list[str]) -> Table:
    """A row with a known key takes that row's place. The others follow the table's own."""
    added = tidy(read_table(given, encoding, header=True, title=f"the {base.name} DataFrame"))
    spared = {name.casefold() for name in [*base.schema.ignore, *optional, "split"]}
    for name in base.table.columns:
        if added.find(name) is None and name.casefold() not in spared:
            raise UserError(f"{added.name} lacks the column '{name}' of the table '{base.name}'. It may be blank.")
    place = np.full(added.count, -1)
    if base.schema.key and added.count:
        key = joined(added.find_all(base.schema.key))
        check_distinct(key, id_keys(key))
        place = base.rows_of(key)
    rows = np.r_[np.arange(base.count), base.count + np.flatnonzero(place < 0)]
    rows[place[place >= 0]] = base.count + np.flatnonzero(place >= 0)
    name_of_table, count, locate_added = base.name, base.count, next(iter(added.columns.values())).locate

    def locate(row: int) -> str:  # it must not hold on to `base`, or every earlier version would stay in memory
        return locate_added(int(rows[row]) - count) if rows[row] >= count else f"table '{name_of_table}', row {row + 1}"

    columns = {}
    for name, column in base.table.columns.items():
        more = in_form_of(found, column) if (found := added.find(name)) else added.count
        columns[name] = replace(subset(stacked([column, more]), rows), locate=locate)
    return replace(base.table, count=len(rows), columns=columns)


def with_rows(
    graph: DatabaseGraph, tables: dict[str, Any], memory: dict[str, Any], encoding: str | None, targets: list[str]
) -> DatabaseGraph:
    """The database with rows added to some of its tables, linked again by the schema in `memory`."""
    stored = {name: one.table for name, one in graph.contents.tables.items()}
    for name, given in tables.items():
        base = graph.contents.table(name, "update")
        stored[base.name] = _with_rows(base, given, encoding, targets)
    return build_graph(recall(Stored(list(stored), stored), memory))
