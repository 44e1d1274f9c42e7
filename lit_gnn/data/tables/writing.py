"""Writing a table piece by piece, as CSV, TSV or Parquet."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.csv as csv

from lit_gnn.data.tables.cells import is_text
from lit_gnn.data.tables.formulas import guard
from lit_gnn.errors import UserError
from lit_gnn.saving.files import atomic

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".parquet": None}


class TableWriter:
    """A context manager: the file appears, whole, when the block ends without an error.

    `rows` counts the rows written, and `escaped` the cells that got a `'` against running as formulas.
    """

    def __init__(self, path: str | Path, inputs: Iterable[Path] = ()) -> None:
        self.path = Path(path).expanduser()
        if self.path.is_dir():
            raise UserError(f"{path} is a folder. Name a file, such as {self.path / 'predictions.csv'}.")
        if self.path.suffix.lower() not in _DELIMITERS:
            raise UserError(f"{path}: cannot tell the format. End the name in .csv, .tsv or .parquet.")
        if self.path.exists() and any(Path(one).exists() and self.path.samefile(one) for one in inputs):
            raise UserError(f"{path} is one of the inputs, and would be overwritten. Choose another name.")
        self.rows = self.escaped = 0
        self._delimiter = _DELIMITERS[self.path.suffix.lower()]
        self._stack = ExitStack()
        self._writer: Any = None

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            try:
                self._file = stack.enter_context(stack.enter_context(atomic(self.path)).open("wb"))
            except OSError as error:
                raise UserError(f"Cannot write {self.path}: {error.strerror}. Choose another place.") from error
            self._stack = stack.pop_all()
        return self

    def write(self, table: pa.Table) -> None:
        """Appends rows. Every table has the columns of the first."""
        if self._delimiter:
            table = pa.table([self._guarded(values) for values in table.columns], names=table.column_names)
        if self._writer is None:
            self._open(table.schema)
        self._writer.write_table(table.rename_columns(self._schema.names).cast(self._schema))
        self.rows += len(table)

    def __exit__(self, *failure: Any) -> None:
        if self._writer is None and failure[0] is None:
            self._open(pa.schema([]))
        self._stack.__exit__(*failure)

    def _open(self, schema: pa.Schema) -> None:
        if self._delimiter:
            names = self._guarded(pa.chunked_array([schema.names], pa.string())).to_pylist()
            schema = pa.schema(zip(names, schema.types, strict=True))
            # Arrow quotes every name, and a bare header is easier on shell tools.
            bare = bool(names) and not set("".join(names)) & set(',\t"\r\n')
            if bare:
                self._file.write(f"{self._delimiter.join(names)}\n".encode())
            options = csv.WriteOptions(include_header=not bare, delimiter=self._delimiter, batch_size=16384)
            writer = csv.CSVWriter(self._file, schema, write_options=options)
        else:
            from pyarrow.parquet import ParquetWriter

            writer = ParquetWriter(self._file, schema)
        self._schema, self._writer = schema, self._stack.enter_context(writer)

    def _guarded(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(values.type):
            values = values.cast(values.type.value_type)
        if not is_text(values):
            return values
        values, count = guard(values.cast(pa.string()))
        self.escaped += count
        return values
