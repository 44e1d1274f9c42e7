"""Parts in the order of time, with a gap wherever a label would only be known once the next part has begun."""

from itertools import pairwise

import torch
from torch import Tensor

from lit_gnn.data.graph import TEST, TRAIN, VAL
from lit_gnn.data.past.clock import Clock
from lit_gnn.data.prepared import Layout
from lit_gnn.data.problems.splitting import splits
from lit_gnn.data.problems.splitting.splits import Parts, Split
from lit_gnn.errors import UserError


def by_time(
    split: Split, usual: tuple[float, float], time: Tensor, counted: Tensor, delay: float, layout: Layout
) -> Tensor:
    val_from, test_from = (
        None if (date := getattr(split, name)) is None else Clock.of(layout).moment(date, f"--data.split.{name}")
        for name in ("val_from", "test_from")
    )
    if val_from is not None and test_from is not None and val_from >= test_from:
        raise UserError("--data.split.val_from must come before .test_from.")
    if val_from is not None and test_from is None:  # the later items are shared out in the usual proportion
        val, test = split.shares(usual)
        later = counted & (time >= val_from)
        test_from = splits.latest_share(time[later], test / (val + test) * int(later.sum()))
    return splits.by_time(time, counted, *split.shares(usual), delay, val_from, test_from)


def in_order(parts: Parts, time: Tensor) -> bool:
    """Whether each part's scored items all come before the next part's."""
    times = [time[(parts.part == code) & parts.scored] for code in (TRAIN, VAL, TEST)]
    return all(earlier.max() <= later.min() for earlier, later in pairwise(one for one in times if len(one)))


def known_too_late(parts: Parts, time: Tensor, delay: float) -> Tensor:
    """The scored items whose label is not yet known when a later part begins."""
    late = torch.zeros_like(parts.scored)
    for code in (TRAIN, VAL):
        if len(later := time[(parts.part > code) & parts.scored]):
            late |= (parts.part == code) & parts.scored & (time + delay > later.min())
    return late


def last_moment(parts: Parts, code: int) -> float:
    """The time of the last item that this part, or an earlier one, scores."""
    assert parts.time is not None
    times = parts.time[(parts.part >= TRAIN) & (parts.part <= code) & parts.scored]
    return float(times.max()) if len(times) else -torch.inf
