"""Hierarchical pooling (Ying et al. 2018) with no padding: the first level is sparse, the rest are small."""

import math

import torch
from torch import Tensor, nn
from torch_geometric.nn import DenseSAGEConv

from lit_gnn.errors import UserError
from lit_gnn.nn.encoders import Stack
from lit_gnn.nn.pooling import GraphHead
from lit_gnn.schema import Batch, Sizes
from lit_gnn.sparse import Pattern, Sparse

Pooled = tuple[Tensor, Tensor, Tensor, Tensor]  # features, adjacency, link loss, entropy; a row a graph


def _link_loss(squares: Tensor, coarse: Tensor, gram: Tensor, nodes: Tensor | int) -> Tensor:
    """|A - SS'| / n^2, from |A - SS'|^2 = |A|^2 - 2 tr(S'AS) + |S'S|^2."""
    error = squares - 2 * coarse.diagonal(dim1=1, dim2=2).sum(1) + gram.square().sum((1, 2))
    return error.clamp(min=1e-12).sqrt() / nodes**2


def sparse_diff_pool(z: Tensor, edges: Sparse, logits: Tensor, graphs: Sparse) -> Pooled:
    """PyG's dense_diff_pool for each graph of a batch. `z` and `logits` have a row for each node."""
    # As [clusters, nodes]: a softmax over a short last dimension does not vectorise.
    log_s = logits.float().t().contiguous().log_softmax(0)
    by_cluster = log_s.exp()
    s, clusters, count = by_cluster.t().contiguous(), len(log_s), graphs.shape[0]
    entropy = -(by_cluster * log_s).sum(0)
    cluster = torch.arange(clusters, device=z.device).unsqueeze(1)
    rowptr = nn.functional.pad((graphs.pattern.rowptr[1:] + cluster * len(z)).flatten(), (1, 0))
    pattern = Pattern(rowptr, graphs.pattern.col.repeat(clusters), len(z))
    # The transpose is known, which spares the backward pass a sort: each node has one entry in each cluster.
    by_node = Pattern(
        torch.arange(len(z) + 1, device=z.device) * clusters,
        (cluster * count + graphs.pattern.row).t().flatten(),
        clusters * count,
    )
    pattern.transposed = by_node, (cluster * len(z) + graphs.pattern.col).t().flatten()
    assignment = Sparse(pattern, by_cluster.flatten())
    pooled = (assignment @ torch.cat([z, edges @ s, s], 1)).view(clusters, count, -1).transpose(0, 1)
    x, coarse, gram = pooled.split([z.size(1), clusters, clusters], 2)
    squares = edges if edges.values is None else Sparse(edges.pattern, edges.values.square())
    totals = entropy.new_zeros(2, count).index_add(1, graphs.pattern.row, torch.stack([squares.row_sums(), entropy]))
    nodes = graphs.pattern.counts.clamp(min=1)
    return x, coarse, _link_loss(totals[0], coarse, gram, nodes), totals[1] / nodes


def dense_diff_pool(z: Tensor, adjacency: Tensor, logits: Tensor) -> Pooled:
    log_s = logits.float().log_softmax(2)
    s = log_s.exp()
    coarse = s.mT @ adjacency @ s
    link = _link_loss(adjacency.float().square().sum((1, 2)), coarse.float(), (s.mT @ s).float(), z.size(1))
    return s.mT @ z, coarse, link, -(s * log_s).sum(2).mean(1)


class DenseStack(nn.Module):
    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(DenseSAGEConv(a, b) for a, b in zip(widths, widths[1:], strict=False))

    def forward(self, x: Tensor, adjacency: Tensor) -> Tensor:
        for depth, layer in enumerate(self.layers):
            x = layer(x.relu() if depth else x, adjacency)
        return x


class DiffPool(GraphHead):
    """Soft clusters, level by level. The encoder is the first level's embedding GNN.

    Args:
        levels: The number of pooling steps.
        ratio: Each level's clusters, as a share of the level below; the first, of the mean training graph.
        clusters: The number of clusters at each level, in place of `levels` and `ratio`.
        gnn_channels: The widths of each further embedding GNN; an assignment GNN replaces the last.
        link_weight: Of the link loss.
        entropy_weight: Of the entropy loss.
        hidden_channels: The inner widths of the MLP that follows.
        dropout: Before each of its layers.
    """

    def __init__(
        self,
        levels: int = 1,
        ratio: float = 0.25,
        clusters: list[int] | None = None,
        gnn_channels: list[int] = [64, 64],  # noqa: B006
        link_weight: float = 1.0,
        entropy_weight: float = 1.0,
        hidden_channels: list[int] | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(hidden_channels, dropout)
        if levels < 1 or ratio <= 0 or min([*(clusters or []), *(gnn_channels or [0])]) < 1:
            raise UserError("DiffPool needs levels, a ratio, clusters and gnn_channels above 0.")
        self.levels, self.ratio, self.clusters, self.gnn_channels = (levels, ratio, clusters, list(gnn_channels))
        self.link_weight, self.entropy_weight = link_weight, entropy_weight

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        shrunk = [math.ceil(sizes.mean_nodes * self.ratio ** (level + 1)) for level in range(self.levels)]
        clusters, (*inner, last) = self.clusters or shrunk, self.gnn_channels
        self.first_assign = Stack("SAGE", [*inner, clusters[0]])
        self.first_assign.build(sizes, None)
        self.assign = nn.ModuleList(DenseStack([last, *inner, count]) for count in clusters[1:])
        self.coarse = nn.ModuleList(
            DenseStack([last if level else width, *self.gnn_channels]) for level in range(len(clusters))
        )
        self.build_output(last, outputs, sizes)

    def _pool(self, z: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        inputs = batch.inputs
        assert inputs.graphs is not None
        logits = self.first_assign(inputs)
        x, adjacency, link, entropy = sparse_diff_pool(z, inputs.blocks[0].edges, logits, inputs.graphs)
        for level, assign in enumerate(self.assign):
            x = self.coarse[level](x, adjacency)
            x, adjacency, more_link, more_entropy = dense_diff_pool(x, adjacency, assign(x, adjacency))
            link, entropy = link + more_link, entropy + more_entropy
        return self.coarse[-1](x, adjacency).mean(1), link, entropy

    def embed(self, z: Tensor, batch: Batch) -> Tensor:
        return self._pool(z, batch)[0]

    def with_losses(self, z: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        embedding, link, entropy = self._pool(z, batch)
        losses = {"link_loss": self.link_weight * link, "entropy_loss": self.entropy_weight * entropy}
        return self.finish(embedding, batch), losses

    def node_clusters(self, batch: Batch) -> Tensor:
        """Each node's most likely first-level cluster."""
        return self.first_assign(batch.inputs).argmax(1)
