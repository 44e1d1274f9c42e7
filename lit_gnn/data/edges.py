"""The edge list: merging repeated rows, and indexing it by destination."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.graph import Graph
from lit_gnn.data.keys import find
from lit_gnn.errors import UserError
from lit_gnn.sparse import Pattern

HOST = torch.device("cpu")


@dataclass
class Edges:
    index: Tensor  # [2, edges]; an undirected edge stands once
    weight: Tensor | None = None
    time: Tensor | None = None
    split: Tensor | None = None
    relation: Tensor | None = None
    own_time: Tensor | None = None  # under a time split: `time`, before a later end has moved it


def pair_codes(index: Tensor, num_nodes: int, directed: bool) -> Tensor:
    """One number for each pair; the same for both orders unless `directed`."""
    first, second = index
    if directed:
        return second.add(first, alpha=num_nodes)
    return first.minimum(second).mul_(num_nodes).add_(first.maximum(second))


def every_row(graph: Graph) -> Edges:
    return Edges(graph.edge_index, graph.weight, graph.edges.time, graph.edges.split, graph.relation)


def _row_codes(graph: Graph, index: Tensor) -> Tensor:
    """One number for each row of the graph's `index`, which repeats of its edge share."""
    if graph.relation is None:
        return pair_codes(index, graph.num_nodes, not graph.relations[0].symmetric)
    return pair_codes(index, graph.num_nodes, True).add_(graph.relation.to(index.device), alpha=graph.num_nodes**2)


def merge_repeats(graph: Graph, device: torch.device = HOST) -> tuple[Edges, Tensor | None]:
    """One edge for each pair, with its weights summed, and each row's edge where any rows merged."""
    rows = gpu.for_sorting(graph.edge_index, device)
    ordered = gpu.sort(_row_codes(graph, rows))
    if not (ordered[1:] == ordered[:-1]).any():
        return every_row(graph), None
    distinct, inverse = (found.cpu() for found in _row_codes(graph, rows).unique(return_inverse=True))
    index = torch.stack([distinct // graph.num_nodes % graph.num_nodes, distinct % graph.num_nodes])

    def reduced(values: Tensor | None, how: str) -> Tensor | None:
        if values is None:
            return None
        return values.new_zeros(len(distinct)).scatter_reduce(0, inverse, values, how, include_self=False)

    check_one_part(graph, inverse)
    split, relation = reduced(graph.edges.split, "amax"), reduced(graph.relation, "amax")
    return Edges(index, reduced(graph.weight, "sum"), reduced(graph.edges.time, "amin"), split, relation), inverse


def check_one_part(graph: Graph, pair_of_row: Tensor) -> None:
    """Refuses a split column that puts one pair in two parts."""
    if (split := graph.edges.split) is None:
        return
    latest = torch.full_like(split, -1).scatter_reduce(0, pair_of_row, split, "amax")
    if len(clash := ((split >= 0) & (latest[pair_of_row] != split)).nonzero()):
        first, second = (graph.ids[int(end)] for end in graph.edge_index[:, int(clash[0])])
        raise UserError(
            f"The split column puts the edge between '{first}' and '{second}' in two parts, so a held-out edge "
            "would have a twin in training. Give a pair's rows one part, or split by time."
        )


def is_mirrored(index: Tensor, num_nodes: int, y: Tensor) -> bool:
    """Whether nearly every edge also stands reversed with the same label, judged from a sample."""
    rows = (index[0] != index[1]).nonzero().squeeze(1)
    if len(rows := rows[:: len(rows) // 2000 + 1]) < 20:
        return False
    reverse = find(*(pair_codes(pairs, num_nodes, True) for pairs in (index[:, rows].flip(0), index)))
    known = ~y[rows].isnan() & ~y[reverse].isnan() if y.is_floating_point() else (y[rows] >= 0) & (y[reverse] >= 0)
    alike = (reverse >= 0) & ((y[rows] == y[reverse]) | ~known).view(len(rows), -1).all(1)
    return float(alike.float().mean()) >= 0.98


def adjacency(
    index: Tensor, num_nodes: int, both_ways: bool, traced: bool, device: torch.device = HOST
) -> tuple[Pattern, Tensor | None]:
    """Each node's senders, ascending; and if `traced`, each entry's edge, plus `edges` for a reversed copy."""
    source, target = gpu.for_sorting(index, device)
    count = kept = len(source)
    codes = source.new_empty(2 * count if both_ways else count)
    torch.add(source, target, alpha=2**32, out=codes[:count])
    if both_ways:
        is_loop = source == target  # its copy sorts last, and is cut off
        torch.add(target, source, alpha=2**32, out=codes[count:]).masked_fill_(is_loop, num_nodes << 32)
        kept = len(codes) - int(is_loop.count_nonzero())
    codes, entries = codes.sort(stable=True) if traced else (gpu.sort(codes), None)
    rowptr = torch.searchsorted(codes, torch.arange(num_nodes + 1, device=codes.device) << 32)
    col = codes[:kept].bitwise_and_(2**32 - 1)
    return Pattern(rowptr.cpu(), col.cpu(), num_nodes), None if entries is None else entries[:kept].cpu()
