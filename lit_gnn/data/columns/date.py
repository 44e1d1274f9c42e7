"""Dates: the scaled time, and its phase in each period that training spans."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_gnn.data.columns.number import Number
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.dates import DAY, read_dates

PERIODS = {"time of year": 365.2425 * DAY, "day of week": 7 * DAY, "time of day": DAY}


@dataclass
class Date(Number):
    type = "date"

    @staticmethod
    def read(column: Column, spelling: str | None) -> tuple[np.ndarray, str | None]:
        return read_dates(column, spelling)

    @classmethod
    def learn(cls, ordered: np.ndarray) -> tuple[dict[str, Any], float]:
        learnt, nonzero = super().learn(ordered)
        cycles = [name for name, period in PERIODS.items() if np.ptp(ordered) >= period and np.ptp(ordered % period)]
        return learnt | {"cycles": cycles}, nonzero + 2 * len(cycles)

    def parse(self, column: Column) -> np.ndarray:
        return self.read(column, self.spelling)[0]

    def fill(self, values: np.ndarray, out: np.ndarray) -> None:
        super().fill(values, out)
        for place, cycle in enumerate(self.cycles):
            angle = values % PERIODS[cycle] * (2 * np.pi / PERIODS[cycle])
            out[1 + 2 * place], out[2 + 2 * place] = np.sin(angle), np.cos(angle)
