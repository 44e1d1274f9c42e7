"""Reading every table of a folder, an SQLite file or a DuckDB file, with the constraints that it declares."""

import sqlite3
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa

from lit_gnn.data.sources.database.schema import PlainSchema
from lit_gnn.data.sources.database.sql import connect, quoted
from lit_gnn.data.tables.cells import blanked, is_text, trimmed
from lit_gnn.data.tables.formats import File
from lit_gnn.data.tables.reading import MISSING, read_table
from lit_gnn.data.tables.special import check_totals
from lit_gnn.data.tables.table import INDEX, Table
from lit_gnn.data.tables.typed import from_arrow
from lit_gnn.errors import UserError

_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".parquet", ".pq", ".feather", ".arrow", ".xlsx", ".jsonl", ".ndjson"}
_COMPRESSION_SUFFIXES = {".gz", ".bz2", ".zst", ".xz", ".zip"}
_UNREAD_SUFFIXES = {".xls", ".ods", ".json", ".txt"}  # as often a note or some settings as a table
_SQLITE_BATCH = 50_000

NameFilter = Callable[[str], bool]


@dataclass
class Stored:
    names: list[str]  # of every table, read or not
    tables: dict[str, Table] = field(default_factory=dict)
    declared: PlainSchema = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_database(path: Path, wanted: NameFilter, encoding: str | None, skipped: Collection[Path]) -> Stored:
    """The tables whose names are wanted. Files in `skipped` are not tables, though they lie in the folder."""
    if not path.exists():
        raise UserError(f"{path} does not exist. Name a folder of tables, or an SQLite or DuckDB file.")
    if path.is_dir():
        stored = _read_folder(path, wanted, encoding, skipped)
    elif read := {"SQLite": _read_sqlite, "DuckDB": _read_duckdb}.get(File(str(path), str(path)).binary_format or ""):
        stored = read(path, wanted)
    else:
        raise UserError(f"{path} is neither an SQLite nor a DuckDB file. For CSV or Parquet, name their folder.")
    if not stored.names:
        raise UserError(f"{path} holds no tables. A folder needs a CSV, TSV or Parquet file for each.")
    for table in stored.tables.values():
        check_totals(tidy(table))
        stored.notes += table.notes
    return stored


def tidy(table: Table) -> Table:
    """Blanks the `\\N` of database dumps, and drops the columns that no model can read."""
    table.columns.pop(INDEX, None)
    for name, column in list(table.columns.items()):
        kind = column.values.type
        if is_text(column.values):
            column.values = blanked(column.values, list(MISSING))
        elif kind in (pa.binary(), pa.large_binary()) or pa.types.is_struct(kind) or pa.types.is_map(kind):
            table.notes.append(f"{table.name}: left out column '{name}', which holds neither numbers nor text.")
            del table.columns[name]
    return table


def database_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path, *(log for ending in ("-wal", ".wal") if (log := Path(f"{path}{ending}")).exists())]
    return [file for _, table in _table_files(path) for file in (sorted(table.rglob("*")) or [table])]


def _table_files(folder: Path) -> list[tuple[str, Path]]:
    found = []
    for file in sorted(folder.iterdir()):
        bare = file.with_suffix("") if file.suffix.lower() in _COMPRESSION_SUFFIXES else file
        if bare.suffix.lower() in _TABLE_SUFFIXES and not file.name.startswith((".", "~$")):
            found.append((bare.stem, file))
    return _table_files(folder / "tables") if not found and (folder / "tables").is_dir() else found


def _read_folder(folder: Path, wanted: NameFilter, encoding: str | None, skipped: Collection[Path]) -> Stored:
    files: dict[str, Path] = {}
    for name, file in _table_files(folder):
        if file.resolve() not in skipped and files.setdefault(name, file) != file:
            raise UserError(f"{files[name]} and {file} would both be the table '{name}'. Move one away.")
    stored = Stored(list(files))
    stored.tables = {name: read_table(file, encoding, header=True) for name, file in files.items() if wanted(name)}
    if unread := sorted(file.name for file in folder.iterdir() if file.suffix.lower() in _UNREAD_SUFFIXES):
        stored.notes.append(f"{folder}: did not read {', '.join(unread)}. Tables are CSV, TSV or Parquet files.")
    return stored


