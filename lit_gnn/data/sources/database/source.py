"""A graph from linked tables."""

import os
from collections.abc import Mapping
from pathlib import Path

from lit_gnn.data.graph import Source
from lit_gnn.data.sources.database.building import DatabaseGraph, build_graph
from lit_gnn.data.sources.database.contents import Contents, recall, understand
from lit_gnn.data.sources.database.schema import PlainSchema, find_table, is_whole, load_schema
from lit_gnn.data.sources.database.storage import NameFilter, Stored, database_files, read_database, tidy
from lit_gnn.data.tables.reading import TableLike, read_table
from lit_gnn.errors import UserError, suggest


class Database(Source):
    """Linked tables: each is a node type, each foreign key a relation, and each pure join table edges.

    Args:
        path: A folder of CSV, TSV or Parquet files, each a table; or an SQLite or DuckDB file. From Python, also a
            dict of DataFrames by name.
        schema: A YAML file with each table's key, time, links, ignore, keep and types. Unless given it is
            inferred, and `lit-gnn inspect` prints it.
        ignore: Columns to leave out, as `table.column`, or as `column` for every table that has it.
        types: Column types, named in the same way, where the inferred one is not wanted.
        encoding: The encoding of text files that are not UTF-8, such as cp1252.
    """

    def __init__(
        self,
        path: str | None = None,
        schema: str | None = None,
        ignore: list[str] | None = None,
        types: dict[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        self.path = path
        self.schema = schema
        self.ignore = ignore
        self.types = types
        self.encoding = encoding

    def files(self) -> list[Path]:
        schema = [Path(self.schema).expanduser()] if self.schema else []
        tables = database_files(Path(self.path).expanduser()) if isinstance(self.path, str | os.PathLike) else []
        return tables + schema + self.other_files

    def contents(self) -> Contents:
        if self.id_columns:
            return recall(self._stored(self.id_columns["schema"]), self.id_columns)
        written = load_schema(Path(self.schema).expanduser()) if self.schema else {}
        stored = self._stored(written if is_whole(written) else None)
        return understand(stored, written, str(self.schema), self._extras(stored))

    def read(self) -> DatabaseGraph:
        return build_graph(self.contents())

    def _stored(self, listed: PlainSchema | None) -> Stored:
        if self.path is None:
            raise UserError("There is no database. Name its folder or file with --data.source.path.")

        def is_wanted(name: str) -> bool:
            return listed is None or find_table(name, listed) is not None

        if isinstance(self.path, str | os.PathLike):
            skipped = {file.resolve() for file in self.other_files}
            return read_database(Path(self.path).expanduser(), is_wanted, self.encoding, skipped)
        if not isinstance(self.path, Mapping) or not self.path:
            raise UserError("A database is a folder, an SQLite or DuckDB file, or a dict of DataFrames by name.")
        return self._from_frames(self.path, is_wanted)

    def _from_frames(self, frames: Mapping[str, TableLike], is_wanted: NameFilter) -> Stored:
        stored = Stored(sorted(frames))  # in a folder's order, so that either gives the same model
        for name in filter(is_wanted, stored.names):
            table = read_table(frames[name], self.encoding, header=True, title=f"the {name} DataFrame")
            stored.tables[name] = tidy(table)
            stored.notes += table.notes
        return stored

    def _extras(self, stored: Stored) -> PlainSchema:
        """The options `ignore` and `types` as fields of a schema."""
        extras: PlainSchema = {name: {"ignore": [], "types": {}} for name in stored.tables}
        for name in self.ignore or []:
            for table, column in _columns_named(name, stored, "ignore"):
                extras[table]["ignore"].append(column)
        for name, kind in (self.types or {}).items():
            for table, column in _columns_named(name, stored, "types"):
                extras[table]["types"][column] = kind
        return extras


def _columns_named(name: str, stored: Stored, option: str) -> list[tuple[str, str]]:
    every = [(title, column) for title, table in stored.tables.items() for column in table.columns]
    found = [pair for pair in every if name.casefold() in (pair[1].casefold(), ".".join(pair).casefold())]
    if not found:
        hint = suggest(name, [".".join(pair) if "." in name else pair[1] for pair in every])
        raise UserError(f"--data.source.{option}: no table has a column '{name}'. {hint}")
    return found
