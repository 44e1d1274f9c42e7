"""A table's columns to one feature matrix."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
import pyarrow.compute as pc
import scipy.sparse as sp

from lit_gnn.data.columns.base import ColumnEncoder, Matrix, State, Useless
from lit_gnn.data.columns.boolean import Boolean
from lit_gnn.data.columns.category import Category
from lit_gnn.data.columns.column_types import feature_type
from lit_gnn.data.columns.date import Date
from lit_gnn.data.columns.number import Number, hold
from lit_gnn.data.columns.sentences import Sentences
from lit_gnn.data.columns.text import Text
from lit_gnn.data.columns.text_model import TextModel
from lit_gnn.data.columns.tokens import Tokens
from lit_gnn.data.columns.unused import Unused
from lit_gnn.data.columns.vector import Vector
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import is_list, is_text, subset
from lit_gnn.data.tables.table import find_column
from lit_gnn.errors import UserError, suggest

ENCODERS: dict[str, type[ColumnEncoder]] = {
    kind.type: kind for kind in (Number, Boolean, Date, Category, Tokens, Text, Vector, Sentences, Unused)
}
_SMALL_SAMPLE, _SAMPLE, _LARGE_SAMPLE = 5_000, 100_000, 1_000_000
_BLOCK = 8192  # rows that are turned from column to row order at a time, within the cache
_SPARSE_BELOW = 0.25


def fit_columns(
    columns: dict[str, Column], rows: np.ndarray | None, text_model: TextModel | None = None
) -> list[ColumnEncoder]:
    """One encoder for each column, learnt from the rows that the boolean mask marks (None: all)."""
    if not columns:
        return []
    count = len(next(iter(columns.values())).values)
    chosen = np.arange(count) if rows is None else np.flatnonzero(np.asarray(rows))
    samples = {size: _sample(chosen, size) for size in (_SMALL_SAMPLE, _SAMPLE, _LARGE_SAMPLE)}
    encoders = []
    for column in columns.values():
        size = _SAMPLE if is_text(column.values) else _SMALL_SAMPLE
        if column.values.null_count > count // 2 or column.declared in ("category", "tokens", "text"):
            size = _LARGE_SAMPLE
        encoder = _fit(column, samples[size], text_model)
        if size < len(chosen):
            # A vocabulary needs more rows than a scale does, and a rare value may have missed the sample.
            if isinstance(encoder, Unused):
                encoder = _fit(column, chosen, text_model)
            elif isinstance(encoder, Category | Tokens) and size == _SMALL_SAMPLE:
                encoder = _fit(column, samples[_SAMPLE], text_model)
            elif isinstance(encoder, Number | Vector) and column.values.null_count:
                encoder.gaps |= bool(column.values.is_null().to_numpy()[chosen].any())
        encoders.append(encoder)
    return encoders


def _sample(rows: np.ndarray, size: int) -> np.ndarray:
    return rows if len(rows) <= size else np.sort(np.random.default_rng(0).choice(rows, size, replace=False))


def _fit(whole: Column, rows: np.ndarray, text_model: TextModel | None) -> ColumnEncoder:
    column = subset(whole, rows)
    try:
        if column.values.null_count == len(rows):
            return Unused.fit(column, whole)
        kind = ENCODERS[feature_type(column)]
        return Sentences.fit(column, whole, text_model) if kind is Text and text_model else kind.fit(column, whole)
    except Useless as reason:
        return Unused(whole.name, 0.0, str(reason))


def restore_columns(states: list[State]) -> list[ColumnEncoder]:
    """The encoders whose `state()` these are."""
    encoders = []
    for state in states:
        learnt: State = {"filled": 0.0} | state
        encoders.append(ENCODERS[learnt.pop("type")](**learnt))
    return encoders


def feature_columns(encoders: list[ColumnEncoder]) -> list[tuple[str, str]]:
    """For each feature, the column that it comes from and a readable name."""
    return [(encoder.name, name) for encoder in encoders for name in encoder.feature_names()]


def encode_columns(encoders: list[ColumnEncoder], columns: dict[str, Column], count: int) -> Matrix:
    """float32 [count, width]. The encoders alone decide whether it is sparse, so every file gets one form."""
    used = [(encoder, column_for(encoder.name, columns)) for encoder in encoders if encoder.width]
    width = sum(encoder.width for encoder, _ in used)
    if sum(encoder.filled for encoder, _ in used) < _SPARSE_BELOW * width:
        stripes = [[sp.csr_array(piece) for piece in stripe] for stripe in _stripes(used, count)]
        whole = [pieces[0] if len(pieces) == 1 else sp.vstack(pieces, "csr") for pieces in stripes]
        return whole[0] if len(whole) == 1 else sp.hstack(whole, "csr", np.float32)
    dense, left = np.zeros((count, width), np.float32), 0
    for stripe in _stripes(used, count):
        top = 0
        for piece in stripe:
            place = dense[top : top + piece.shape[0], left : left + piece.shape[1]]
            if isinstance(piece, np.ndarray):
                place[:] = piece
            else:
                place[np.repeat(np.arange(len(place)), np.diff(piece.indptr)), piece.indices] = piece.data
            top += piece.shape[0]
        left += piece.shape[1]
    return dense


def _stripes(used: list[tuple[ColumnEncoder, Column]], count: int) -> Iterator[Iterator[Matrix]]:
    """The matrix from left to right, each stripe in pieces from top to bottom. Neighbouring numbers share one."""
    for are_numbers, group in groupby(used, lambda pair: isinstance(pair[0], Number)):
        if are_numbers:
            yield _blocks([(one, one.parse(column)) for one, column in group if isinstance(one, Number)], count)
        else:
            yield from (iter([encoder.transform(column)]) for encoder, column in group)


def _blocks(numbers: list[tuple[Number, np.ndarray]], count: int) -> Iterator[np.ndarray]:
    bounds = np.cumsum([0, *(encoder.width for encoder, _ in numbers)]).tolist()
    buffer = np.empty((bounds[-1], min(count, _BLOCK) + 16), np.float32)  # a power of two would thrash the cache
    for start in range(0, max(count, 1), _BLOCK):
        block = buffer[:, : min(_BLOCK, count - start)]
        with np.errstate(over="ignore", invalid="ignore"):
            for (encoder, values), (top, bottom) in zip(numbers, pairwise(bounds), strict=True):
                encoder.fill(np.asarray(values[start : start + _BLOCK]), block[top:bottom])
        yield hold(block).T


def column_for(name: str, columns: dict[str, Column]) -> Column:
    """The column that an encoder reads. `v[3]` may be a component of the list column `v`."""
    if column := find_column(columns, name):
        return column
    component = re.fullmatch(r"(.+)\[(\d+)\]", name)
    if component and (vector := find_column(columns, component[1])) and is_list(vector.values):
        place = int(component[2])
        if (pc.min(pc.list_value_length(vector.values)).as_py() or np.inf) > place:
            return replace(vector, name=name, values=pc.list_element(vector.values, place))
    hint = suggest(name, columns).replace("Choose from", "It has") if columns else "It has no feature columns."
    first = next(iter(columns.values()), None)
    table = first.table_name if first and len(first.values) else "the tables"
    raise UserError(
        f"The model was trained with the column '{name}', which is missing from {table} or has another use now. {hint}"
    )
