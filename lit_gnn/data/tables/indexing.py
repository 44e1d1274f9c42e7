"""Numbering the nodes, and turning the two ends of each edge into those numbers."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import is_text, matches, reject, stacked, subset, substitute
from lit_gnn.data.tables.ids import check_distinct, factorize, id_keys, id_text, lookup, match_ids
from lit_gnn.errors import UserError

_GAPS = "na|nan|n/a|null|none"
_MANGLED = r"\d([.,]\d+)?e\+\d+|#(div/0!|n/a|name\?|ref!|value!|num!)"


@dataclass
class Indexed:
    keys: pa.ChunkedArray  # the nodes' ids
    ends: np.ndarray  # [ends, edges] int64
    node_rows: np.ndarray | None = None  # each node's row in its table, or -1; None if they are the table's rows
    graph_keys: pa.ChunkedArray | None = None
    graph_index: np.ndarray | None = None
    graph_rows: np.ndarray | None = None  # each graph's row in its table, or -1
    notes: list[str] = field(default_factory=list)


def index_nodes(ids: Column | None, ends: list[Column], advice: str = "") -> Indexed:
    """One id space: the node table's ids, and then the other ends as they first appear."""
    if ids is None:
        numbers, keys = factorize([id_keys(end) for end in ends])
        _check_unmangled(keys, numbers, ends)
        return Indexed(keys, numbers)
    keys = id_keys(ids)
    check_distinct(ids, keys, f"Keep one row for each node, or name the ids with --data.source.id.{advice}")
    numbers = np.empty((len(ends), len(ends[0].values)), np.int64)
    for row, end in zip(numbers, ends, strict=True):
        row[:] = match_ids(end, keys)
    if numbers.min(initial=0) >= 0:
        return Indexed(keys, numbers)
    grown = _with_strangers(ids, keys, ends, numbers)
    return Indexed(grown, numbers, _rows(len(keys), len(grown)), notes=[_added(ids, keys, grown)])


def side_by_side(sources: Indexed, targets: Indexed) -> Indexed:
    """Two id spaces, each with one end of every edge. The targets are numbered after the sources."""
    keys = [chunk for side in (sources, targets) for chunk in side.keys.cast(pa.string()).chunks]
    ends = np.concatenate([sources.ends, targets.ends + len(sources.keys)])
    return Indexed(pa.chunked_array(keys), ends, notes=sources.notes + targets.notes)


def _with_strangers(ids: Column, keys: pa.ChunkedArray, ends: list[Column], numbers: np.ndarray) -> pa.ChunkedArray:
    """`keys`, and after them the ends that the node table lacks. Writes their places over the -1s in `numbers`."""
    table, lacking = f"column '{ids.name}' of {ids.table_name}", numbers < 0
    strangers = [subset(end, np.flatnonzero(rows)) for end, rows in zip(ends, lacking, strict=True)]
    texts = [id_text(column) for column in strangers]
    known = _loosely(keys.cast(pa.string())).unique()
    for column, text, row in zip(strangers, texts, numbers, strict=True):
        absent, present = len(text.unique()), np.count_nonzero(np.bincount(row[row >= 0]))
        if absent > present:
            problem = (
                f"is not an id in {table}, nor are most of that column's ids ({absent:,} of {absent + present:,}). If "
                "other columns hold the ids, name them with --data.source.ends or --data.source.id; if the ends are "
                "two kinds of node, add --data.source.bipartite true."
            )
            reject(column, np.ones(len(text), bool), problem)
        problem = f"is not an id in {table}, which has it in another spelling. Spell them alike, or add the node there."
        reject(column, pc.is_in(_loosely(text), known).to_numpy(), problem)
    joined = pa.chunked_array([chunk for text in texts for chunk in text.chunks], pa.string())
    (places,), new = factorize([joined])
    _check_unmangled(new, np.split(places, np.cumsum([len(text) for text in texts])[:-1]), strangers)
    new = id_keys(replace(ids, values=new))
    _check_same_start(keys, new, numbers, table)
    numbers[lacking] = len(keys) + places
    return stacked([replace(ids, values=keys), replace(ids, values=new)]).values


