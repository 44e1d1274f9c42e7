"""Calls the Triton kernels. Every size follows from shapes, so nothing here waits for the device.

Inputs may have 16 bits; sums and outputs have 32.
"""

import math
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor
from triton import cdiv, next_power_of_2

from lit_gnn.sparse import kernels

if TYPE_CHECKING:
    from lit_gnn.sparse.matrix import Sparse
    from lit_gnn.sparse.pattern import Pattern

TILE = 1024  # the values that one warp reads at once
MAX_COLUMNS = 256  # wider rows are shared between programs


def _launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    with torch.cuda.device_of(args[0]):  # Triton runs on the current card, wherever the tensors are
        kernel[grid](*args, **options)


class Pieces:
    """A pattern as the kernels read it: 32-bit columns, and the row in which each cut falls."""

    def __init__(self, rowptr: Tensor, col: Tensor) -> None:
        self.rowptr, self.col, self.rows = rowptr.contiguous(), col.int().contiguous(), len(rowptr) - 1
        cuts = torch.arange(0, len(col), kernels.PIECE.value, device=col.device)
        self.owner = torch.searchsorted(self.rowptr, cuts, right=True) - 1
        self.programs = self.rows + len(cuts)
        self.layout = self.rowptr, self.owner, self.rows

    def outputs(self, *shape: int) -> Tensor:
        """A row for each program."""
        return torch.empty(self.programs, *shape, dtype=torch.float32, device=self.col.device)

    def join(self, outputs: Tensor, largest: bool = False) -> Tensor:
        """A row for each of the pattern's."""
        width = math.prod(outputs.shape[1:])
        columns = _columns(width)
        grid = len(self.owner), cdiv(width, columns)
        _launch(kernels.join, grid, *self.layout, outputs, width, largest, columns, num_warps=1)
        # Not a slice: autograd would forbid changing it in place.
        return outputs.resize_(self.rows, *outputs.shape[1:])

    def reduce(self, weights: Tensor | None, x: Tensor, largest: bool = False, by_entry: bool = False) -> Tensor:
        """Each row's sum or maximum. `x` has a row for each column, or with `by_entry` for each entry."""
        width = x.size(1)
        out, columns = self.outputs(width), _columns(width)
        inputs = None if by_entry else self.col, _contiguous(weights), x.contiguous()
        grid = self.programs, cdiv(width, columns)
        _launch(
            kernels.reduce, grid, *self.layout, *inputs, out, width, largest, _entries(columns), columns, num_warps=1
        )
        return self.join(out, largest)


def _columns(width: int) -> int:
    return min(next_power_of_2(width), MAX_COLUMNS)


def _entries(values_each: int) -> int:
    return max(1, min(32, TILE // values_each))


def _contiguous(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()


def dots(left: Tensor, right: Tensor, row: Tensor, col: Tensor) -> Tensor:
    width, out = left.size(1), torch.empty(len(row), dtype=torch.float32, device=left.device)
    columns = _columns(width)
    entries = 4 * _entries(columns)
    inputs = (tensor.contiguous() for tensor in (left, right, row, col))
    _launch(kernels.dots, (cdiv(len(row), entries),), *inputs, out, len(row), width, entries, columns, num_warps=4)
    return out


def overlap(first: "Sparse", a: Tensor, second: "Sparse", b: Tensor, weights: Tensor | None) -> Tensor:
    """`(first[a] * second[b]) @ weights` for matrices with sorted rows. Without weights, the rows' dot products."""
    width = 1 if weights is None else weights.size(1)
    out = torch.empty(len(a), width, dtype=torch.float32, device=a.device)
    inputs = first.pattern.rowptr, first.pattern.col, first.values, a
    inputs += second.pattern.rowptr, second.pattern.col, second.values, b, weights  # type: ignore[assignment]
    _launch(kernels.overlap, (len(a),), *map(_contiguous, inputs), out, width, 64, _columns(width), num_warps=1)
    return out.squeeze(1) if weights is None else out


def _head_tiles(heads: int, width: int) -> dict[str, int]:
    head_tile, columns = next_power_of_2(heads), next_power_of_2(width)
    warps = max(1, min(8, 2 * head_tile * columns // TILE))
    tiles = {"ENTRIES": _entries(2 * head_tile * columns), "HEAD_TILE": head_tile, "COLUMNS": columns}
    return {"HEADS": heads, "WIDTH": width, **tiles, "num_warps": warps}


class Attend(torch.autograd.Function):
    """`nn.attention.attend`, gathering rows once forwards and once backwards. The slope must not be negative."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        of_sources: Tensor,
        of_targets: Tensor,
        pattern: "Pattern",
        weights: Tensor | None,
        slope: float,
        keep: Tensor | None,
    ) -> Tensor:
        x, of_sources, of_targets = x.contiguous(), of_sources.contiguous(), of_targets.contiguous()
        pieces, (heads, width) = pattern.pieces, x.shape[1:]
        # leaky_relu keeps order, so a row's largest score comes from its largest source.
        peak = F.leaky_relu(pieces.reduce(None, of_sources, largest=True) + of_targets, slope)
        ctx.edges = _contiguous(weights), _contiguous(keep), len(pieces.col)
        out, mass = pieces.outputs(heads, width), pieces.outputs(heads)
        scores = of_sources, of_targets, peak, slope
        _launch(
            kernels.attend,
            (pieces.programs,),
            *pieces.layout,
            pieces.col,
            *ctx.edges,
            x,
            *scores,
            out,
            mass,
            **_head_tiles(heads, width),
        )
        mass = pieces.join(mass).unsqueeze(2)
        scale = torch.where(mass > 0, mass.reciprocal(), 0.0)
        out = pieces.join(out).mul_(scale)
        ctx.pattern, ctx.slope = pattern, slope
        ctx.save_for_backward(x, of_sources, of_targets, peak, scale, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, of_sources, of_targets, peak, scale, out = ctx.saved_tensors
        (reverse, order), (heads, width) = ctx.pattern.transposed, x.shape[1:]
        pieces = reverse.pieces
        grad = (grad * scale).to(torch.bfloat16 if x.dtype == torch.bfloat16 else torch.float32).contiguous()
        level = (grad * out).sum(2)
        for_x, for_sources = pieces.outputs(heads, width), pieces.outputs(heads)
        for_scores = of_sources.new_empty(len(order), heads)
        inputs = pieces.col, order.contiguous(), *ctx.edges, x, of_sources, of_targets, peak, ctx.slope, grad, level
        _launch(
            kernels.attend_backward,
            (pieces.programs,),
            *pieces.layout,
            *inputs,
            for_x,
            for_sources,
            for_scores,
            **_head_tiles(heads, width),
        )
        for_targets = ctx.pattern.pieces.reduce(None, for_scores, by_entry=True)
        return pieces.join(for_x), pieces.join(for_sources), for_targets, None, None, None, None
