"""Categories, one-hot. A blank or one that training never saw is all zeros."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse as sp

from lit_gnn.data.columns.base import Matrix, Useless
from lit_gnn.data.columns.vocabulary import Vocabulary, most_common
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import as_text, composed, is_list, substitute

MAX_CATEGORIES = 1000
MAX_CASED_LENGTH = 2  # in so short a code, such as Co or mW, letter case may be all that tells two apart
MAX_COMMONEST, COMMON_SHARE = 8, 0.02


@dataclass
class Category(Vocabulary):
    type = "category"
    joint = " = "
    form: str = "NFC"  # of Unicode. NFKC also folds no-break spaces and full-width letters.
    commonest: list[int] = field(default_factory=list)  # the places of a few values, for history features

    @classmethod
    def fit(cls, column: Column, whole: Column) -> "Category":
        text = _text(column, "NFKC")
        names, counts = _count_in_any_case(text.drop_null())
        if not len(names):
            raise Useless("it is empty")
        # A declared one stays: molecules with single bonds alone would have no edge features, which GINE needs.
        if len(names) == 1 and not text.null_count and not column.declared:
            raise Useless("it is constant")
        if not column.declared and len(names) > max(0.9 * counts.sum(), 3):
            raise Useless("it looks like an identifier: nearly every value is different")
        kept = most_common(names, counts, MAX_CATEGORIES, 2 if len(names) > 100 and not column.declared else 1)
        order = np.argsort(-counts[kept], kind="stable")[:MAX_COMMONEST]
        common = order[counts[kept][order] >= COMMON_SHARE * len(text)].tolist()
        return cls(column.name, float(counts[kept].sum() / len(text)), names.take(kept).to_pylist(), "NFKC", common)

    def transform(self, column: Column) -> Matrix:
        places = self.places(_text(column, self.form))
        known = places >= 0
        starts = np.concatenate([[0], known.cumsum()]).astype(np.int32)
        return sp.csr_array((np.ones(starts[-1], np.float32), places[known], starts), (len(places), self.width))


def _count_in_any_case(text: pa.ChunkedArray) -> tuple[pa.Array, np.ndarray]:
    """Each value's commonest spelling, and the rows of all its spellings. The others match it when they are encoded."""
    counted = pc.value_counts(text)
    names = counted.field("values")
    folded = pc.if_else(pc.greater(pc.utf8_length(names), MAX_CASED_LENGTH), pc.utf8_lower(names), names)
    spellings = pa.table({"folded": folded, "name": names, "count": counted.field("counts")})
    spellings = spellings.sort_by([("count", "descending"), ("name", "ascending")])
    merged = spellings.group_by("folded", use_threads=False).aggregate([("name", "first"), ("count", "sum")])
    return merged["name_first"].combine_chunks(), merged["count_sum"].to_numpy()


def _text(column: Column, form: str) -> pa.ChunkedArray:
    if is_list(column.values):
        return pc.binary_join(column.values.cast(pa.list_(pa.string())), "|")
    text = composed(as_text(column), form)
    # A column of codes that gains a gap is saved by pandas as 1.0, 2.0.
    return substitute(text, r"^(-?\d+)\.0$", r"\1") if pc.any(pc.ends_with(text, ".0")).as_py() else text
