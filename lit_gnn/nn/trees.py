"""Boosted trees on the items' own columns. Steps and interactions among columns are where networks lose to them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_gnn.nn import boosting, regression
from lit_gnn.nn.ridge import fit_ridge, readable
from lit_gnn.schema import Target, TreeRows
from lit_gnn.sparse import Features, as_matrix, first_columns, parts_of

MAX_COLUMNS, MAX_TREES = 256, 600
MIN_ROWS, MANY_ROWS = 50, 20_000


@dataclass(frozen=True)
class Recipe:
    options: dict[str, Any]  # LightGBM's
    rounds: int
    patience: int
    refits: bool


def _recipe(rows: TreeRows, trees_per_round: int, own_columns: int) -> Recipe:
    count, width = rows.x.shape[0], own_columns + rows.dense
    if rows.time is not None:
        # Windows of one column say much the same, and the future differs from the past: small, varied trees.
        options = {"learning_rate": 0.07, "lambda_l2": 10.0, "num_leaves": 15, "min_data_in_leaf": min(30, count // 20)}
        options["feature_fraction"] = float(np.clip(20 / width, 0.2, 1))
        # Coarse bins are quicker, and lose little until there are rows enough to learn rare extremes from.
        own_bins, history_bins = (255, 63) if count < MANY_ROWS else (2047, 255)
        bins = [own_bins] * own_columns + [history_bins] * rows.dense
        rounds = int(np.clip(3 * MAX_TREES // trees_per_round, 3, 400))
        return Recipe(options | {"max_bin_by_feature": bins}, rounds, 25, True)
    options = {"learning_rate": 0.15, "lambda_l2": 1.0, "min_data_in_leaf": min(20, count // 20)}
    if rows.redundant:  # among such columns, many trees with random cuts generalise better than a few greedy ones
        randomised = {"learning_rate": 0.1, "feature_fraction": 0.3, "extra_trees": True, "max_bin": 63}
        return Recipe(options | randomised | {"min_data_in_leaf": 5}, 400, 20, True)
    return Recipe(options, int(np.clip(MAX_TREES // trees_per_round, 3, 200)), 8, False)


def _stopping_rows(rows: TreeRows) -> np.ndarray:
    """A sixth of the rows. Where they have times it is the latest, as one node's rows resemble each other."""
    count = rows.x.shape[0]
    if rows.time is not None:
        late = (rows.time >= rows.time.kthvalue(count * 5 // 6 + 1).values).numpy()
        if late.mean() <= 0.5:
            return late
    return np.arange(count) % 6 == 0


def _problems(target: Target, y: Tensor) -> list[tuple[dict[str, Any], np.ndarray]]:
    """LightGBM's settings and labels, whose raw scores side by side have the form of the objective's outputs."""
    if target.objective == "regression":
        return [({}, one.scale(column).numpy()) for one, column in target.columns(y)]
    if target.objective == "multiclass":
        return [({"objective": "multiclass", "num_class": len(target.classes)}, y.numpy())]
    flags = y.T if target.objective == "multilabel" else (y == target.positive).float().unsqueeze(0)
    return [({"objective": "binary"}, column) for column in flags.numpy()]


def _useful_columns(matrix: Any, signal: np.ndarray) -> np.ndarray:
    """Among thousands of tokens, those that go most with the labels."""
    size = np.sqrt(np.asarray((matrix * matrix).sum(0)).ravel())
    strength = np.abs(matrix.T @ (signal - signal.mean(0))).max(1) / np.maximum(size, 1e-9)
    return np.sort(np.argsort(-strength, kind="stable")[:MAX_COLUMNS])


def _dense_columns(x: Features, columns: np.ndarray) -> np.ndarray:
    if isinstance(x, Tensor) and len(columns) == x.size(1):
        return x.cpu().numpy()
    found, left = [], 0
    for part in parts_of(x):
        own = columns[(columns >= left) & (columns < left + part.shape[1])] - left
        found.append(part.cpu().numpy()[:, own] if isinstance(part, Tensor) else as_matrix(part)[:, own].toarray())
        left += part.shape[1]
    return np.concatenate(found, 1)


def fit_trees(rows: TreeRows, target: Target, median: bool = False) -> "Trees | None":
    """None with too few rows. A sixth of the rows tells when to stop, so no validation label shapes them."""
    count, width = rows.x.shape
    if not width or count < MIN_ROWS:
        return None
    own = width - rows.dense
    useful = (
        np.arange(own)
        if own <= MAX_COLUMNS
        else _useful_columns(as_matrix(first_columns(rows.x, own)), rows.signal.numpy())
    )
    columns = np.r_[useful, own:width]
    matrix, stops, models = _dense_columns(rows.x, columns), _stopping_rows(rows), []
    problems = _problems(target, rows.y)
    recipe = _recipe(rows, len(problems) * problems[0][0].get("num_class", 1), len(useful))
    with boosting.lightgbm() as (lightgbm, settings):
        for place, (options, labels) in enumerate(problems):
            known = ~np.isnan(labels)
            both_known = (known & stops).any() and (known & ~stops).any()
            parts = (known & ~stops, known & stops) if both_known else (~stops, stops)
            options |= recipe.options | settings | {"feature_pre_filter": False}
            # Binning takes as long as a hundred rounds, so the parts share one.
            binned = lightgbm.Dataset(matrix, np.nan_to_num(labels), params=options)
            learn, stop = (binned.subset(np.flatnonzero(part)).construct() for part in parts)
            train = partial(lightgbm.train, options)
            if target.objective == "regression":
                number = target.numbers[place] if target.numbers else target
                train = partial(regression.boost, lightgbm, options, number, median)
            stopping = lightgbm.early_stopping(recipe.patience, verbose=False)
            model = train(learn, recipe.rounds, valid_sets=[stop], callbacks=[stopping])
            if recipe.refits and both_known:  # again on all rows, now that the number of rounds is known
                model = train(binned.subset(np.flatnonzero(known)).construct(), round(1.2 * model.best_iteration))
            models.append(model.model_to_string())
    state: dict[str, Any] = {"columns": torch.from_numpy(columns), "models": models}
    if rows.time is not None:
        state["ridge"] = fit_ridge(matrix, columns, stops, rows, target)
    elif rows.along_paths:
        state["ridge"] = fit_ridge(as_matrix(readable(rows.x)), np.arange(width), stops, rows, target)
    return Trees(state)


class Trees:
    """One expert of a blend or, where `state` has a ridge model too, two."""

    def __init__(self, state: dict[str, Any]) -> None:
        self.state, self.columns, self.ridge = state, state["columns"].numpy(), state.get("ridge")
        self.names = ["trees"] if self.ridge is None else ["trees", "linear"]
        with boosting.lightgbm() as (lightgbm, _):
            self.models = [lightgbm.Booster(model_str=text) for text in state["models"]]

    def _predict(self, x: Features, **options: Any) -> np.ndarray:
        matrix = _dense_columns(x, self.columns)
        with boosting.lightgbm() as (_, settings):
            found = [model.predict(matrix, num_threads=settings["num_threads"], **options) for model in self.models]
        return np.concatenate([np.reshape(part, (len(matrix), -1)) for part in found], 1)

    def __call__(self, x: Features) -> Tensor:
        """[rows, experts * outputs]"""
        out = torch.from_numpy(self._predict(x, raw_score=True)).float()
        if self.ridge is None:
            return out
        with torch.autocast("cpu", enabled=False):
            return torch.cat([out, readable(x) @ self.ridge["weight"].cpu() + self.ridge["bias"].cpu()], 1)

    def contributions(self, x: Features) -> np.ndarray:
        """[experts * outputs, features]: what each feature adds to one row's outputs."""
        of_columns = self._predict(x, pred_contrib=True).reshape(-1, len(self.columns) + 1)[:, :-1]
        added = np.zeros((len(of_columns), x.shape[1]))
        added[:, self.columns] = of_columns
        if self.ridge is None:
            return added
        return np.concatenate([added, as_matrix(readable(x)).toarray() * self.ridge["weight"].numpy().T])
