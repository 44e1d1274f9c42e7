"""A graph from the user's own tables."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from lit_gnn.data.graph import NODES, SIDES, UNUSED, Column, Graph, Items, NodeType, Source
from lit_gnn.data.tables.cells import is_list, reject, subset
from lit_gnn.data.tables.ends import find_ends, named_ends
from lit_gnn.data.tables.ids import distinct_ids, id_keys, id_text, lookup
from lit_gnn.data.tables.indexing import Indexed, index_graphs, index_nodes, side_by_side, stray_ids
from lit_gnn.data.tables.moments import read_moments
from lit_gnn.data.tables.numbers import read_numbers
from lit_gnn.data.tables.reading import MISSING, TableLike, files_of, read_table
from lit_gnn.data.tables.relations import find_relation, read_relations
from lit_gnn.data.tables.special import (
    check_thousands,
    check_totals,
    checked_times,
    declare_types,
    holds_dates,
    read_split,
    read_weight,
)
from lit_gnn.data.tables.table import INDEX, Table
from lit_gnn.errors import UserError, suggest


class Tables(Source):
    """A graph, or many, from files of tables or graphs, or from pandas DataFrames.

    Args:
        nodes: The node table: a column of ids, and any features and targets. Optional.
        edges: The edge table, a folder of its parts, or a graph file such as GraphML.
        graphs: For many graphs, a table with the column graph and the target.
        target_nodes: In a bipartite graph, the node table of the side that edges point to.
        id: The column of node ids, if it is neither named id nor the first.
        ends: The columns of an edge's source and target, if neither their names nor their values show it.
        ignore: Columns to leave out.
        types: Column types by name, where the inferred one is not wanted: number, boolean, category,
            date, tokens, text or vector; decimal_point, decimal_comma, date_dmy or date_mdy also fix the spelling.
        time: The column of dates or numbers that says when an edge or a node appeared.
        weight: The column of edge weights.
        relation: The column that says which relation each edge is of; `auto` finds it.
        directed: Whether an edge runs from its source to its target only. Unless set, only if the file says so.
        bipartite: Whether sources and targets are two kinds of node, with separate ids. Likewise.
        encoding: The encoding of text files that are neither Unicode nor Windows-1252, such as gb18030.
        header: Whether the first row names the columns, where the file alone cannot tell.
        missing: The cells of text files that stand for a blank. Unless set, a database's null: a backslash and N.
        keep: Columns of dates that are known ahead, such as a due date. Other dates after a row's time are left out.
    """

    def __init__(
        self,
        nodes: TableLike | None = None,
        edges: TableLike | None = None,
        graphs: TableLike | None = None,
        target_nodes: TableLike | None = None,
        id: str | None = None,
        ends: list[str] | None = None,
        ignore: list[str] | None = None,
        types: dict[str, str] | None = None,
        time: str | None = None,
        weight: str | None = None,
        directed: bool | None = None,
        bipartite: bool | None = None,
        encoding: str | None = None,
        header: bool | None = None,
        missing: list[str] | None = None,
        relation: str | None = None,
        keep: list[str] | None = None,
    ) -> None:
        self.nodes, self.edges, self.graphs, self.target_nodes = nodes, edges, graphs, target_nodes
        self.id, self.ends, self.ignore, self.types, self.keep = id, ends, ignore, types, keep
        self.time, self.weight, self.relation = time, weight, relation
        self.directed, self.bipartite = directed, bipartite
        self.encoding, self.header, self.missing = encoding, header, missing

    def files(self) -> list[Path]:
        tables = (self.nodes, self.edges, self.graphs, self.target_nodes)
        return [file for table in tables for file in files_of(table)] + self.other_files

    def read(self) -> Graph:
        nodes, targets, edges, graphs = self._read_tables()
        sides = [table for table in (nodes, targets) if table]
        tables = [table for table in (nodes, targets, edges, graphs) if table]
        absent, roles = self._check_names(tables, sides, edges), _Roles()
        several = graphs is not None or (not edges.bipartite and all(map(self._names_graphs, (edges, *sides))))
        if not edges.count and not (several and nodes):
            raise UserError(f"{edges.name} has no rows. A graph needs at least one edge.")
        edge_graphs = roles.take(edges, edges.find("graph"), "the graph id") if several else None
        relation = self._relation(edges, roles)
        ends = self._ends(edges, sides, False if several else edges.bipartite, roles)

        # One entry for each node type, whose ids are its own.
        if several and edges.bipartite:
            raise UserError("Tables of many graphs cannot be bipartite. Drop --data.source.bipartite.")
        if several:
            by_type = {NODES: self._index_graphs(nodes, ends, edge_graphs, graphs, roles)}
        elif edges.bipartite:
            each_side = zip(SIDES, (nodes, targets), ends, strict=True)
            by_type = {name: index_nodes(self._take_id(table, [end], roles), [end]) for name, table, end in each_side}
        else:
            by_type = {NODES: index_nodes(self._take_id(nodes, ends, roles), ends)}
        found = side_by_side(*by_type.values()) if edges.bipartite else by_type[NODES]

        types = [NodeType(name, len(indexed.keys)) for name, indexed in by_type.items()]
        graph = Graph(_as_ids(found.keys), torch.from_numpy(found.ends), bool(edges.directed), types, absent=absent)
        if relation:
            graph.relations, graph.relation = read_relations(relation, len(types) - 1, graph.relations[0].symmetric)
        by_option = {"nodes": nodes, "target_nodes": targets, "edges": edges, "graphs": graphs}
        graph.id_columns = {option: table.id_names for option, table in by_option.items() if table}
        graph.keep = [column.name for name in self.keep or () for table in tables if (column := table.find(name))]
        graph.id_columns["kind"] = {"directed": edges.directed, "bipartite": edges.bipartite}

        self._take_edge_columns(graph, tables, edges, roles)
        for one, node_table, indexed in zip(types, (nodes, targets), by_type.values(), strict=False):
            one.items = _reordered(self._items(node_table, graph.dated, roles), indexed.node_rows)
        graph.graphs = _reordered(self._items(graphs, graph.dated, roles), found.graph_rows)
        if found.graph_keys is not None:
            graph.graph_ids, graph.graph_index = _as_ids(found.graph_keys), torch.from_numpy(found.graph_index)

        graph.notes = [note for table in tables for note in table.notes] + found.notes
        if not sides and not edges.bipartite:
            graph.notes += stray_ids(found.keys)
        if graphs and found.graph_rows is not None and (empty := graphs.count - (found.graph_rows >= 0).sum()):
            graph.notes.append(f"{graphs.name}: left out {empty:,} graph(s) that have no nodes.")
        # A node column named target is no edge's end, whatever the edge table calls its own.
        kept = {*(name for one in types for name in one.items.columns), *graph.edges.columns, *graph.graphs.columns}
        graph.roles = {name: role for name, role in roles.items() if name not in kept}
        return graph

    def _names_graphs(self, table: Table) -> bool:
        column = table.find("graph")
        return column is not None and all(table.find(name) is not column for name in self.ignore or [])

    def _take_edge_columns(self, graph: Graph, tables: list[Table], edges: Table, roles: "_Roles") -> None:
        """Also takes what is to be ignored out of every table."""
        for table in tables:
            roles.take(table, table.columns.get(INDEX), "a saved row index")
            for name in self.ignore or []:
                roles.take(table, table.find(name) if name not in (self.time, self.weight) else None, "ignored")
            check_thousands(table)
        if weight := edges.find(self.weight):
            graph.weight = torch.from_numpy(read_weight(weight))
        graph.dated = any(holds_dates(column) for table in tables if (column := table.find(self.time)))
        graph.edges = self._items(edges, graph.dated, roles)
        if weight:
            graph.edges.columns.pop(weight.name, None)
            roles[weight.name] = "the edge weight"

    def _read_tables(self) -> tuple[Table | None, Table | None, Table, Table | None]:
        """The nodes, the target nodes, the edges and the graphs. A graph file may bring its own nodes."""
        if self.edges is None:
            raise UserError("There is no edge table. Give one with --data.source.edges or, in Python, as edges=.")
        nodes, targets = self._table(self.nodes, "nodes"), self._table(self.target_nodes, "target_nodes")
        sides = [table for table in (nodes, targets) if table]
        lists_both_ends = len(sides) == 2 or not (self.bipartite or targets)
        known = [self._id(table, []).values for table in sides] if lists_both_ends else []
        edges = self._table(self.edges, "edges", [values for values in known if not is_list(values)])
        assert edges is not None
        self._settle_kind(edges)
        if edges.nodes and not sides:
            nodes, targets = _two_sides(edges) if edges.bipartite else (edges.nodes, None)
        elif edges.nodes and len(edges.nodes.columns) > 1 and edges.nodes.name != sides[0].name:
            edges.notes.append(f"{sides[0].name} replaces the node columns of {edges.nodes.name}.")
        return nodes, targets, edges, self._table(self.graphs, "graphs")

    def _table(self, given: TableLike | None, option: str, ids: list[pa.ChunkedArray] | None = None) -> Table | None:
        if given is None:
            return None
        names = [name for name in (self.id, self.time, self.weight, self.relation, *(self.ends or [])) if name]
        id_names = self.id_columns.get(option, [])
        title = f"the {option} DataFrame"
        table = read_table(
            given,
            self.encoding,
            self.header,
            names=names + id_names,
            pairs=option == "edges",
            ids=ids or [],
            title=title,
            role=option,
            missing=MISSING if self.missing is None else self.missing,
        )
        if not table.count and option != "edges":
            raise UserError(f"{table.name} has no rows. Export it again, or drop --data.source.{option}.")
        check_totals(table)
        table.id_names = id_names if table.find_all(id_names) else table.id_names
        return table

    def _settle_kind(self, edges: Table) -> None:
        """The options come first, then what this file says, then what the file of training said."""
        trained = self.id_columns.get("kind", {})
        bipartite = True if self.target_nodes is not None else self.bipartite
        edges.bipartite = _first_set(bipartite, edges.bipartite, trained.get("bipartite"))
        edges.directed = _first_set(self.directed, edges.directed, trained.get("directed"))
        if edges.directed is None and edges.unclear_direction:
            raise UserError(f"{edges.unclear_direction} Read them all one way: --data.source.directed true or false.")

    def _check_names(self, tables: list[Table], sides: list[Table], edges: Table) -> list[str]:
        """Marks the declared types, and refuses options that name no column. Returns those that can do without."""

        def absent(option: str, name: str | None, among: list[Table]) -> list[str]:
            if name is None or any(table.find(name) for table in among):
                return []
            where = " or ".join(table.name for table in among)
            hint = suggest(name, [title for table in among for title in table.columns])
            return [f"--data.source.{option}: there is no column '{name}' in {where}. {hint}"]

        needed = absent("id", self.id if sides else None, sides) + absent("time", self.time, tables)
        if needed := needed + absent("weight", self.weight, [edges]):
            raise UserError(needed[0])
        declare_types(tables, self.types)
        options = {"ignore": self.ignore, "types": self.types, "keep": self.keep}
        named = [(option, name) for option, names in options.items() for name in names or ()]
        if self.ends is not None and len({name.casefold() for name in self.ends}) != 2:
            raise UserError("--data.source.ends takes two columns, as in '[user,product]'.")
        lacking = [problem for name in self.ends or [] for problem in absent("ends", name, [edges])]
        if lacking and not named_ends(edges):
            raise UserError(lacking[0])
        return lacking + [problem for option, name in named for problem in absent(option, name, tables)]

    def _spare(self, table: Table) -> Table:
        """The columns that no option or reserved name claims, from which unnamed ids are taken."""
        claimed = [table.find(name) for name in ("split", self.time, self.weight, *(self.ignore or []))]
        names = {column.name for column in claimed if column}
        return replace(table, columns={name: one for name, one in table.columns.items() if name not in names})

    def _relation(self, edges: Table, roles: "_Roles") -> Column | None:
        if self.relation is None:
            return None
        ends = edges.find_all(self.ends or []) or named_ends(edges) or []
        return roles.take(edges, find_relation(self._spare(edges), self.relation, ends), "the relation")

    def _ends(self, edges: Table, sides: list[Table], bipartite: bool | None, roles: "_Roles") -> list[Column]:
        if not (ends := edges.find_all(self.ends or []) or named_ends(edges)):
            node_ids = [distinct_ids(self._id(table, [])) for table in sides]
            ends = find_ends(self._spare(edges), node_ids, bipartite)
        edges.id_names = [end.name for end in ends]
        for end, role in zip(ends, ("the edge's source", "the edge's target"), strict=True):
            roles.take(edges, end, role)
        return ends

    def _id(self, table: Table, ends: list[Column]) -> Column:
        # One side's table often names its ids as the edge table does: movieId.
        as_end = ends[0].name if len(ends) == 1 and ends[0].name != "target" else None
        if column := table.find(self.id, *table.id_names, "id", as_end):
            return column
        first = self._spare(table).leading(1)[0]
        if ends and INDEX in table.columns and not _covers(first, ends):
            return table.columns[INDEX]
        return first

    def _take_id(self, table: Table | None, ends: list[Column], roles: "_Roles") -> Column | None:
        if table is None:
            return None
        column = self._id(table, ends)
        table.id_names = [column.name]
        return roles.take(table, column, "the node id")

    def _index_graphs(
        self, nodes: Table | None, ends: list[Column], edge_graphs: Column | None, graphs: Table | None, roles: "_Roles"
    ) -> Indexed:
        node_graphs = roles.take(nodes, nodes.find("graph"), "the graph id") if nodes else None
        if (node_graphs if nodes else edge_graphs) is None:
            table = nodes.name if nodes else "The edge table"
            raise UserError(f"{table} has no column 'graph'. Add one that says which graph each row belongs to.")
        listed = None
        if graphs:
            column = graphs.find(*graphs.id_names, "graph", "id") or self._spare(graphs).leading(1)[0]
            graphs.id_names = [column.name]
            listed = roles.take(graphs, column, "the graph id")
        return index_graphs(self._take_id(nodes, ends, roles), node_graphs, ends, edge_graphs, listed)

    def _items(self, table: Table | None, dated: bool, roles: "_Roles") -> Items:
        """If any table's times are dates, all are read as dates, so that they can be compared."""
        if table is None:
            return Items()
        items = Items(table.columns)
        if split := roles.take(table, table.find("split"), "the split"):
            items.split = torch.from_numpy(read_split(split))
        if time := roles.take(table, table.find(self.time), "the time"):
            items.time = torch.from_numpy(
                checked_times(time, read_moments(time, True) if dated else read_numbers(time)[0])
            )
        return items


