"""The bias model of edge labels: the mean, plus a number for the source, plus one for the target."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.sparse import Pattern, Sparse

# A bias is fitted as if its node had this many more edges, all with the mean label.
SHRINKAGE = 4.0
SWEEPS = 6


def summing_by(nodes: Tensor, num_nodes: int) -> Callable[[Tensor], Tensor]:
    """A function from [edges, width] values to each node's sum of its edges'."""
    if gpu.is_fast(nodes.device):  # a GPU's scatter_add_ sums in an order that changes from run to run
        edges = torch.arange(len(nodes), device=nodes.device)
        return Sparse(Pattern.of(nodes, edges, num_nodes, len(nodes))[0]).__matmul__

    def total(values: Tensor) -> Tensor:
        by_column = values.t()
        return values.new_zeros(len(by_column), num_nodes).scatter_add_(1, nodes.expand_as(by_column), by_column).t()

    return total


def fit_biases(index: Tensor, centred: Tensor, num_nodes: int, shared: bool) -> tuple[Tensor, Tensor]:
    """[2, nodes, width] biases as a source and as a target, and [2, nodes, 1] counts, by ridge regression.

    With `shared`, as on an undirected graph, a node has one bias for both ends.
    """
    if shared:
        index, centred = torch.cat([index, index.flip(0)], 1), centred.repeat(2, 1)
    sums = [summing_by(end, num_nodes) for end in index]
    counts = torch.stack([total(centred.new_ones(len(centred), 1)) for total in sums])
    biases = centred.new_zeros(2, num_nodes, centred.size(1))
    for _ in range(SWEEPS):
        for end in (0, 1):
            residual = centred - biases[1 - end].index_select(0, index[1 - end])
            biases[end] = sums[end](residual) / (counts[end] + SHRINKAGE)
    return (biases.mean(0).expand_as(biases) if shared else biases), counts
