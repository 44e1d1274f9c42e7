"""Boosted trees on the items' own columns. Steps and interactions among columns are where networks lose to them."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_gnn import boosting, regression
from lit_gnn.schema import Target, TreeRows
from lit_gnn.sparse import Features, Joined, as_matrix, first_columns

MOST_COLUMNS, MOST_TREES, MOST_ROUNDS = 256, 600, 200
FEWEST_ROWS = 50
OPTIONS = {"learning_rate": 0.15, "lambda_l2": 1.0}
# Among redundant columns, many trees with random cuts generalise better than a few greedy ones.
RANDOMISED = {"learning_rate": 0.1, "feature_fraction": 0.3, "extra_trees": True, "max_bin": 63, "min_data_in_leaf": 5}
PATIENCE, RANDOMISED_PATIENCE, RANDOMISED_ROUNDS = 8, 20, 400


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
    return np.sort(np.argsort(-strength, kind="stable")[:MOST_COLUMNS])


def _dense_columns(x: Features, columns: np.ndarray) -> np.ndarray:
    found, left = [], 0
    for part in x.parts if isinstance(x, Joined) else [x]:
        own = columns[(columns >= left) & (columns < left + part.shape[1])] - left
        found.append(part.cpu().numpy()[:, own] if isinstance(part, Tensor) else as_matrix(part)[:, own].toarray())
        left += part.shape[1]
    return np.concatenate(found, 1)


def fit_trees(rows: TreeRows, target: Target, median: bool = False) -> "Trees | None":
    """None with too few rows. A sixth of the rows tells when to stop, so no validation label shapes them."""
    count, width = rows.x.shape
    if not width or count < FEWEST_ROWS:
        return None
    own = width - rows.dense
    useful = (
        np.arange(own)
        if own <= MOST_COLUMNS
        else _useful_columns(as_matrix(first_columns(rows.x, own)), rows.signal.numpy())
    )
    columns = np.r_[useful, own:width]
    matrix, stops, models = _dense_columns(rows.x, columns), np.arange(count) % 6 == 0, []
    problems = _problems(target, rows.y)
    rounds = int(np.clip(MOST_TREES // len(problems) // problems[0][0].get("num_class", 1), 3, MOST_ROUNDS))
    rounds = RANDOMISED_ROUNDS if rows.redundant else rounds
    with boosting.lightgbm() as (lightgbm, settings):
        for place, (options, labels) in enumerate(problems):
            known = ~np.isnan(labels)
            both_known = (known & stops).any() and (known & ~stops).any()
            parts = (known & ~stops, known & stops) if both_known else (~stops, stops)
            labels = np.nan_to_num(labels)
            learn, stop = (lightgbm.Dataset(matrix[part], labels[part]) for part in parts)
            options |= OPTIONS | settings | {"min_data_in_leaf": min(20, count // 20)}
            options |= RANDOMISED if rows.redundant else {}
            train = partial(lightgbm.train, options)
            if target.objective == "regression":
                number = target.numbers[place] if target.numbers else target
                train = partial(regression.boost, lightgbm, options, number, median)
            stopping = lightgbm.early_stopping(RANDOMISED_PATIENCE if rows.redundant else PATIENCE, verbose=False)
            model = train(learn, rounds, valid_sets=[stop], callbacks=[stopping])
            if rows.redundant and both_known:  # again on all rows, now that the number of rounds is known
                model = train(lightgbm.Dataset(matrix[known], labels[known]), round(1.2 * model.best_iteration))
            models.append(model.model_to_string())
    return Trees({"columns": torch.from_numpy(columns), "models": models})


class Trees:
    def __init__(self, state: dict[str, Any]) -> None:
        self.state, self.columns = state, state["columns"].numpy()
        with boosting.lightgbm() as (lightgbm, _):
            self.models = [lightgbm.Booster(model_str=text) for text in state["models"]]

    def _predict(self, x: Features, **options: Any) -> np.ndarray:
        matrix = _dense_columns(x, self.columns)
        with boosting.lightgbm() as (_, settings):
            found = [model.predict(matrix, num_threads=settings["num_threads"], **options) for model in self.models]
        return np.concatenate([np.reshape(part, (len(matrix), -1)) for part in found], 1)

    def __call__(self, x: Features) -> Tensor:
        """[rows, outputs]"""
        return torch.from_numpy(self._predict(x, raw_score=True)).float()

    def contributions(self, x: Features) -> np.ndarray:
        """[outputs, columns]: what each of `columns` adds to one row's outputs."""
        return self._predict(x, pred_contrib=True).reshape(-1, len(self.columns) + 1)[:, :-1]
