"""The baseline that sees no edge: the best of several linear models and, on narrow tables, boosted trees."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from lit_gnn.baselines.contenders import Scorer, as_outputs, labels, sample
from lit_gnn.data.problems.base import Problem
from lit_gnn.data.problems.graph import GraphProblem
from lit_gnn.nn import boosting, regression
from lit_gnn.objectives import Objective
from lit_gnn.schema import Target
from lit_gnn.sparse import Pattern, Sparse, as_matrix

MAX_ROWS, MAX_PRODUCTS = 20_000, 2 * 10**7  # training rows, and their non-zeros times the outputs
DENSE_WIDTH, TREES = 200, 120
PENALTIES = (10, 1, 0.1, 0.01)  # for rows of unit length


def own_width(problem: Problem) -> int:
    """The nodes' own features come before those that stand for their ids."""
    return len(problem.prepared.preprocessor.feature_names())


def _features(problem: Problem, items: Tensor) -> Any:
    x, width = problem.prepared.x, own_width(problem)
    if not isinstance(problem, GraphProblem):
        if isinstance(x, Tensor):
            return x[items, :width].numpy()
        matrix = as_matrix(x[items])[:, :width]
    else:
        members, nodes = problem.members.rows(items)
        summing = Sparse(Pattern(members.rowptr, torch.arange(len(nodes)), len(nodes)))
        sizes = members.counts.clamp(min=1).unsqueeze(1).float()
        means = (as_matrix(summing) @ as_matrix(x[nodes])[:, :width]).multiply(1 / sizes.numpy())
        graph_x = problem.prepared.graph_x
        own = sizes.log() if graph_x is None else torch.cat([sizes.log(), graph_x[items]], 1)
        matrix = sp.hstack([means, as_matrix(own)], "csr")
    return matrix.toarray() if matrix.shape[1] <= DENSE_WIDTH else matrix


@dataclass
class _NumberTrees:
    """Boosted trees for the objective's estimate."""

    median: bool
    lightgbm: Any
    options: dict[str, Any]

    rounds: int

    def fit(self, x: np.ndarray, target: Target, scaled: np.ndarray) -> Callable[[Any], np.ndarray]:
        rows = self.lightgbm.Dataset(x, scaled)
        trees = regression.boost(self.lightgbm, self.options, target, self.median, rows, self.rounds)
        return partial(trees.predict, num_threads=self.options["num_threads"])


def _numbers(estimator: Any, x: Any, target: Target, y: Tensor) -> Callable[[Any], np.ndarray]:
    """Fits one number, on the rows that have it."""
    x, scaled = x[~y.isnan().numpy()], target.scale(y[~y.isnan()]).numpy()
    if not len(scaled):
        return lambda x: np.zeros(x.shape[0])
    if isinstance(estimator, _NumberTrees):
        return estimator.fit(x, target, scaled)
    return clone(estimator).fit(x, scaled).predict


def _estimators(objective: Objective, x: Any) -> Iterator[Any]:
    numeric, outputs = objective.target.objective == "regression", objective.width
    for penalty in PENALTIES:
        yield Ridge(penalty) if numeric else LogisticRegression(C=1 / penalty, max_iter=200)
    if not sp.issparse(x) and x.shape[1] <= DENSE_WIDTH and outputs <= 10:
        with boosting.lightgbm() as (lightgbm, options):
            rounds = TREES // outputs
            options |= {"num_leaves": 12, "max_bin": 63, "reg_lambda": 1, "learning_rate": min(0.4, 8 / rounds)}
            if numeric:
                yield _NumberTrees(objective.median, lightgbm, options, rounds)
            else:
                yield lightgbm.LGBMClassifier(n_estimators=rounds, **options)


def _chances(estimator: Any, x: Any, y: Tensor, classes: int) -> Callable[[Any], Tensor]:
    """Fits a classifier, and gives 0 for each class that its rows lack."""
    seen = y.unique()
    fitted = clone(estimator).fit(x, y.numpy()) if len(seen) > 1 else None

    def predict(x: Any) -> Tensor:
        chances = torch.zeros(x.shape[0], classes, dtype=torch.float64)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "X does not have valid feature names")  # LightGBM 4.6 makes some up
            chances[:, seen] = 1 if fitted is None else torch.from_numpy(fitted.predict_proba(x)).double()
        return chances

    return predict


def _fit(target: Target, estimator: Any, x: Any, y: Tensor) -> Callable[[Any], Tensor]:
    if target.objective == "regression":
        fitted = [_numbers(estimator, x, one, column) for one, column in target.columns(y)]
        return lambda x: torch.from_numpy(np.stack([predict(x) for predict in fitted], 1))
    if target.objective == "multiclass":
        return _chances(estimator, x, y, len(target.classes))
    flags = y.t() if target.objective == "multilabel" else [(y == target.positive).float()]
    each = [_chances(estimator, x[~flag.isnan().numpy()], flag[~flag.isnan()].long(), 2) for flag in flags]
    return lambda x: torch.stack([predict(x)[:, 1] for predict in each], 1)


def features_only(problem: Problem, objective: Objective) -> Iterator[Scorer]:
    target, train = problem.prepared.target, problem.examples("train")
    probe = _features(problem, train.query[sample(len(train), 200)])
    most = MAX_PRODUCTS * probe.shape[0] // max(probe.size * objective.width, 1)
    rows = sample(len(train), int(np.clip(most, MAX_ROWS // 10, MAX_ROWS)))
    x, y = _features(problem, train.query[rows]), labels(problem, "train")[rows]
    # Scaling each word to unit variance would blow the rare ones up.
    scaler = StandardScaler(with_mean=not sp.issparse(x), with_std=not sp.issparse(x))
    x = scaler.fit_transform(x)
    length = float((x * x).sum() / x.shape[0]) ** 0.5 or 1.0

    def predict(fitted: Callable[[Any], Tensor], stage: str, query: Tensor) -> Tensor:
        return as_outputs(target, fitted(scaler.transform(_features(problem, query)) / length))

    for estimator in _estimators(objective, x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            warnings.filterwarnings("ignore", "'C' was deprecated")  # for alpha, which Python 3.11's release lacks
            fitted = _fit(target, estimator, x / length, y)
        yield partial(predict, fitted)
