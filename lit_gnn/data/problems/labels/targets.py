"""Finds the labels among raw columns, and sums up the training ones."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn.data.columns.labels import read_labels
from lit_gnn.data.graph import Column, Items
from lit_gnn.data.tables.table import find_column
from lit_gnn.errors import UserError, suggest
from lit_gnn.schema import Target

SKEWED = 2.0


def labelled(y: Tensor) -> Tensor:
    if not y.is_floating_point():
        return y >= 0
    return ~y.isnan() if y.dim() == 1 else ~y.isnan().all(1)


def blank(target: Target, count: int) -> Tensor:
    if target.objective == "multilabel":
        return torch.full((count, len(target.classes)), torch.nan)
    if target.objective == "regression":
        shape = (count, len(target.numbers)) if target.numbers else (count,)
        return torch.full(shape, torch.nan, dtype=torch.float64)
    return torch.full((count,), -1)


def _dataset_columns(items: Items, notes: list[str]) -> list[Column]:
    """A dataset's integer labels are classes. Negative ones are blank, unless -1 and 1 are the two classes."""
    assert items.y is not None
    y = items.y.detach().cpu().reshape(len(items.y), -1)
    values = (y.double() if y.is_floating_point() else y.long()).T.contiguous().numpy()
    coded = not y.is_floating_point()
    outside = np.zeros(len(y), bool) if items.y_rows is None else ~items.y_rows.numpy()
    signed = items.y_signed or bool((abs(values[:, ~outside]) == 1).all())
    missing = values < 0 if coded and not signed else values != values
    if coded and (count := missing[:, ~outside].sum()):
        notes.append(f"{count:,} labels are negative, and count as unknown. If they are a class, count y from 0.")
    if count := (~missing[:, outside]).any(0).sum():
        notes.append(f"{count:,} nodes are in no mask, so their labels count as unknown.")
    arrays = [pa.array(row, mask=gaps | outside) for row, gaps in zip(values, missing, strict=True)]
    names = ["y"] if len(arrays) == 1 else [f"y{number}" for number in range(len(arrays))]
    declared = "category" if coded and len(arrays) == 1 else None
    return [
        Column(name, pa.chunked_array([array]), "the dataset, row {}".format, declared)
        for name, array in zip(names, arrays, strict=True)
    ]


def take_labels(
    items: Items,
    roles: dict[str, str],
    names: list[str],
    objective: str | None,
    known: Target | None,
    count: int,
    notes: list[str],
) -> tuple[Target, Tensor, Items]:
    """The target, its labels, and the items without it. With a `known` target its column may be absent."""
    offered = items.columns | items.spare
    found = [find_column(offered, name) for name in names]
    for name, column in zip(names, found, strict=True):
        role = next((role for used, role in roles.items() if used.lower() == name.lower()), None)
        if column is None and role:
            raise UserError(f"The target '{name}' is also {role}. A target can have no other use: drop that option.")
        if column is None and known is None:
            hint = suggest(name, offered) if offered else "The task's table has no free columns."
            raise UserError(f"--data.target: there is no column '{name}'. {hint}")
    columns = [column for column in found if column]
    if not names and items.y is not None:
        columns = _dataset_columns(items, notes)
    rest = replace(items, columns={k: v for k, v in items.columns.items() if all(v is not c for c in columns)})
    if known is not None and known.numbers:  # a new table may have any of them
        y, by_name = blank(known, count), {column.name: column for column in columns}
        for place, one in enumerate(known.numbers):
            if column := find_column(by_name, one.name):
                y[:, place] = read_labels([column], "regression", [])[2]
        return known, y, rest
    if known is not None:
        y = read_labels(columns, known.objective, known.classes)[2] if columns else blank(known, count)
        return known, y, rest
    if not columns:
        hint = f" The columns are: {', '.join(list(offered)[:12])}." if offered else ""
        raise UserError(f"Name the column to predict with --data.target.{hint}")
    objective, classes, y = read_labels(columns, objective, notes=notes)
    numbers = [Target(objective, column.name) for column in columns if objective == "regression" and y.dim() == 2]
    return Target(objective, ", ".join(column.name for column in columns), classes, numbers=numbers), y, rest


def strata(y: Tensor) -> Tensor:
    """What a random split keeps in proportion: the class, or an item's rarest label. -1 is unlabelled."""
    if y.dim() == 2 and y.dtype != torch.float64:  # several numbers are in double precision
        rarest = ((y == 1) / (y == 1).sum(0).clamp(min=1)).max(1)
        return torch.where(labelled(y), (rarest.indices + 1) * (rarest.values > 0), -1)
    return labelled(y).long() - 1 if y.is_floating_point() else y.clamp(min=-1)


def summarise(target: Target, y: Tensor) -> Target:
    """The target with the statistics of these training labels."""
    if target.numbers:
        if lacking := [one.name for one, column in target.columns(y) if column.isnan().all()]:
            raise UserError(f"The training part has no label of '{lacking[0]}'. Drop that target, or change the split.")
        return replace(target, numbers=[summarise(one, column[~column.isnan()]) for one, column in target.columns(y)])
    if target.objective == "multilabel":
        return replace(target, shares=y.nanmean(0).nan_to_num().tolist())
    if target.objective != "regression":
        counts = torch.bincount(y, minlength=len(target.classes))
        if counts.count_nonzero() < 2:
            raise UserError(f"The training part holds one class of '{target.name}' only. Choose another split.")
        return replace(target, shares=(counts / len(y)).tolist())
    skew = (((y - y.mean()) / y.std(correction=0)) ** 3).mean()
    knee = float(y[y != 0].abs().median()) if skew.abs() > SKEWED else None
    eased = y if knee is None else (y / knee).asinh()
    target = replace(target, knee=knee, mean=float(eased.mean()), std=float(eased.std(correction=0)) or 1.0)
    low, high = float(target.scale(y).min()) - 1, float(target.scale(y).max()) + 1
    if knee is not None and y.min() >= 0:  # so no prediction is below 0
        low = max(low, -target.mean / target.std)
    return replace(target, bounds=[low, high])


def as_inputs(target: Target, y: Tensor, seen: Tensor) -> Tensor:
    """[items, width] labels centred on the training mean; zeros where not `seen`."""
    if target.objective == "regression":
        centred = target.scale(y).view(len(y), len(target.numbers) or 1)
    else:
        flags = y if y.dim() == 2 else F.one_hot(y.clamp(min=0), len(target.classes))
        shares = torch.tensor(target.shares, device=y.device)
        centred = (flags - shares) / (shares * (1 - shares)).sqrt().clamp(min=0.25)
        centred = centred[:, 1:] if target.objective == "binary" else centred
    return torch.where(seen.unsqueeze(1), centred.nan_to_num(), 0.0)
