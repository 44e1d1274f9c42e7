"""Target columns to labels, and the objective that suits them."""

import re
from dataclasses import replace
from unicodedata import normalize

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lit_gnn.data.columns.column_types import infer_type
from lit_gnn.data.columns.tokens import Tokens, any_separator, tally
from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import (
    as_text,
    composed,
    declare,
    flags,
    is_list,
    is_text,
    loose_positions,
    matches,
    name_words,
    nulled,
    positions,
    probe,
    reject,
    subset,
)
from lit_gnn.data.tables.numbers import looks_boolean, looks_numeric, read_booleans, read_numbers, without_gaps
from lit_gnn.data.tables.table import find_column
from lit_gnn.errors import UserError, suggest

OBJECTIVES = ("binary", "multiclass", "multilabel", "regression")
BLANK, UNKNOWN = -1, -2
_EXPORTED_GAPS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "?")  # as R, pandas and databases write them
_UNLABELLED = ("unknown", "unlabeled", "unlabelled")
_CLASS_NAMES = "class|label|category|type|kind|group|cluster|community|topic|code|id"
_AMOUNT_NAMES = "rating|score|stars?|count|age|price|amount|weight|years?|days|size|quantity|total|degree"


def read_labels(
    columns: list[Column], objective: str | None, classes: list[str] | None = None, notes: list[str] | None = None
) -> tuple[str, list[str], Tensor]:
    """The objective (inferred if None), the class names and the labels.

    Labels are int64 [n] for classes, with BLANK, and UNKNOWN for one outside the given `classes`;
    float32 [n, k] for multilabel and float64 [n] or [n, k] for regression, with NaN where missing. With `classes`,
    the model exists already, so a column that could not train one is no error. `notes` gains what the
    user should know.
    """
    if objective is not None and objective not in OBJECTIVES:
        raise UserError(f"'{objective}' is not an objective. {suggest(objective, OBJECTIVES)}")
    column, fresh = columns[0], classes is None
    if len(columns) > 1:
        if objective == "regression" or objective is None and _are_numbers(columns):
            return "regression", [], torch.stack([_amounts(one, fresh) for one in columns], 1)
        if objective not in (None, "multilabel"):
            raise UserError(f"The {objective} objective takes one target column, not {len(columns)}. Name one.")
        return "multilabel", *_from_flags(columns, classes)
    if (marked := _unlabelled_marks(column, objective, classes)).any():
        if notes is not None:
            mark = column.values[int(marked.argmax())]
            notes.append(
                f"The target '{column.name}' is '{mark}' in {marked.sum():,} rows, which count as unlabelled. If "
                f"that is a class, add {declare(column, 'category')}."
            )
        column = replace(column, values=nulled(column.values, marked))
    if fresh and column.values.null_count == len(column.values):
        raise _no_labels(column)
    kind = infer_type(column)
    if objective is None and classes:
        objective = "multilabel" if kind == "tokens" else "binary" if len(classes) == 2 else "multiclass"
    if objective == "multilabel" or objective is None and kind == "tokens":
        as_flag = kind in ("boolean", "number") and _is_flag(column) if fresh else classes == [column.name]
        return "multilabel", *(_from_flags(columns, classes) if as_flag else _from_lists(column, classes))
    if kind == "vector":
        raise UserError(f"{_place(column)} holds vectors. Give each number that is to be predicted a column.")
    if objective is None and kind == "date":
        raise UserError(f"{_place(column)} holds dates, which cannot be a target. Turn them into a number of days.")
    if objective == "regression" or objective is None and kind == "number" and _is_amount(column):
        return "regression", [], _amounts(column, fresh)
    names, y = _from_classes(column, kind, classes, asked=objective is not None)
    if objective == "binary" and len(names) != 2:
        raise UserError(
            f"{_place(column)} has {len(names)} classes ({', '.join(names[:5])}), but the binary objective "
            "needs two. Use --model.objective multiclass."
        )
    return objective or ("binary" if len(names) == 2 else "multiclass"), names, y


def _are_numbers(columns: list[Column]) -> bool:
    """Whether several target columns are amounts, and not each a yes or a no."""
    kinds = [infer_type(column) for column in columns]
    numbers = [read_numbers(column)[0] for column, kind in zip(columns, kinds, strict=True) if kind == "number"]
    flags_only = all(np.isin(values[~np.isnan(values)], (0, 1)).all() for values in numbers)
    return set(kinds) <= {"number", "boolean"} and not flags_only