def _loosely(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Ids without what spreadsheets and people change: letter case, leading zeros and a closing .0."""
    return substitute(pc.utf8_lower(text), r"^0*(\d+)(\.0+)?$", r"\1")


def _check_same_start(keys: pa.ChunkedArray, new: pa.ChunkedArray, numbers: np.ndarray, table: str) -> None:
    """One table counted from 0 and the other from 1 lack a single id, and join every edge to the wrong nodes."""
    if len(new) > 1 or is_text(keys) or is_text(new) or len(keys) < 3:
        return
    ids, stranger = keys.to_numpy(), new[0].as_py()
    unused = {(0, len(ids) - 1, len(ids)): ids.argmin(), (1, len(ids), 0): ids.argmax()}
    if (place := unused.get((ids.min(), ids.max(), stranger))) is not None and not (numbers == place).any():
        raise UserError(
            f"The ids in {table} count from {ids.min()}, and the edges' from {1 - ids.min()}. Count both alike or, if "
            f"they do, add node {stranger} to that table."
        )


def _check_unmangled(keys: pa.ChunkedArray, numbers: Iterable[np.ndarray], ends: list[Column]) -> None:
    """With no node table to list them, what spreadsheets and exports write in place of an id would become a node."""
    if not is_text(keys):
        return
    wrong = {"looks like an id that a spreadsheet changed. Restore it": matches(keys, _MANGLED)}
    if all(matches(some, rf"\d+|{_GAPS}").all() for some in (keys[:100], keys)) and len(keys) > 3:
        wrong["looks like a missing id, as all others are numbers. Remove the row"] = matches(keys, _GAPS)
    for problem, marked in wrong.items():
        if marked.any():
            for row, end in zip(numbers, ends, strict=True):
                reject(end, marked[row], f"{problem}, or list it in a node table.")


def _rows(listed: int, count: int) -> np.ndarray:
    return np.r_[np.arange(listed), np.full(count - listed, -1)]


def _added(ids: Column, listed: pa.ChunkedArray, grown: pa.ChunkedArray) -> str:
    lacking = f"{len(grown) - len(listed):,} node(s) that edges name, such as '{grown[-1]}'"
    return f"{ids.table_name} lacks {lacking}: they were added with blank columns."


def index_graphs(
    ids: Column | None,
    node_graphs: Column | None,
    ends: list[Column],
    edge_graphs: Column | None,
    listed: Column | None,
) -> Indexed:
    """Several graphs. Ids may repeat between them if the edges name their graph too."""
    owner = node_graphs or edge_graphs
    assert owner is not None
    graph_of, graph_keys, graph_rows = _number_graphs(owner, listed)
    if edge_graphs is None:
        found = index_nodes(ids, ends, " If ids repeat between graphs, give the edges a 'graph' column too.")
        graph_of = np.r_[graph_of, np.full(len(found.keys) - len(graph_of), -1)]
        added = graph_of[found.ends] < 0  # such a node is in the graph of the edge's other end
        np.maximum.at(graph_of, found.ends[added], graph_of[found.ends[::-1][added]])
        reject(ends[0], graph_of[found.ends[0]] < 0, "is in no graph: the node table lacks both ends. Add them there.")
        problem = "is in another graph than the edge's other end. An edge cannot join two graphs: remove the row."
        reject(ends[1], graph_of[found.ends[0]] != graph_of[found.ends[1]], problem)
    elif ids is None:
        local, names = factorize([id_keys(end) for end in ends])
        numbers, pairs = factorize([pa.chunked_array([graph_of * len(names) + row]) for row in local])
        graph_of, local = np.divmod(pairs.to_numpy(), len(names))
        found = Indexed(names.take(local), numbers)
    else:
        found, graph_of = _index_within(ids, graph_of, graph_keys, ends, edge_graphs)
    if (np.diff(graph_of) < 0).any():
        order = np.argsort(graph_of, kind="stable")
        rows = order if found.node_rows is None else found.node_rows[order]
        found = Indexed(found.keys.take(order), np.argsort(order)[found.ends], rows, notes=found.notes)
        graph_of = graph_of[order]
    return replace(found, graph_keys=graph_keys, graph_index=graph_of, graph_rows=graph_rows)


def _number_graphs(owner: Column, listed: Column | None) -> tuple[np.ndarray, pa.ChunkedArray, np.ndarray | None]:
    """Graphs come in the order of their own table, and those that it lacks follow."""
    (graph_of,), keys = factorize([id_keys(owner)])
    if listed is None:
        return graph_of, keys, None
    check_distinct(listed, id_keys(listed))
    rows = lookup(keys, id_keys(listed))
    order = np.argsort(np.where(rows < 0, len(listed.values), rows), kind="stable")
    return np.argsort(order)[graph_of], keys.take(order), rows[order]


def _index_within(
    ids: Column, graph_of: np.ndarray, graph_keys: pa.ChunkedArray, ends: list[Column], edge_graphs: Column
) -> tuple[Indexed, np.ndarray]:
    """A node is a name within a graph. Also returns each node's graph."""
    keys = id_keys(ids)
    (local,), names = factorize([keys])
    named = np.stack([match_ids(end, names) for end in ends]).astype(np.int64)
    names_repeat, is_listed = len(names) < len(keys), named >= 0
    if not is_listed.all():
        names = _with_strangers(ids, names, ends, named)
    pairs = pa.chunked_array([graph_of * len(names) + local])
    check_distinct(ids, pairs, "Keep one row for each node of a graph.")
    edge_graph = lookup(id_keys(edge_graphs), graph_keys).astype(np.int64)
    reject(edge_graphs, edge_graph < 0, "is a graph with no row in the node table. Add its nodes there.")
    wanted = edge_graph * len(names) + named
    numbers = np.stack([lookup(pa.chunked_array([row]), pairs) for row in wanted]).astype(np.int64)
    if not (lacking := numbers < 0).any():
        return Indexed(keys, numbers), graph_of
    if not names_repeat or 2 * lacking.sum() > lacking.size:
        problem = "is a node of another graph than this row's. An edge cannot join two graphs: correct the row."
        for end, elsewhere in zip(ends, lacking & is_listed, strict=True):
            reject(end, elsewhere, problem)
    new, places = np.unique(wanted[lacking], return_inverse=True)
    numbers[lacking] = len(keys) + places
    new_graphs, new_names = np.divmod(new, len(names))
    grown = names.take(np.r_[local, new_names])
    found = Indexed(grown, numbers, _rows(len(keys), len(grown)), notes=[_added(ids, keys, grown)])
    return found, np.r_[graph_of, new_graphs]


def stray_ids(keys: pa.ChunkedArray) -> list[str]:
    """A note on the few ids that are not whole numbers where the rest are: often units or typos."""
    if not is_text(keys) or not matches(keys[-100:], r"\d+").any():
        return []
    strays = keys.filter(~matches(keys, r"-?\d+"))
    if not 0 < 4 * len(strays) <= len(keys):
        return []
    shown = ", ".join(f"'{name}'" for name in strays[:3].to_pylist())
    return [f"Node ids are whole numbers except for {len(strays):,}, such as {shown}: each is a node too."]