def _read_sqlite(path: Path, wanted: NameFilter) -> Stored:
    listing = """select name from sqlite_master where type = 'table'
                 and name not glob 'sqlite_*' and sql not like 'create virtual%' order by name"""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as connection:
            connection.execute("begin")  # every table as of one moment
            stored = Stored([name for (name,) in connection.execute(listing)])
            for name in filter(wanted, stored.names):
                stored.tables[name] = from_arrow(f"{path}, table {name}", _sqlite_columns(connection, name))
                stored.declared[name] = _sqlite_constraints(connection, name)
    except sqlite3.Error as error:
        raise UserError(f"{path} cannot be read: {error}. Check that the file is whole.") from error
    return stored


def _sqlite_columns(connection: sqlite3.Connection, table: str) -> list[tuple[str, pa.ChunkedArray]]:
    cursor = connection.execute(f"select * from {quoted(table)}")
    chunks: dict[str, list[pa.Array]] = {description[0]: [] for description in cursor.description}
    while rows := cursor.fetchmany(_SQLITE_BATCH):
        for parts, cells in zip(chunks.values(), zip(*rows, strict=True), strict=True):
            try:
                parts.append(pa.array(cells))
            except pa.ArrowException:  # SQLite lets one column hold numbers and text
                parts.append(pa.array([None if cell is None else str(cell) for cell in cells]))
    return [(name, _one_type(parts)) for name, parts in chunks.items()]


def _one_type(parts: list[pa.Array]) -> pa.ChunkedArray:
    kinds = {part.type for part in parts}
    if pa.binary() in kinds:
        return pa.chunked_array([pa.nulls(sum(map(len, parts)), pa.binary())])
    kind = next((kind for kind in (pa.string(), pa.float64(), pa.int64()) if kind in kinds), pa.string())
    values = pa.chunked_array([part.cast(kind, safe=False) for part in parts], kind)
    return trimmed(values) if kind == pa.string() else values


def _sqlite_constraints(connection: sqlite3.Connection, table: str) -> dict[str, Any]:
    key = [
        name for (name,) in connection.execute("select name from pragma_table_info(?) where pk order by pk", [table])
    ]
    listing = 'select id, "table", "from", "to" from pragma_foreign_key_list(?) order by id desc, seq'
    links = []
    for _, rows in groupby(connection.execute(listing, [table]), lambda row: row[0]):
        _, parents, columns, parent_columns = zip(*rows, strict=True)
        links.append((columns, parents[0], [name for name in parent_columns if name]))
    return _constraints(key, links)


def _read_duckdb(path: Path, wanted: NameFilter) -> Stored:
    import duckdb

    listing = "select table_name, schema_name from duckdb_tables() order by schema_name = 'main', table_name"
    try:
        with connect(path) as connection:
            schemas = dict(connection.execute(listing).fetchall())
            stored = Stored(sorted(schemas))
            for name in filter(wanted, stored.names):
                rows = connection.sql(f"from {quoted(schemas[name])}.{quoted(name)}").to_arrow_table()
                columns = list(zip(rows.column_names, rows.columns, strict=True))
                stored.tables[name] = from_arrow(f"{path}, table {name}", columns)
                stored.declared[name] = _duckdb_constraints(connection, schemas[name], name)
    except duckdb.Error as error:
        raise UserError(f"{path} cannot be read: {str(error).splitlines()[0]}") from error
    return stored


def _duckdb_constraints(connection: Any, schema: str, table: str) -> dict[str, Any]:
    listing = """select constraint_column_names, referenced_table, referenced_column_names from duckdb_constraints()
                 where schema_name = ? and table_name = ? and constraint_type = ? order by constraint_index"""
    keys = connection.execute(listing, [schema, table, "PRIMARY KEY"]).fetchall()
    links = connection.execute(listing, [schema, table, "FOREIGN KEY"]).fetchall()
    return _constraints(keys[0][0] if keys else [], links)


def _constraints(key: list[str], links: list[Any]) -> dict[str, Any]:
    """A table's fields of a schema, from its key and each link's columns, parent and parent's columns."""
    written = {
        ", ".join(columns): f"{parent}.{', '.join(parent_columns)}" if parent_columns else parent
        for columns, parent, parent_columns in links
    }
    return {name: value for name, value in (("key", key), ("links", written)) if value}