def _unlabelled_marks(column: Column, objective: str | None, classes: list[str] | None) -> np.ndarray:
    """The rows that say `unknown`, or -1 beside codes counted from 0 or 1. A declared or known class stays one."""
    marked = np.zeros(len(column.values), bool)
    if is_list(column.values) or column.declared == "category":
        return marked
    known = [name.casefold() for name in classes or []]
    if is_text(column.values):
        text = pc.utf8_lower(column.values)
        marked = positions(text, [word for word in _UNLABELLED if word not in known]) >= 0
        if marked.any() and classes is None and len(text.filter(~marked).drop_null().unique()) < 2:
            marked[:] = False  # known and unknown are two classes
    rest = replace(column, values=nulled(column.values, marked))
    if objective in ("regression", "multilabel") or "-1" in known or column.declared or infer_type(rest) != "number":
        return marked
    numbers = read_numbers(rest)[0]
    codes = np.unique(numbers[~np.isnan(numbers) & (numbers != -1)])
    counted = len(codes) > 1 and not (codes % 1).any() and codes[0] in (0, 1) and 2 <= codes[-1] < 1.1 * len(codes) + 1
    if classes or (numbers == -1).any() and counted and not _is_amount(subset(rest, np.flatnonzero(numbers >= 0))):
        return marked | (numbers == -1)
    return marked


def _named_like(column: Column, words: str) -> bool:
    """Whether the last word of the name, as in user_id or userId, is one of `words`."""
    parts = [word for word in name_words(column.name) if not word.isdecimal()]
    return bool(parts) and re.fullmatch(words, parts[-1]) is not None


def _place(column: Column) -> str:
    return f"{column.table_name}: the target '{column.name}'"


def _no_labels(column: Column) -> UserError:
    return UserError(f"{_place(column)} has no labels. Fill in some rows, or choose another --data.target.")


def _one_class(column: Column, name: str) -> UserError:
    return UserError(
        f"{_place(column)} has only one class or value, '{name}', so there is nothing to learn. A blank "
        "means unlabelled: write the other class out, or choose another --data.target."
    )


def _is_amount(column: Column) -> bool:
    """Tells quantities and ratings from class codes."""
    numbers = read_numbers(column)[0]
    known = numbers[~np.isnan(numbers)]
    distinct = np.unique(known)
    if column.declared or not np.isfinite(distinct).all():
        return True
    if len(distinct) <= 2:
        return False
    if (distinct % 1 != 0).any() or _named_like(column, _AMOUNT_NAMES) or len(distinct) == len(known):
        return True
    if _named_like(column, _CLASS_NAMES) and 2 * len(distinct) <= len(known):
        return len(distinct) > 1000
    if distinct[0] < 0:
        return distinct.tolist() != [-1, 0, 1]
    counted = distinct[0] <= 1 and distinct[-1] < 1.1 * len(distinct) + 1
    return not (counted and len(distinct) <= 50 or len(distinct) <= 10 and len(known) >= 10 * len(distinct))


def _amounts(column: Column, fresh: bool) -> Tensor:
    few = probe(column)
    if is_list(few.values) or len(without_gaps(few).drop_null()) and not looks_numeric(few):
        problem = "is not a number, as regression needs. Drop --model.objective, or choose another target."
        reject(few, np.arange(len(few.values)) == 0, problem)
    numbers = read_numbers(column)[0]
    reject(column, np.isinf(numbers), "is infinite. Correct it, or leave it blank.")
    known = numbers[~np.isnan(numbers)]
    if fresh and not len(known):
        raise _no_labels(column)
    if fresh and known.min() == known.max():
        raise _one_class(column, f"{known[0]:g}")
    return torch.tensor(numbers)


def _class_text(column: Column, kind: str) -> tuple[pa.ChunkedArray, bool]:
    """One spelling for each class, and whether they are all numbers."""
    if kind == "boolean":
        text = without_gaps(column)
        if text.null_count == len(text):
            return text, False
        # Each of the two classes goes by its first spelling in the alphabet: TRUE and true are one.
        values = read_booleans(column)
        names = pa.array([pc.min(text.filter(values == value)).as_py() for value in (0, 1)], pa.string())
        return pa.chunked_array([names.take(pa.array((values == 1) * 1, mask=np.isnan(values)))]), False
    if kind == "number" or kind == "category" and looks_numeric(probe(column)):
        try:
            numbers = read_numbers(column)[0]
            if not (np.abs(numbers) >= 2**53).any():
                return as_text(replace(column, values=pa.chunked_array([numbers]))), True
        except UserError:
            pass  # classes such as 1, 2 and 3+
    return composed(as_text(column)), False


def _from_classes(column: Column, kind: str, classes: list[str] | None, asked: bool) -> tuple[list[str], Tensor]:
    if is_list(column.values):
        raise UserError(f"{_place(column)} holds lists of labels. Use --model.objective multilabel.")
    text, numeric = _class_text(column, kind)
    if classes is None:
        classes = _sorted(text.drop_null().unique().to_pylist(), numeric)
        _check_classes(column, text, classes, asked)
    found = loose_positions(text, classes).astype(np.int64)
    present = flags(text.is_valid())
    if (present & (found < 0)).any():
        named = Column("", pa.chunked_array([classes], pa.string()), str)
        if kind == "boolean" and looks_boolean(named):  # yes where the model learnt true
            for place, value in enumerate(read_booleans(named)):
                found[read_booleans(column) == value] = place
        else:
            found = np.where(found < 0, positions(as_text(column), classes), found)
    return classes, torch.from_numpy(np.where(present, np.where(found < 0, UNKNOWN, found), BLANK))


