"""Layers that aggregate with one sparse product. Those named after PyG's have its parameters and results."""

from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import nn as pyg

from lit_gnn.nn.attention import attend
from lit_gnn.nn.dense import Dense, Dropout, add_linear, linear
from lit_gnn.sparse import Features, Sparse
from lit_gnn.sparse.block import Block

# A sparse multiply-add costs about this many dense ones.
SPARSE_COST = 8
# A product over fewer inputs than this costs as much as one over twice as many.
NARROW = 16


class BlockLayer(nn.Module):
    """A layer called as `layer(x, block)`, which returns a row for each destination."""

    reads_in_place = True

    if TYPE_CHECKING:  # PyG's layers, which hold the weights, declare no types

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def covers(cls, options: dict[str, Any]) -> bool:
        """Whether these constructor options stay on the fast path."""
        return True

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG generates and compiles a `propagate` here, which these layers never call."""


def _aggregates_first(block: Block, x: Features, outputs: int) -> bool:
    if not isinstance(x, Tensor):
        return False
    inputs, edges = x.size(1), len(block.edges.pattern.col) * SPARSE_COST
    before = block.num_targets * inputs * outputs + (0 if x is block.constant else edges * inputs)
    return before <= block.num_sources * inputs * outputs + edges * outputs


def _mix(block: Block, matrix: Sparse, x: Features, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """matrix @ x @ weight.T + bias, in the cheaper order."""
    if isinstance(x, Tensor) and _aggregates_first(block, x, len(weight)):
        return linear(block.aggregate(matrix, x), weight, bias)
    out = matrix @ linear(x, weight)
    return out if bias is None else out.add_(bias)


class GCNConv(BlockLayer, pyg.GCNConv):
    @classmethod
    def covers(cls, options: dict[str, Any]) -> bool:
        return options.keys() <= {"bias"}

    def forward(self, x: Features, block: Block) -> Tensor:
        return _mix(block, block.gcn, x, self.lin.weight, self.bias)


class SAGEConv(BlockLayer, pyg.SAGEConv):
    """Edge weights, which PyG's layer does not take, make the mean a weighted one."""

    @classmethod
    def covers(cls, options: dict[str, Any]) -> bool:
        return options.keys() <= {"bias", "normalize", "root_weight"}

    def forward(self, x: Features, block: Block) -> Tensor:
        if self.root_weight and not self.normalize and isinstance(x, Tensor) and x.size(1) < NARROW:
            both = torch.cat([block.aggregate(block.mean, x), block.own(x)], 1)
            return linear(both, torch.cat([self.lin_l.weight, self.lin_r.weight], 1), self.lin_l.bias)
        out = _mix(block, block.mean, x, self.lin_l.weight, self.lin_l.bias)
        if self.root_weight:
            out = add_linear(out, block.own_rows(x), self.lin_r.weight)
        return F.normalize(out, dim=-1) if self.normalize else out


class GINConv(BlockLayer, pyg.GINConv):
    """`nn` is a Sequential that starts with a linear layer, which may then run before the sum."""

    leaves_last_map = False  # to a head, which applies it after pooling

    @classmethod
    def covers(cls, options: dict[str, Any]) -> bool:
        return options.keys() <= {"eps", "train_eps"}

    def forward(self, x: Features, block: Block) -> Tensor:
        first, *rest = self.nn
        if self.leaves_last_map:
            rest.pop()
        if isinstance(x, Tensor) and _aggregates_first(block, x, first.out_features):
            out = first(self._sum(x, block))
        else:
            out = self._sum(linear(x, first.weight), block).add_(first.bias)
        for layer in rest:
            out = layer(out)
        return out

    def _sum(self, x: Tensor, block: Block) -> Tensor:
        if isinstance(self.eps, nn.Parameter):
            return torch.addcmul(block.aggregate(block.summed, x), block.own(x), 1 + self.eps)
        return block.aggregate(block.summed, x, 1 + self.initial_eps)


class GINEConv(BlockLayer, pyg.GINEConv):
    """Each message is the ReLU of its source plus its edge's mapped features. Edge weights weigh the sum."""

    reads_in_place = False

    @classmethod
    def covers(cls, options: dict[str, Any]) -> bool:
        return options.keys() <= {"eps", "train_eps"}

    def forward(self, x: Features, block: Block) -> Tensor:
        assert block.edge_attr is not None
        x, (from_sources, to_targets) = x.to_dense(), block.incidence
        messages = add_linear(from_sources @ (x + self.lin.bias), block.edge_attr, self.lin.weight).relu_()
        return self.nn(torch.addcmul(to_targets @ messages, block.own(x), 1 + self.eps))


