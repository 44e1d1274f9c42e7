"""What two rows of sparse matrices have in common, in time and memory that a hub's long row cannot blow up."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array

LONG_ROW = 1024
ENTRIES_AT_ONCE = 2**24
CACHED_CELLS = 2**21
CELLS_PER_ENTRY = 8  # dense cells that are written in the time that one sparse entry is merged


def cuts_within_budget(entries: np.ndarray) -> np.ndarray:
    """Where to split items with these numbers of entries, so that each piece has about ENTRIES_AT_ONCE at most."""
    piece = entries.cumsum(dtype=np.int64) // ENTRIES_AT_ONCE
    return np.flatnonzero(np.diff(piece)) + 1


def _look_up(short: Any, matrix: Any, rows: np.ndarray) -> Any:
    """`short * matrix[rows]`, by a binary search for each entry of `short`."""
    distinct, place = np.unique(rows, return_inverse=True)
    long, width = matrix[distinct], matrix.shape[1]
    codes = np.arange(len(distinct)).repeat(np.diff(long.indptr)) * width + long.indices
    wanted = place.repeat(np.diff(short.indptr)) * width + short.indices
    found = codes.searchsorted(wanted).clip(max=len(codes) - 1)
    products = np.where(codes[found] == wanted, short.data * long.data[found], 0)
    return csr_array((products, short.indices, short.indptr), short.shape)


def _by_dense_rows(long: Any, a: np.ndarray, short: Any, b: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`overlap` on a dense graph. Each row of `long` is written out once, so a pair costs its short row only."""
    order, width = a.argsort(), long.shape[1]
    distinct, place = np.unique(a[order], return_inverse=True)
    cells = np.diff(place, prepend=-1) * width + 2 * np.diff(short.indptr)[b[order]]
    sums = np.zeros((len(a), *weights.shape[1:]), weights.dtype)
    for some in np.split(np.arange(len(a)), cuts_within_budget(cells * (ENTRIES_AT_ONCE // CACHED_CELLS))):
        row, products = place[some] - place[some[0]], short[b[order[some]]]
        dense = long[distinct[place[some[0]] : place[some[-1]] + 1]].toarray()
        products.data = products.data * dense.take((row * width).repeat(np.diff(products.indptr)) + products.indices)
        sums[order[some]] = products @ weights
    return sums


def overlap(first: Any, a: np.ndarray, second: Any, b: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """`(first[a] * second[b]) @ weights` for CSR matrices with sorted rows. Without weights, the rows' dot products."""
    weights = np.ones(first.shape[1], np.float32) if weights is None else weights
    length_a, length_b = first.indptr[a + 1] - first.indptr[a], second.indptr[b + 1] - second.indptr[b]
    cells = min(max(first.shape[0], second.shape[0]), len(a)) * first.shape[1]
    if cells < CELLS_PER_ENTRY * int(max(length_a.sum(), length_b.sum())):
        if length_a.sum() >= length_b.sum():
            return _by_dense_rows(first, a, second, b, weights)
        return _by_dense_rows(second, b, first, a, weights)
    a_is_long = (length_a > LONG_ROW) & (length_a >= length_b)
    b_is_long = (length_b > LONG_ROW) & ~a_is_long
    ways = [
        (~a_is_long & ~b_is_long, length_a + length_b, lambda rows: first[a[rows]].multiply(second[b[rows]])),
        (a_is_long, 4 * length_b, lambda rows: _look_up(second[b[rows]], first, a[rows])),
        (b_is_long, 4 * length_a, lambda rows: _look_up(first[a[rows]], second, b[rows])),
    ]
    sums = np.zeros((len(a), *weights.shape[1:]), weights.dtype)
    for chosen, entries, multiply in ways:
        if chosen.any():
            for rows in np.split(np.flatnonzero(chosen), cuts_within_budget(entries[chosen])):
                sums[rows] = multiply(rows) @ weights
    return sums
