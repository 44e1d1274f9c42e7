"""Linked tables as a typed graph."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch

from lit_gnn.data.graph import STAGES, Graph, Items, NodeType, Relation
from lit_gnn.data.sources.database.contents import Contents
from lit_gnn.data.sources.database.linked import LinkedTable
from lit_gnn.data.tables.cells import as_text, is_text, matches, probe
from lit_gnn.data.tables.ids import id_keys
from lit_gnn.data.tables.special import read_split
from lit_gnn.errors import UserError


@dataclass(kw_only=True)
class DatabaseGraph(Graph):
    """Each type is named after its table and holds its rows in order. `contents` serves queries and `inspect`."""

    contents: Contents


def build_graph(contents: Contents) -> DatabaseGraph:
    tables = [table for name, table in contents.tables.items() if name not in contents.joins]
    place = {table.name: number for number, table in enumerate(tables)}
    starts = np.cumsum([0, *(table.count for table in tables)])
    relations, ends, times = [], [], []

    def add(name: str, sides: list[tuple[str, np.ndarray]], time: np.ndarray | None) -> None:
        whole = (sides[0][1] >= 0) & (sides[1][1] >= 0)
        relations.append(Relation(name, place[sides[0][0]], place[sides[1][0]]))
        ends.append(np.stack([rows[whole] + starts[place[table]] for table, rows in sides]))
        times.append(np.broadcast_to(-np.inf, whole.sum()) if time is None else time[whole])

    for table in contents.tables.values():
        links = [(link.parent, rows) for link, rows in table.parent_rows.items()]
        if table.name in contents.joins:
            add(table.name, links, table.time)
            continue
        for link, parent in zip(table.parent_rows, links, strict=True):
            add(f"{table.name}.{link.name}", [(table.name, np.arange(table.count)), parent], None)
    if not relations:
        raise UserError(
            f"Found no link between the tables {', '.join(contents.tables)}. Name the links in a file for "
            "--data.source.schema, as in `orders: {links: {buyer: customers}}`."
        )

    ids = [chunk for table in tables if table.count for chunk in id_keys(table.key).cast(pa.string()).chunks]
    timed_joins = any(contents.tables[name].time is not None for name in contents.joins)
    sizes = torch.tensor([pairs.shape[1] for pairs in ends])
    return DatabaseGraph(
        pa.chunked_array(ids, pa.string()).combine_chunks(),
        torch.from_numpy(np.concatenate(ends, 1)),
        types=[NodeType(table.name, table.count, _items(table)) for table in tables],
        relations=relations,
        relation=torch.repeat_interleave(sizes) if len(relations) > 1 else None,
        edges=Items(time=torch.from_numpy(np.concatenate(times)) if timed_joins else None),
        dated=contents.dated,
        id_columns=contents.memory(),
        notes=contents.notes + contents.warnings(),
        contents=contents,
    )


def _items(table: LinkedTable) -> Items:
    items = Items(table.features, time=None if table.time is None else torch.from_numpy(table.time))
    split = table.table.find("split")
    # In some table, a column of this name may mean something else.
    if split and split.name in items.columns and is_text(split.values):
        words = as_text(probe(split))
        if not len(words) or matches(words, f"({'|'.join(STAGES)}).*").any():
            items.split = torch.from_numpy(read_split(items.columns.pop(split.name)))
    return items
