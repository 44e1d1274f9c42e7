"""The one way in for tables: files of every format, folders, archives and DataFrames."""

import csv
import json
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import pyarrow as pa
from python_calamine import CalamineError

from lit_gnn.data.graph import Column
from lit_gnn.data.tables import archives, graph_files, typed
from lit_gnn.data.tables.delimited import read_delimited
from lit_gnn.data.tables.edge_conventions import obey_conventions, with_marked_id
from lit_gnn.data.tables.ends import named_ends
from lit_gnn.data.tables.formats import File
from lit_gnn.data.tables.header import Hints
from lit_gnn.data.tables.ids import id_text
from lit_gnn.data.tables.table import Table
from lit_gnn.errors import UserError, suggest

if TYPE_CHECKING:
    from pandas import DataFrame

    TableLike: TypeAlias = str | Path | DataFrame
else:
    TableLike = str  # what the command line can give

MISSING = ("\\N",)  # as databases export a null
_HEADER_NAMES = {"id", "source", "target", "src", "dst", "graph", "split", ":start_id", ":end_id"}
_READERS = {
    "Parquet": typed.read_parquet,
    "Feather": typed.read_feather,
    "Arrow stream": typed.read_feather,
    "JSON": typed.read_json,
    "Matrix Market": graph_files.read_matrix_market,
    **dict.fromkeys(graph_files.NETWORK_FORMATS, graph_files.read_network),
}
_NEVER_TEXT = (".parquet", ".pq", ".feather", ".json", ".jsonl", ".ndjson", ".graphml", ".gexf", ".gml", ".xml")
_DAMAGE = (OSError, EOFError, UnicodeError, pa.ArrowException, csv.Error, json.JSONDecodeError, CalamineError)
_ARCHIVE_DAMAGE = (lzma.LZMAError, zlib.error, zipfile.BadZipFile, tarfile.TarError)


def read_table(
    table: TableLike,
    encoding: str | None = None,
    header: bool | None = None,
    *,
    names: Iterable[str] = (),
    pairs: bool = False,
    ids: Iterable[pa.ChunkedArray] = (),
    title: str = "the DataFrame",
    role: str | None = None,
    missing: Sequence[str] = MISSING,
) -> Table:
    """Reads every column. Those of a text file are trimmed text, null where blank; others keep their type.

    Args:
        table: A DataFrame, or the path of a file, of a folder of parts, or of a member such as `all.zip/edges.csv`.
        encoding: That of a text file that is neither Unicode nor Windows-1252.
        header: Whether a text file has one, if known.
        names: Column names that are expected, which helps to find the header.
        pairs: Whether the rows are edges.
        ids: The ids that the rows may hold, which tells a first row of ids from a header.
        title: What messages call a DataFrame.
        role: The table to pick among several sheets or files, by its name: edges with `pairs`, else nodes.
        missing: The cells of a text file that stand for a blank.
    """
    if not isinstance(table, str | os.PathLike):
        if not hasattr(table, "iloc"):
            raise UserError(f"A table is a path or a pandas DataFrame, not a {type(table).__name__}.")
        frame = typed.read_frame(table, title)
        return obey_conventions(frame) if pairs else with_marked_id(frame)
    expected = _HEADER_NAMES | {name.lower() for name in names}
    hints = Hints(header, expected, pairs, list(ids), role or ("edges" if pairs else "nodes"), list(missing))
    path, inside = _find(table)
    try:
        if path.is_dir():
            return _read_parts(str(path), archives.folder_members(path), "", encoding, hints)
        return _read_file(File(str(path), str(path), encoding), inside, hints)
    except (*_DAMAGE, *_ARCHIVE_DAMAGE) as error:
        cause = str(error).rstrip(".")
        raise UserError(f"{path} cannot be read: {cause}. Check that it is whole, or export it again.") from error


def files_of(table: TableLike | None) -> list[Path]:
    """The files on disk that hold a table."""
    if not isinstance(table, str | os.PathLike):
        return []
    path = Path(table).expanduser()
    if path.is_dir():
        return [path / name for name in archives.folder_members(path)]
    return [next(filter(Path.is_file, path.parents), path)]


