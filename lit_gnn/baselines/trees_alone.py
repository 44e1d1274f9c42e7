"""The boosted trees of a blend, without the network."""

import torch
from torch import Tensor

from lit_gnn.baselines.contenders import Contender, labels, uncalibrated
from lit_gnn.data.problems.base import Problem
from lit_gnn.tasks import Task

ROWS_AT_ONCE = 50_000


def trees_alone(model: Task, problem: Problem) -> Contender:
    trees, objective = model.network.trees, uncalibrated(model)
    assert trees is not None

    def outputs(stage: str) -> Tensor:
        chunks = problem.examples(stage).chunks(ROWS_AT_ONCE)
        return torch.cat([trees(problem.tree_features(chunk))[:, : objective.width] for chunk in chunks])

    objective.calibrate(outputs("val"), labels(problem, "val"))
    return Contender(objective, outputs("test"))
