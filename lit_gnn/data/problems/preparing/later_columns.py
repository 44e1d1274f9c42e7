"""What the items' times show to be, or perhaps to be, from the future."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from lit_gnn.data.graph import Graph, Items
from lit_gnn.data.sources.database.building import DatabaseGraph
from lit_gnn.data.sources.database.hindsight import late_dates
from lit_gnn.data.sources.database.linked import children

LEFT_OUT = "Left out the column '{name}', which tells the future: {why}. --data.source.keep would keep it."


def _without(items: Items, name: str) -> Items:
    return replace(items, columns={title: column for title, column in items.columns.items() if title != name})


def _late_dates(graph: Graph, items: Items, first_seen: np.ndarray, keep: list[str]) -> dict[str, str]:
    """Why each such column tells the future. A row with a time is seen from then on, and else from `first_seen`."""
    if items.time is not None:
        first_seen = np.where(items.time.numpy() > -np.inf, items.time.numpy(), first_seen)
    columns = [column for name, column in items.columns.items() if name not in keep]
    counts = late_dates(columns, first_seen, graph.dated)
    return {name: f"it is later than predictions that see it in {count:,} row(s)" for name, count in counts.items()}


def _first_predictions(count: int, rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    """For each row of a table, of which `rows` are predicted at `times`. A table that is not may be seen by any."""
    predicted = (rows >= 0) & (rows < count)
    first = np.full(count, np.inf if predicted.any() else times.min())
    np.minimum.at(first, rows[predicted], np.broadcast_to(times, rows.shape)[predicted])
    return first


def leave_out_late_dates(graph: Graph, query: Tensor, times: Tensor) -> None:
    """A prediction sees a row whole, so a date in that row must come before it. `query` holds the items' nodes."""
    for one, start in zip(graph.types, graph.starts, strict=False):
        table = graph.contents.tables[one.name] if isinstance(graph, DatabaseGraph) else None
        first_seen = _first_predictions(one.count, query.numpy() - start, times.numpy())
        if table is None:
            late = _late_dates(graph, one.items, first_seen, graph.keep)
            graph.notes += [LEFT_OUT.format(name=name, why=why) for name, why in late.items()]
        else:  # its source has checked the rows that have a time
            if one.items.time is not None:
                first_seen[one.items.time.numpy() > -np.inf] = np.inf
            untimed = Items(one.items.columns if np.isfinite(first_seen).any() else {})
            table.written_later |= (late := _late_dates(graph, untimed, first_seen, table.schema.keep))
        for name in late:
            one.items = _without(one.items, name)
    first_seen = np.full(graph.edge_index.size(1), float(times.min()))
    for name, why in _late_dates(graph, graph.edges, first_seen, graph.keep).items():
        graph.edges = _without(graph.edges, name)
        graph.notes.append(LEFT_OUT.format(name=name, why=why))
    if isinstance(graph, DatabaseGraph):
        graph.notes += [note for note in graph.contents.warnings() if note not in graph.notes]


def undated_children(graph: DatabaseGraph, entity: str) -> list[str]:
    """A note for each table whose rows may be addresses or cancellations: with no time, nothing tells which."""
    tables = graph.contents.tables
    names = {child.name for child, _ in children(tables[entity], tables) if not child.schema.time} - {entity}
    return [
        f"Table {name} has no time, so its rows count as known once the rows that they link to are. If they were "
        "added later, the scores mean nothing: give it a time, or leave it out of --data.source.schema."
        for name in sorted(names)
    ]