class _Roles(dict[str, str]):
    def take(self, table: Table, column: Column | None, role: str) -> Column | None:
        """Moves a column out of the table's features, and records why."""
        if column is not None:
            del table.columns[column.name]
            self.setdefault(column.name, role)
        return column


def _first_set(*choices: bool | None) -> bool | None:
    return next((choice for choice in choices if choice is not None), None)


def _two_sides(edges: Table) -> list[Table]:
    """A bipartite graph file lists both sides in one node table."""
    assert edges.nodes is not None
    ids = edges.nodes.find("id") or edges.nodes.leading(1)[0]
    used = [lookup(id_keys(ids), distinct_ids(end)) >= 0 for end in named_ends(edges) or edges.leading(2)]
    reject(ids, used[0] & used[1], "is both a source and a target, so the graph is not bipartite.")
    sides = []
    for rows in map(np.flatnonzero, used):
        columns = {name: subset(column, rows) for name, column in edges.nodes.columns.items()}
        sides.append(replace(edges.nodes, count=len(rows), columns=columns))
    return sides


def _as_ids(keys: pa.ChunkedArray) -> pa.Array:
    return keys.cast(pa.string()).combine_chunks()


def _covers(column: Column, ends: list[Column]) -> bool:
    """Whether a column, and not the unnamed index before it, holds the ids that the edges use."""
    try:
        keys = id_text(column)
    except UserError:
        return False
    known = np.concatenate([lookup(id_keys(end), keys) >= 0 for end in ends])
    return len(keys.unique()) == len(keys) and 2 * known.sum() >= len(known)


def _reordered(items: Items, rows: np.ndarray | None) -> Items:
    """The items at `rows`. Nothing is known of one whose row is -1."""
    if rows is None:
        return items
    moved = Items({name: subset(column, rows) for name, column in items.columns.items()})
    index = torch.from_numpy(rows.astype(np.int64))
    if items.split is not None:
        moved.split = items.split[index].masked_fill(index < 0, UNUSED)
    if items.time is not None:
        moved.time = items.time[index].masked_fill(index < 0, torch.nan)
    return moved
