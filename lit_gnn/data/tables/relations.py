"""The edge column that says which relation each row is of."""

import numpy as np
import pyarrow.compute as pc
import torch
from torch import Tensor

from lit_gnn.data.graph import Column, Relation
from lit_gnn.data.tables.ids import id_text
from lit_gnn.data.tables.table import INDEX, Table
from lit_gnn.errors import UserError, suggest

AUTO = "auto"
NAMES = ("relation", "predicate", "rel", "relationship", "relation_type", "edge_type", "property")
MAX_RELATIONS = 20_000


def find_relation(edges: Table, name: str, ends: list[Column]) -> Column:
    """The named column. For `auto`: one with a usual name, or that of the first three which holds no nodes.

    `ends` are the columns that are known to hold the nodes, if any are.
    """
    if column := edges.find(name, *(NAMES if name == AUTO else ())):
        return column
    if name != AUTO:
        hint = suggest(name, edges.columns)
        raise UserError(f"--data.source.relation: there is no column '{name}' in {edges.name}. {hint}")
    others = [one for title, one in edges.columns.items() if title not in (INDEX, *(end.name for end in ends))]
    if len(others) + len(ends) < 3 or (ends and len(others) > 1):
        raise UserError(
            f"{edges.name} needs a head, a relation and a tail, and no column is clearly the relation. Name it with "
            "--data.source.relation, or use link/tables for edges of one kind."
        )
    if ends:
        return others[0]
    values = [set(id_text(column).unique().to_pylist()) for column in others[:3]]

    def others_alike(place: int) -> float:
        first, second = values[:place] + values[place + 1 :]
        return len(first & second) / len(first | second)

    column = others[max((1, 2, 0), key=others_alike)]
    edges.notes.append(f"{edges.name}: the relation is column '{column.name}'; --data.source.relation names another.")
    return column


def read_relations(column: Column, last_type: int, symmetric: bool) -> tuple[list[Relation], Tensor]:
    """The relations in the order of their names, and each row's."""
    text = id_text(column)
    names = text.unique().sort()
    if len(names) > MAX_RELATIONS:
        raise UserError(
            f"Column '{column.name}' has {len(names):,} different values, and at most {MAX_RELATIONS:,} relations can "
            "be learnt. Name the column of relations with --data.source.relation."
        )
    relations = [Relation(name, 0, last_type, symmetric) for name in names.to_pylist()]
    return relations, torch.from_numpy(pc.index_in(text, names).to_numpy().astype(np.int64))
