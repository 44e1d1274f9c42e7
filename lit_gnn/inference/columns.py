"""A network's outputs as the columns of a table, with the user's class names."""

import math
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lit_gnn.objectives import Classification, Link, Multilabel, Objective
from lit_gnn.sparse import offsets

# Past these logits a sigmoid is about to round to 0 or to 1, where the best pairs would tie.
LOWEST, HIGHEST = -600.0, 12.0


def link_scores(logits: Tensor) -> Tensor:
    """The sigmoid, whose distance from 0 or 1 falls only as 1 / logit past its bounds."""
    logits = logits.double()
    inside = logits.clamp(LOWEST, HIGHEST)
    shrink = torch.where(logits == inside, 1.0, inside / logits)
    return torch.where(logits > HIGHEST, 1 - (-inside).sigmoid() * shrink, inside.sigmoid() * shrink)


def logit_of(score: float) -> float:
    """The inverse of `link_scores`."""
    logit = math.log(score / (1 - score))
    if logit > HIGHEST:
        return HIGHEST / (1 + math.exp(HIGHEST)) / (1 - score)
    return logit if logit >= LOWEST else LOWEST * math.exp(LOWEST) / score


def name_labels(objective: Objective, y: Tensor) -> pa.Array:
    """Labels or predictions as the user wrote them."""
    if objective.target.numbers:
        return pa.array([", ".join(f"{number:g}" for number in row) for row in y.tolist()], pa.string())
    if not isinstance(objective, Classification):
        return pa.array(y.numpy())
    classes = pa.array(objective.target.classes, pa.string())
    if not isinstance(objective, Multilabel):
        return classes.take(y.numpy())
    starts = offsets((y == 1).sum(1)).int().numpy()
    return pc.binary_join(pa.ListArray.from_arrays(starts, classes.take((y == 1).nonzero()[:, 1].numpy())), "|")


def prediction_columns(objective: Objective, out: Tensor) -> dict[str, Any]:
    if isinstance(objective, Link):
        return {"score": link_scores(out.flatten()).numpy()}
    if objective.target.numbers:
        numbers = objective.target.columns(objective.decide(out))
        return {f"prediction_{one.name}": values.contiguous().numpy() for one, values in numbers}
    columns: dict[str, Any] = {"prediction": name_labels(objective, objective.decide(out))}
    if isinstance(objective, Classification):
        chances = objective.probabilities(out).t().contiguous().numpy()
        columns |= {f"p_{name}": column for name, column in zip(objective.target.classes, chances, strict=True)}
    return columns


def label_columns(objective: Objective, y: Tensor) -> dict[str, Any]:
    if objective.target.numbers:
        return {f"label_{one.name}": values.contiguous().numpy() for one, values in objective.target.columns(y)}
    return {"label": name_labels(objective, y)}


def vector_columns(names: dict[str, pa.Array], vectors: Tensor) -> dict[str, Any]:
    """id, z0, z1..., and then whatever else tells items apart."""
    key = "id" if "id" in names else "graph"
    numbers = {f"z{number}": column for number, column in enumerate(vectors.t().contiguous().numpy())}
    return {"id": names[key]} | numbers | {name: values for name, values in names.items() if name != key}


def blanked(columns: dict[str, Any], rows: Tensor | None) -> dict[str, Any]:
    if rows is None:
        return columns
    return {name: pc.if_else(rows.numpy(), None, values) for name, values in columns.items()}
