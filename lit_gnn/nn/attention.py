"""GAT's attention as sparse products only, forwards and backwards."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.sparse import Pattern, Sparse
from lit_gnn.sparse.matrix import for_gathering

# Within this spread of scores, one peak serves every row: exp(-SAFE_SPREAD) is far from underflow.
SAFE_SPREAD = 30.0


def _spread(pattern: Pattern, weights: Tensor, values: Tensor) -> Tensor:
    """[rows, heads, width] sums, from [heads, edges] weights and [columns, heads, width] values."""
    heads, width = values.shape[1:]
    sums = pattern.per_head(heads).gather_sum(weights.flatten(), values.reshape(-1, width))
    return sums.view(heads, pattern.num_rows, width).transpose(0, 1)


def _at(scores: Tensor, index: Tensor) -> Tensor:
    return scores.gather(1, index.expand(len(scores), -1))


def _mass(edges: Sparse, of_sources: Tensor, of_targets: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    """[heads, edges] attention before it is normalised, and the sums of scores that it came from."""
    row, col = edges.pattern.row, edges.pattern.col
    sums = _at(of_sources, col).add_(_at(of_targets, row))
    logits = F.leaky_relu(sums, slope)
    # Asking a GPU for the spread would stall it.
    may_ask = logits.is_cpu and not gpu.is_fast(logits.device)
    if may_ask and logits.numel() and (bounds := logits.aminmax()).max - bounds.min < SAFE_SPREAD:
        peak = bounds.max
    else:
        peaks = torch.zeros_like(of_targets).scatter_reduce_(
            1, row.expand_as(logits), logits, "amax", include_self=False
        )
        peak = _at(peaks, row)
    mass = logits.sub_(peak).exp_()
    return mass if edges.values is None else mass.mul_(edges.values), sums


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, h: Tensor, of_sources: Tensor, of_targets: Tensor, edges: Sparse, slope: float, keep: Tensor | None
    ) -> Tensor:
        mass, sums = _mass(edges, of_sources.t().contiguous(), of_targets.t().contiguous(), slope)
        total = _spread(edges.pattern, mass, h.new_ones(*h.shape[:2], 1))
        scale = torch.where(total > 0, total.reciprocal(), 0.0)
        out = _spread(edges.pattern, mass if keep is None else mass * keep, h).contiguous().mul_(scale)
        ctx.pattern, ctx.slope = edges.pattern, slope
        ctx.save_for_backward(h, mass, sums, scale, out, keep)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # An edge's score has the gradient steep * (g . h - g . out), and only its sums over rows and columns are
        # needed. Summing first turns a dot product for each edge into two more sparse products.
        h, mass, sums, scale, out, keep = ctx.saved_tensors
        pattern, (reverse, order) = ctx.pattern, ctx.pattern.transposed
        g = grad * scale
        level = (g * out).sum(2, keepdim=True)
        steep = torch.ops.aten.leaky_relu_backward(mass, sums, ctx.slope, False)
        steep_back = _at(steep, order)
        kept, kept_back = (steep, steep_back) if keep is None else (steep * keep, _at(steep * keep, order))
        for_h = _spread(reverse, _at(mass if keep is None else mass * keep, order), g)
        for_sources = (_spread(reverse, kept_back, g) * h).sum(2) - _spread(reverse, steep_back, level).squeeze(2)
        steepness = _spread(pattern, steep, h.new_ones(*h.shape[:2], 1))
        for_targets = (_spread(pattern, kept, h) * g).sum(2) - (steepness * level).squeeze(2)
        return for_h, for_sources, for_targets, None, None, None


def attend(
    h: Tensor, of_sources: Tensor, of_targets: Tensor, edges: Sparse, slope: float, keep: Tensor | None
) -> Tensor:
    """[targets, heads, width] from `h` of [sources, heads, width] and scores of [nodes, heads].

    `keep` is dropout's [heads, edges] factor on the normalised attention.
    """
    scores = of_sources.float(), of_targets.float()
    if edges.pattern.runs_on_triton(h) and slope >= 0:
        from lit_gnn.sparse.launch import Attend

        h = for_gathering(h, len(edges.pattern.col))
        return Attend.apply(h, *scores, edges.pattern, edges.values, float(slope), keep)
    return _Attend.apply(h.float(), *scores, edges, slope, keep)
