"""A database as it is understood: stored tables, and a schema from the user, the constraints or the values."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lit_gnn.data.sources.database import hindsight
from lit_gnn.data.sources.database.key_finding import infer_keys_and_links
from lit_gnn.data.sources.database.linked import LinkedTable, LinkedTables, children, link_tables
from lit_gnn.data.sources.database.matching import DANGLING, is_unique, joined
from lit_gnn.data.sources.database.mixed import declare_mixed_columns
from lit_gnn.data.sources.database.schema import PlainSchema, TableSchema, amend, find_table, is_whole, schema_lines
from lit_gnn.data.sources.database.storage import Stored
from lit_gnn.data.sources.database.times import assign_times, inherit_times, timed_children
from lit_gnn.data.tables.moments import day_order, show_moment
from lit_gnn.data.tables.table import Table
from lit_gnn.errors import UserError, suggest

_BOTH_ENDS = 0.99  # a join table with more loose ends stays a table, so that those rows still count


@dataclass
class Contents:
    tables: LinkedTables
    dated: bool  # whether times are dates, and not plain numbers
    joins: list[str]  # the tables whose rows are edges
    notes: list[str]

    def table(self, name: str | None, option: str) -> LinkedTable:
        if name is None:
            raise UserError(f"Name the table to predict with {option}: one of {', '.join(self.tables)}.")
        if (found := find_table(name, self.tables)) is None:
            raise UserError(f"{option}: there is no table '{name}'. {suggest(name, self.tables)}")
        return self.tables[found]

    def has_arrivals(self, name: str) -> bool:
        """Whether a table's time says when its rows came. A customer's time from their sales agent does not."""
        table = self.tables[name]
        return table.time is not None and bool(table.schema.time or not timed_children(table, self.tables))

    def memory(self) -> dict[str, Any]:
        """Plain data with which `recall` reads a later export alike."""
        schema = {}
        for name, table in self.tables.items():
            ignore, types = [*table.schema.ignore, *table.written_later], dict(table.schema.types)
            if table.schema.time and (order := day_order(table.table.columns[table.schema.time])):
                types[table.schema.time] = order
            schema[name] = replace(table.schema, ignore=ignore, types=types).plain()
        return {"schema": schema, "dated": self.dated, "joins": self.joins}

    def warnings(self) -> list[str]:
        """What was left out, as notes."""
        return [f"Table {table.name}: {loss}." for table in self.tables.values() for loss in _losses(table)]

    def schema_text(self) -> str:
        """The schema as YAML, ready to save and edit."""
        lines = []
        for name, table in self.tables.items():
            size = f"{table.count:,} rows" + (", each an edge" if name in self.joins else "")
            remarks = [f"{size}; {self._when(table)}", *_losses(table)]
            if not table.parent_rows and not children(table, self.tables):
                remarks.append("linked to no other table")
            lines += schema_lines(name, table.schema, remarks)
        return "\n".join(lines)

    def _when(self, table: LinkedTable) -> str:
        if table.time is None:
            return "no time, so every prediction sees all its rows"
        known = table.time[np.isfinite(table.time)]
        span = " to ".join(show_moment(pick(known), self.dated) for pick in (np.min, np.max) if len(known))
        if table.schema.time:
            return span or "its times are blank"
        parents = sorted({link.parent for link in table.parent_rows if self.tables[link.parent].time is not None})
        return f"no time of its own, so it takes that of {' or '.join(parents)}" + (span and f": {span}")


def _losses(table: LinkedTable) -> list[str]:
    losses = [
        f"{count:,} dangling link(s) in {link.name}, which name no row of {link.parent}"
        for link, rows in table.parent_rows.items()
        if (count := int((rows == DANGLING).sum()))
    ]
    if table.time is not None and (count := int(np.isposinf(table.time).sum())):
        losses.append(f"{count:,} row(s) have no known time, so no prediction sees them")
    return losses + [
        f"left out {name}, which tells the future: {why}. The schema's `keep: [{name}]` keeps it"
        for name, why in table.written_later.items()
    ]


def understand(stored: Stored, written: PlainSchema, where: str, extras: PlainSchema) -> Contents:
    """`written` is the user's schema file, which `where` names, and `extras` are fields from other options."""
    for name in written:
        if find_table(name, stored.names) is None:
            raise UserError(f"{where}: there is no table '{name}' in the database. {suggest(name, stored.names)}")
    tables, notes = stored.tables, list(stored.notes)
    if is_whole(written):
        schemas = {name: TableSchema(settled={"key", "time", "links"}) for name in tables}
        if unlisted := [name for name in stored.names if name not in tables]:
            notes.append(f"Left out the table(s) that {where} does not list: {', '.join(unlisted)}.")
    else:
        schemas = {name: _declared(stored.declared.get(name, {}), tables[name], tables, notes) for name in tables}
    _apply(written, schemas, tables, where)
    _apply(extras, schemas, tables, "--data.source")
    infer_keys_and_links(tables, schemas)
    for schema in schemas.values():  # constraints spell out the parent's columns even where they are its key
        schema.links = [
            replace(link, parent_columns=()) if link.parent_columns == schemas[link.parent].key else link
            for link in schema.links
        ]

    linked = link_tables(tables, schemas)
    hindsight.drop_backward_links(linked)
    dated = assign_times(linked, None)
    inherit_times(linked)
    for table in linked.values():
        if table.time is not None:
            born = np.where(np.isfinite(table.time), table.time, np.inf)
            hindsight.mark_late_dates(table, born, dated)
        hindsight.mark_totals(table, linked)
        declare_mixed_columns(table)
    return Contents(linked, dated, [name for name, table in linked.items() if _is_join(table, linked)], notes)


