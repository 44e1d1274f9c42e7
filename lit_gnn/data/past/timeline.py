"""Events sorted by owner and then by time, so that "before t" is a binary search."""

from dataclasses import dataclass

import numpy as np


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The numbers of each [start, start + count), end to end."""
    return np.arange(counts.sum()) + (starts - (counts.cumsum() - counts)).repeat(counts)


def running_sums(values: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """[events, width] sums that start afresh for each owner.

    Differences of one long sum would be quicker, but their rounding would depend on other owners' later events.
    """
    import pandas as pd

    if not values.size:
        return values
    return pd.DataFrame(values, copy=False).groupby(owners, sort=False).cumsum().to_numpy()


@dataclass
class Timeline:
    """Owners are numbered from 0. A place is an event's position in the sorted order."""

    moments: np.ndarray  # the distinct times, ascending
    codes: np.ndarray  # of each place: its owner, its moment, and whether it is `joint`
    starts: np.ndarray  # each owner's first place, and then the number of events

    @staticmethod
    def of(
        owners: np.ndarray,
        times: np.ndarray,
        num_owners: int,
        ties: np.ndarray | None = None,
        joint: np.ndarray | bool = False,
    ) -> tuple["Timeline", np.ndarray]:
        """The timeline, and the event at each place.

        `ties` orders an owner's events of one moment, so that the order of rows plays no part. `joint` marks
        events that bring a new row with them, which not even an owner that arrives at that moment may see.
        """
        moments, moment = np.unique(times, return_inverse=True)
        codes = owners.astype(np.int64) * (2 * len(moments) + 1) + 2 * moment + joint
        order = codes.argsort()
        ordered = codes[order]
        if ties is not None and (ordered[1:] == ordered[:-1]).any():
            order = np.lexsort((ties, codes))
        starts = np.r_[0, np.bincount(owners, minlength=num_owners).cumsum()]
        return Timeline(moments, ordered, starts), order

    @property
    def _codes_per_owner(self) -> int:
        return 2 * len(self.moments) + 1

    def owners(self, places: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.codes[places] // self._codes_per_owner

    def times(self, places: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.moments[self.codes[places] % self._codes_per_owner // 2]

    def stops(self, owners: np.ndarray, times: np.ndarray, arriving: bool = False) -> np.ndarray:
        """The place after each owner's last event before its time. One that is `arriving` sees those at that time."""
        import pandas as pd

        place, distinct = pd.factorize(times)  # a batch's many nodes share few times, and searching is the slow part
        moment = self.moments.searchsorted(distinct) + self.moments.searchsorted(
            distinct, "right" if arriving else "left"
        )
        return self.codes.searchsorted(owners * self._codes_per_owner + moment[place])

    def earlier_counts(self) -> np.ndarray:
        """For each place, the number of its owner's events at earlier moments."""
        owners, places = self.owners(), np.arange(len(self.codes))
        moment = (self.codes + owners) // 2  # the same for a joint event and a plain one
        first_of_moment = np.maximum.accumulate(places * (np.diff(moment, prepend=-1) > 0))
        return first_of_moment - self.starts[owners]


class Totals:
    """Each owner's sums of its events' values, as of any time."""

    def __init__(self, line: Timeline, values: np.ndarray) -> None:
        """`values` is [places, width]."""
        self.line, self.width = line, values.shape[1]
        self._running = running_sums(values.astype(np.float32, copy=False), line.owners())

    @staticmethod
    def of(owners: np.ndarray, times: np.ndarray, num_owners: int, values: np.ndarray) -> "Totals":
        """Events of one moment are summed in the order of their values, so no other row changes the rounding."""
        line, order = Timeline.of(owners, times, num_owners, ties=values @ np.arange(1, values.shape[1] + 1))
        return Totals(line, values[order])

    def until(self, owners: np.ndarray, stops: np.ndarray) -> np.ndarray:
        totals, any_event = np.zeros((len(owners), self.width), np.float32), stops > self.line.starts[owners]
        totals[any_event] = self._running[stops[any_event] - 1]
        return totals

    def before(self, owners: np.ndarray, times: np.ndarray) -> np.ndarray:
        return self.until(owners, self.line.stops(owners, times))
