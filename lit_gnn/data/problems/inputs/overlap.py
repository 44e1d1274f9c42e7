"""What two rows of sparse matrices have in common, in time and memory that a hub's long row cannot blow up."""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.sparse import csr_array

LONG_ROW = 1024
ENTRIES_AT_ONCE = 2**24
CACHED_ENTRIES = 2**19
ROW_COST = 500  # entries that are merged in the time of the calls that write one dense row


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


def by_dense_rows(first: Any, a: np.ndarray, second: Any, b: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`overlap` where many pairs share a row of `first`, which is written out once. Rows need not be sorted."""
    order, dense = a.argsort(kind="stable"), np.zeros(first.shape[1], first.dtype)
    lengths = (second.indptr[b + 1] - second.indptr[b])[order]
    sums = np.zeros((len(a), *weights.shape[1:]), weights.dtype)
    for some in np.split(order, cuts_within_budget(lengths * (ENTRIES_AT_ONCE // CACHED_ENTRIES))):
        distinct, starts = np.unique(a[some], return_index=True)
        own, products = first[distinct], second[b[some]]
        columns, found = own.indices.astype(np.intp), np.empty(products.nnz, first.dtype)
        bounds = pairwise(own.indptr.tolist()), pairwise([*products.indptr[starts].tolist(), products.nnz])
        for (start, end), (first_read, last_read) in zip(*bounds, strict=True):
            dense[columns[start:end]] = own.data[start:end]
            dense.take(products.indices[first_read:last_read], out=found[first_read:last_read], mode="wrap")
            dense[columns[start:end]] = 0  # cheaper than new zeros, however wide the row
        products.data = products.data * found
        if weights.ndim > 1:  # most products are 0, and would each read a row of these
            products.eliminate_zeros()
        sums[some] = products @ weights
    return sums


def _dense_cost(a: np.ndarray, length_a: np.ndarray, length_b: np.ndarray) -> float:
    """Of `by_dense_rows`, in merged entries."""
    written = np.zeros(a.max(initial=0) + 1, np.int64)
    written[a] = length_a + ROW_COST
    return written.sum() + 0.6 * length_b.sum()


def overlap(first: Any, a: np.ndarray, second: Any, b: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """`(first[a] * second[b]) @ weights` for CSR matrices with sorted rows. Without weights, the rows' dot products."""
    weights = np.ones(first.shape[1], np.float32) if weights is None else weights
    length_a, length_b = first.indptr[a + 1] - first.indptr[a], second.indptr[b + 1] - second.indptr[b]
    by_a, by_b = _dense_cost(a, length_a, length_b), _dense_cost(b, length_b, length_a)
    if min(by_a, by_b) < length_a.sum() + length_b.sum():
        return by_dense_rows(*((first, a, second, b) if by_a <= by_b else (second, b, first, a)), weights)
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
