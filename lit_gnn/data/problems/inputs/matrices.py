"""What recommenders ask of sparse matrices, and SciPy lacks or does slowly."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from lit_gnn.sparse import Sparse

SPARE_AXES, POWER_STEPS = 16, 2
DENSE_CELLS = 2**24


def ones_at(row: np.ndarray, col: np.ndarray, shape: tuple[int, int]) -> Any:
    """A CSR matrix with a one at each of these places, however often it is named."""
    matrix = csr_array((np.ones(len(row), np.float32), (row.astype(np.int32), col.astype(np.int32))), shape)
    matrix.data[:] = 1
    return matrix


def best_in_rows(matrix: Any, count: int, merits: np.ndarray, above: float = -np.inf) -> Any:
    """The entries with each row's `count` greatest merits, where those pass `above`.

    Ties with the last are kept too, so that the order of the columns changes nothing.
    """
    lengths = np.diff(matrix.indptr)
    merits = merits.astype(np.float32)
    bits = merits.view(np.int32).astype(np.int64)
    codes = (np.arange(len(lengths)) << 32).repeat(lengths) - (bits ^ (bits >> 63 & 0x7FFFFFFF))  # best first
    filled = lengths > 0
    last = np.sort(codes)[(matrix.indptr[:-1] + lengths.clip(max=count) - 1)[filled]]
    kept = np.flatnonzero((codes <= last.repeat(lengths[filled])) & (merits > above))
    rowptr = kept.searchsorted(matrix.indptr).astype(matrix.indptr.dtype)
    return csr_array((matrix.data[kept], matrix.indices[kept], rowptr), matrix.shape)


def values_at(matrix: Any, row: np.ndarray, col: np.ndarray) -> np.ndarray:
    """matrix[row, col], for which SciPy would walk along the row each time."""
    if len(row) < matrix.shape[0]:
        rows, row = np.unique(row, return_inverse=True)
        matrix = matrix[rows]
    if matrix.shape[0] * matrix.shape[1] <= min(DENSE_CELLS, 64 * matrix.nnz):
        return matrix.toarray()[row, col]
    if not matrix.nnz:
        return np.zeros(len(row), matrix.dtype)
    matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
    codes = (np.arange(matrix.shape[0]) * matrix.shape[1]).repeat(np.diff(matrix.indptr)) + matrix.indices
    wanted = row.astype(np.int64) * matrix.shape[1] + col
    place = codes.searchsorted(wanted).clip(max=len(codes) - 1)
    return np.where(codes[place] == wanted, matrix.data[place], 0)


def _orthonormal(vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Unit axes of the columns' span, strongest first, and their squared singular values. Far faster than QR."""
    strengths, turn = (values.flip(-1) for values in torch.linalg.eigh((vectors.t() @ vectors).double()))
    real = strengths > 1e-6 * strengths[0].clamp(min=1e-20)
    return vectors @ torch.where(real, turn * strengths.rsqrt(), 0).float(), torch.where(real, strengths, 0).float()


def leading_axes(matrix: Sparse, rank: int, row_keys: Tensor) -> tuple[Tensor, Tensor]:
    """[columns, rank] right singular vectors and their squared singular values, by subspace iteration.

    The random start follows the keys of the rows that have entries, so no order and no empty row changes it.
    """
    filled = matrix.pattern.counts.nonzero().squeeze(1)
    start = torch.randn(len(filled), rank + SPARE_AXES, generator=torch.Generator().manual_seed(0))
    left = start.new_zeros(matrix.shape[0], start.size(1)).index_copy_(0, filled[row_keys[filled].argsort()], start)
    for _ in range(POWER_STEPS):
        left = _orthonormal(matrix @ _orthonormal(matrix.T @ left)[0])[0]
    axes, strengths = _orthonormal(matrix.T @ left)
    return axes[:, :rank].contiguous(), strengths[:rank]
