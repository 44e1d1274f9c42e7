"""Lists of tokens, such as tags, by TF-IDF."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp
import torch
from torch import Tensor

from lit_gnn.data.columns.base import Matrix, Useless
from lit_gnn.data.columns.vocabulary import Vocabulary, most_common
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import as_text, composed, flags, is_list, matches, probe, substitute, trimmed

MAX_TOKENS = 20_000
BRACKETED = r"\[.*\]|\{.*\}"


@dataclass
class Tokens(Vocabulary):
    """Rows have unit length, as in scikit-learn's TfidfTransformer with `sublinear_tf`."""

    type = "tokens"
    separator: str | None
    idf: Tensor

    @staticmethod
    def split(column: Column, separator: str | None) -> tuple[np.ndarray, pa.Array]:
        """Every token of every row: its row, and its text."""
        if is_list(column.values):
            lists = column.values.combine_chunks()
            members = as_text(replace(column, values=pa.chunked_array([lists.flatten()]))).combine_chunks()
            return rows_of(lists), composed(members)
        text = as_text(column)
        if matches(text.drop_null()[:100], BRACKETED).all():
            text = substitute(text, r"""^[\[{]\s*['"]?|['"]?\s*[\]}]$""", "")
            text, separator = substitute(text, r"""['"]?\s*,\s*['"]?|['"]\s+['"]""", "|"), "|"
        lists = pc.split_pattern(text, separator).combine_chunks()
        return rows_of(lists), composed(trimmed(lists.flatten()))

    @classmethod
    def count(cls, column: Column, separator: str | None) -> tuple[sp.csr_array, pa.Array]:
        """How often each row has each token [rows, tokens], and the tokens."""
        rows, tokens = cls.split(column, separator)
        coded = tokens.drop_null().dictionary_encode()
        places = coded.indices.to_numpy()
        shape = len(column.values), len(coded.dictionary)
        return tally(rows[flags(tokens.is_valid())], places, shape), coded.dictionary

    @classmethod
    def separator_of(cls, column: Column) -> str | None:
        return any_separator(probe(column))

    @classmethod
    def fit(cls, column: Column, whole: Column) -> "Tokens":
        separator = cls.separator_of(column)
        counts, tokens = cls.count(column, separator)
        rows, seen = counts.shape[0], np.bincount(counts.indices, minlength=len(tokens))
        if (seen == rows).all():
            raise Useless("it is constant" if len(tokens) else "it is empty")
        # A token that only one row has cannot carry over to another.
        kept = most_common(tokens, seen, MAX_TOKENS, 2 if len(tokens) > 100 else 1)
        if not len(kept):
            raise Useless("it looks like an identifier: no token is in two rows")
        idf = torch.from_numpy((1 + np.log((1 + rows) / (1 + seen[kept]))).astype(np.float32))
        return cls(column.name, float(seen[kept].sum() / rows), tokens.take(kept).to_pylist(), separator, idf)

    def transform(self, column: Column) -> Matrix:
        rows, tokens = self.split(column, self.separator)
        matrix = tally(rows, self.places(tokens), (len(column.values), self.width))
        weights = (1 + np.log(matrix.data)) * self.idf.numpy(force=True)[matrix.indices]
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        matrix.data = (weights / np.sqrt(np.bincount(rows, weights**2))[rows]).astype(np.float32)
        return matrix


def rows_of(lists: pa.Array) -> np.ndarray:
    """The row of each member of the flattened lists."""
    return np.repeat(np.arange(len(lists), dtype=np.int32), pc.list_value_length(lists).fill_null(0).to_numpy())


def tally(rows: np.ndarray, places: np.ndarray, shape: tuple[int, int]) -> sp.csr_array:
    """How often each row has each place. A place of -1 is not counted."""
    known = places >= 0
    return sp.csr_array((np.ones(known.sum(), np.float32), (rows[known], places[known])), shape)


def find_separator(column: Column) -> str | None:
    """The character between the members, if the cells are lists and not prose."""
    if is_list(column.values):
        return "|"
    text = as_text(column).drop_null()
    if not len(text):
        return None
    if matches(text, BRACKETED).all():
        return ","
    for separator in "|;,":
        share = flags(pc.match_substring(text, separator)).mean()
        if share == 0:
            continue
        members = trimmed(pc.list_flatten(pc.split_pattern(text, separator))).drop_null()
        if not len(members) or pc.mean(pc.count_substring(members, " ")).as_py() > 2:
            continue
        distinct = len(members.unique())
        # Members of real lists recur in other combinations; the halves of "Smith, John" hardly do.
        if distinct <= len(text.unique()) and distinct < len(members) or separator == "|" and share > 0.05:
            return separator
    return None


def any_separator(column: Column) -> str:
    """The separator of a column that is known to hold lists."""
    if found := find_separator(column):
        return found
    text = as_text(column)
    return next((mark for mark in "|;, " if pc.any(pc.match_substring(text, mark)).as_py()), "|")
