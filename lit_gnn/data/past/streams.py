"""Streams of rows or labels along the links, and their sums over trailing windows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lit_gnn.data.past.amounts import DATE_MARK
from lit_gnn.data.past.timeline import Timeline, ranges, running_sums

WINDOWS = 4
HOUR, DAY = 3600, 86400
ROUND_SPANS = [1, 10, 60, 600, HOUR, 6 * HOUR, *(DAY * days for days in (1, 7, 30, 91, 366, 1096, 3653))]
ROUND_NUMBERS = [first * 10.0**power for power in range(-9, 18) for first in (1, 3)]
CELLS_AT_ONCE = 2**24
# The column that it comes from, its name, and its value for each asked owner.
Feature = tuple[str, str, np.ndarray]


@dataclass
class Values:
    """Some number columns of a stream's events."""

    names: list[str]
    table: np.ndarray  # [rows, names], NaN at gaps
    rows: np.ndarray  # each place's row, or -1


@dataclass(eq=False)
class Stream:
    """Events that belong to the nodes of one type."""

    name: str
    owner_type: int
    first_owner: int
    make: Callable[[], tuple[Timeline, list[Values]]]
    single: bool = False  # an owner has one event, such as the row that a foreign key names

    @property
    def key(self) -> str:
        """Two types may each have a stream of one name."""
        return f"{self.owner_type}: {self.name}"

    @cached_property
    def events(self) -> tuple[Timeline, list[Values]]:
        return self.make()

    def usual_gap(self, until: float) -> float | None:
        """The median time between one owner's events, from those up to `until`."""
        line = self.events[0]
        times, owners = line.times(), line.owners()
        counted = np.isfinite(times) & (times <= until)
        gaps = np.diff(times[counted])[np.diff(owners[counted]) == 0]
        return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else None

    def features(
        self,
        nodes: np.ndarray,
        times: np.ndarray,
        windows: dict[str, float],
        own: dict[str, np.ndarray] | None,
        arriving: bool,
    ) -> Iterator[Feature]:
        """`own` holds the item's own numbers, to compare with the means. With None, only counts and means are given."""
        (line, values), owners = self.events, nodes - self.first_owner
        stops = line.stops(owners, times, arriving)
        any_event, last = stops > line.starts[owners], np.maximum(stops - 1, 0)
        starts = {"in all": line.starts[owners]} | {
            name: line.stops(owners, times - span) for name, span in windows.items()
        }
        if not len(line.codes):  # so that `last` can be looked up
            line, values = _one_blank_event(values)
        yield self.name, "time since the last", np.where(any_event, times - line.times(last), np.nan)
        if self.single or own is not None:
            for some in values:
                latest = _rows_of(some.table, np.where(any_event, some.rows[last], -1))
                for name, column in zip(some.names, latest.T, strict=True):
                    yield as_age(name, "last", column, times)
        if self.single:
            return
        first = np.minimum(starts["in all"], last)
        yield self.name, "time since the first", np.where(any_event, times - line.times(first), np.nan)
        for window, start in starts.items():
            yield self.name, f"count {window}", stops - start
        for name, sums, counts in self._sums(owners, list(starts.values()), stops):
            means = sums / np.where(counts > 0, counts, np.nan)
            for window, total, mean in zip(starts, sums, means, strict=True):
                yield as_age(name, f"mean {window}", mean, times)
                if name.endswith(DATE_MARK):
                    continue
                if own is not None:
                    yield name, f"sum {window}", total
                if own is not None and name in own:
                    yield name, f"its own over the mean {window}", own[name] / np.where(mean != 0, mean, np.nan)

    def _sums(
        self, owners: np.ndarray, starts: list[np.ndarray], stops: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each column's [windows, owners] sums and counts of values. Only the asked owners' events are read."""
        line, values = self.events
        distinct, inverse = np.unique(owners, return_inverse=True)
        first, sizes = line.starts[distinct], line.starts[distinct + 1] - line.starts[distinct]
        places, owner = ranges(first, sizes), np.arange(len(distinct)).repeat(sizes)
        # Row 0 of the running sums is zero, for an owner with no event before a bound.
        shift = (sizes.cumsum() - sizes - first)[inverse]
        lower, upper = (np.where(bound > first[inverse], bound + shift, 0) for bound in (np.stack(starts), stops))
        step = max(CELLS_AT_ONCE // max(len(places), 1), 1)
        for some in values:
            for left in range(0, len(some.names), step):
                cells = _rows_of(some.table[:, left : left + step], some.rows[places]).astype(np.float64)
                known = np.isfinite(cells)
                running = running_sums(np.where(known, cells, 0.0), owner)
                for name, sums, present in zip(some.names[left:], running.T, known.T, strict=False):
                    sums, counts = np.r_[0, sums], np.r_[0, present.cumsum()]
                    yield name, sums[upper] - sums[lower], counts[stops + shift] - counts[np.stack(starts) + shift]


def as_age(column: str, name: str, values: np.ndarray, times: np.ndarray) -> Feature:
    """A date becomes the days since then, as later items have dates that training never met."""
    if column.endswith(DATE_MARK):
        return column.removesuffix(DATE_MARK), f"days since, {name}", times / DAY - values
    return column, name, values


def _rows_of(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    found = np.full((len(rows), table.shape[1]), np.nan, np.float32)
    found[rows >= 0] = table[rows[rows >= 0]]
    return found


def _one_blank_event(values: list[Values]) -> tuple[Timeline, list[Values]]:
    line = Timeline.of(np.zeros(1, np.int64), np.zeros(1), 1)[0]
    return line, [Values(some.names, some.table, np.full(1, -1)) for some in values]


def windows_for(gap: float | None, dated: bool) -> dict[str, float]:
    """By name. The shortest is about the usual `gap` between events, so they serve minutes and years alike."""
    spans = [span for span in (ROUND_SPANS if dated else ROUND_NUMBERS) if gap and span >= 0.8 * gap][:WINDOWS]
    return {f"in the last {_in_units(span) if dated else format(span, 'g')}": float(span) for span in spans}


def _in_units(seconds: float) -> str:
    unit, name = next(pair for pair in ((DAY, "d"), (HOUR, "h"), (60, "min"), (1, "s")) if seconds >= pair[0])
    return f"{seconds // unit}{name}"
