"""Folders and archives: which of their files make up the table, and those files as one table."""

import re
import tarfile
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa

from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import stacked
from lit_gnn.data.tables.formats import File
from lit_gnn.data.tables.table import Table
from lit_gnn.errors import UserError, suggest

Members = dict[str, Callable[[], str | pa.Buffer]]  # each file's path inside, and a call that gives its content

_NOT_DATA = r"(^|/)([._~]|(readme|licen[cs]e|copying|citation|meta\.))|\.(md|crc|py|pdf|png|ya?ml)$"
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_STAGES = {"train": "train|training", "val": "val|valid|validation|dev", "test": "test|testing"}
_ROLE_WORDS = {"nodes": "nodes?|vertices", "edges": "edges?|edgelist|links|relationships", "graphs": "graphs?"}
_ANY_ROLE = "|".join(_ROLE_WORDS.values())


def folder_members(folder: Path) -> Members:
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.stat().st_size)
    return {path.relative_to(folder).as_posix(): path.__str__ for path in files}


def archive_members(file: File) -> Members:
    if file.format == "zip":
        archive = zipfile.ZipFile(file.open())
        if any(one.flag_bits & 1 or one.compress_type not in _ZIP_METHODS for one in archive.infolist()):
            raise UserError(f"{file.name} has a password, or a compression that Python lacks. Unpack it first.")
        names, read = [one.filename for one in archive.infolist() if one.file_size], archive.read
    else:
        tar = tarfile.TarFile(fileobj=file.open())
        names = [one.name for one in tar if one.isfile() and one.size]
        read = lambda name: tar.extractfile(name).read()  # type: ignore[union-attr, misc, assignment]  # noqa: E731
    return {name.removeprefix("./"): lambda name=name: pa.py_buffer(read(name)) for name in sorted(names)}  # type: ignore[misc]


def named_for(role: str, names: list[str]) -> list[str]:
    """The files or sheets that are named for this role, as `edges.csv` is; all of them if none is."""
    return [name for name in names if _has_word(name, _ROLE_WORDS.get(role, role))] or names


def choose_parts(place: str, names: list[str], inside: str, role: str) -> tuple[dict[str, str | None], list[str]]:
    """The files that make up the table, each with its stage if the names give a split, and those left out.

    `inside` is the file or folder that the user named within an archive.
    """
    if inside:
        chosen = [name for name in names if re.search(rf"(^|/){re.escape(inside)}(/|$)", name)]
        if not chosen:
            raise UserError(f"{place} holds no '{inside}'. {suggest(inside, names)}")
        names = chosen
    data = [name for name in names if not re.search(_NOT_DATA, name, re.IGNORECASE)]
    if not data:
        raise UserError(f"{place} holds no table. Name a file, or a folder of a table's parts.")
    candidates = named_for(role, data)
    splits = _splits(candidates) or _splits([name for name in data if not _has_word(name, _ANY_ROLE)])
    if len(splits) > 1:
        shown = " and ".join(next(iter(family)) for family in splits[:2])
        raise UserError(f"{place} holds several split tables, such as {shown}. Give each a folder of its own.")
    parts = splits[0] if splits else dict.fromkeys(candidates)
    others = "|".join(words for other, words in _ROLE_WORDS.items() if other != role)
    order = [*_STAGES, None]
    parts = dict(sorted(parts.items(), key=lambda part: order.index(part[1])))
    return parts, [name for name in data if name not in parts and not _has_word(name, others)]


def _has_word(name: str, words: str) -> bool:
    return re.search(f"(?<![a-z])({words})(?![a-z])", name.lower()) is not None


def _splits(names: list[str]) -> list[dict[str, str | None]]:
    """The groups of files that are named alike but for their numbers and stages, with each file's stage.

    train.txt and test.txt are one, and test_negatives.txt is no part of it.
    """
    families: dict[str, dict[str, str | None]] = {}
    for name in names:
        if found := re.fullmatch(f"(.*)(?<![a-z])({'|'.join(_STAGES.values())})(?![a-z])(.*)", name.lower()):
            before, word, after = found.groups()
            family = re.sub(r"[0-9a-f-]{8,}|\d+", "", f"{before}*{after.partition('.')[0]}")  # Spark adds a UUID
            stage = next(stage for stage, words in _STAGES.items() if re.fullmatch(words, word))
            families.setdefault(family, {})[name] = stage
    return [family for family in families.values() if "train" in family.values() and len({*family.values()}) > 1]


def with_path_columns(table: Table, path: str, stage: str | None) -> Table:
    """Adds what a part's path says of all its rows: the stage, and the partitions, as in `year=2024/`."""
    said = dict(folder.split("=", 1) for folder in PurePosixPath(path).parent.parts if "=" in folder)
    for name, value in (said | ({"split": stage} if stage else {})).items():
        if table.find(name) is None:
            cell = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value), pa.string())
            table.columns[name] = Column(name, pa.chunked_array([pa.repeat(cell, table.count)]), table.locate)
    return table


def join_parts(place: str, parts: list[Table]) -> Table:
    parts = [part for part in parts if part.count] or parts[:1]
    widest = max(parts, key=lambda part: len(part.columns))
    for part in parts:
        # JSON lines and sheets leave out a column that is blank in one part.
        shared = sum(widest.find(name) is not None for name in part.columns)
        if shared < len(part.columns) or shared < len(widest.columns) and (shared < 2 or not part.titled):
            raise UserError(
                f"{place}: {part.name} and {widest.name} have different columns, so they are not parts of one "
                f"table. Name one file, as in {widest.name}."
            )
    if len(parts) == 1:
        return widest
    if any(part.nodes for part in parts):
        raise UserError(f"{place} holds several graph files. Name one, as in {widest.name}.")

    def column_of(part: Table, name: str) -> Column:
        return part.find(name) or Column(name, pa.chunked_array([pa.nulls(part.count, pa.string())]), part.locate)

    columns = {name: replace(stacked([column_of(part, name) for part in parts]), name=name) for name in widest.columns}
    count, locate = sum(part.count for part in parts), next(iter(columns.values())).locate
    notes = [*widest.notes, f"{place}: read {len(parts):,} files as one table."]
    return replace(widest, name=place, count=count, columns=columns, locate=locate, notes=notes)
