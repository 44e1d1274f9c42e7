"""A CSR matrix of plain tensors, and the two products that the fast path is made of.

torch's own CSR tensors cannot be copied, collated or kept in buffers, and rebuild their transpose on
every backward pass.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.sparse.pattern import Pattern


@dataclass(eq=False)
class Sparse:
    """A sparse matrix. `values` of None means ones."""

    pattern: Pattern
    values: Tensor | None = None
    symmetric: bool = False

    @staticmethod
    def from_scipy(matrix: Any) -> "Sparse":
        rowptr, col = (torch.from_numpy(index.astype(np.int64)) for index in (matrix.indptr, matrix.indices))
        values = torch.from_numpy(matrix.data.astype(np.float32, copy=False))
        return Sparse(Pattern(rowptr, col, matrix.shape[1]), values)

    def to_scipy(self) -> Any:
        arrays = self.weights, self.pattern.col, self.pattern.rowptr
        return sp.csr_array(tuple(array.cpu().numpy() for array in arrays), shape=self.shape, copy=True)

    @property
    def shape(self) -> tuple[int, int]:
        return self.pattern.num_rows, self.pattern.num_cols

    @property
    def weights(self) -> Tensor:
        col = self.pattern.col
        return torch.ones(len(col), device=col.device) if self.values is None else self.values

    @property
    def T(self) -> "Sparse":
        return self if self.symmetric else self._transposed

    @cached_property
    def _transposed(self) -> "Sparse":
        return self.take(*self.pattern.transposed)

    @cached_property
    def _slabs(self) -> "Sparse | None":
        slabs = None if self.symmetric or not self.pattern.col.is_cpu else self.pattern.slabs
        return None if slabs is None else self.take(*slabs)

    def transposed_product(self, dense: Tensor) -> Tensor:
        """self.T @ dense, without gradients."""
        if self._slabs is None:
            return self.T.pattern.gather_sum(self.T.values, dense)
        return self._slabs.pattern.gather_sum(self._slabs.values, dense).unflatten(0, (-1, self.shape[1])).sum(0)

    def take(self, pattern: Pattern, entries: Tensor) -> "Sparse":
        return Sparse(pattern, None if self.values is None else self.values.index_select(0, entries))

    def row_sums(self) -> Tensor:
        if self.values is None:
            return self.pattern.counts.float()
        if not self.values.is_cpu or gpu.is_fast(self.values.device):
            return self.pattern.sum_entries(self.values.unsqueeze(1)).squeeze(1)
        return self.values.new_zeros(self.shape[0]).index_add_(0, self.pattern.row, self.values)

    def to_dense(self) -> Tensor:
        weights = self.weights
        places = self.pattern.row * self.shape[1] + self.pattern.col
        return weights.new_zeros(self.shape[0] * self.shape[1]).index_add_(0, places, weights).view(self.shape)

    def to(self, device: torch.device) -> "Sparse":
        values = None if self.values is None else gpu.send(self.values, device)
        return Sparse(self.pattern.to(device), values, self.symmetric)

    def __getitem__(self, index: Tensor) -> "Sparse":
        return self.take(*self.pattern.rows(index))

    def __matmul__(self, dense: Tensor) -> Tensor:
        dense = for_gathering(dense, len(self.pattern.col))
        if not torch.is_grad_enabled():
            return self.pattern.gather_sum(self.values, dense)
        return _Product.apply(self.values, dense, self)


def for_gathering(x: Tensor, reads: int) -> Tensor:
    """`x` in the precision in which that many of its rows are best read."""
    device = x.device.type
    if not (gpu.uses_triton(x.device) and reads):
        # torch's kernels sum as they read, and a sum over thousands of neighbours overflows or stalls in 16 bits.
        return x.float() if x.element_size() < 4 else x
    mixed = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) == torch.bfloat16
    return x.bfloat16() if mixed and reads > 2 * len(x) else x


def _dots(left: Tensor, right: Tensor, row: Tensor, col: Tensor) -> Tensor:
    """left[row] . right[col] with no gather and no sort, by the kernel behind embedding_bag's weight gradient."""
    if gpu.uses_triton(left.device) and len(row) and left.size(1) and left.dtype != torch.float64:
        from lit_gnn.sparse.launch import dots

        return dots(left, right, row, col)
    tables, index = (left.contiguous(), right.contiguous()), col.contiguous()
    return torch.ops.aten._embedding_bag_per_sample_weights_backward(*tables, index, index[:1], row.contiguous(), 0)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor | None, dense: Tensor, matrix: Sparse) -> Tensor:
        ctx.matrix, ctx.reads_bf16 = matrix, dense.dtype == torch.bfloat16
        ctx.save_for_backward(dense if ctx.needs_input_grad[0] else None)
        return matrix.pattern.gather_sum(values, dense)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        matrix, grad = ctx.matrix, (grad.bfloat16() if ctx.reads_bf16 else grad).contiguous()
        for_values = for_dense = None
        if ctx.needs_input_grad[0]:
            for_values = _dots(grad, ctx.saved_tensors[0], matrix.pattern.row, matrix.pattern.col)
        if ctx.needs_input_grad[1]:
            for_dense = matrix.transposed_product(grad)
        return for_values, for_dense, None


class _PairDot(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, pairs: Tensor) -> Tensor:
        ctx.save_for_backward(left, right, pairs)
        ctx.same = left is right
        return _dots(left, right, pairs[0], pairs[1])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        left, right, pairs = ctx.saved_tensors

        def spread(row: Tensor, col: Tensor, weights: Tensor, own: Tensor, other: Tensor) -> Tensor:
            pattern, order = Pattern.of(row, col, len(own), len(other))
            return pattern.gather_sum(weights.index_select(0, order), other)

        first, second = pairs
        if ctx.same:
            return spread(pairs.flatten(), torch.cat([second, first]), torch.cat([grad, grad]), left, left), None, None
        return spread(first, second, grad, left, right), spread(second, first, grad, right, left), None


def pair_dot(left: Tensor, right: Tensor, pairs: Tensor) -> Tensor:
    """left[pairs[0]] . right[pairs[1]], without a row of memory for each pair."""
    reads, same = pairs.size(1), left is right
    left = for_gathering(left, reads)
    return _PairDot.apply(left, left if same else for_gathering(right, reads), pairs)
