"""A bootstrap interval over the test items."""

import numpy as np
import torch
from torch import Tensor

from lit_gnn.baselines.contenders import Contender
from lit_gnn.objectives import Link, Objective

LEVEL, ROUNDS, MOST_ITEMS = 0.95, 200, 5000


def _resample(objective: Objective, y: Tensor, share: float, rng: np.random.Generator) -> Tensor:
    def draw(count: int) -> Tensor:
        return torch.from_numpy(rng.integers(count, size=max(1, round(count * share))))

    if not isinstance(objective, Link):
        return draw(len(y))
    # The run fixed the number of negatives, and a positive's own negatives go with it.
    count, own = int(y.sum()), objective.target.own_negatives
    positives = draw(count)
    if own and len(y) == count * (1 + own):
        return torch.cat([positives, count + (positives.unsqueeze(1) * own + torch.arange(own)).flatten()])
    return torch.cat([positives, count + draw(len(y) - count)])


def bootstrap(own: Contender, y: Tensor, metric: str, rival: Contender | None = None) -> tuple[float, float]:
    """The interval of a score or, with a rival, of its difference from the rival's on the same items.

    A large test part is resampled at a smaller size, and the spread is scaled to its own.
    """

    def score(rows: Tensor | slice) -> float:
        values = [one.objective.metric(metric, one.out[rows], y[rows]) for one in (own, rival) if one]
        return float(np.subtract.reduce(np.array(values, float)))  # NaN where it is undefined

    counts_negatives = metric == "mrr" or metric.startswith("hits@")
    share, rng = 1.0 if counts_negatives else min(1.0, MOST_ITEMS / len(y)), np.random.default_rng(0)
    scores = [score(_resample(own.objective, y, share, rng)) for _ in range(ROUNDS)]
    low, middle, high = np.nanquantile(scores, [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2])
    if share < 1:
        low, high = score(slice(None)) + (np.array([low, high]) - middle) * share**0.5
    return float(low), float(high)
