"""What only the labels' times show to be, or perhaps to be, from the future."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from lit_gnn.data.graph import Graph, Items
from lit_gnn.data.sources.database.building import DatabaseGraph
from lit_gnn.data.sources.database.hindsight import late_dates
from lit_gnn.data.sources.database.linked import children

LEFT_OUT = "Left out the column '{name}', which tells the future: {why}."


def _without(items: Items, name: str) -> Items:
    return replace(items, columns={title: column for title, column in items.columns.items() if title != name})


def _leave_out_of_edges(graph: Graph, first_prediction: float) -> None:
    """Any prediction after an edge's time may see its columns."""
    first_seen = np.full(graph.edge_index.size(1), first_prediction)
    if graph.edges.time is not None:
        first_seen = np.maximum(first_seen, graph.edges.time.numpy())
    for name, count in late_dates(list(graph.edges.columns.values()), first_seen, graph.dated).items():
        graph.edges = _without(graph.edges, name)
        graph.notes.append(LEFT_OUT.format(name=name, why=f"it is later than its edge's time in {count:,} row(s)"))


def leave_out_late_dates(graph: Graph, nodes: Tensor, times: Tensor) -> None:
    """A row with no time is seen whole by every prediction, so a date in it must come before them."""
    for one, start in zip(graph.types, graph.starts, strict=False):
        rows = nodes.numpy() - start
        predicted = (rows >= 0) & (rows < one.count)
        first_seen = np.full(one.count, np.inf if predicted.any() else float(times.min()))
        np.minimum.at(first_seen, rows[predicted], times.numpy()[predicted])
        table = graph.contents.tables[one.name] if isinstance(graph, DatabaseGraph) else None
        if one.items.time is not None:
            timed = one.items.time.numpy() > -np.inf
            if table is not None and timed.all():  # the source has checked these against their own times
                continue
            first_seen = np.where(timed & (table is not None), np.inf, first_seen)
        columns = [column for name, column in one.items.columns.items() if not table or name not in table.schema.keep]
        for name, count in late_dates(columns, first_seen, graph.dated).items():
            why = f"it is later than the predictions that would see it in {count:,} row(s)"
            one.items = _without(one.items, name)
            if table is None:
                graph.notes.append(LEFT_OUT.format(name=name, why=why))
            else:
                table.written_later[name] = why
    _leave_out_of_edges(graph, float(times.min()))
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