class GATConv(BlockLayer, pyg.GATConv):
    """Edge weights, which PyG's layer does not take, multiply attention before it is normalised."""

    reads_in_place = False

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.drop_attention = Dropout(self.dropout)

    @classmethod
    def covers(cls, options: dict[str, Any]) -> bool:
        fast = {"heads", "concat", "negative_slope", "dropout", "add_self_loops", "bias", "residual"}
        return options.keys() <= fast

    def forward(self, x: Features, block: Block) -> Tensor:
        edges = block.looped if self.add_self_loops else block.edges
        heads, width = self.heads, self.out_channels
        h = linear(x, self.lin.weight)
        # All heads' source and destination scores in one product.
        vectors = torch.cat([self.att_src, self.att_dst])
        if heads > 1:
            vectors = vectors.unsqueeze(2) * torch.eye(heads, device=h.device).unsqueeze(2)
        scores = linear(h, vectors.view(2 * heads, -1))
        keep = None
        if self.training and self.drop_attention.p:
            keep = self.drop_attention(torch.ones(heads, len(edges.pattern.col), device=h.device))
        of_sources, of_targets = scores[:, :heads], block.own(scores[:, heads:])
        out = attend(h.view(-1, heads, width), of_sources, of_targets, edges, self.negative_slope, keep)
        out = out.flatten(1) if self.concat else out.mean(1)
        if self.res is not None:
            out = out + linear(block.own_rows(x), self.res.weight)
        return out.clone() if self.bias is None else out + self.bias  # the backward pass reads `attend`'s own


def _mean_by_channel(block: Block, x: Features, weights: Tensor) -> Tensor:
    """The sum over channels of each one's mean message, mapped by its own [inputs, outputs] weight."""
    if block.channel is None:
        return _mix(block, block.mean, x, weights[0].t())
    return block.relational_mean(x, weights)


class SeparateConv(BlockLayer):
    """Maps a node's own features apart from its neighbours' mean, for graphs where neighbours differ.

    Each relation and direction has its own map too. The neighbours' maps start small, so training starts
    from a model of the features alone.
    """

    def __init__(self, in_channels: int, out_channels: int, num_relations: int = 1) -> None:
        super().__init__()
        self.own = Dense(in_channels, out_channels)
        self.neighbours = nn.ParameterList(
            0.1 * Dense(in_channels, out_channels).weight.detach() for _ in range(num_relations)
        )

    def forward(self, x: Features, block: Block) -> Tensor:
        weights = self.neighbours[0][None] if block.channel is None else torch.stack(list(self.neighbours))
        return self.own(block.own_rows(x)).add_(_mean_by_channel(block, x, weights.mT))


class RGCNConv(BlockLayer, pyg.RGCNConv):
    """Each direction of a relation counts as a relation. Edge weights make the means weighted ones."""

    @classmethod
    def covers(cls, options: dict[str, Any]) -> bool:
        return options.keys() <= {"bias", "root_weight"}

    def forward(self, x: Features, block: Block) -> Tensor:
        out = _mean_by_channel(block, x, self.weight)
        if self.root is not None:
            out = add_linear(out, block.own_rows(x), self.root.t())
        return out if self.bias is None else out.add_(self.bias)


class TypedSAGEConv(RGCNConv):
    """SAGE on a typed graph: HeteroConv's sum of one SAGEConv for each relation and direction, with one root weight."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_relations: int,
        normalize: bool = False,
        root_weight: bool = True,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, num_relations, root_weight=root_weight, bias=bias)
        self.normalize = normalize

    def forward(self, x: Features, block: Block) -> Tensor:
        out = super().forward(x, block)
        return F.normalize(out, dim=-1) if self.normalize else out


class TypedGCNConv(RGCNConv):
    """GCN on a typed graph: its normalised sum, with a weight for each relation and direction and for the loop."""

    def __init__(self, in_channels: int, out_channels: int, num_relations: int, bias: bool = True) -> None:
        super().__init__(in_channels, out_channels, num_relations, bias=bias)

    def forward(self, x: Features, block: Block) -> Tensor:
        own = linear(block.own_rows(x), self.root.t()) * block.own(block.gcn_scale).square().unsqueeze(1)
        out = own + block.relational_gcn(x, self.weight)
        return out if self.bias is None else out.add_(self.bias)


class TypedGINConv(GINConv):
    """GIN on a typed graph: each relation and direction has its own copy of the MLP's first weight."""

    def __init__(self, nn: nn.Sequential, num_relations: int, eps: float = 0.0, train_eps: bool = False) -> None:
        super().__init__(nn, eps, train_eps)
        self.weight = torch.nn.Parameter(self.nn[0].weight.detach().t().repeat(num_relations, 1, 1))

    def forward(self, x: Features, block: Block) -> Tensor:
        first, *rest = self.nn
        own = (1 + self.eps) * linear(block.own_rows(x), first.weight)
        out = own + block.relational_sum(x, self.weight) + first.bias
        for layer in rest:
            out = layer(out)
        return out


# What stands for a layer where the graph has several node types or relations.
TYPED: dict[type, type] = {GCNConv: TypedGCNConv, SAGEConv: TypedSAGEConv, GINConv: TypedGINConv}
