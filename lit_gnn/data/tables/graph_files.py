"""Files that hold a whole graph, as an edge table that carries its node table."""

import io
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from lit_gnn.data.tables.formats import File
from lit_gnn.data.tables.table import Table
from lit_gnn.data.tables.typed import read_records, typed_table
from lit_gnn.errors import UserError

if TYPE_CHECKING:
    from networkx import Graph

_DRAWING = {"viz", "graphics", "LabelGraphics", "shape_type"}  # attributes that say how to draw


def read_network(file: File) -> Table:
    """A file of one of the `NETWORK_FORMATS`."""
    import networkx as nx

    try:
        table = _from_networkx(file.name, NETWORK_FORMATS[file.format](file))
    except (nx.NetworkXException, SyntaxError, ValueError, KeyError, TypeError, StopIteration) as error:
        raise UserError(
            f"{file.name} is not valid {file.format}: {str(error).rstrip('.') or 'it ends early'}. Export it again, "
            "or as tables of nodes and edges."
        ) from error
    return replace(table, directed=None) if file.format == "edge list" else table


def _xml(file: File, root: str, namespace: str) -> io.StringIO:
    """Many writers leave the namespace out, and networkx then finds no graph."""
    text = file.read_text().lstrip()
    if len(re.findall(r"<graph[\s>]", text)) > 1:
        raise ValueError("it holds several graphs, or nested ones")
    return io.StringIO(re.sub(rf"<{root}\b(?![^>]*xmlns\s*=)", f'<{root} xmlns="{namespace}"', text, count=1))


def _graphml(file: File) -> "Graph":
    import networkx as nx

    return nx.read_graphml(_xml(file, "graphml", "http://graphml.graphdrawing.org/xmlns"), force_multigraph=True)


def _gexf(file: File) -> "Graph":
    import networkx as nx

    return nx.read_gexf(_xml(file, "gexf", "http://www.gexf.net/1.2draft"))


def _gml(file: File) -> "Graph":
    import networkx as nx

    # Published files often repeat an edge without saying so.
    text = file.read_text()
    text = text if "multigraph" in text else re.sub(r"\bgraph\s*\[", "graph [ multigraph 1", text, count=1)
    graph = nx.parse_gml(text, label=None)
    labels = nx.get_node_attributes(graph, "label")
    return nx.relabel_nodes(graph, labels) if len(set(labels.values())) == len(graph) else graph


def _edge_list(file: File) -> "Graph":
    """As networkx writes it, with each edge's attributes in braces. It does not say whether they are directed."""
    import networkx as nx

    return nx.parse_edgelist(file.read_text().splitlines(), comments=None, create_using=nx.MultiDiGraph)


def _pajek(file: File) -> "Graph":
    """networkx reads one listed set of vertices and one section of edges, and would misread anything else."""
    import networkx as nx

    sections: list[list[str]] = []
    for line in map(str.strip, file.read_text().splitlines()):
        if line.startswith("*"):
            sections.append([line.lower()])
        elif line and not line.startswith("%"):
            sections[-1].append(line)
    heading, *listed = next(section for section in sections if section[0].startswith("*vertices"))
    count, *first_side = map(int, heading.split()[1:])
    links = [section for section in sections if len(section) > 1 and not section[0].startswith("*vertices")]
    kinds = {section[0].split()[0] for section in links}
    if kinds not in ({"*edges"}, {"*arcs"}, {"*matrix"}):
        raise ValueError(f"only *Edges, *Arcs or *Matrix can be read, one of them, and it has {sorted(kinds)}")
    by_number = {line.split()[0]: line for line in listed if len(line.split()) > 1}
    vertices = [by_number.get(str(number), f"{number} {number}") for number in range(1, count + 1)]
    graph = nx.parse_pajek([f"*vertices {count}", *vertices, *kinds, *(line for one in links for line in one[1:])])
    if len(graph) != count:
        raise ValueError(f"it counts {count} vertices, and has {len(graph)} different labels")
    for _, attributes in graph.nodes(data=True):
        for name in ("id", "x", "y", "shape"):  # its number, and where it is drawn
            attributes.pop(name, None)
    graph.graph["bipartite"] = bool(first_side) or None
    return graph


NETWORK_FORMATS = {"GraphML": _graphml, "GEXF": _gexf, "GML": _gml, "Pajek": _pajek, "edge list": _edge_list}


def _from_networkx(name: str, graph: "Graph") -> Table:
    def record(ids: dict[str, Any], attributes: dict[str, Any], level: str) -> dict[str, Any]:
        given = graph.graph.get(f"{level}_default", {}) | attributes
        return ids | {f"{key}_2" if key in ids else key: value for key, value in given.items() if key not in _DRAWING}

    # Most GEXF files repeat each id as its label.
    if all(label is None or str(label) == str(node) for node, label in graph.nodes(data="label")):
        for _, attributes in graph.nodes(data=True):
            attributes.pop("label", None)
    nodes = [record({"id": str(node)}, attributes, "node") for node, attributes in graph.nodes(data=True)]
    edges = [record({"source": str(u), "target": str(v)}, more, "edge") for u, v, more in graph.edges(data=True)]
    table = read_records(edges, f"{name} (edges)")
    table.nodes = read_records(nodes, f"{name} (nodes)")
    table.directed, table.bipartite = graph.is_directed(), graph.graph.get("bipartite")
    return table


def read_matrix_market(file: File) -> Table:
    """Rows and columns are numbered from 1, as in the file."""
    from scipy.io import mminfo, mmread
    from scipy.sparse import coo_array

    with file.open() as stream:
        content = stream.read()
    try:
        field = mminfo(io.BytesIO(content))[4]
        matrix = coo_array(mmread(io.BytesIO(content)))
    except (ValueError, OverflowError) as error:
        raise UserError(f"{file.name} is not valid Matrix Market: {error} Export it again.") from error
    if field == "complex":
        raise UserError(f"{file.name} holds complex numbers. Save their absolute values.")
    ids = pa.array(np.arange(1, max(matrix.shape) + 1))
    return from_matrix(file.name, matrix, ids, weighted=field != "pattern")


def from_matrix(name: str, matrix: Any, ids: pa.Array, weighted: bool) -> Table:
    """An edge for each entry of a sparse matrix. A symmetric one is undirected, and an oblong one bipartite."""
    square = matrix.shape[0] == matrix.shape[1]
    symmetric = square and (matrix != matrix.T).nnz == 0
    kept = matrix.row >= matrix.col if symmetric else slice(None)
    columns = {"source": ids.take(matrix.row[kept]), "target": ids.take(matrix.col[kept])}
    if weighted:
        columns["weight"] = matrix.data[kept]
    table = typed_table(name, pa.table(columns))
    table.directed, table.bipartite = square and not symmetric, not square or None
    table.nodes = typed_table(name, pa.table({"id": ids})) if square else None
    return table
