"""Numbers, brought to about unit scale whatever their skew and outliers."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lit_gnn.data.columns.base import ColumnEncoder, Matrix, Useless
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.numbers import read_numbers
from lit_gnn.errors import UserError

LIMIT = 8.0  # no scaled value lies further from zero
FAR = 4.0  # a later column's median at this many deviations is a change


@dataclass
class Number(ColumnEncoder):
    """One scaled feature, and one more that marks gaps if training had any."""

    type = "number"
    spelling: str | None  # the decimal mark, or the order of day and month
    gaps: bool
    cycles: list[str]  # a date's periods, each of which adds a sine and a cosine
    center: float
    spread: float
    squash: bool  # heavy tails get an asinh: linear near the median, a log beyond
    mean: float
    deviation: float

    @staticmethod
    def read(column: Column, spelling: str | None) -> tuple[np.ndarray, str | None]:
        """float64 with NaN at gaps, and the spelling that the values show."""
        return read_numbers(column, spelling)

    @classmethod
    def fit(cls, column: Column, whole: Column) -> "Number":
        try:
            values, spelling = cls.read(column, None)
        except UserError:  # other rows may show whether 01/02/2024 starts with the day; if not, this raises too
            values, spelling = cls.read(column, cls.read(whole, None)[1])
        known, gaps = np.sort(values[np.isfinite(values)]), bool(np.isnan(values).any())
        if not len(known):
            raise Useless("it is empty")
        if known[0] == known[-1] and not gaps:
            raise Useless("it is constant")
        learnt, nonzero = cls.learn(known)
        share = len(known) / len(values)
        return cls(column.name, float(share * nonzero + 1 - share), spelling, gaps, **learnt)

    @classmethod
    def learn(cls, ordered: np.ndarray) -> tuple[dict[str, Any], float]:
        """The fields that depend on the sorted finite values, and the mean number of features that are not zero."""
        quartiles = (np.array([0, 0.25, 0.5, 0.75, 1]) * (len(ordered) - 1)).astype(int)
        low, lower, median, upper, high = ordered[quartiles]
        density = np.count_nonzero(ordered) / len(ordered)
        sparse, spread = density < 0.5, upper - lower
        if sparse or spread == 0:
            away = np.abs(ordered[ordered != median] - median)
            spread = np.median(away) if len(away) else 1.0
        center = 0.0 if sparse else median
        squash = bool(max(high - center, center - low) > 5 * spread)
        shifted = (ordered - center) / spread
        shaped = np.arcsinh(shifted) if squash else shifted
        # Zeros stay zero in a column that is mostly zeros, which keeps it sparse.
        mean, deviation = (0.0, 1.0) if sparse else (shaped.mean(), shaped.std() or 1.0)
        if not squash:
            center, spread, mean, deviation = center + mean * spread, spread * deviation, 0.0, 1.0
        scale = {"center": float(center), "spread": float(spread), "mean": float(mean), "deviation": float(deviation)}
        return {"cycles": [], "squash": squash, **scale}, density if sparse else 1.0

    def parse(self, column: Column) -> np.ndarray | pa.ChunkedArray:
        """The values for `fill`. Typed numbers are not copied."""
        if pa.types.is_floating(column.values.type) or pa.types.is_integer(column.values.type):
            return column.values
        return self.read(column, self.spelling)[0]

    def fill(self, values: np.ndarray, out: np.ndarray) -> None:
        """Writes the features into `out` [features, rows]. `hold` must follow."""
        scaled = (values - self.center) / self.spread
        out[0] = (np.arcsinh(scaled) - self.mean) / self.deviation if self.squash else scaled
        if self.gaps:
            out[-1] = np.isnan(values)

    def transform(self, column: Column) -> Matrix:
        out = np.empty((self.width, len(column.values)), np.float32)
        with np.errstate(over="ignore", invalid="ignore"):
            self.fill(np.asarray(self.parse(column)), out)
        return hold(out).T

    def feature_names(self) -> list[str]:
        waves = [f"{self.name}: {cycle} ({wave})" for cycle in self.cycles for wave in ("sin", "cos")]
        return [self.name, *waves, *([f"{self.name} is missing"] if self.gaps else [])]

    def change(self, x: Matrix) -> str | None:
        return "lies far outside its range in training; check its unit" if np.median(abs(x[:, 0])) > FAR else None


def hold(features: np.ndarray) -> np.ndarray:
    """In place: outliers are cut at the limit, and gaps become zeros."""
    np.clip(features, -LIMIT, LIMIT, out=features)
    np.copyto(features, 0, where=np.isnan(features))
    return features
