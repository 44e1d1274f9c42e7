"""Prose, by the TF-IDF of its words."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.columns.tokens import Tokens, rows_of
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import as_text, composed, matches, probe, substitute, trimmed

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}ー]"  # scripts with no spaces between words


@dataclass
class Text(Tokens):
    type = "text"

    @staticmethod
    def split(column: Column, separator: str | None) -> tuple[np.ndarray, pa.Array]:
        """Scripts without spaces give each character and each pair of neighbours."""
        text = pc.utf8_lower(composed(as_text(column), "NFKC"))
        plain = _is_ascii(text)
        # The dot keeps pairs from spanning punctuation.
        text = substitute(text, r"[^a-z0-9 ]+" if plain else r"[^\pL\pN\pM ]+", " . ")
        unspaced = not plain and pc.any(pc.match_substring_regex(text, _UNSPACED)).as_py()
        if unspaced:
            text = substitute(text, _UNSPACED, r" \0 ")
        lists = pc.ascii_split_whitespace(text).combine_chunks()
        rows, words = rows_of(lists), lists.flatten()
        if unspaced:
            single = matches(words, _UNSPACED)
            starts = np.flatnonzero(single[:-1] & single[1:] & (rows[:-1] == rows[1:]))
            pairs = pc.binary_join_element_wise(words.take(starts), words.take(starts + 1), "")
            rows, words = np.concatenate([rows, rows[starts]]), pa.concat_arrays([words, pairs])
        return rows, trimmed(pc.ascii_trim(words, "."))

    @classmethod
    def separator_of(cls, column: Column) -> None:
        return None


def _is_ascii(text: pa.ChunkedArray) -> bool:
    """Patterns for all of Unicode take long to compile, so ASCII goes without."""
    return pc.all(pc.string_is_ascii(text)).as_py() is not False


def is_prose(column: Column) -> bool:
    """Whether words are better read one by one than each cell as a category."""
    text, few = as_text(column).drop_null(), as_text(probe(column)).drop_null()
    if not len(few):
        return False
    spaces = pc.mean(pc.count_substring(few, " ")).as_py()
    unspaced = 0 if _is_ascii(few) else pc.mean(pc.count_substring_regex(few, _UNSPACED)).as_py()
    words = 1 + spaces + unspaced / 2
    distinct = len(text.unique())
    return words >= 1.5 and distinct > len(text) / 2 or words >= 4 and distinct > 50
