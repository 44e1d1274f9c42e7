"""Vectors, such as embeddings. One scale serves all components, so distances between rows keep their proportions."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lit_gnn.data.columns.base import ColumnEncoder, Matrix, Useless
from lit_gnn.data.columns.number import FAR
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import as_text, contains, declare, flags, is_list, is_numeric, matches, nulled, reject
from lit_gnn.data.tables.numbers import read_booleans, without_gaps

_NUMBER = r"([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|null|none|true|false|\.\.\.)"
_LIST = rf"{_NUMBER}([\s,;|]+{_NUMBER})+"
_BRACKETS = "[]{}() \t\r\n"


@dataclass
class Vector(ColumnEncoder):
    """A feature for each component, and one more that marks blank rows if training had any."""

    type = "vector"
    gaps: bool
    center: Tensor  # [components]
    spread: float

    @classmethod
    def fit(cls, column: Column, whole: Column) -> "Vector":
        return cls(column.name, **cls.learn(read_vectors(column)))

    @staticmethod
    def learn(vectors: np.ndarray) -> dict:
        """The fields, from [rows, components] with NaN at gaps."""
        blank = np.isnan(vectors).all(1)
        known = np.nan_to_num(vectors[~blank], posinf=0, neginf=0)
        if not len(known):
            raise Useless("it is empty")
        if (known == known[0]).all() and not blank.any():
            raise Useless("it is constant")
        # Zeros stay zero where most components are, which keeps the features sparse.
        sparse = 2 * np.count_nonzero(known) < known.size
        center = np.zeros(known.shape[1], np.float32) if sparse else known.mean(0, np.float64).astype(np.float32)
        nonzero = np.count_nonzero(known) if sparse else known.size
        spread = np.sqrt(np.square(known - center).sum(dtype=np.float64) / max(nonzero, 1))
        return {
            "filled": float((nonzero + blank.sum()) / len(vectors)),
            "gaps": bool(blank.any()),
            "center": torch.from_numpy(center),
            "spread": float(spread) or 1.0,
        }

    def read(self, column: Column) -> np.ndarray:
        return read_vectors(column, len(self.center))

    def transform(self, column: Column) -> Matrix:
        vectors = self.read(column)
        x = vectors - self.center.numpy(force=True)
        x /= self.spread
        unknown = ~np.isfinite(x)
        x[unknown] = 0
        return np.column_stack([x, unknown.all(1)]) if self.gaps else x

    def feature_names(self) -> list[str]:
        components = [f"{self.name}[{place}]" for place in range(len(self.center))]
        return [*components, *([f"{self.name} is missing"] if self.gaps else [])]

    def change(self, x: Matrix) -> str | None:
        size = np.median(np.sqrt(np.square(x).sum(1) / max(self.filled, 1)))
        return "lies far outside its range in training; check how it was made" if size > FAR else None


def is_vector(column: Column) -> bool:
    """Whether the cells are lists of numbers of one length. A few others are mistakes, which reading reports."""
    bracketed = True
    if not is_list(column.values):
        text = without_gaps(column).drop_null()[:100]
        bare = pc.utf8_trim(text, _BRACKETS)
        bracketed = not bare.equals(text)
        if not contains(bare, r"[\s,;|]") or 2 * matches(bare, _LIST).sum() <= len(text):
            return False
        column = replace(column, values=text.filter(matches(bare, _LIST)))
    elif not (is_numeric(inner := pc.list_flatten(column.values)) or pa.types.is_boolean(inner.type)):
        return False
    lists = _as_lists(column).drop_null()
    lengths = pc.list_value_length(lists).to_numpy()
    lengths, members = lengths[lengths > 0], as_text(replace(column, values=pc.list_flatten(lists)[:10_000]))
    if not len(lengths):
        return False
    alike = np.mean(lengths == np.median(lengths))
    if pc.any(pc.match_substring(members, ".")).as_py():
        return alike > 0.5
    # Bare whole numbers, as in 3|14|15, are tokens unless a row repeats one.
    repeats = any(len(set(row)) < len(row) for row in lists[:20].to_pylist())
    return lengths[0] > 1 and (alike == 1 and (bracketed or repeats) or alike > 0.95 and repeats)


def read_vectors(column: Column, length: int | None = None) -> np.ndarray:
    """float32 [rows, length], NaN in blank rows. Unless given, the length is the usual one."""
    lists = _as_lists(column)
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    present = lengths > 0
    if length is None:
        length = int(np.bincount(lengths[present], minlength=1).argmax())
    way_out = f"Correct it or, if the column holds lists of labels, add {declare(column, 'tokens')}."
    reject(column, present & (lengths != length), f"does not have {length} numbers, as the other rows do. {way_out}")
    rows, members = np.flatnonzero(present), pc.list_flatten(lists)
    if not is_numeric(members) and not pa.types.is_boolean(members.type):
        cut = np.zeros(len(lists), bool)
        cut[rows] = flags(pc.equal(members, "...")).reshape(len(rows), length).any(1)
        reject(column, cut, "was cut short with ... when it was saved. Save lists, not arrays, or use Parquet.")
    if members.type != pa.float32():
        members = read_booleans(Column(column.name, members, lambda item: column.locate(int(rows[item // length]))))
    with np.errstate(over="ignore"):
        known = np.asarray(members, np.float32).reshape(len(rows), length)
    if present.all():
        return known
    vectors = np.full((len(lists), length), np.nan, np.float32)
    vectors[rows] = known
    return vectors


def _as_lists(column: Column) -> pa.ChunkedArray:
    """Text as Python, NumPy, JSON and Postgres write lists, or with no brackets."""
    if is_list(column.values):
        return column.values
    text = without_gaps(column)
    for mark in ",;|":
        text = pc.replace_substring(text, mark, " ")
    text = pc.utf8_trim(text, _BRACKETS)
    return pc.ascii_split_whitespace(nulled(text, pc.equal(text, "")))
