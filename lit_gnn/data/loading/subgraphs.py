"""Joins the blocks of a sampled batch into one graph, for models that take a single `edge_index`."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn.sparse import Pattern, Sparse, offsets
from lit_gnn.sparse.block import Block


def as_one_graph(blocks: list[Block]) -> Block:
    """Each node keeps the edges that were drawn at the nearest hop that reached it. The farthest nodes have none.

    `blocks` run from the farthest hop to the nearest, and each one's destinations are its first sources.
    """
    farthest, parts, done = blocks[0], [], 0
    for block in reversed(blocks):
        parts.append(block.rows(block.places[done:]))
        done = block.num_targets

    def joined(values: list[Tensor | None]) -> Tensor | None:
        return None if values[0] is None else torch.cat([part for part in values if part is not None])

    counts = F.pad(torch.cat([part.edges.pattern.counts for part in parts]), (0, farthest.num_sources - done))
    pattern = Pattern(offsets(counts), torch.cat([part.edges.pattern.col for part in parts]), farthest.num_sources)
    named = {name: torch.cat([part.attributes.edges[name] for part in parts]) for name in farthest.attributes.edges}
    return Block(
        Sparse(pattern, joined([part.edges.values for part in parts])),
        edge_attr=joined([part.edge_attr for part in parts]),
        channel=joined([part.channel for part in parts]),
        channels=farthest.channels,
        attributes=replace(farthest.attributes, edges=named),
    )
