"""Molecules from a table of SMILES."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from lit_gnn.data.graph import NODES, Column, Compounds, Graph, Items, NodeType, Source
from lit_gnn.data.keys import Texts, text_keys
from lit_gnn.data.tables.cells import as_text
from lit_gnn.data.tables.reading import TableLike, files_of, read_table
from lit_gnn.data.tables.special import check_thousands, declare_types, read_split
from lit_gnn.data.tables.table import Table
from lit_gnn.errors import UserError, suggest
from lit_gnn.sparse import places_in_runs

NAMED_FAILURES = 5


class Molecules(Source):
    """A table with a molecule in each row. Atoms are nodes and bonds are edges.

    Args:
        path: A table file, or a pandas DataFrame.
        smiles: The column that holds the molecules.
        columns: Other columns that are inputs, such as a temperature. Unless set, the structure alone is.
        types: Column types by name, where the inferred one is not wanted, as for Tables.
        encoding: The encoding of a text file that is not UTF-8, such as cp1252.
    """

    def __init__(
        self,
        path: TableLike | None = None,
        smiles: str = "smiles",
        columns: list[str] | None = None,
        types: dict[str, str] | None = None,
        encoding: str | None = None,
    ) -> None:
        self.path, self.smiles, self.columns, self.types, self.encoding = path, smiles, columns, types, encoding

    def files(self) -> list[Path]:
        return files_of(self.path)

    def read(self) -> Graph:
        if self.path is None:
            raise UserError("There is no table of molecules. Give one with --data.source.path.")
        try:
            from lit_gnn.data.sources import chemistry
        except ModuleNotFoundError as error:
            raise UserError("Molecules need RDKit. Install it with: pip install rdkit") from error
        table = read_table(self.path, self.encoding, header=True, names=[self.smiles])
        declare_types([table], self.types)
        check_thousands(table)
        smiles = _column(table, self.smiles, "smiles")
        items = self._items(table, smiles)
        written = as_text(smiles).to_pylist()
        found = chemistry.parse(written)
        parsed = found.atom_counts > 0
        if not parsed.any():
            raise UserError(f"{table.name}: column '{smiles.name}' holds no SMILES that RDKit can read.")
        molecule_of_atom = torch.repeat_interleave(found.atom_counts)
        # By canonical SMILES, so that a molecule's rows share a part however each spells it.
        names = [canonical or text or "" for canonical, text in zip(found.canonical, written, strict=True)]
        return Graph(
            pa.array(places_in_runs(molecule_of_atom).numpy()).cast(pa.string()),
            found.bond_ends,
            types=[NodeType(NODES, len(molecule_of_atom), _categories(found.atoms.table(), "atom"))],
            edges=_categories(found.bonds.table(), "bond"),
            graphs=items,
            graph_ids=pa.array(names),
            graph_index=molecule_of_atom,
            compounds=Compounds(
                Texts.of(pa.array([text or "" for text in written])),
                parsed,
                text_keys(pa.array(found.scaffolds)),
                found.descriptors,
                list(chemistry.DESCRIPTORS),
            ),
            roles={smiles.name: "the molecule"},
            notes=table.notes + _failures(smiles, written, np.flatnonzero(~parsed.numpy()).tolist()),
        )

    def _items(self, table: Table, smiles: Column) -> Items:
        inputs = {column.name: column for column in (_column(table, name, "columns") for name in self.columns or [])}
        split = table.find("split")
        taken = {smiles.name, *inputs, *([split.name] if split else [])}
        items = Items(inputs, spare={name: column for name, column in table.columns.items() if name not in taken})
        items.split = torch.from_numpy(read_split(split)) if split else None
        return items


def _column(table: Table, name: str, option: str) -> Column:
    if column := table.find(name):
        return column
    hint = suggest(name, table.columns)
    raise UserError(f"--data.source.{option}: there is no column '{name}' in {table.name}. {hint}")


def _categories(table: pa.Table, what: str) -> Items:
    locate = f"the molecules, {what} {{}}".format
    return Items({name: Column(name, table[name], locate, "category") for name in table.column_names})


def _failures(column: Column, written: list[str | None], rows: list[int]) -> list[str]:
    if not rows:
        return []
    named = "; ".join(f"{column.locate(row)}: '{(written[row] or '')[:60]}'" for row in rows[:NAMED_FAILURES])
    more = f"; and {len(rows) - NAMED_FAILURES:,} more" if len(rows) > NAMED_FAILURES else ""
    return [f"{len(rows):,} SMILES do not parse. They are left out, and predicted as blank rows. {named}{more}."]
