"""The type of a column, from its name and its values."""

import re

import numpy as np
import pyarrow as pa

from lit_gnn.data.columns.text import is_prose
from lit_gnn.data.columns.tokens import find_separator
from lit_gnn.data.columns.vector import is_vector
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import contains, is_list, is_numeric, matches, name_words, probe
from lit_gnn.data.tables.dates import looks_dated
from lit_gnn.data.tables.numbers import looks_boolean, looks_numeric, plain_numbers, read_numbers, without_gaps
from lit_gnn.data.tables.special import TYPES
from lit_gnn.errors import UserError

# How the names of numbers that name things end, in words joined by spaces.
_NAMING = re.compile(
    r"(^| )(id|uid|zip|zipcode|zcta|postcode|postal|plz|pincode|mcc|fips|naics|sic|sku|upc|ean|isbn|asn|(?<!of )code"
    r"|(account|acct|card|cc|phone|customer|order|invoice|serial|store|part|flight) (number|num|no|nbr))( \d+)?$"
)
_COUNTING = ("n", "num", "count", "total", "mean", "avg", "distinct", "unique")


def infer_type(column: Column) -> str:
    """number, boolean, date or tokens; "words" for text that is none of those. A declared type wins."""
    if column.declared:
        return TYPES[column.declared]
    if is_numeric(column.values):
        return "number"
    if pa.types.is_boolean(column.values.type):
        return "boolean"
    if is_list(column.values):
        return "tokens"
    few = probe(column)
    if plain_numbers(few.values) is None and looks_boolean(few) and looks_boolean(column):
        return "boolean"
    if looks_numeric(few):
        return "words" if _has_codes(few) else "number"
    if looks_dated(few):
        return "date"
    return "tokens" if find_separator(few) else "words"


def feature_type(column: Column) -> str:
    """The type of encoder that suits a feature's training rows."""
    kind = infer_type(column)
    if column.declared:
        return kind
    if kind == "number":
        return _number_type(column)
    if kind in ("tokens", "words") and is_vector(probe(column)):
        return "vector"
    if kind == "words":
        return "text" if is_prose(column) else "category"
    return kind


def _has_codes(column: Column) -> bool:
    """Whole numbers among codes with letters, as aircraft 320 and CR2 are. A rare one is more likely a mistake."""
    if plain_numbers(column.values) is not None:
        return False
    text = without_gaps(column).drop_null()
    if not contains(text, "[A-Z]"):
        return False
    others = text.filter(~matches(text, r"\d+"))
    if len(others) < max(3, len(text) / 50) or matches(others, r"\d+(k|m|bn?|e\d+)").all():
        return False
    code = r"[A-Z]*\d[A-Z\d+]*"  # in capitals, unlike a unit
    listed = matches(others, rf"(?-i:[A-Z]{{1,2}}|{code}( [A-Z\d]{{3,4}})*|[A-Z]{{3}}( [A-Z\d]{{3,4}})*)")
    return bool(listed.all() and matches(others, r"[a-z]{1,2}|.*[a-z+]\d.*|.*\d[a-z+].*").any())


def _number_type(column: Column) -> str:
    try:
        numbers = read_numbers(column)[0]
    except UserError:
        return "number"  # whose fit has more rows to go by, or else reports it
    known, words = numbers[np.isfinite(numbers)], name_words(column.name)
    if ((known == 0) | (known == 1)).all():
        return "boolean"
    if not words or (known != np.floor(known)).any():
        return "number"
    if _NAMING.search(" ".join(words)) and words[0] not in _COUNTING and not {"per", "by", "in"} & set(words):
        return "category"
    counts_rows = words[-1] in ("index", "idx") and len(np.unique(known)) == len(known)
    return "category" if counts_rows else "number"
