"""The bias model of edge labels: the mean, plus a number for the source, plus one for the target."""

import torch
from torch import Tensor

# A bias is fitted as if its node had this many more edges, all with the mean label.
SHRINKAGE = 4.0
SWEEPS = 6


def fit_biases(index: Tensor, centred: Tensor, num_nodes: int, shared: bool) -> tuple[Tensor, Tensor]:
    """[2, nodes, width] biases as a source and as a target, and [2, nodes, 1] counts, by ridge regression.

    With `shared`, as on an undirected graph, a node has one bias for both ends.
    """
    if shared:
        index, centred = torch.cat([index, index.flip(0)], 1), centred.repeat(2, 1)
    counts = torch.stack([torch.bincount(end, minlength=num_nodes) for end in index]).unsqueeze(2).float()
    biases = centred.new_zeros(2, num_nodes, centred.size(1))
    for _ in range(SWEEPS):
        for end in (0, 1):
            residual = (centred - biases[1 - end].index_select(0, index[1 - end])).t()
            totals = residual.new_zeros(len(residual), num_nodes).scatter_add_(
                1, index[end].expand_as(residual), residual
            )
            biases[end] = totals.t() / (counts[end] + SHRINKAGE)
    return (biases.mean(0).expand_as(biases) if shared else biases), counts
