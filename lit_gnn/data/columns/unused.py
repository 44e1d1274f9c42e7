"""A column that gives no features, kept so that `inspect` can say why."""

from dataclasses import dataclass

import numpy as np

from lit_gnn.data.columns.base import ColumnEncoder, Matrix
from lit_gnn.data.graph import Column


@dataclass
class Unused(ColumnEncoder):
    type = "unused"
    reason: str

    @classmethod
    def fit(cls, column: Column, whole: Column) -> "Unused":
        return cls(column.name, 0.0, "it is empty")

    def transform(self, column: Column) -> Matrix:
        return np.zeros((len(column.values), 0), np.float32)

    def feature_names(self) -> list[str]:
        return []
