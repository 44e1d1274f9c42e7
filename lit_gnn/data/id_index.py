"""Finds a few ids among many, in time that does not grow with the many."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.graph import Column
from lit_gnn.data.keys import text_keys
from lit_gnn.data.tables.cells import reject
from lit_gnn.data.tables.ids import id_text, match_ids
from lit_gnn.data.tables.reading import read_ids
from lit_gnn.errors import UserError
from lit_gnn.sparse import spans

UNKNOWN_ID = "is not an id in the graph. Correct it, or remove the row."


class IdIndex:
    """Text ids, which may repeat."""

    def __init__(self, ids: pa.Array) -> None:
        self.ids, keys = ids.cast(pa.string()), text_keys(ids).numpy()
        self._order = keys.argsort(kind="stable")
        self._keys = keys[self._order]

    @property
    def has_repeats(self) -> bool:
        return bool((self._keys[1:] == self._keys[:-1]).any())

    def _runs(self, text: pa.ChunkedArray | pa.Array) -> tuple[np.ndarray, np.ndarray]:
        keys = text_keys(text).numpy()
        starts = self._keys.searchsorted(keys)
        return starts, self._keys.searchsorted(keys, "right") - starts

    def _find_runs(self, column: Column) -> tuple[np.ndarray, np.ndarray]:
        """Where each id starts among the sorted ones, and how often it stands there."""
        text = id_text(column)
        starts, counts = self._runs(text)
        # An accent can be stored in two ways, which only the slow search tells.
        if not all(one.isascii() for one in text.filter(counts == 0).to_pylist()):
            places = match_ids(column, pa.chunked_array([self.ids]))
            starts, counts = self._runs(self.ids.take(places.clip(min=0)))
            counts[places < 0] = 0
        return starts, counts

    def first_places(self, column: Column) -> Tensor:
        """The first place of each id, or -1."""
        starts, counts = self._find_runs(column)
        places = np.full(len(starts), -1)
        places[counts > 0] = self._order[starts[counts > 0]]
        return torch.from_numpy(places)

    def all_places(self, column: Column) -> Tensor:
        """Every place of each id in turn. An unknown id is refused."""
        starts, counts = self._find_runs(column)
        reject(column, counts == 0, UNKNOWN_ID)
        return torch.from_numpy(self._order[spans(torch.from_numpy(starts), torch.from_numpy(counts))[0].numpy()])


def id_columns(
    table: Any, names: list[str], encoding: str | None, ids: pa.Array, trained: Sequence[Sequence[str]] = ()
) -> list[Column]:
    """`read_ids`, where one column of ids may be a list too."""
    if isinstance(table, str | os.PathLike):
        return read_ids(table, names, encoding, ids.cast(pa.string()), trained)
    if hasattr(table, "columns") or len(names) > 1:
        return read_ids(table, names, trained=trained)
    if not isinstance(table, Iterable) or not len(listed := list(table)):
        raise UserError("Give ids as a list that is not empty, a DataFrame or a file.")
    try:
        values = pa.array(listed, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers and text together
        values = pa.array([None if one is None else str(one) for one in listed])
    return [Column("id", pa.chunked_array([values]), lambda place: f"the ids, entry {place + 1}")]
