"""What RDKit knows of molecules: their atoms, bonds, descriptors and scaffolds. Importing this needs RDKit."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from rdkit import Chem, rdBase
from rdkit.Chem import Descriptors
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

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


@dataclass
class Chemistry:
    """Many molecules side by side. One that does not parse has no atoms, and blank descriptors."""

    canonical: list[str | None]  # one spelling for each molecule; None where it does not parse
    scaffolds: list[str]
    atom_counts: np.ndarray  # [molecules]
    bond_ends: np.ndarray  # [2, bonds] atoms, numbered through all molecules
    atoms: pa.Table  # categories, as text
    bonds: pa.Table
    descriptors: np.ndarray  # [molecules, DESCRIPTORS]


def parse(smiles: Iterable[str | None]) -> Chemistry:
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
        np.array(atom_counts, np.int64),
        np.array(ends, np.int64).reshape(-1, 2).T.copy(),
        _categories(atoms, list(ATOM_FEATURES)),
        _categories(bonds, list(BOND_FEATURES)),
        np.array(descriptors, np.float32),
    )


def _describe(molecule: Chem.Mol) -> np.ndarray:
    if not molecule.GetNumAtoms():
        return np.full(len(DESCRIPTORS), np.nan)
    values = np.array([compute(molecule) for compute in DESCRIPTORS.values()], np.float64)
    return np.where(np.isfinite(values), values, np.nan)  # a metal has no partial charge, for one


def _categories(rows: list[tuple[Any, ...]], names: list[str]) -> pa.Table:
    """Few rows differ, so only those are turned into text."""
    distinct: dict[tuple[Any, ...], int] = {}
    places = np.array([distinct.setdefault(row, len(distinct)) for row in rows], np.int64)
    columns = [pa.array([str(row[place]) for row in distinct], pa.string()) for place in range(len(names))]
    return pa.table(columns, names).take(places)
