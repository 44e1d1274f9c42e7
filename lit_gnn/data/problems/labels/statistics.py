"""Self-supervised targets, which are computed from edges alone."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_gnn.data.problems.inputs.matrices import ones_at

# Rows at a time, so that a product of the adjacency with itself stays small.
WALKS_AT_ONCE = 2 * 10**7


def simple_graph(index: Tensor, num_nodes: int, directed: bool, loops: bool = False) -> Any:
    """A scipy matrix with a 1 from each source to each of its targets."""
    index = index if loops else index[:, index[0] != index[1]]
    index = index if directed else torch.cat([index, index.flip(0)], 1)
    return ones_at(index[0].numpy(), index[1].numpy(), (num_nodes, num_nodes))


def clustering(index: Tensor, num_nodes: int, directed: bool) -> Tensor:
    """The share of each node's pairs of neighbours that are joined, ignoring direction."""
    matrix = simple_graph(index, num_nodes, False).astype(np.float64)
    degree = matrix.sum(1)
    walks = (matrix @ degree).cumsum()
    cuts = np.unique(np.r_[0, walks.searchsorted(np.arange(0, walks[-1], WALKS_AT_ONCE)), num_nodes])
    pieces = (matrix[a:b] for a, b in zip(cuts, cuts[1:], strict=False))
    closed = np.concatenate([(rows @ matrix).multiply(rows).sum(1) for rows in pieces])
    return torch.from_numpy(closed / np.maximum(degree * (degree - 1), 1))


def pagerank(index: Tensor, num_nodes: int, directed: bool, damping: float = 0.85) -> Tensor:
    """PageRank times the number of nodes, so that graphs of different sizes share a scale."""
    matrix = simple_graph(index, num_nodes, directed, loops=True).astype(np.float64)
    degree, incoming, rank = matrix.sum(1), matrix.T.tocsr(), np.ones(num_nodes)
    for _ in range(200):
        spread = incoming @ (rank / np.maximum(degree, 1)) + rank[degree == 0].sum() / num_nodes
        previous, rank = rank, damping * spread + 1 - damping
        if np.abs(rank - previous).mean() < 1e-10:
            break
    return torch.from_numpy(rank)


STATISTICS = {"clustering": clustering, "pagerank": pagerank}
