"""What the data gives beside its graph: one of several splits, pairs to score, and pairs that are no edges."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn.data.edges import pair_codes
from lit_gnn.data.graph import STAGES, TEST, TRAIN, UNUSED, VAL, Column, Graph, Items, Pairs
from lit_gnn.data.keys import pair_keys
from lit_gnn.data.prepared import Layout
from lit_gnn.data.problems.splitting import splits
from lit_gnn.data.problems.splitting.splits import Parts, Split
from lit_gnn.data.tables.cells import subset
from lit_gnn.data.tables.numbers import read_booleans, read_numbers
from lit_gnn.data.tables.table import find_column
from lit_gnn.errors import UserError

LABEL = "label"  # the column of an edge table that may mark pairs that are no edges


def _count_folds(graph: Graph) -> int:
    """How many splits the data has of its own, if it has several; else 0."""
    given = [one.items.split for one in graph.types]
    return max((split.size(1) for split in given if split is not None and split.dim() == 2), default=0)


def with_fold(graph: Graph, split: Split) -> Graph:
    """The graph with the one of its splits that `split.fold` picks."""
    if not (count := _count_folds(graph)):
        return graph
    fold = 0 if split.kind == "folds" or split.file else split.fold
    if not 0 <= fold < count:
        raise UserError(f"--data.split.fold {fold} is not one of the masks' {count} columns, counted from 0.")
    types = []
    for one in graph.types:
        if (given := one.items.split) is not None and given.dim() == 2:
            one = replace(one, items=replace(one.items, split=given[:, fold].contiguous()))
        types.append(one)
    return replace(graph, types=types, folds=count)


def _edge_rows(graph: Graph, rows: Tensor, more: Tensor) -> Graph:
    """The graph with these of its edges, and after them `more`, [2, edges], of which nothing else is known."""

    def padded(values: Tensor | None, blank: float) -> Tensor | None:
        if values is None:
            return None
        return torch.cat([values[rows], values.new_full((more.size(1), *values.shape[1:]), blank)])

    edges, places = graph.edges, F.pad(rows, (0, more.size(1)), value=-1).numpy()
    items = Items({name: subset(column, places) for name, column in edges.columns.items()}, padded(edges.x, 0))
    items.split, items.time = padded(edges.split, UNUSED), padded(edges.time, torch.inf)
    named = {name: padded(values, 0) for name, values in graph.attributes.edges.items()}
    return replace(
        graph,
        edge_index=torch.cat([graph.edge_index[:, rows], more], 1),
        edges=items,
        weight=padded(graph.weight, 1),
        relation=padded(graph.relation, 0),
        attributes=replace(graph.attributes, edges=named),  # type: ignore[arg-type]
        notes=list(graph.notes),
    )


def _with_pairs(graph: Graph, chosen: Tensor) -> Graph:
    """The graph with these of its pairs as further edge rows. If the pairs are split, its own edges are training's."""
    pairs, count = graph.pairs, graph.edge_index.size(1)
    assert pairs is not None
    graph = _edge_rows(graph, torch.arange(count), pairs.index[:, chosen])
    if pairs.split is not None:
        graph.edges.split = F.pad(pairs.split[chosen], (count, 0), value=TRAIN)
    if graph.edges.time is not None and pairs.time is not None:
        graph.edges.time[count:] = pairs.time[chosen]
    elif pairs.split is not None:
        graph.edges.time = None
    elif graph.edges.time is not None:
        raise UserError("The edges have an edge_time, so edge_label_index needs an edge_label_time.")
    return graph


def for_edge_labels(graph: Graph) -> Graph:
    """Given pairs become the only labelled rows, and never carry a message."""
    if graph.pairs is None:
        return graph
    pairs, count, kept = graph.pairs, graph.edge_index.size(1), torch.ones(len(graph.pairs.y), dtype=torch.bool)
    if pairs.split is not None:  # RandomLinkSplit may draw one negative for two parts: the later one keeps it
        codes = pair_codes(pairs.index, graph.num_nodes, graph.directed)
        kept = splits.first_in_time(codes, -pairs.split)
    graph, y = _with_pairs(graph, kept), pairs.y[kept]
    y = y.double() if y.is_floating_point() or (y < 0).any() else y.long()
    graph.edges.y = torch.cat([y.new_full((count, *y.shape[1:]), torch.nan if y.is_floating_point() else -1), y])
    return replace(graph, pairs=None, silent=torch.arange(len(graph.edges.y)) >= count)


