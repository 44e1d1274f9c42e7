"""A model or a baseline as its test outputs, and the choosing of a baseline's settings on validation data."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn.data.problems.base import Problem
from lit_gnn.objectives import LOWER_IS_BETTER, Objective
from lit_gnn.schema import Target
from lit_gnn.tasks import Task

VALIDATED = 20_000
# A stage and some of its items (nodes, graphs or pairs) to outputs like the model's.
Scorer = Callable[[str, Tensor], Tensor]


@dataclass
class Contender:
    objective: Objective  # with its own temperature and threshold
    out: Tensor  # for every test item
    by_source: dict[str, Tensor] = field(default_factory=dict)  # links: each source's recall@K and ndcg@K

    def scores(self, y: Tensor) -> dict[str, float]:
        return self.objective.score(self.out, y) | {name: float(one.mean()) for name, one in self.by_source.items()}


def sample(count: int, most: int) -> Tensor:
    """Up to `most` places below `count`, ascending, and the same on every call."""
    if count <= most:
        return torch.arange(count)
    return torch.from_numpy(np.sort(np.random.default_rng(0).choice(count, most, replace=False)))


def labels(problem: Problem, stage: str) -> Tensor:
    y = problem.examples(stage).y
    assert y is not None
    return y.cpu()


def as_numbers(target: Target, y: Tensor) -> Tensor:
    """[items, outputs] labels in a form that can be averaged. A missing label is the training mean."""
    if target.objective == "regression":
        return target.scale(y).nan_to_num().view(len(y), -1)
    if target.objective == "multilabel":
        return torch.where(y.isnan(), torch.tensor(target.shares), y).float()
    if target.objective == "binary":
        return (y == target.positive).float().unsqueeze(1)
    return F.one_hot(y, len(target.classes)).float()


def as_outputs(target: Target, means: Tensor) -> Tensor:
    """Averages of `as_numbers` as a model's outputs."""
    if target.objective == "regression":
        return means
    return means.clamp(min=1e-12).log() if target.objective == "multiclass" else means.double().logit(1e-12)


def uncalibrated(model: Task) -> Objective:
    objective = deepcopy(model.objective).cpu()
    for name, start in (("temperature", 1), ("threshold", 0), ("shift", 0)):
        for part in objective.modules():
            if hasattr(part, name):
                getattr(part, name).fill_(start)
    return objective


def choose(model: Task, problem: Problem, scorers: Iterable[Scorer]) -> Contender:
    """The scorer with the best validation score. It alone meets the test items."""
    objective = uncalibrated(model)
    rows = sample(len(problem.examples("val")), VALIDATED)
    query, y = problem.examples("val").query[..., rows], labels(problem, "val")[rows]

    def cost(trial: tuple[Scorer, Tensor]) -> float:
        out = objective.centred(trial[1], y)
        score = None if model.monitor == "loss" else objective.metric(model.monitor, out, y)
        if score is None:
            return float(objective.loss(out, y).mean())
        return score if model.monitor in LOWER_IS_BETTER else -score

    best, out = min(((scorer, scorer("val", query)) for scorer in scorers), key=cost)
    objective.calibrate(out, y)
    return Contender(objective, best("test", problem.examples("test").query))


def with_cut(problem: Problem, scores: Scorer) -> Scorer:
    """Makes [items] scores that rise with class 1 into logits, with 0 where validation accuracy is best."""
    rows = sample(len(problem.examples("val")), VALIDATED)
    values, level = scores("val", problem.examples("val").query[..., rows]).double().unique(return_inverse=True)
    gain = torch.bincount(level, 1.0 - 2 * labels(problem, "val")[rows]).cumsum(0)  # of saying 0 up to each value
    cut = ((values + torch.cat([values[1:], values[-1:] + 1])) / 2)[gain.argmax()]
    sign = 1 if problem.prepared.target.positive else -1
    return lambda stage, query: sign * (scores(stage, query).double() - cut).unsqueeze(1)
