"""What every column type provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, TypeAlias

import numpy as np
import scipy.sparse as sp

from lit_gnn.data.graph import Column

Matrix: TypeAlias = np.ndarray | sp.csr_array  # float32 [rows, features]
State = dict[str, Any]


class Useless(Exception):
    """Raised by `fit` for a column that can teach nothing. The message says why."""


@dataclass
class ColumnEncoder(ABC):
    """A fitted encoder of one column. Its fields are all that it has learnt, and hold plain data only."""

    type: ClassVar[str]
    name: str
    filled: float  # the mean number of features in a row that are not zero

    @classmethod
    @abstractmethod
    def fit(cls, column: Column, whole: Column) -> "ColumnEncoder":
        """Learns from `column`, which holds training rows. `whole` has all rows, and may only settle a spelling."""

    @abstractmethod
    def transform(self, column: Column) -> Matrix: ...

    @abstractmethod
    def feature_names(self) -> list[str]: ...

    @property
    def width(self) -> int:
        return len(self.feature_names())

    def change(self, x: Matrix) -> str | None:
        """How a later column differs from training's, if it does. `x` encodes some of its rows that are not blank."""
        return None

    def state(self) -> State:
        return {"type": self.type} | {field.name: getattr(self, field.name) for field in fields(self)}
