"""Times that the user types, and the times that edges take from their ends."""

import re
from dataclasses import replace

import pyarrow as pa
import torch

from lit_gnn.data.graph import Column
from lit_gnn.data.prepared import Layout
from lit_gnn.data.tables.dates import looks_dated, read_dates
from lit_gnn.errors import UserError

SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
UNIX_SECONDS = 3e8, 1e10  # from 1979 to 2286: a clock of plain numbers in this range counts seconds


def counts_seconds(layout: Layout) -> bool:
    assert layout.edges.time is not None
    times = layout.edges.time[layout.edges.time.isfinite()]
    return layout.dated or (len(times) > 0 and UNIX_SECONDS[0] < float(times.median()) < UNIX_SECONDS[1])


def read_span(span: str | float, layout: Layout, flag: str) -> float:
    """A length of time, such as 7d, on the graph's clock."""
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) ?(s|min|h|d|w)?", str(span).strip().lower())
    if match is None:
        raise UserError(f"{flag} {span} is not a length of time. Write it like 30min, 12h, 7d or 2w, or as a number.")
    number, unit = float(match[1]), match[2]
    if unit and not counts_seconds(layout):
        raise UserError(f"{flag} {span}: the data's times are plain numbers. Give a number in the same unit.")
    if not unit and number and layout.dated:
        raise UserError(f"{flag} {span}: the data's times are dates, so it needs a unit, as in {number:g}d.")
    return number * SECONDS.get(unit, 1)


def read_moment(moment: str | float, layout: Layout, flag: str) -> float:
    """A date or a number, on the graph's clock."""
    column = Column(flag, pa.chunked_array([[str(moment)]]), lambda _: "The options")
    if looks_dated(column):
        if not counts_seconds(layout):
            raise UserError(f"{flag} {moment}: the data's times are plain numbers. Give a number in the same unit.")
        return float(read_dates(column)[0][0])
    if not layout.dated and re.fullmatch(r"-?\d+\.?\d*(e\+?\d+)?", str(moment).strip()):
        return float(moment)
    raise UserError(
        f"{flag} {moment} is not a time. Write it like {'2024-01-31' if layout.dated else 'the data does'}."
    )


def with_times(layout: Layout) -> Layout:
    """An edge exists once it and both of its ends do. What has no time has always existed."""
    edges, node_time = layout.edges, layout.node_time
    time = torch.full((layout.num_edges,), -torch.inf, dtype=torch.float64) if edges.time is None else edges.time
    if node_time is not None:
        node_time = node_time.masked_fill(node_time.isnan(), -torch.inf)
        time = time.maximum(node_time[edges.index[0]]).maximum(node_time[edges.index[1]])
    own_time = time if edges.time is None else edges.time
    return replace(layout, edges=replace(edges, time=time, own_time=own_time), node_time=node_time)
