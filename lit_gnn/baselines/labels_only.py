"""Baselines that read no features: a constant, label propagation and the bias model."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.linear_model import Ridge
from torch import Tensor

from lit_gnn.baselines.contenders import Contender, Scorer, as_numbers, as_outputs, labels, uncalibrated
from lit_gnn.data.problems.base import Problem
from lit_gnn.data.view import View
from lit_gnn.tasks import Task

DECAYS = (0.2, 0.6, 0.9, 1.0)
MAX_STEPS, MAX_PRODUCTS = 30, 10**9
SHRINKAGES = (4, 0.5, 1, 2, 8, 16, 64)  # the likeliest first, as a large graph tries fewer
MAX_FITTED = 3 * 10**6


def _usual(problem: Problem) -> Tensor:
    """[1, outputs]"""
    return as_numbers(problem.prepared.target, labels(problem, "train")).mean(0, keepdim=True)


def constant_number(model: Task, problem: Problem, median: bool) -> Contender:
    y = labels(problem, "train")
    usual = torch.tensor(np.nanmedian(y.numpy(), 0)) if median else y.nanmean(0)
    return Contender(uncalibrated(model), problem.prepared.target.scale(usual).repeat(len(problem.examples("test")), 1))


def majority(problem: Problem) -> Iterator[Scorer]:
    out = as_outputs(problem.prepared.target, _usual(problem))
    yield lambda stage, query: out.repeat(query.size(-1), 1)


def label_propagation(problem: Problem) -> Iterator[Scorer]:
    """Label spreading: the mean of training labels weighted by sum_k (decay * D^-1/2 A D^-1/2)^k."""
    target, device = problem.prepared.target, problem.device
    numbers = as_numbers(target, labels(problem, "train"))
    held_out = torch.cat([problem.examples(stage).query for stage in ("val", "test")]).sort().values

    @cache
    def spread(view: View) -> Tensor:
        """[decays, held-out nodes, outputs + 1]; the last column is the weight that arrived."""
        edges = view.block.edges
        ways = [edges] if edges.symmetric else [edges, edges.T]
        degree = torch.stack([way.row_sums() for way in ways]).sum(0).unsqueeze(1)
        scale = torch.where(degree > 0, degree.rsqrt(), 0)
        h = torch.zeros(len(degree), numbers.size(1) + 1, device=device)
        h[problem.examples("train").query] = torch.cat([numbers, torch.ones(len(numbers), 1)], 1).to(device)
        totals = torch.zeros(len(DECAYS), len(held_out), h.size(1))
        steps = MAX_PRODUCTS // max(len(ways) * len(edges.pattern.col) * max(h.size(1), 16), 1)
        for step in range(int(np.clip(steps, 3, MAX_STEPS))):
            h *= scale
            first, *rest = [way @ h for way in ways]
            h = sum(rest, first).mul_(scale)
            totals.addcmul_(torch.tensor(DECAYS).view(-1, 1, 1) ** step, h[held_out].cpu())
        return totals

    def predict(choice: int, stage: str, query: Tensor) -> Tensor:
        total = spread(problem.view(stage))[choice, torch.searchsorted(held_out, query)]
        return as_outputs(target, torch.where(total[:, -1:] > 0, total[:, :-1] / total[:, -1:], usual))

    usual = _usual(problem)
    return (partial(predict, choice) for choice in range(len(DECAYS)))


def bias(problem: Problem) -> Iterator[Scorer]:
    """A ridge fit of a mean, a number for the source and one for the target. Undirected, a node has one number."""
    layout, target = problem.prepared.layout, problem.prepared.target
    shift = torch.tensor([[0], [layout.num_nodes * layout.directed]])

    def design(pairs: Tensor) -> sp.csr_array:
        columns, count = (pairs + shift).t().flatten().numpy(), pairs.size(1)
        return sp.csr_array((np.ones(2 * count), columns, np.arange(count + 1) * 2), (count, 2 * layout.num_nodes))

    def predict(ridge: Ridge, stage: str, query: Tensor) -> Tensor:
        means = torch.from_numpy(ridge.predict(design(query))).view(query.size(1), -1)
        # These are not chances, and clipping them into chances would tie the surest ones.
        return means if target.objective == "regression" else 4 * (means - 0.5)

    x, y = design(problem.examples("train").query), as_numbers(target, labels(problem, "train")).double().numpy()
    for shrinkage in SHRINKAGES[: max(1, MAX_FITTED // y.size)]:
        yield partial(predict, Ridge(shrinkage, solver="lsqr", tol=1e-6).fit(x, y))
