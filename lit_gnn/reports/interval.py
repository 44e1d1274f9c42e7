"""How much of a test score, or of a gap between two, could be the luck of which items were tested."""

import numpy as np
import torch
from scipy.special import bdtr
from torch import Tensor

from lit_gnn.baselines.contenders import Contender
from lit_gnn.objectives import Binary, Link, Objective

LEVEL, ROUNDS, MAX_ITEMS = 0.95, 200, 5000
MIN_ITEMS, MIN_OF_A_CLASS = 30, 10  # below these, a bootstrap interval is too narrow to trust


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


def _bootstrap_mean(values: Tensor) -> tuple[float, float]:
    means = np.random.default_rng(0).choice(values.numpy(), (5 * ROUNDS, len(values))).mean(1)
    low, high = np.quantile(means, [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return float(low), float(high)


def bootstrap(own: Contender, y: Tensor, metric: str, rival: Contender | None = None) -> tuple[float, float]:
    """The interval of a score or, with a rival, of its difference from the rival's on the same items.

    A large test part is resampled at a smaller size, and the spread is scaled to its own.
    """
    if metric in own.by_source:
        return _bootstrap_mean(own.by_source[metric] - (rival.by_source[metric] if rival else 0))

    def score(rows: Tensor | slice) -> float:
        values = [one.objective.metric(metric, one.out[rows], y[rows]) for one in (own, rival) if one]
        return float(np.subtract.reduce(np.array(values, float)))  # NaN where it is undefined

    counts_negatives = isinstance(own.objective, Link) and (metric == "mrr" or metric.startswith("hits@"))
    share, rng = 1.0 if counts_negatives else min(1.0, MAX_ITEMS / len(y)), np.random.default_rng(0)
    scores = [score(_resample(own.objective, y, share, rng)) for _ in range(ROUNDS)]
    low, middle, high = np.nanquantile(scores, [(1 - LEVEL) / 2, 0.5, (1 + LEVEL) / 2])
    if share < 1:
        low, high = score(slice(None)) + (np.array([low, high]) - middle) * share**0.5
    return float(low), float(high)


def clearly_differ(own: Contender, rival: Contender, y: Tensor, metric: str, own_width: float) -> bool:
    """Whether the two scores are further apart than luck explains. `own_width` is that of the first's interval."""
    if metric == "accuracy" and y.dim() == 1:
        # McNemar's exact test: between equals, each item that just one gets right is a toss of a coin.
        ours, theirs = (one.objective.decide(one.out) == y for one in (own, rival))
        wins, losses = int((ours & ~theirs).sum()), int((theirs & ~ours).sum())
        return bool(2 * bdtr(min(wins, losses), wins + losses, 0.5) < 1 - LEVEL)
    if metric in own.by_source:
        low, high = bootstrap(own, y, metric, rival)
        return len(own.by_source[metric]) >= MIN_ITEMS and not low <= 0 <= high
    few_of_a_class = isinstance(own.objective, Binary) and y.bincount(minlength=2).min() < MIN_OF_A_CLASS
    if len(y) < MIN_ITEMS or few_of_a_class:
        return False
    first, second = (one.objective.score(one.out, y, [metric])[metric] for one in (own, rival))
    if 0 < 3 * own_width < abs(first - second) and len(y) >= 10 * MIN_ITEMS:  # spares the resampling
        return True
    low, high = bootstrap(own, y, metric, rival)
    return not low <= 0 <= high
