"""What categories, tokens and words share: a feature for each value that training saw often enough."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.columns.base import ColumnEncoder, Matrix
from lit_gnn.data.tables.cells import loose_positions

_FEW = 200  # up to so many values are looked up one by one, as Arrow would first hash the whole vocabulary


@dataclass
class Vocabulary(ColumnEncoder):
    joint: ClassVar[str] = ": "
    values: list[str]

    @property
    def width(self) -> int:
        return len(self.values)

    def feature_names(self) -> list[str]:
        return [self.name + self.joint + value for value in self.values]

    def places(self, text: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """Each value's feature, or -1. One that training never saw may match in another letter case."""
        if len(text) > _FEW:
            return loose_positions(text, self.values)
        exact, lower = self._lookups
        spellings = zip(text.to_pylist(), pc.utf8_lower(text).to_pylist(), strict=True)
        return np.array([exact.get(value, lower.get(small, -1)) for value, small in spellings], np.int32)

    @cached_property
    def _lookups(self) -> tuple[dict[str, int], dict[str, int]]:
        lower = pc.utf8_lower(pa.array(self.values, pa.string())).to_pylist()
        first_of_each = {value: place for place, value in reversed(list(enumerate(lower)))}
        return {value: place for place, value in enumerate(self.values)}, first_of_each

    def change(self, x: Matrix) -> str | None:
        known = np.mean(x.sum(1) > 0)
        return "holds mostly values that training never saw" if known < min(self.filled, 1) / 3 else None


def most_common(names: pa.Array, counts: np.ndarray, limit: int, least: int) -> np.ndarray:
    """The places of the names to keep, in alphabetical order, so that row order plays no part."""
    order = pc.sort_indices(names).to_numpy().astype(np.int64)
    order = order[counts[order] >= least]
    return order[np.sort(np.argsort(-counts[order], kind="stable")[:limit])]
