"""What a table says of itself, in the ways that graph collections and tools write it."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.tables.cells import as_text, is_text, matches, subset
from lit_gnn.data.tables.graph_files import from_matrix
from lit_gnn.data.tables.ids import factorize, id_keys
from lit_gnn.data.tables.numbers import read_numbers
from lit_gnn.data.tables.table import Table

_SMALLEST_MATRIX = 6  # a smaller square of numbers may be a few edges with their columns


def obey_conventions(edges: Table) -> Table:
    if not edges.count or len(edges.columns) < 2:
        return edges
    if _is_matrix(edges):
        return _from_adjacency(edges)
    if _opens_with_counts(edges):
        rest = np.arange(1, edges.count)
        columns = {name: subset(column, rest) for name, column in edges.columns.items()}
        edges.notes.append(f"{edges.locate(0)} counts the nodes and the edges, and was skipped.")
        edges = replace(edges, count=len(rest), columns=columns, locate=next(iter(columns.values())).locate)
    _obey_comments(edges)
    _obey_gephi(edges)
    _obey_neo4j(edges)
    return edges


def with_marked_id(nodes: Table) -> Table:
    """Neo4j marks a node table's ids as in `personId:ID(Person)`, and Neptune as `~id`."""
    nodes.id_names = [name for name in nodes.columns if re.fullmatch(r".*:ID(\(.*\))?|~id", name)][:1]
    return nodes


def _is_matrix(table: Table) -> bool:
    """Rows named as the columns are or, with no names, a square."""
    first, *others = table.columns.values()
    if table.count < _SMALLEST_MATRIX and not (table.titled and table.count > 2):
        return False
    if len(others) == table.count:
        return as_text(first).to_pylist() == [column.name for column in others]
    return len(table.columns) == table.count >= _SMALLEST_MATRIX and all(
        matches(as_text(column).drop_null(), r"0|1|-?\d*\.\d+(e[+-]?\d+)?").all() for column in (first, *others)
    )


def _from_adjacency(table: Table) -> Table:
    from scipy.sparse import coo_array

    columns = list(table.columns.values())[-table.count :]
    matrix = coo_array(np.nan_to_num(np.column_stack([read_numbers(column)[0] for column in columns])))
    ids = pa.array([column.name for column in columns] if table.titled else np.arange(table.count))
    edges = from_matrix(table.name, matrix, ids, weighted=bool((matrix.data != 1).any()))
    edges.notes.append(f"{table.name} is a matrix: each cell that is not 0 is an edge.")
    return edges


def _opens_with_counts(table: Table) -> bool:
    """Whether the first row is the number of nodes (perhaps twice), and then that of the rows below."""
    first = [str(column.values[0]) for column in table.columns.values()]
    if table.titled or len(first) > 3 or not all(map(str.isdecimal, first)):
        return False
    *nodes, rows = map(int, first)
    if rows != table.count - 1 or rows < 4:
        return False
    ends = [id_keys(replace(column, values=column.values[1:])) for column in table.leading(2)]
    if any(map(is_text, ends)):
        return max(nodes) >= len(factorize(ends)[1])
    return max(nodes) >= max(pc.max(end).as_py() for end in ends)


def _obey_comments(edges: Table) -> None:
    """KONECT opens with `% sym`, `% asym` or `% bip`, and SNAP with `# Directed graph`."""
    if konect := re.match(r"%\s*(sym|asym|bip)\b", edges.comments):
        edges.directed, edges.bipartite = konect[1] == "asym", konect[1] == "bip"
    elif re.match(r"#\s*Directed graph", edges.comments):
        # SNAP says so too of undirected graphs that list each edge both ways. Held out, one way gives away the other.
        numbers, ids = factorize([id_keys(end) for end in edges.leading(2)])
        forth, back = numbers[0] * len(ids) + numbers[1], numbers[1] * len(ids) + numbers[0]
        edges.directed = bool(forth.sum() != back.sum() or (np.sort(forth) != np.sort(back)).any())
    if edges.directed is not None and not edges.titled:
        edges.id_names = ["column1", "column2"]


def _obey_gephi(edges: Table) -> None:
    column = edges.find("type")
    if column is None or not is_text(column.values) or not matches(column.values[:1], "(un)?directed").all():
        return
    kinds = set(pc.utf8_lower(column.values.drop_null().unique()).to_pylist())
    if kinds == {"directed"} or kinds == {"undirected"}:
        edges.directed = "directed" in kinds
    else:
        edges.unclear_direction = f"Column '{column.name}' of {edges.name} marks only some edges as directed."


def _obey_neo4j(edges: Table) -> None:
    """`:START_ID(Person)` and `:END_ID(Movie)` name the ends, and in brackets the sets that their ids are from."""

    def marked(end: str) -> re.Match[str] | None:
        found = (re.fullmatch(rf".*:{end}_ID(\(.*\))?", name, re.IGNORECASE) for name in edges.columns)
        return next(filter(None, found), None)

    start, end = marked("START"), marked("END")
    if start and end:
        edges.id_names, edges.directed, edges.bipartite = [start[0], end[0]], True, start[1] != end[1]
