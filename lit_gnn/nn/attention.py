"""GAT's attention as sparse products only, forwards and backwards."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.sparse import Pattern, Sparse
from lit_gnn.sparse.matrix import for_gathering

# Within this spread of scores, one peak serves every row: 2 ** -SAFE_SPREAD is far from underflow.
SAFE_SPREAD = 40.0
# A product's cost for heads narrower than this is all in visiting the edges, so one more column is free.
NARROW = 32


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
    # In base 2, as exp2 is four times faster than MKL's exp on AMD's CPUs.
    of_sources, of_targets = (scores.t().contiguous() / math.log(2) for scores in (of_sources, of_targets))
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
    mass = logits.sub_(peak).exp2_()
    return mass if edges.values is None else mass.mul_(edges.values), sums


def _spread_with_totals(
    pattern: Pattern, weights: Tensor, keep: Tensor | None, values: Tensor, numbers: Tensor
) -> tuple[Tensor, Tensor]:
    """The spread of `values` after dropout, and of the [columns, heads, 1] `numbers` without it."""
    if keep is None and values.size(2) < NARROW:
        both = _spread(pattern, weights, torch.cat([values, numbers], 2))
        return both[..., :-1], both[..., -1:]
    return _spread(pattern, weights if keep is None else weights * keep, values), _spread(pattern, weights, numbers)


def _row_dots(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(2)


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, h: Tensor, of_sources: Tensor, of_targets: Tensor, edges: Sparse, slope: float, keep: Tensor | None
    ) -> Tensor:
        mass, sums = _mass(edges, of_sources, of_targets, slope)
        spread, total = _spread_with_totals(edges.pattern, mass, keep, h, h.new_ones(*h.shape[:2], 1))
        scale = torch.where(total > 0, total.reciprocal(), 0.0)
        out = torch.mul(spread, scale, out=h.new_empty(spread.shape))
        ctx.pattern, ctx.slope = edges.pattern, slope
        if any(ctx.needs_input_grad):
            # One number tells both an edge's mass and, by being negative, that its sum of scores is above 0.
            ctx.save_for_backward(h, mass.copysign_(0 - sums), scale, out, keep)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        # An edge's score has the gradient steep * (g . h - g . out), and only its sums over rows and columns are
        # needed. Summing first turns a dot product for each edge into two more sparse products.
        h, signed_mass, scale, out, keep = ctx.saved_tensors
        pattern, (reverse, order) = ctx.pattern, ctx.pattern.transposed
        g = grad * scale
        level = _row_dots(g, out)
        steep = F.leaky_relu(signed_mass.neg(), -ctx.slope, inplace=True)
        spread, steepness = _spread_with_totals(pattern, steep, keep, h, h.new_ones(*h.shape[:2], 1))
        for_targets = _row_dots(spread, g) - steepness.squeeze(2) * level

        signed_mass, keep = _at(signed_mass, order), None if keep is None else _at(keep, order)
        steep = F.leaky_relu(signed_mass.neg(), -ctx.slope, inplace=True)
        spread, levels = _spread_with_totals(reverse, steep, keep, g, level.unsqueeze(2))
        for_sources = _row_dots(spread, h) - levels.squeeze(2)
        mass = signed_mass.abs_()
        for_h = _spread(reverse, mass if keep is None else mass.mul_(keep), g)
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
