"""Numbers and yes/no values, in the spellings that people save."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import (
    as_text,
    composed,
    contains,
    declare,
    flags,
    is_numeric,
    is_text,
    matches,
    nulled,
    positions,
    reject,
    substitute,
)

POINT, COMMA = "decimal_point", "decimal_comma"
_GAPS = ["na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n", "-", "--", "–", "—", "?", "."]
_NO_YES = ["false", "true", "no", "yes", "n", "y", "f", "t", "off", "on", "0", "1"]


def _pattern(mark: str, group: str) -> str:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}})"
    return rf"[+-]?(({whole}({mark}\d*)?|{mark}\d+)(e[+-]?\d+)?|inf|infinity)"


_PATTERNS = {POINT: _pattern(r"\.", ","), COMMA: _pattern(",", r"\.")}


def without_gaps(column: Column) -> pa.ChunkedArray:
    """The column as text, null at the words for a missing number or date."""
    text = composed(as_text(column), "NFKC")
    return nulled(text, positions(pc.utf8_lower(text), _GAPS) >= 0)


def plain_numbers(values: pa.ChunkedArray) -> np.ndarray | None:
    """float64 with NaN at nulls, if Arrow reads every value as it stands. This is the usual case, and the quick one."""
    try:
        values[:20].cast(pa.float64())  # Arrow goes on to the end of a column that fails
        return values.cast(pa.float64()).to_numpy()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def looks_numeric(column: Column) -> bool:
    """Whether most values are numbers. The rest are then mistakes, which `read_numbers` reports."""
    if is_numeric(column.values):
        return True
    text = column.values
    if not is_text(text) or (numbers := plain_numbers(text)) is None:
        text = without_gaps(column).drop_null()
        numbers = plain_numbers(text)
    if numbers is not None and np.isfinite(numbers).any() and not _may_be_padded(text, numbers):
        return True
    if not contains(text, r"\d|(?i)inf"):
        return False
    if _has_decimal_commas(text):
        return True
    text = _bare(without_gaps(column).drop_null())
    if matches(text, r"0\d+").any() and matches(text, r"\d+").all():
        return False  # codes such as 007
    if matches(text, r"\d+(,\d+){2,}").any() and not matches(text, "|".join(_PATTERNS.values())).all():
        return False  # lists such as 3,14,15
    return 2 * int(matches(text, "|".join(_PATTERNS.values())).sum()) > len(text)


def _has_decimal_commas(text: pa.ChunkedArray) -> bool:
    """Whether all values are as simple as -1,5, and some cannot have a thousands separator."""
    return contains(text, r",(\d\d?|\d{4,})$|^-?0,") and bool(matches(text.drop_null(), r"-?\d+(,\d+)?").all())


def _may_be_padded(text: pa.ChunkedArray, numbers: np.ndarray) -> bool:
    """Whether some whole number takes more characters than its digits, as 007 does."""
    known = numbers[np.isfinite(numbers)]
    if known.min() < 0 or (known % 1).any():
        return False
    return pc.sum(pc.binary_length(text)).as_py() != (np.log10(np.maximum(known, 1)).astype(int) + 1).sum()


def read_numbers(column: Column, usual: str | None = None) -> tuple[np.ndarray, str | None]:
    """The values as float64 with NaN at gaps, and the decimal mark if they show one.

    `usual` is the mark to assume where the values allow both, as 1,234 does.
    """
    if is_numeric(column.values) or pa.types.is_boolean(column.values.type):
        return column.values.cast(pa.float64(), safe=False).to_numpy(), None
    mark = column.declared if column.declared in _PATTERNS else None
    if COMMA not in (mark, usual) and (numbers := plain_numbers(column.values)) is not None:
        return numbers, None
    text = without_gaps(column)
    if COMMA not in (mark, usual) and (numbers := plain_numbers(text)) is not None:
        return numbers, usual
    if mark != POINT and _has_decimal_commas(text):
        return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy(), COMMA
    text = _bare(text)
    present = flags(text.is_valid())
    wrong = {name: present & ~matches(text, pattern) for name, pattern in _PATTERNS.items()}
    if mark is None and wrong[POINT].sum() != wrong[COMMA].sum():
        mark = min(wrong, key=lambda name: wrong[name].sum())
    mark = mark or usual
    reject(
        column,
        wrong[mark or POINT],
        "is not a number like the others. Correct it or leave it blank; if the column does not hold "
        f"numbers, add {declare(column, 'category')}.",
    )
    if mark is None:
        reject_two_readings(column, flags(pc.match_substring(text, ",")))
    text = substitute(text, r"[. '’]" if mark == COMMA else r"[, '’]", "")
    return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy(), mark


def reject_two_readings(column: Column, unclear: np.ndarray) -> None:
    reject(
        column,
        unclear,
        f"could have a decimal mark or a thousands separator. Add {declare(column, POINT)} if a half is "
        f"written 0.5, or {COMMA} if it is 0,5.",
    )


def _bare(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Moves the minus sign to the front, and drops a unit that every value shares."""
    text = substitute(text, "[−–]", "-")
    text = substitute(text, r"^\(([^()]*\d[^()]*)\)$|^([\d.,' ]+)-$", r"-\1\2")
    if not contains(text.drop_null()[:1], r"^[+-]?[^\w.,+-]|\d ?[^\d.,+-]"):  # the first value has no unit
        return text
    for pattern in (
        r"^[+-]?(?P<unit>\p{Sc} ?)[+-]?[\d.,]",
        r"^[+-]?[\d.,' ]*\d(?P<unit> ?[%°\p{Sc}]\pL?| [\pL/]{1,5}\d?)$",
    ):
        if not flags(pc.match_substring_regex(text.drop_null()[:1], pattern)).any():
            continue
        units = pc.struct_field(pc.extract_regex(text.drop_null(), pattern), "unit").unique().to_pylist()
        if len(units) == 1:
            text = pc.replace_substring(text, units[0], "")
    return text


def looks_boolean(column: Column) -> bool:
    """Whether every value is one of a pair of words such as yes and no. Bare 0 and 1 are numbers."""
    if pa.types.is_boolean(column.values.type):
        return True
    found = positions(pc.utf8_lower(without_gaps(column).drop_null().unique()), _NO_YES)
    if not len(found) or found.min() < 0 or found.min() >= _NO_YES.index("0"):
        return False
    pairs = set((found // 2).tolist())
    # Single letters from different pairs, such as N and T, are more likely categories.
    return len(pairs) == 1 or not {2, 3} <= pairs


def read_booleans(column: Column, usual: str | None = None) -> np.ndarray:
    """float64: 0 for no, 1 for yes and NaN at gaps. Numbers pass as `read_numbers` reads them."""
    if is_numeric(column.values) or plain_numbers(column.values) is not None:
        return read_numbers(column, usual)[0]
    text = without_gaps(column)
    found, present = positions(pc.utf8_lower(text), _NO_YES), flags(text.is_valid())
    unknown = present & (found < 0)
    if unknown.any() and looks_numeric(column):
        return read_numbers(column, usual)[0]
    reject(column, unknown, f"is neither yes nor no. Correct it, or add {declare(column, 'category')}.")
    return np.where(present, found % 2, np.nan)