def _sorted(names: list[str], numeric: bool = False) -> list[str]:
    if numeric or all(name.isdecimal() for name in names):
        return sorted(names, key=lambda name: (float(name), name))
    return sorted(names, key=lambda name: (name.casefold(), name))


def _check_classes(column: Column, text: pa.ChunkedArray, classes: list[str], asked: bool) -> None:
    labelled = len(text) - text.null_count
    if not classes:
        raise _no_labels(column)
    if len(classes) == 1:
        raise _one_class(column, classes[0])
    if len(classes) > max(0.9 * labelled, 5) or len(classes) > max(0.5 * labelled, 100) and not asked:
        raise UserError(
            f"{_place(column)} has {len(classes):,} different values in {labelled:,} rows, like an id "
            "or free text, so no class can be learnt. Choose another --data.target, or --model.objective "
            "regression if they are amounts."
        )
    gaps = [name for name in classes if name.casefold() in _EXPORTED_GAPS]
    # Among EU and APAC, NA is a region.
    coded = gaps == ["NA"] and all(re.fullmatch("[A-Z]{2,5}", name) for name in classes)
    if gaps and not coded and column.declared != "category":
        problem = (
            "could be a missing label or a class. Leave missing labels blank or, if it is a class, add "
            f"{declare(column, 'category')}."
        )
        reject(column, flags(pc.equal(text, gaps[0])), problem)
    spellings: dict[str, str] = {}
    for name in classes if column.declared != "category" else []:
        alike = spellings.setdefault(" ".join(normalize("NFKC", name).casefold().rstrip(".").split()), name)
        if alike != name:
            rarer, usual = sorted((alike, name), key=lambda one: flags(pc.equal(text, one)).sum())
            problem = (
                f"differs from the class '{usual}' only in letter case, width, spacing or a full stop. Spell them "
                f"alike or, if they are two classes, add {declare(column, 'category')}."
            )
            reject(column, flags(pc.equal(text, rarer)), problem)


def _is_flag(column: Column) -> bool:
    values = read_booleans(column)
    return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())


def _from_flags(columns: list[Column], classes: list[str] | None) -> tuple[list[str], Tensor]:
    """One yes/no column for each label."""
    by_name = {column.name: column for column in columns}
    names = list(by_name) if classes is None else classes
    y = np.full((len(columns[0].values), len(names)), np.nan, np.float32)
    for place, name in enumerate(names):
        if column := find_column(by_name, name):
            problem = "is not yes or no. Several target columns must all be that, or all be numbers."
            few = probe(column)
            if len(without_gaps(few).drop_null()) and not (looks_boolean(few) or looks_numeric(few)):
                reject(few, ~matches(as_text(few), "yes|no|true|false|0|1"), problem)
            y[:, place] = values = read_booleans(column)
            reject(column, ~np.isnan(values) & (values != 0) & (values != 1), problem)
    if classes is None:
        _check_varied(columns[0], y)
    return names, torch.from_numpy(y)


def _from_lists(column: Column, classes: list[str] | None) -> tuple[list[str], Tensor]:
    """A blank is unlabelled, and an empty list is no to every label. Labels outside `classes` are dropped."""
    few = probe(column)
    if classes is None and not is_list(few.values) and looks_numeric(few) and _is_amount(column):
        raise UserError(f"{_place(column)} holds amounts, not lists of labels. Use --model.objective regression.")
    separator = any_separator(few)
    counts, tokens = Tokens.count(column, "|" if separator == " " and not column.declared else separator)
    present = flags((column.values if is_list(column.values) else as_text(column)).is_valid())
    names = _sorted(tokens.to_pylist()) if classes is None else classes
    if classes is None and len(names) > max(0.9 * counts.nnz, 20):
        raise UserError(f"{_place(column)} has hardly any label in two rows. Choose another --data.target.")
    listed = counts.tocoo()
    y = tally(listed.row, loose_positions(tokens, names)[listed.col], (len(present), len(names))).toarray().clip(max=1)
    y[~present] = np.nan
    if classes is None:
        _check_varied(column, y)
    return names, torch.from_numpy(y)


def _check_varied(column: Column, y: np.ndarray) -> None:
    if np.isnan(y).all():
        raise _no_labels(column)
    if not ((y == 0).any(0) & (y == 1).any(0)).any():
        raise _one_class(column, str(probe(column).values[0]) if len(probe(column).values) else "")
