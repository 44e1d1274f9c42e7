"""Reading a text file into columns of text, with Arrow's CSV parser."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.tables.cells import blanked, composed, flags, trimmed
from lit_gnn.data.tables.dialect import COLONS, COMMENT, SPACES, Dialect, find_dialect
from lit_gnn.data.tables.formats import File
from lit_gnn.data.tables.formulas import unguard
from lit_gnn.data.tables.header import Hints, has_header
from lit_gnn.data.tables.table import Table
from lit_gnn.errors import UserError

_HEAD_LINES = 200
_HEAD_CHARACTERS = 2**17  # wide rows tell their dialect in fewer lines
_WHOLE_LINES = "\x1f"  # a delimiter that text does not hold


class _Ragged(UserError):
    def __init__(self, file: File, row: int, found: int, width: int, text: str) -> None:
        super().__init__(
            f"{file.name}, row {row}: {found} cell(s) where the first row has {width}: {text[:60]!r}. Add or remove "
            'cells, and put quotes (") around any that holds the separator.'
        )
        self.text = text


def read_delimited(file: File, hints: Hints, delimiter: str | None = None) -> Table:
    """Rows are numbered as a spreadsheet shows them: titles, the header and empty rows count."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        head = _head(file)
        dialect = find_dialect(head, hints.names, 2 if hints.pairs else 1, delimiter)
        if dialect is None:
            raise UserError(f"{file.name} is empty. Export the table again.")
        try:
            columns, numbers = _parse(file, dialect, hints.missing)
        except _Ragged as error:
            plain_cells = not any(" " in cell or not cell for row in dialect.rows for cell in row)
            if not (dialect.delimiter == "\t" and plain_cells and len(error.text.split()) == len(dialect.rows[0])):
                raise
            # Far down the file, someone typed a space for a tab.
            columns, numbers = _parse(file, replace(dialect, delimiter=SPACES), hints.missing)
    except UnicodeError as error:
        raise _encoding_error(file) from error
    finally:
        csv.field_size_limit(limit)
    if dialect.counts and not {len(numbers), len(numbers) - 1, len(numbers) / 2} & set(dialect.counts):
        raise UserError(
            f"{file.name}: the opening line '{dialect.title}' is no row of the table, and does not count its "
            f"{len(numbers):,} rows. Check that the file is whole, or remove the line."
        )
    table = _with_titles(file, dialect, columns, numbers, hints)
    table.delimiter, table.comments = dialect.delimiter, "".join(head[: dialect.skip])
    if dialect.title:
        table.notes.append(f"{file.name}: skipped the lines above the table, from '{dialect.title[:40]}'.")
    if file.encoding == "cp1252" and file.given_encoding is None:
        table.notes.append(f"{file.name} was read as Windows-1252. If it is not, give --data.source.encoding.")
    return table


def _head(file: File) -> list[str]:
    lines, size = [], 0
    with file.open_text() as text:
        for line in islice(text, _HEAD_LINES):
            lines.append(line.lstrip("\ufeff"))
            size += len(line)
            if size > _HEAD_CHARACTERS and len(lines) > 40:
                break
    return lines


def _with_titles(file: File, dialect: Dialect, columns: list[pa.ChunkedArray], numbers: Any, hints: Hints) -> Table:
    titled = has_header(dialect.rows, columns, hints)
    if titled is None:
        raise UserError(
            f"{file.name}, row {numbers[0]}: cannot tell whether '{', '.join(dialect.rows[0][:4])}' is a header "
            "or an edge. Add --data.source.header true or false, or name the columns source and target."
        )
    if titled:
        _check_single_header(file, columns, numbers)
        titles = composed(pa.array([values[0].as_py() or "" for values in columns])).to_pylist()
        titles[0] = re.sub(r"^[#%] +", "", titles[0])
        if hints.pairs and len(titles) > 1 and titles[0] == titles[1]:  # as in LDBC's Person.id|Person.id
            titles[:2] = f"{titles[0]}1", f"{titles[1]}2"
        columns, numbers = [values[1:] for values in columns], numbers[1:]
    elif len(hints.first_part or []) == len(columns):  # a file that was cut into parts has one header
        titled, titles = True, hints.first_part
    else:
        titles = ["column1", *[""] * (len(columns) - 1)]
    table = Table.build(file.name, titles, columns, lambda item: int(numbers[item]))
    if not titled:
        table.titles = []
        table.notes.append(f"{file.name} has no header, so its columns are named column1, column2 and so on.")
    return table


def _check_single_header(file: File, columns: list[pa.ChunkedArray], numbers: Any) -> None:
    """Files joined end to end keep their headers, which would pass for data."""
    named = [values for values in columns if values[0].is_valid]
    rows = np.flatnonzero(flags(pc.equal(named[0], named[0][0])))[1:]
    for values in named[1:]:
        if len(rows):
            rows = rows[flags(pc.equal(values.take(rows), values[0]))]
    if len(rows) and len(named) > 1:
        raise UserError(f"{file.name}, row {numbers[rows[0]]}: the header is repeated here. Remove the row.")


def _encoding_error(file: File) -> UserError:
    with file.open_text("replace") as text:
        place = next((f", row {row}" for row, line in enumerate(text, 1) if "\ufffd" in line), "")
    return UserError(
        f"{file.name}{place}: the text is not {file.encoding.upper()}. Save all of it as UTF-8, or give its "
        "encoding, as in --data.source.encoding cp1251 (Russian Windows) or gb18030."
    )


