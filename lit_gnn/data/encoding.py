"""Turns one table's raw features into a matrix, with statistics from training rows only."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn.data.columns.base import ColumnEncoder
from lit_gnn.data.columns.feature_matrix import encode_columns, feature_columns, fit_columns, restore_columns
from lit_gnn.data.columns.text_model import TextModel
from lit_gnn.data.graph import Items
from lit_gnn.data.keys import find
from lit_gnn.errors import UserError
from lit_gnn.sparse import Features, Joined, Pattern, Sparse, join, offsets

SPARSE_BELOW = 0.2
FOLDED_WIDTH = 128


@dataclass(frozen=True)
class TableEncoder:
    """The fitted encoders of one table: a node type's, the edges' or the graphs'. Its fields are plain data."""

    columns: list[dict[str, Any]]  # the states of `encoders`
    width: int = 0  # of `Items.x`, a dataset's own features, which the fields below are for
    normalize: str | None = None
    sparse: bool = False
    mean: Tensor | None = None
    std: Tensor | None = None

    @staticmethod
    def fit(
        items: Items, rows: Tensor | None, normalize: str | None = None, text_model: TextModel | None = None
    ) -> "TableEncoder":
        """Learns from the rows that the mask marks, or from all."""
        encoders = fit_columns(items.columns, None if rows is None else rows.numpy(), text_model)
        columns = [encoder.state() for encoder in encoders]
        if items.x is None:
            return TableEncoder(columns)
        seen, width = items.x if rows is None else items.x[rows], items.x.size(1)
        if normalize == "standard":
            spread = seen.std(0, correction=0)
            return TableEncoder(columns, width, normalize, False, seen.mean(0), torch.where(spread > 0, spread, 1.0))
        sample = seen[:: len(seen) // 2000 + 1]
        return TableEncoder(columns, width, normalize, bool(sample.count_nonzero() < SPARSE_BELOW * sample.numel()))

    @cached_property
    def encoders(self) -> list[ColumnEncoder]:
        return restore_columns(self.columns)

    def state(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    __getstate__ = state  # the cache of prepared data holds plain data only

    @staticmethod
    def from_state(state: dict[str, Any], text_model: str | None = None) -> "TableEncoder":
        """If `text_model` is a folder, the text model is read from there, wherever training found it."""
        if not text_model or not (folder := Path(text_model).expanduser()).is_dir():
            return TableEncoder(**state)
        columns = [one | {"model": str(folder.resolve())} if "model" in one else one for one in state["columns"]]
        return replace(TableEncoder(**state), columns=columns)

    def transform(self, items: Items, count: int) -> Features:
        encoded = encode_columns(self.encoders, items.columns, count)
        columns = torch.from_numpy(encoded) if isinstance(encoded, np.ndarray) else Sparse.from_scipy(encoded)
        return join(self._normalized(torch.zeros(count, 0) if items.x is None else items.x), columns)

    def transform_densely(self, items: Items, count: int) -> Tensor | None:
        """For edges and graphs. Wide sparse columns, such as text, are folded into fewer."""
        x = self.transform(items, count)
        if isinstance(x, Tensor) or x.shape[1] <= FOLDED_WIDTH:
            return x.to_dense() if x.shape[1] else None
        return x @ torch.eye(FOLDED_WIDTH)[torch.arange(x.shape[1]) % FOLDED_WIDTH]

    def feature_names(self) -> list[tuple[str, str]]:
        """The column and the name of each feature."""
        return [(f"x{number}",) * 2 for number in range(self.width)] + feature_columns(self.encoders)

    def dense_names(self, width: int) -> list[tuple[str, str]]:
        """Those of `transform_densely`'s features. Folded ones go by all their columns' names."""
        names = self.feature_names()
        return names if len(names) == width else [(" + ".join(dict.fromkeys(name for name, _ in names)),) * 2] * width

    def used_columns(self) -> list[str]:
        return [encoder.name for encoder in self.encoders if encoder.width]

    def _normalized(self, x: Tensor) -> Features:
        if x.size(1) != self.width:
            raise UserError(f"The model was trained on {self.width} features, and this data has {x.size(1)}.")
        if self.mean is not None and self.std is not None:
            return (x - self.mean) / self.std
        power = {"sum": 1, "l2": 2}.get(self.normalize or "")
        if not self.sparse:
            return x if power is None else F.normalize(x, power)
        matrix = compress(x)
        if power is None:
            return matrix
        norms = Sparse(matrix.pattern, matrix.weights.abs() ** power).row_sums() ** (1 / power)
        return Sparse(matrix.pattern, matrix.weights / norms[matrix.pattern.row])


def compress(x: Tensor) -> Sparse:
    places = torch.from_numpy(np.flatnonzero(x.contiguous().numpy() != 0))
    rowptr = torch.searchsorted(places, torch.arange(len(x) + 1) * x.size(1))
    return Sparse(Pattern(rowptr, places % x.size(1), x.size(1)), x.flatten()[places])


def one_hot_ids(keys: Tensor, known: Tensor) -> Sparse:
    """A column for each known node, so that the first layer's weights are learned embeddings."""
    place = find(keys, known)
    return Sparse(Pattern(offsets((place >= 0).long()), place[place >= 0], len(known)))


def rarity(x: Features, rows: Tensor | None) -> Tensor:
    """Each sparse feature's inverse document frequency; ones for dense features."""
    if isinstance(x, Joined):
        return torch.cat([rarity(part, rows) for part in x.parts])
    if isinstance(x, Tensor):
        return torch.ones(x.size(1))
    seen = x if rows is None else x[rows.nonzero().squeeze(1)]
    return ((1 + seen.shape[0]) / (1 + torch.bincount(seen.pattern.col, minlength=x.shape[1]))).log() + 0.1
