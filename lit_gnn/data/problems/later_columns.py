"""The dates that only the labels' times show to be from the future."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from lit_gnn.data.graph import Graph
from lit_gnn.data.sources.database.building import DatabaseGraph
from lit_gnn.data.sources.database.hindsight import late_dates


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
            one.items = replace(one.items, columns={k: v for k, v in one.items.columns.items() if k != name})
            if table is None:
                graph.notes.append(f"Left out the column '{name}', which tells the future: {why}.")
            else:
                table.written_later[name] = why
    if isinstance(graph, DatabaseGraph):
        graph.notes += [note for note in graph.contents.warnings() if note not in graph.notes]
