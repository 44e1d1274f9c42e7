"""Reads the rows that `update` is given, in the form of the graph's own tables."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data import Source, Tables
from lit_gnn.data.columns.base import ColumnEncoder
from lit_gnn.data.columns.number import Number
from lit_gnn.data.encoding import TableEncoder
from lit_gnn.data.graph import Column, Graph, Items
from lit_gnn.data.past.clock import Clock
from lit_gnn.data.tables.cells import as_text, is_list, is_numeric, is_text, positions, probe, reject, substitute
from lit_gnn.data.tables.ends import named_ends
from lit_gnn.data.tables.ids import check_distinct, id_text
from lit_gnn.data.tables.numbers import COMMA, read_numbers
from lit_gnn.data.tables.reading import MISSING, read_table
from lit_gnn.data.tables.special import checked_times, declare_types, read_weight
from lit_gnn.data.tables.table import Table, find_column
from lit_gnn.errors import UserError


@dataclass
class Rows:
    ids: list[Column]  # a node's, or an edge's two ends; as text
    items: Items
    weight: Tensor | None = None
    relation: Tensor | None = None  # places in the graph's relations

    @property
    def count(self) -> int:
        return len(self.ids[0].values)


def _has_decimal_commas(base: Column, reader: ColumnEncoder | None) -> bool:
    if isinstance(reader, Number):
        return reader.spelling == COMMA
    try:
        return read_numbers(probe(base), None)[1] == COMMA
    except UserError:  # it holds no numbers
        return False


def in_form_of(column: Column, base: Column | None, reader: ColumnEncoder | None = None) -> Column:
    """The column in a type that can stand below the graph's own, which may have come from a text file."""
    if base is None:
        return column
    column, ours, theirs = replace(column, name=base.name, declared=base.declared), column.values, base.values
    if ours.null_count == len(ours) or theirs.null_count == len(theirs):
        return column
    if is_list(ours) == is_list(theirs) and is_text(ours) == is_text(theirs):
        return column
    if is_text(theirs) and not is_list(ours):
        with_commas = is_numeric(ours) and _has_decimal_commas(base, reader)
        return replace(column, values=substitute(as_text(column), r"\.", ",") if with_commas else as_text(column))
    if is_list(ours) == is_list(theirs):
        for kind in [theirs.type, *([pa.float64()] if is_numeric(theirs) else [])]:
            with suppress(pa.ArrowException):
                return replace(column, values=ours.cast(kind))
        if not isinstance(reader, Number):
            return column  # both become text
    raise UserError(
        f"{column.locate(0)}: column '{column.name}' holds {ours.type} here, and {theirs.type} in the model's graph. "
        "Give it in that form."
    )


def _needed(table: Table, name: str | None, what: str) -> Column:
    if (column := table.find(name)) is None:
        way_out = f", in a column '{name}'." if name else ". Give the whole graph to predict: predict(data=...)."
        raise UserError(f"{table.name} needs {what}{way_out}")
    return column


def _id_columns(table: Table, option: str, options: Tables, graph: Graph) -> list[Column]:
    trained = graph.id_columns.get(option, [])
    if option == "edges":
        found = table.find_all(trained) or table.find_all(options.ends or []) or named_ends(table)
        count, names = 2, trained or ["source", "target"]
    else:
        found, count, names = table.find_all(trained) or table.find_all(["id"]), 1, trained or ["id"]
    if len(found) != count:
        raise UserError(f"{table.name} needs its ids in the column(s) {', '.join(names)}.")
    return [replace(column, values=id_text(column)) for column in found]


def _relations(table: Table, graph: Graph) -> Tensor:
    name = next((name for name, role in graph.roles.items() if role == "the relation"), None)
    column = _needed(table, name, "each edge's relation")
    places = positions(id_text(column), [relation.name for relation in graph.relations])
    reject(column, places < 0, "is not a relation that the model has learnt. Train again.")
    return torch.tensor(places, dtype=torch.int64)


def read_rows(
    given: Any, option: str, source: Source, graph: Graph, base: Items, encoder: TableEncoder, targets: list[str]
) -> Rows:
    """Refuses now whatever the encoder could not read later. `option` is nodes, target_nodes or edges."""
    options = source if isinstance(source, Tables) else Tables()
    table = read_table(
        given,
        options.encoding,
        names=graph.id_columns.get(option, []),
        pairs=option == "edges",
        title=f"the {option} DataFrame",
        role=option,
        missing=MISSING if options.missing is None else options.missing,
    )
    rows = Rows(_id_columns(table, option, options, graph), Items())
    declare_types([table], options.types)
    readers = {one.name.casefold(): one for one in encoder.encoders}
    for name in [*base.columns, *targets]:
        if (column := table.find(name)) and not find_column(rows.items.columns, name):
            rows.items.columns[name] = in_form_of(column, find_column(base.columns, name), readers.get(name.casefold()))
    if not rows.count:
        return rows
    if option != "edges":
        check_distinct(rows.ids[0], rows.ids[0].values)
    elif graph.weight is not None:
        rows.weight = torch.from_numpy(read_weight(_needed(table, options.weight, "the edges' weights")))
    if option == "edges" and graph.relation is not None:
        rows.relation = _relations(table, graph)
    label = find_column(base.columns, "label")
    has_labels = label is not None and label.values.null_count < len(label.values)  # Gephi writes a blank one
    if option == "edges" and has_labels and "label" not in map(str.casefold, targets):
        _needed(table, "label", "what the other edges have")  # it may tell edges from pairs that are none
    if base.time is not None:
        time = _needed(table, options.time, "the rows' times")
        rows.items.time = torch.from_numpy(checked_times(time, Clock.of(graph).times(time)))
    # Under 0.1.0 the two sides of a bipartite graph shared one encoder, and each lacks the other's columns.
    has_its_columns = all(find_column(base.columns, name) for name in encoder.used_columns())
    if encoder.width or len(graph.types) == 1 or has_its_columns:
        encoder.transform(rows.items, rows.count)
    return rows
