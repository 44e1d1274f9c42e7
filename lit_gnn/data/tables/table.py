"""A table as read, with its columns found by name in any letter case."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from lit_gnn.data.graph import Column
from lit_gnn.errors import UserError

INDEX = "(index)"  # the unnamed first column that pandas and R save


@dataclass
class Table:
    name: str  # the file, for messages
    count: int
    columns: dict[str, Column]
    locate: Callable[[int], str]  # a row's place, for messages
    titles: list[str]  # the columns' names as the file has them; empty with no header
    delimiter: str | None = None
    comments: str = ""  # the lines above the table
    notes: list[str] = field(default_factory=list)
    id_names: list[str] = field(default_factory=list)  # the columns of ids, as the file or a checkpoint says
    # What a file of edges says of its graph; None where it is silent.
    nodes: "Table | None" = None
    directed: bool | None = None
    bipartite: bool | None = None
    unclear_direction: str | None = None  # why the user has to say

    @classmethod
    def build(
        cls, name: str, names: list[str], values: list[pa.ChunkedArray], row_number: Callable[[int], int]
    ) -> "Table":
        def locate(item: int) -> str:
            return f"{name}, row {row_number(item)}"

        columns: dict[str, Column] = {}
        for place, (title, cells) in enumerate(zip(names, values, strict=True)):
            title = title.strip()
            if not title and cells.null_count == len(cells):
                continue
            if place == 0 and title in ("", "Unnamed: 0"):
                title = INDEX
            title = title or f"column{place + 1}"
            if title in columns:
                raise UserError(f"{name} has two columns named '{title}'. Rename or remove one.")
            columns[title] = Column(title, cells, locate)
        return cls(name, len(values[0]) if values else 0, columns, locate, names)

    @property
    def titled(self) -> bool:
        return bool(self.titles)

    def find(self, *names: str | None) -> Column | None:
        """The column of the first of these names that the table has."""
        return next(filter(None, (find_column(self.columns, name) for name in names if name is not None)), None)

    def find_all(self, names: Sequence[str]) -> list[Column]:
        """All of these columns, or none."""
        found = [column for name in names if (column := self.find(name))]
        return found if len(found) == len(names) else []

    def leading(self, count: int) -> list[Column]:
        """The first columns, passing over a saved index if the table can spare it."""
        columns = list(self.columns.values())
        if len(columns) > count and columns[0].name == INDEX:
            columns = columns[1:]
        if len(columns) < count:
            raise UserError(
                f"{self.name} needs {count} column(s) of ids but has {len(columns)} to spare. Cells may be "
                "separated by commas, semicolons, tabs, bars or spaces."
            )
        return columns[:count]


def find_column(columns: dict[str, Column], name: str) -> Column | None:
    if name in columns:
        return columns[name]
    wanted = name.strip().casefold()
    return next((column for key, column in columns.items() if key.casefold() == wanted), None)