def _parse(file: File, dialect: Dialect, missing: list[str]) -> tuple[list[pa.ChunkedArray], Any]:
    """Clean columns with the header as their first row, and the number in the file of each row."""
    width, skip = len(dialect.rows[0]), dialect.skip
    if dialect.loose_quotes:
        with file.open_text() as text:
            lines = (line.strip("\ufeff ").rstrip(" \r\n") + "\n" for line in islice(text, skip, None))
            tidy = io.StringIO("\n" * skip)
            tidy.seek(skip)
            csv.writer(tidy).writerows(csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True))
        tidied = File(file.name, pa.py_buffer(tidy.getvalue().encode()))
        columns, dropped = _cells(tidied, ",", dialect, width, missing)
    elif dialect.delimiter in (SPACES, COLONS):
        columns, dropped = _cells(file, _WHOLE_LINES, dialect, 1, missing)
    else:
        columns, dropped = _cells(file, dialect.delimiter, dialect, width, missing)

    numbers: Any = range(skip + 1, skip + 1 + len(columns[0]) + len(dropped))
    if dropped:
        numbers = np.delete(np.arange(numbers.start, numbers.stop), np.array(dropped) - numbers.start)
    untidy = [place for place, values in enumerate(columns) if not _is_plain(values)]
    if any(_has_line_break(columns[place]) for place in untidy):
        _check_quotes(file, dialect)
    for place in untidy:
        columns[place] = unguard(trimmed(columns[place]))

    keep = np.ones(len(numbers), bool)
    if all(values.null_count for values in columns):
        keep = np.logical_or.reduce([flags(values.is_valid()) for values in columns])
    if dialect.delimiter == SPACES or dialect.commented:  # elsewhere a full row that starts with "# " is data
        marked = np.flatnonzero(flags(pc.less(columns[0], "&")) | flags(pc.starts_with(columns[0], "`")))
        marked = marked[marked > 0]
        keep[marked] &= ~flags(pc.match_substring_regex(columns[0].take(marked), "^" + COMMENT))
    if not keep.all():
        columns, numbers = [values.filter(keep) for values in columns], np.asarray(numbers)[keep]
    if dialect.delimiter in (SPACES, COLONS) and not dialect.loose_quotes:
        spaced = dialect.delimiter == SPACES
        words = pc.ascii_split_whitespace(columns[0]) if spaced else pc.split_pattern(columns[0], COLONS)
        widths = pc.list_value_length(words).to_numpy()
        if (widths != width).any():
            row = int((widths != width).argmax())
            raise _Ragged(file, numbers[row], widths[row], width, columns[0][row].as_py())
        columns = [blanked(pc.list_element(words, place), ["", *missing]) for place in range(width)]
    return columns, numbers


def _cells(
    file: File, delimiter: str, dialect: Dialect, width: int, missing: list[str]
) -> tuple[list[pa.ChunkedArray], list[int]]:
    """The raw columns, and the numbers of the rows left out as comments or white space."""
    import pyarrow.csv

    dropped, ragged, skip = [], [], dialect.skip
    comment = f"#|{COMMENT}" if dialect.commented else COMMENT

    def misfit(row: Any) -> str:
        if row.text.strip(" \t,;\0\x1a") and not re.match(comment, row.text):
            ragged.append(row)
            return "error"
        dropped.append(row.number)
        return "skip"

    names = [str(place) for place in range(width)]
    # Arrow passes plain UTF-8 through unchecked, and then cannot hand `misfit` a row that is not.
    encoding = "utf-8-sig" if file.encoding == "utf-8" else file.encoding
    try:
        table = pyarrow.csv.read_csv(
            file.open(),
            # Arrow numbers the rows only when it reads on one thread.
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=1 << 23, skip_rows=skip, column_names=names, encoding=encoding
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=misfit
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=["", *missing], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid as error:
        if ragged:
            raise _Ragged(file, ragged[0].number, ragged[0].actual_columns, width, ragged[0].text) from error
        raise
    return table.columns, dropped


def _bytes(values: pa.ChunkedArray) -> Iterator[np.ndarray]:
    return (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in values.chunks)


def _is_plain(values: pa.ChunkedArray) -> bool:
    """Whether the text is ASCII with no spaces or quotes, and so needs no cleaning. Other bytes are negative."""
    return all(raw.min(initial=127) > ord("'") for raw in _bytes(values))


def _has_line_break(values: pa.ChunkedArray) -> bool:
    return any((raw == ord("\n")).any() or (raw == ord("\r")).any() for raw in _bytes(values))


def _check_quotes(file: File, dialect: Dialect) -> None:
    """Arrow lets a stray quote swallow the rows below it, where the standard library's parser objects."""
    last: deque[tuple[int, list[str]]] = deque([(dialect.skip, [])], maxlen=1)
    with file.open_text() as text:
        lines = (line.lstrip("\ufeff") for line in islice(text, dialect.skip, None))
        rows = csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=True, strict=True)
        try:
            last.extend(enumerate(rows, dialect.skip + 1))
        except csv.Error as error:
            raise UserError(
                f'{file.name}, row {last[0][0] + 1}: a quote (") opens here and does not close at the end of its '
                f"cell ({error}). Remove it, or double it inside a quoted cell."
            ) from error
