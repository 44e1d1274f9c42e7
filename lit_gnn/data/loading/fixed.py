"""Batches for the fast GPU path: their shapes repeat from step to step, and making them reads no value.

Padding is edges of weight 0, which every fast layer multiplies by.
"""

import math
from dataclasses import replace
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn.data.loading.hosted import Gathering
from lit_gnn.data.view import View
from lit_gnn.schema import Inputs, Needs
from lit_gnn.sparse import Features, Hosted, Pattern, Sparse
from lit_gnn.sparse.block import Block

MAX_TREE_NODES = 2**23  # a larger tree is mostly repeats, and the usual sampler serves better
MAX_DENSE_VALUES = 2**28  # of sparse features that are made dense, so that their rows have one size
SIZE_STEP = math.sqrt(2)  # between the sizes that batches of graphs are padded to


def even_features(view: View) -> Features | None:
    """The view's features in a form whose rows are all of one size, if there is room for that."""
    if isinstance(view.x, Tensor | Hosted):
        return view.x
    return view.dense_x if math.prod(view.x.shape) <= MAX_DENSE_VALUES else None


def sample_padded(whole: Block, nodes: Tensor, fanout: int, generator: torch.Generator) -> Block:
    """The draws of `sample_rows`, with each row filled up to `fanout` by self-loops of weight 0."""
    pattern, device = whole.edges.pattern, nodes.device
    degree, slot = pattern.counts.index_select(0, nodes).unsqueeze(1), torch.arange(fanout, device=device)
    drawn, is_real = degree.clamp(1, fanout), slot < degree
    start = torch.rand(degree.shape, generator=generator, device=device, dtype=torch.float64)
    offset = ((start * degree).long() + slot * degree) // drawn
    entries = torch.where(is_real, pattern.rowptr.index_select(0, nodes).unsqueeze(1) + offset, 0)
    col = torch.where(is_real, pattern.col[entries], nodes.unsqueeze(1)).flatten()
    rowptr = torch.arange(0, len(col) + 1, fanout, device=device)
    block = whole.take(Pattern(rowptr, col, pattern.num_cols), entries.flatten(), nodes)
    edges = Sparse(block.edges.pattern, block.edges.weights * is_real.flatten())
    return replace(block, edges=edges, whole=whole, stretch=(degree / drawn).flatten())


def _unshared(block: Block) -> Block:
    """As `Block.compact`, but every edge gets a source of its own. Self-loops stay self-loops."""
    pattern, count = block.edges.pattern, block.num_targets
    sources = torch.cat([block.places, pattern.col])
    own_source = torch.arange(count, len(sources), device=sources.device)
    col = torch.where(pattern.col == block.places.index_select(0, pattern.row), pattern.row, own_source)
    edges = Sparse(Pattern(pattern.rowptr, col, len(sources)), block.edges.values)
    return replace(block, edges=edges, targets=None, sources=sources)


def sampled_tree(
    view: View, query: Tensor, needs: Needs, fanout: list[int], generator: torch.Generator
) -> tuple[Inputs, Tensor] | None:
    """`receptive_field` with a tree for each node of the query. None where that does not suit."""
    fanout = fanout[: needs.hops]
    size = query.numel() * math.prod(1 + count for count in fanout)
    if min(fanout, default=1) < 0 or size > MAX_TREE_NODES or not len(view.block.edges.pattern.col):
        return None
    if (x := even_features(view)) is None:
        return None
    nodes, rows = query.flatten(), torch.arange(query.numel(), device=query.device).view(query.shape)
    blocks: list[Block] = []
    for hop, count in enumerate(fanout, 1):
        block = sample_padded(view.block, nodes, count, generator)
        if hop == len(fanout) and needs.reads_in_place and isinstance(x, Tensor):
            return Inputs(x, [block, *blocks]), rows
        blocks.insert(0, _unshared(block))
        nodes = cast(Tensor, blocks[0].sources)
    return Inputs(cast(Features, Gathering(x, nodes)) if isinstance(x, Hosted) else x[nodes], blocks), rows


def with_filler_graph(inputs: Inputs, usual_nodes: float, usual_entries: float) -> Inputs:
    """A batch of graphs and one more, which brings the nodes and edges to one of a few sizes."""
    (block,), graphs = inputs.blocks, cast(Sparse, inputs.graphs).pattern
    pattern, usual_entries = block.edges.pattern, max(usual_entries, 1)
    needed = max((pattern.num_rows + 1) / usual_nodes, len(pattern.col) / usual_entries)
    scale = SIZE_STEP ** math.ceil(math.log(needed, SIZE_STEP))
    nodes, entries = int(scale * usual_nodes) + 1, int(scale * usual_entries) + 1

    def padded(values: Tensor | None, rows: int, value: int = 0) -> Tensor:
        if values is None:
            return cast(Tensor, None)
        return F.pad(values, (0, 0) * (values.dim() - 1) + (0, rows - len(values)), value=value)

    # The first node of the filler has all the further edges.
    pattern = Pattern(padded(pattern.rowptr, nodes + 1, entries), padded(pattern.col, entries, pattern.num_rows), nodes)
    edges = Sparse(pattern, padded(block.edges.weights, entries), block.edges.symmetric)
    x = padded(cast(Tensor, inputs.x), nodes)
    block = replace(
        block,
        edges=edges,
        constant=x,
        edge_attr=padded(block.edge_attr, entries),
        channel=padded(block.channel, entries),
    )
    members = Pattern(padded(graphs.rowptr, graphs.num_rows + 2, nodes), torch.arange(nodes, device=x.device), nodes)
    return Inputs(x, [block], Sparse(members), padded(inputs.side, nodes))
