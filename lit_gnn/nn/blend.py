"""A node head that hedges: no one model is best on every graph, so validation data weighs three."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_gnn.nn.encoders import Stack
from lit_gnn.nn.heads import Linear, NodeHead
from lit_gnn.schema import Batch, Sizes

ITEMS_WEIGHED = 20_000


class Blend(NodeHead):
    """A weighted sum of three models' outputs, each trained on its own.

    A linear head on the encoder suits many labels and neighbours that differ; a plain GCN of the same depth suits
    few labels; boosted trees on the node's own columns suit graphs that tell little.

    Args:
        dropout: Before the linear head.
        gcn_width: Of the GCN's layers.
        gcn_dropout: On the GCN's features and between its layers.
    """

    reads_trees = True

    def __init__(self, dropout: float = 0.0, gcn_width: int = 64, gcn_dropout: float = 0.5) -> None:
        super().__init__()
        self.own, self.gcn_width, self.gcn_dropout = Linear(dropout), gcn_width, gcn_dropout

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        self.own.build(width, outputs, sizes)
        depth = 2 if sizes.hops is None else sizes.hops
        self.gcn = Stack("GCN", [self.gcn_width] * (depth - 1), self.gcn_dropout) if depth else None
        if self.gcn is not None:
            self.gcn.build(sizes, outputs)
        self.expert_names = ["encoder", "GCN"] if depth else ["encoder"]

    def experts(self, z: Tensor, batch: Batch) -> Tensor:
        """[items, experts, outputs]. The network adds the trees'."""
        found = [self.own(z, batch)]
        if self.gcn is not None:
            found.append(self.gcn(batch.inputs).index_select(0, batch.query))
        return torch.stack(found, 1).float()

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        return self.experts(z, batch).mean(1)


def mix(experts: Tensor, shares: Tensor) -> Tensor:
    return (experts * shares[: experts.size(1), None].to(experts.device)).sum(1)


def fit_shares(experts: Tensor, y: Tensor, loss: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """The non-negative weights of least loss. A weak pull to 0 keeps them finite where the labels separate."""
    with torch.inference_mode(False), torch.enable_grad():
        step = len(y) // ITEMS_WEIGHED + 1
        experts, y = experts[::step].clone(), y[::step].clone()
        roots = torch.full((experts.size(1),), experts.size(1) ** -0.5, device=y.device, requires_grad=True)
        search = torch.optim.LBFGS([roots], max_iter=12, tolerance_change=1e-5, line_search_fn="strong_wolfe")

        def cost() -> Tensor:
            search.zero_grad()
            total = loss(mix(experts, roots.square()), y).mean() + roots.pow(4).sum() / len(y)
            total.backward()
            return total.detach()

        search.step(cost)
    return roots.detach().square()