def for_links(graph: Graph) -> Graph:
    """Given positives become edges. Rows whose `label` is 0 become given pairs, and are edges no longer."""
    if graph.pairs is not None:
        y = graph.pairs.y
        if y.dim() > 1 or (y < 0).any() or (y != y.long()).any():
            raise UserError("For links, edge_label must be 0 for no edge, and above 0 for one. Or use edge/tables.")
        first, second = graph.pairs.index  # a self-loop would always be a training message
        return _with_pairs(graph, (y > 0) & (first != second))
    column = find_column(graph.edges.columns, LABEL)
    if column is None or (is_edge := _flags(column)) is None:
        return graph
    edges, others = graph.edges, ~is_edge
    split, time = (None if values is None else values[others] for values in (edges.split, edges.time))
    pairs = Pairs(graph.edge_index[:, others], torch.zeros(int(others.sum())), split, time)
    graph = _edge_rows(graph, is_edge.nonzero().squeeze(1), graph.edge_index[:, :0])
    del graph.edges.columns[column.name]
    if len(pairs.y):
        graph.notes.append(
            f"{len(pairs.y):,} rows have a {column.name} of 0, so they are negatives and no edges. If they are edges, "
            f"add --data.source.ignore '[{column.name}]'."
        )
    roles = graph.roles | {column.name: "whether a row is an edge"}
    return replace(graph, pairs=pairs if len(pairs.y) else None, roles=roles)


def _flags(column: Column) -> Tensor | None:
    """None unless every value is 0 or 1, or false or true, and some are 1. A blank is an edge."""
    for read in (lambda: read_numbers(column)[0], lambda: read_booleans(column)):
        try:
            values = read()
        except UserError:
            continue
        is_flag = np.isin(values, [0, 1]) | np.isnan(values)
        return torch.from_numpy(values != 0) if is_flag.all() and (values == 1).any() else None
    return None


def negatives_by_stage(layout: Layout, parts: Parts, seed: int) -> dict[str, Tensor] | None:
    """The node keys, [2, negatives], of each stage's given negatives. They are split as the edges were."""
    pairs = layout.pairs
    if pairs is None or (pairs.official and parts.kind == "public"):
        return None
    negative = pairs.y == 0
    ends = layout.node_keys[pairs.index[:, negative]]
    if parts.kind == "inductive":  # a stage keeps those between its own nodes
        return dict.fromkeys(STAGES, ends)
    if parts.kind in ("public", "progressive") and pairs.split is not None:
        part = pairs.split[negative]
    elif parts.kind == "time" and pairs.time is not None and layout.edges.time is not None:
        times = layout.edges.time
        starts = [times[parts.part >= code].min() if (parts.part >= code).any() else torch.inf for code in (VAL, TEST)]
        part = (pairs.time[negative] >= starts[0]).long() + (pairs.time[negative] >= starts[1])
    else:
        val, test = (float((parts.part == code).double().mean()) for code in (VAL, TEST))
        part = splits.at_random(pair_keys(ends[0], ends[1], layout.directed), None, val, test, seed)
    return {stage: ends[:, part == code] for stage, code in STAGES.items()}


def official_pairs(layout: Layout, parts: Parts, stage: str) -> tuple[Tensor, Tensor] | None:
    """A benchmark's own positives and negatives, in its order."""
    pairs = layout.pairs
    if pairs is None or pairs.split is None or not pairs.official or parts.kind != "public":
        return None
    in_stage = pairs.split == STAGES[stage]
    return pairs.index[:, in_stage & (pairs.y > 0)], pairs.index[:, in_stage & (pairs.y == 0)]
