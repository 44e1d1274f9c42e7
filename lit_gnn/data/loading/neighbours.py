"""Builds the blocks that a query depends on: all of its neighbours, or a sample of them."""

from dataclasses import replace

import torch
from torch import Tensor

from lit_gnn.data.view import View
from lit_gnn.schema import Inputs, Needs
from lit_gnn.sparse import Hosted, Pattern, offsets
from lit_gnn.sparse.block import Block

# Past this share of the nodes, cutting a block out saves less than it costs.
WHOLE_GRAPH_SHARE = 0.7


def sample_rows(whole: Block, nodes: Tensor, fanout: int, generator: torch.Generator) -> Block:
    """Up to `fanout` distinct edges into each node.

    The draws are evenly spaced from a random start, which gives each neighbour exactly the same chance.
    """
    pattern = whole.edges.pattern
    degree = pattern.counts.index_select(0, nodes)
    counts = degree.clamp(max=fanout)
    rowptr = offsets(counts)
    row = torch.repeat_interleave(counts, output_size=int(rowptr[-1]))
    start = torch.rand(len(nodes), generator=generator, device=nodes.device, dtype=torch.float64)
    stretch = degree.double() / counts.clamp(min=1)
    # Draw j of a row is floor((j + start) * stretch); half a step keeps rounding off the boundaries.
    shift = ((start * degree).floor() + 0.5) / counts.clamp(min=1)
    first = pattern.rowptr.index_select(0, nodes) + shift - rowptr[:-1] * stretch
    steps = torch.arange(len(row), device=nodes.device, dtype=torch.float64)
    entries = first.index_select(0, row).addcmul_(steps, stretch.index_select(0, row)).long()
    drawn = Pattern(rowptr, pattern.col.index_select(0, entries), pattern.num_cols)
    return replace(whole.take(drawn, entries, nodes), whole=whole, stretch=stretch.float())


def receptive_field(
    view: View, query: Tensor, needs: Needs, fanout: list[int] | None = None, generator: torch.Generator | None = None
) -> tuple[Inputs, Tensor]:
    """The inputs that the query's nodes depend on, and the query as rows of the encoder's output."""
    whole, limit = view.block, WHOLE_GRAPH_SHARE * view.block.num_targets
    if fanout is None and needs.hops is not None and isinstance(view.x, Hosted):
        return view.inputs, query  # the encoder then brings the features over in pieces
    if needs.hops is None or (fanout is None and query.numel() > WHOLE_GRAPH_SHARE * view.num_nodes * query.dim()):
        # Batch norm, a virtual node or a loss on unlabelled nodes would read even the isolated rows.
        if view.node_mask is None or (needs.hops is not None and view.num_nodes > limit):
            return view.inputs, query
        return view.core[0], view.core[1][query]
    nodes, rows = query, torch.arange(len(query), device=query.device)
    if query.dim() == 2:
        nodes, rows = query.unique(return_inverse=True)
    blocks: list[Block] = []
    for hop in range(needs.hops):
        if fanout is None or generator is None or fanout[hop] < 0:
            block = whole.rows(nodes)
        else:
            block = sample_rows(whole, nodes, fanout[hop], generator)
        left = needs.hops - hop - 1
        in_place = not left and needs.reads_in_place and isinstance(view.x, Tensor)
        compact, nodes = (block, nodes) if in_place else block.compact()
        if in_place or (fanout is None and len(nodes) > limit):
            block.constant = view.x if fanout is None else None
            return Inputs(view.x, [whole] * left + [block, *blocks]), rows
        blocks.insert(0, compact)
    x = view.x[nodes]
    if blocks and fanout is None:
        blocks[0].constant = x
    return Inputs(x, blocks), rows
