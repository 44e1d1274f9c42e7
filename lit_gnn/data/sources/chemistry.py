"""What RDKit knows of molecules: their atoms, bonds, descriptors and scaffolds. Importing this needs RDKit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from rdkit import Chem, rdBase
from rdkit.Chem import Descriptors
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles
from torch import Tensor

from lit_gnn.saving import cache

ATOM_FEATURES: dict[str, Callable[[Chem.Atom], Any]] = {
    "element": Chem.Atom.GetSymbol,
    "bonds": Chem.Atom.GetDegree,
    "hydrogens": Chem.Atom.GetTotalNumHs,
    "charge": Chem.Atom.GetFormalCharge,
    "hybridization": Chem.Atom.GetHybridization,
    "aromatic": Chem.Atom.GetIsAromatic,
    "smallest ring": lambda atom: atom.GetOwningMol().GetRingInfo().MinAtomRingSize(atom.GetIdx()),
    # R or S. RDKit's own tag, clockwise or not, changes with the order in which a SMILES lists the atoms.
    "chirality": lambda atom: atom.GetProp("_CIPCode") if atom.HasProp("_CIPCode") else "none",
}
BOND_FEATURES: dict[str, Callable[[Chem.Bond], Any]] = {
    "bond": Chem.Bond.GetBondType,
    "conjugated": Chem.Bond.GetIsConjugated,
    "in ring": Chem.Bond.IsInRing,
    "stereo": Chem.Bond.GetStereo,
}
# These take half the time of all descriptors, and some grow with the cube of a molecule's size.
SLOW_DESCRIPTORS = ("qed", "BCUT2D", "Ipc", "AvgIpc", "BertzCT", "BalabanJ", "Chi3", "Chi4", "Kappa3")
DESCRIPTORS = {name: compute for name, compute in Descriptors.descList if not name.startswith(SLOW_DESCRIPTORS)}
CACHED_FROM = 500  # molecules, which take about a second


@dataclass
class Categories:
    """The features of atoms or of bonds. Few rows differ, so only those are turned into text."""

    distinct: dict[str, list[str]]  # by feature
    places: Tensor  # [atoms or bonds] among the distinct rows

    @staticmethod
    def of(rows: list[tuple[Any, ...]], names: list[str]) -> "Categories":
        distinct: dict[tuple[Any, ...], int] = {}
        places = torch.tensor([distinct.setdefault(row, len(distinct)) for row in rows], dtype=torch.int64)
        return Categories({name: [str(row[place]) for row in distinct] for place, name in enumerate(names)}, places)

    def table(self) -> pa.Table:
        columns = {name: pa.array(texts, pa.string()) for name, texts in self.distinct.items()}
        return pa.table(columns).take(self.places.numpy())


@dataclass
class Chemistry:
    """Many molecules side by side. One that does not parse has no atoms, and blank descriptors."""

    canonical: list[str | None]  # one spelling for each molecule; None where it does not parse
    scaffolds: list[str]
    atom_counts: Tensor  # [molecules]
    bond_ends: Tensor  # [2, bonds] atoms, numbered through all molecules
    atoms: Categories
    bonds: Categories
    descriptors: Tensor  # [molecules, DESCRIPTORS]


def parse(smiles: list[str | None]) -> Chemistry:
    """A long list is parsed once, for all commands and seeds."""
    if len(smiles) < CACHED_FROM:
        return _parse(smiles)
    return cache.fetch(cache.key([], [rdBase.rdkitVersion, smiles]), lambda: _parse(smiles), [Chemistry, Categories])


def _parse(smiles: list[str | None]) -> Chemistry:
    canonical: list[str | None] = []
    atoms: list[tuple[Any, ...]] = []
    scaffolds, atom_counts, ends, bonds, descriptors = [], [], [], [], []
    with rdBase.BlockLogs():
        for text in smiles:
            molecule = Chem.MolFromSmiles(text or "") or Chem.Mol()
            count, first = molecule.GetNumAtoms(), len(atoms)
            atom_counts.append(count)
            canonical.append(Chem.MolToSmiles(molecule) if count else None)
            scaffolds.append(MurckoScaffoldSmiles(mol=molecule) if count else "")
            # By index: RDKit's iterators over atoms and bonds take several times as long.
            for atom in map(molecule.GetAtomWithIdx, range(count)):
                atoms.append(tuple([feature(atom) for feature in ATOM_FEATURES.values()]))
            for bond in map(molecule.GetBondWithIdx, range(molecule.GetNumBonds())):
                bonds.append(tuple([feature(bond) for feature in BOND_FEATURES.values()]))
                ends += [first + bond.GetBeginAtomIdx(), first + bond.GetEndAtomIdx()]
            descriptors.append(_describe(molecule))
    return Chemistry(
        canonical,
        scaffolds,
        torch.tensor(atom_counts, dtype=torch.int64),
        torch.tensor(ends, dtype=torch.int64).view(-1, 2).T.contiguous(),
        Categories.of(atoms, list(ATOM_FEATURES)),
        Categories.of(bonds, list(BOND_FEATURES)),
        torch.from_numpy(np.array(descriptors, np.float32)),
    )


def _describe(molecule: Chem.Mol) -> np.ndarray:
    if not molecule.GetNumAtoms():
        return np.full(len(DESCRIPTORS), np.nan)
    values = np.array([compute(molecule) for compute in DESCRIPTORS.values()], np.float64)
    return np.where(np.isfinite(values), values, np.nan)  # a metal has no partial charge, for one
