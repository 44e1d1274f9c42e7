"""Reading tables whose columns have types already: Parquet, Feather, JSON and DataFrames."""

import io
import json
import re
import uuid
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from lit_gnn.data.tables.cells import is_numeric
from lit_gnn.data.tables.formats import File
from lit_gnn.data.tables.table import Table
from lit_gnn.errors import UserError

if TYPE_CHECKING:
    from pandas import DataFrame, Series

NamedColumns = list[tuple[str, pa.ChunkedArray]]


def read_parquet(file: File) -> Table:
    from pyarrow.parquet import ParquetFile

    # Column by column, the compressed and the decoded file are never in memory together.
    with file.open() as stream, ParquetFile(stream, pre_buffer=False) as parquet:
        schema = parquet.schema_arrow
        columns = [parquet.read([name], use_threads=False)[0] for name in schema.names]
    return typed_table(file.name, pa.Table.from_arrays(columns, schema=schema))


def read_feather(file: File) -> Table:
    from pyarrow import feather, ipc

    with file.open() as stream:
        table = feather.read_table(stream) if file.format == "Feather" else ipc.open_stream(stream).read_all()
    return typed_table(file.name, table)


def read_json(file: File) -> Table:
    """An object on each line; or one document of records, of columns, or of `nodes` and `links`."""
    import pyarrow.json

    with file.open_text() as text:
        first, more = next(filter(str.strip, text)).strip("\ufeff \t\r\n"), any(map(str.strip, text))
    in_lines = more and first.startswith("{") and first.endswith("}")
    if in_lines:
        # Arrow is many times faster than Python, but refuses NaN and a column of both numbers and text.
        with suppress(pa.ArrowInvalid), pa.transcoding_input_stream(file.open(), file.encoding, "utf-8") as stream:
            return typed_table(file.name, pyarrow.json.read_json(stream, pyarrow.json.ReadOptions(block_size=2**24)))
    try:
        content = file.read_text()
        document = json.loads("[" + re.sub(r"\}(\s*\n\s*)\{", r"},\1{", content) + "]" if in_lines else content)
        if isinstance(document, dict) and "nodes" in document and document.keys() & {"links", "edges"}:
            table = read_records(document.get("links") or document.get("edges") or [], f"{file.name} (edges)")
            nodes, by_place = document["nodes"], (source := table.find("source")) and is_numeric(source.values)
            if by_place and isinstance(nodes, list) and all(isinstance(node, dict) for node in nodes):
                nodes = [{"id": place} | node for place, node in enumerate(nodes)]  # D3 counts nodes that have no id
            table.nodes = read_records(nodes, f"{file.name} (nodes)")
            table.directed = document.get("directed")
            return table
        one_record = isinstance(document, dict) and not all(isinstance(cell, dict | list) for cell in document.values())
        return read_records([document] if one_record else document, file.name)
    except ValueError as error:
        raise UserError(f"{file.name} is not a table in JSON: {error}. Save one object for each row.") from error


def read_records(records: Any, name: str) -> Table:
    import pandas as pd

    # As objects, large whole numbers beside a gap do not turn into floats.
    frame = pd.DataFrame(records, dtype=object)
    counted = frame.index.astype(str).equals(pd.RangeIndex(len(frame)).astype(str))
    return read_frame(frame.reset_index(drop=True) if counted else frame, name)


def read_frame(frame: "DataFrame", name: str) -> Table:
    import pandas as pd

    columns = [(str(title), _from_pandas(series)) for title, series in frame.items()]
    for level, title in reversed(list(enumerate(frame.index.names))):
        index = frame.index.get_level_values(level)
        if title not in frame.columns and (title is not None or not index.equals(pd.RangeIndex(len(frame)))):
            columns.insert(0, ("" if title is None else str(title), _from_pandas(index.to_series())))
    return from_arrow(name, columns)


def sheet_widths(file: File) -> dict[str, int]:
    """The number of columns of each visible sheet that is not empty."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    book = CalamineWorkbook.from_filelike(io.BytesIO(file.open().read()))
    shown = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    widths = {name: book.get_sheet_by_name(name).width for name in shown}
    return {name: width for name, width in widths.items() if width}


def sheet_as_text(file: File, sheet: str) -> pa.Buffer:
    """A sheet has titles and empty rows as a CSV file does, so it is read as one."""
    import pandas as pd

    cells = pd.read_excel(file.open(), sheet, engine="calamine", header=None, dtype=object, na_filter=False)
    return pa.py_buffer(cells.to_csv(header=False, index=False).encode())


def typed_table(name: str, table: pa.Table) -> Table:
    """An index that pandas saved comes first, as it does in a DataFrame."""
    titles = table.column_names
    columns = list(zip(titles, table.columns, strict=True))
    for index in reversed((table.schema.pandas_metadata or {}).get("index_columns", [])):
        if isinstance(index, str) and index in titles:
            values = columns.pop([title for title, _ in columns].index(index))[1]
            columns.insert(0, ("" if index.startswith("__index_level_") else index, values))
        elif isinstance(index, dict) and index["name"] not in (None, *titles):
            counted = np.arange(index["start"], index["stop"], index["step"])  # stored as its bounds only
            if len(counted) == len(table):
                columns.insert(0, (str(index["name"]), pa.chunked_array([counted])))
    return from_arrow(name, columns)


def _from_pandas(series: "Series") -> pa.ChunkedArray:
    try:
        values = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # objects of several types, such as 7 and "a"
        values = pa.array(series.astype("string"), from_pandas=True)
    return values if isinstance(values, pa.ChunkedArray) else pa.chunked_array([values])


def from_arrow(name: str, columns: NamedColumns) -> Table:
    plain = [part for title, values in columns for part in _plain(title, values)]
    return Table.build(name, [title for title, _ in plain], [values for _, values in plain], lambda item: item + 1)


def _plain(name: str, values: pa.ChunkedArray) -> NamedColumns:
    """Reduces Arrow's many types to a few. Each field of a nested record becomes a column."""
    kind = values.type
    if pa.types.is_dictionary(kind):
        return _plain(name, values.cast(kind.value_type))
    if kind in (pa.uuid(), pa.binary(16)):
        text = [cell and str(uuid.UUID(bytes=cell)) for cell in values.cast(pa.binary(16)).to_pylist()]
        return [(name, pa.chunked_array([text], pa.string()))]
    if isinstance(kind, pa.BaseExtensionType):
        return _plain(name, values.cast(kind.storage_type))
    if pa.types.is_struct(kind):
        fields = zip(kind.names, values.flatten(), strict=True)
        return [part for field, inner in fields for part in _plain(f"{name}.{field}", inner)]
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind) or pa.types.is_null(kind):
        return [(name, values.cast(pa.string()))]
    if pa.types.is_float16(kind):
        return [(name, values.cast(pa.float32()))]
    if pa.types.is_duration(kind):
        return [(name, values.cast(pa.duration("ms"), safe=False).cast(pa.int64()))]
    return [(name, values)]
