"""Times that the user gives, on the graph's clock; and the times that edges take from their ends."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from lit_gnn.data.graph import Column, Graph
from lit_gnn.data.prepared import Layout
from lit_gnn.data.tables.cells import flags, probe, reject
from lit_gnn.data.tables.dates import looks_dated
from lit_gnn.data.tables.moments import FIRST_YEAR, LAST_YEAR, read_moments
from lit_gnn.errors import UserError

SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
UNIX_SECONDS = 3e8, 1e10  # from 1979 to 2286: a clock of plain numbers in this range counts seconds
PLAIN_NUMBERS = "the data's times are plain numbers. Give a number in the same unit."


@dataclass(frozen=True)
class Clock:
    """What a graph's times count: seconds since 1970 if they were dates, and else the data's own numbers."""

    dated: bool
    typical: float  # about the median time; NaN where there is none

    @staticmethod
    def of(data: Graph | Layout) -> "Clock":
        of_nodes = [one.items.time for one in data.types] if isinstance(data, Graph) else [data.node_time]
        some = [times[:: len(times) // 100_000 + 1] for times in (data.edges.time, *of_nodes) if times is not None]
        sample = torch.cat([torch.zeros(0), *some])
        return Clock(data.dated, float(sample[sample.isfinite()].median()))

    @property
    def counts_seconds(self) -> bool:
        return self.dated or UNIX_SECONDS[0] < self.typical < UNIX_SECONDS[1]

    def span(self, span: str | float, flag: str) -> float:
        """A length of time, such as 7d."""
        match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) ?(s|min|h|d|w)?", str(span).strip().lower())
        if match is None:
            raise UserError(
                f"{flag} {span} is not a length of time. Write it like 30min, 12h, 7d or 2w, or as a number."
            )
        number, unit = float(match[1]), match[2]
        if unit and not self.counts_seconds:
            raise UserError(f"{flag} {span}: {PLAIN_NUMBERS}")
        if not unit and number and self.dated:
            raise UserError(f"{flag} {span}: the data's times are dates, so it needs a unit, as in {number:g}d.")
        return number * SECONDS.get(unit, 1)

    def horizon(self, horizon: str | float | None) -> float:
        if not (length := self.span(str(horizon), "--data.horizon")):
            raise UserError("--data.horizon must be longer than 0.")
        return length

    def times(self, column: Column) -> np.ndarray:
        """Dates or numbers, with NaN at gaps. A date has a place among dates, Unix seconds and years only."""
        holds_dates = looks_dated(probe(column))
        if holds_dates and not self._places_dates:
            reject(column, flags(column.values.is_valid()), f"is a date, and {PLAIN_NUMBERS}")
        return read_moments(column, self.dated or (holds_dates and self.counts_seconds))

    @property
    def _places_dates(self) -> bool:
        return self.counts_seconds or FIRST_YEAR <= self.typical < LAST_YEAR or np.isnan(self.typical)

    def moment(self, moment: Any, flag: str) -> float:
        """One of `times`, from an option."""
        column = Column(flag, pa.chunked_array([[str(moment).strip()]]), lambda _: "The options")
        if looks_dated(column) and not self._places_dates:
            raise UserError(f"{flag} {moment}: {PLAIN_NUMBERS}")
        with suppress(UserError):
            if np.isfinite(time := float(self.times(column)[0])):
                return time
        example = "2024-01-31" if self.dated else f"{self.typical:.15g}"
        raise UserError(f"{flag} {moment} is not a time. Write it like {example}.")


def with_times(layout: Layout) -> Layout:
    """An edge exists once it and both of its ends do. What has no time has always existed."""
    edges, node_time = layout.edges, layout.node_time
    time = torch.full((layout.num_edges,), -torch.inf, dtype=torch.float64) if edges.time is None else edges.time
    if node_time is not None:
        node_time = node_time.masked_fill(node_time.isnan(), -torch.inf)
        time = time.maximum(node_time[edges.index[0]]).maximum(node_time[edges.index[1]])
    own_time = time if edges.time is None else edges.time
    return replace(layout, edges=replace(edges, time=time, own_time=own_time), node_time=node_time)