def recall(stored: Stored, memory: dict[str, Any]) -> Contents:
    """A later export, with nothing inferred anew. It may lack the columns that were left out."""
    tables, written = {}, {}
    for name, fields in memory["schema"].items():
        if (found := find_table(name, stored.tables)) is None:
            raise UserError(f"The model was trained with a table '{name}', and this database has none.")
        table = tables[name] = stored.tables[found]
        written[name] = fields | {
            "ignore": [column for column in fields.get("ignore", []) if table.find(column)],
            "keep": [],
            "types": {column: kind for column, kind in fields.get("types", {}).items() if table.find(column)},
        }
    schemas = {name: TableSchema(settled={"key", "time", "links"}) for name in tables}
    _apply(written, schemas, tables, "The model's schema")
    linked = link_tables(tables, schemas)
    assign_times(linked, memory["dated"])
    inherit_times(linked)
    return Contents(linked, memory["dated"], list(memory["joins"]), list(stored.notes))


def _apply(written: PlainSchema, schemas: dict[str, TableSchema], tables: dict[str, Table], where: str) -> None:
    for title, fields in written.items():
        name = find_table(title, tables)
        assert name is not None
        amend(schemas[name], fields, tables[name], tables, f"{where}, table '{title}'")
        for column, kind in schemas[name].types.items():
            tables[name].columns[column].declared = kind


def _declared(fields: dict[str, Any], table: Table, tables: dict[str, Table], notes: list[str]) -> TableSchema:
    """A table's constraints. SQLite enforces few of them, so any that do not hold are passed over."""
    schema, links = TableSchema(), []
    if (key := table.find_all(fields.get("key", []))) and is_unique(joined(key)):
        amend(schema, {"key": fields["key"]}, table, tables, table.name)
    for columns, destination in fields.get("links", {}).items():
        try:
            amend(schema, {"links": {columns: destination}}, table, tables, table.name)
            links += schema.links
        except UserError as error:
            notes.append(f"Passed over a foreign key. {error}")
    schema.links = links
    schema.settled.discard("links")
    return schema


def _is_join(table: LinkedTable, tables: LinkedTables) -> bool:
    """Whether a table does nothing but pair the rows of others, perhaps at a time."""
    if len(table.parent_rows) != 2 or table.features or children(table, tables) or not table.count:
        return False
    first, second = table.parent_rows.values()
    return bool(((first >= 0) & (second >= 0)).mean() >= _BOTH_ENDS)