def _find(table: str | os.PathLike) -> tuple[Path, str]:
    """The file or folder, and the rest of the path if it leads into an archive or a workbook."""
    path = Path(table).expanduser()
    if path.exists():
        return path, ""
    if outer := next(filter(Path.is_file, path.parents), None):
        return outer, path.relative_to(outer).as_posix()
    near = [one.name for one in path.parent.glob("*") if one.suffix.lower() == path.suffix.lower()]
    raise UserError(f"{path} does not exist. {suggest(path.name, near) if near else 'Check the path.'}")


def _read_file(file: File, inside: str, hints: Hints) -> Table:
    file = file.unpacked()
    members = archives.archive_members(file) if file.format in ("zip", "tar") else None
    if file.format == "Excel" or members and members.keys() & {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}:
        table = _read_sheet(file, inside, hints)
    elif members is not None:
        return _read_parts(file.name, members, inside, file.given_encoding, hints)
    elif inside:
        raise UserError(f"{file.name}/{inside} does not exist: {file.name} is neither a folder nor an archive.")
    elif file.format in _READERS:
        table = _READERS[file.format](file)
    elif file.format != "text":
        raise UserError(f"{file.name} is in a format that is not read ({file.format}). Save it as CSV or Parquet.")
    elif file.name.lower().endswith(_NEVER_TEXT) and file.head.strip():
        raise UserError(f"{file.name} is not in the format that its name says. Export it again, or rename it.")
    else:
        table = read_delimited(file, hints)
    return obey_conventions(table) if hints.pairs else with_marked_id(table.nodes or table)


def _read_sheet(file: File, sheet: str, hints: Hints) -> Table:
    sheets = typed.sheet_widths(file)
    if not sheets:
        raise UserError(f"{file.name} is empty. Export the table again.")
    if sheet and sheet not in sheets:
        raise UserError(f"{file.name} has no sheet '{sheet}'. {suggest(sheet, sheets)}")
    chosen = [sheet] if sheet else archives.named_for(hints.role, list(sheets))
    chosen = [name for name in chosen if sheets[name] > 1] or chosen  # one column is likelier to be notes
    if len(chosen) > 1:
        raise UserError(f"{file.name} has the sheets {', '.join(chosen)}. Name one, as in '{file.name}/{chosen[0]}'.")
    name = f"{file.name}/{chosen[0]}" if len(sheets) > 1 else file.name
    return read_delimited(File(name, typed.sheet_as_text(file, chosen[0])), hints, delimiter=",")


def _read_parts(place: str, members: archives.Members, inside: str, encoding: str | None, hints: Hints) -> Table:
    chosen, left_out = archives.choose_parts(place, list(members), inside, hints.role)
    tables: list[Table] = []
    for name, stage in chosen.items():
        table = _read_file(File(f"{place}/{name}", members[name](), encoding), "", hints)
        if not tables:  # a short part may not show by itself whether it has a header
            hints = replace(hints, first_part=table.titles if table.titled else [])
        tables.append(archives.with_path_columns(table, name, stage))
    whole = archives.join_parts(place, tables)
    if left_out:
        whole.notes.append(f"{place}: left out {', '.join(left_out[:5])}, going by the files' names.")
    return whole


def read_ids(
    table: TableLike,
    names: list[str],
    encoding: str | None = None,
    ids: pa.Array | None = None,
    trained: Sequence[Sequence[str]] = (),
) -> list[Column]:
    """The columns with these names, else with the names of training, else the first ones, as text.

    `ids`, the graph's own, settle whether the first row of a list of names is a header.
    """
    known = [] if ids is None else [pa.chunked_array([ids])]
    found = read_table(table, encoding, names=chain(names, *trained), pairs=len(names) == 2, ids=known)
    if not found.count:
        raise UserError(f"{found.name} has no rows. It needs the column(s) {', '.join(names)}.")
    columns = next(filter(None, map(found.find_all, [names, *trained])), [])
    columns = columns or (named_ends(found) if len(names) == 2 else []) or found.leading(len(names))
    return [replace(column, values=id_text(column)) for column in columns]
