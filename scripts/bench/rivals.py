"""Gradient-boosted trees on the columns and the split of a finished node run."""

import os
from pathlib import Path

import numpy as np
from lightgbm import LGBMClassifier, LGBMRegressor
from measure import DATASETS
from sklearn import metrics

from lit_gnn.workflows.program import Program
from lit_gnn.workflows.run import Run

COLUMNS_KEPT = 500


def boosted_trees(folder: Path, metric: str) -> float:
    os.environ["LIT_GNN_DATA"] = str(DATASETS)
    data = Run(Program("test", ["--ckpt_path", str(folder / "best.ckpt")])).prepare().problem.prepared
    train, test = (data.parts.items(stage).numpy() for stage in ("train", "test"))
    columns = len(data.preprocessor.feature_names())
    x, y = data.x.to_dense().numpy()[:, :columns], data.y.numpy()
    # The most often filled columns: trees are slow on thousands of rare tokens, and gain little from them.
    x = x[:, np.argsort(-(x[train] != 0).sum(0))[:COLUMNS_KEPT]] if columns else np.zeros((len(y), 1))
    leaf = min(20, len(train) // 20)
    if data.target.objective == "regression":
        trees = LGBMRegressor(objective="l1" if metric == "mae" else "l2", verbosity=-1)
        errors = trees.fit(x[train], y[train]).predict(x[test]) - y[test]
        return float(np.abs(errors).mean() if metric == "mae" else np.sqrt((errors**2).mean()))
    trees = LGBMClassifier(min_child_samples=leaf, verbosity=-1).fit(x[train], y[train])
    if metric == "accuracy":
        return trees.score(x[test], y[test])
    return metrics.average_precision_score(
        y[test] == data.target.positive, trees.predict_proba(x[test])[:, data.target.positive]
    )
