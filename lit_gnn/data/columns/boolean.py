"""Yes and no, as 1 and 0."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_gnn.data.columns.number import Number
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.numbers import read_booleans


@dataclass
class Boolean(Number):
    type = "boolean"

    @staticmethod
    def read(column: Column, spelling: str | None) -> tuple[np.ndarray, str | None]:
        return read_booleans(column, spelling), spelling

    @classmethod
    def learn(cls, ordered: np.ndarray) -> tuple[dict[str, Any], float]:
        unscaled = {"cycles": [], "center": 0.0, "spread": 1.0, "squash": False, "mean": 0.0, "deviation": 1.0}
        return unscaled, np.count_nonzero(ordered) / len(ordered)
