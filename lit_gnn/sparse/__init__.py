"""Sparse matrices and their products. Each device's kernels stand behind the same functions."""

from lit_gnn.sparse.features import Features, Hosted, Joined, as_matrix, first_columns, join, parts_of, send
from lit_gnn.sparse.matrix import Sparse, pair_dot
from lit_gnn.sparse.pattern import Pattern, offsets, places_in_runs, spans

__all__ = [
    "Features",
    "Hosted",
    "Joined",
    "Pattern",
    "Sparse",
    "as_matrix",
    "first_columns",
    "join",
    "offsets",
    "pair_dot",
    "parts_of",
    "places_in_runs",
    "send",
    "spans",
]
