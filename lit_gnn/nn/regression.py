"""The losses of a number, for networks and boosted trees alike. Each is least at the mean, or else at the median.

A skewed number is predicted as knee * sinh(s). Squared error on s would give about the median, and a total far too
low. The loss cosh(s) - s * y / knee has the slope (prediction - y) / knee, and so is least at the mean.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_gnn.schema import Target

MAX_OFFSET, HALVINGS = 4.0, 22  # in deviations of the scaled target
CLEAR = 3.0  # standard errors


def deviance(predicted: Tensor, y: Tensor, knee: float) -> Tensor:
    """[items] in the target's unit: squared error over the knee for small values, Poisson deviance for large ones."""
    ours, theirs = (predicted / knee).asinh(), (y / knee).asinh()
    return 2 * (knee * (ours.cosh() - theirs.cosh()) - y * (ours - theirs))


def _skewed_loss(target: Target, median: bool, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """At about unit scale: the loss, its slope in `out`, and for the mean its curvature."""
    assert target.knee is not None
    predicted = target.unscale(out)
    stretch = (predicted.square() + target.knee**2).sqrt() * target.std  # of the prediction, as `out` moves
    usual = target.knee * math.cosh(target.mean) * target.std
    if median:
        return (predicted - y).abs() / usual, (predicted - y).sign() * stretch / usual, stretch
    usual *= math.exp(target.std**2 / 2)
    value = deviance(predicted, y, target.knee) / target.std
    return value / usual, 2 * (predicted - y) / usual, 2 * stretch / usual


def loss(target: Target, median: bool, out: Tensor, y: Tensor) -> Tensor:
    """[items]"""
    if target.knee is None:
        gap = out - target.scale(y)
        return gap.abs() if median else gap.square()
    # Past the bounds the prediction stands still, and the loss goes on in a straight line.
    inside = out.detach().double().clamp(*target.bounds)
    value, slope, _ = _skewed_loss(target, median, inside, y)
    return (value + slope * (out - inside)).float()


def offset(target: Target, median: bool, out: Tensor, y: Tensor) -> float:
    """What to add to `out` so that its predictions have the mean of `y`, or as many above `y` as below."""
    low, high, out = -MAX_OFFSET, MAX_OFFSET, out.detach()
    for _ in range(HALVINGS):
        gap = target.unscale(out + (middle := (low + high) / 2)) - y
        excess = float(gap.sign().sum() if median else gap.sum())
        if excess == 0:
            return middle
        low, high = (middle, high) if excess < 0 else (low, middle)
    return (low + high) / 2


def offset_for_total(target: Target, trained: tuple[Tensor, Tensor], held_out: tuple[Tensor, Tensor]) -> float:
    """The offset that gives training and validation items, each as outputs and labels, their true total.

    Validation alone is unbiased, but a few huge labels decide its total. So it counts for more than its size only as
    far as it clearly disagrees, as it does where the level drifts or the model has learnt its training labels by heart.
    """
    (out, y), everyone = held_out, [torch.cat(both) for both in zip(trained, held_out, strict=True)]
    pooled = offset(target, False, *everyone)
    errors = y - target.unscale(out + pooled)
    luck = CLEAR**2 * errors.var() / len(errors) / errors.mean().square()
    return pooled + (offset(target, False, out, y) - pooled) * float((1 - luck).nan_to_num().clamp(min=0))


def boost(
    lightgbm: Any, options: dict[str, Any], target: Target, median: bool, learn: Any, rounds: int, **training: Any
) -> Any:
    """`lightgbm.train` on scaled labels, for the same estimate as `loss`."""
    if median or target.knee is None:
        return lightgbm.train(options | {"objective": "l1" if median else "l2"}, learn, rounds, **training)

    knee = target.knee

    def labels(rows: Any) -> Tensor:
        scaled = torch.tensor(np.asarray(rows.get_label()), dtype=torch.float64)
        return (scaled * target.std + target.mean).sinh() * knee

    start = float(target.scale(labels(learn).mean()))

    def terms(scores: np.ndarray, rows: Any) -> list[np.ndarray]:
        return [term.numpy() for term in _skewed_loss(target, False, torch.from_numpy(scores + start), labels(rows))]

    # One huge label would send its leaf far past it, but for the limit on a step.
    options = options | {"objective": lambda *given: terms(*given)[1:], "metric": "None", "max_delta_step": 1.0}
    training["feval"] = lambda *given: ("loss", terms(*given)[0].mean(), False)
    trees = lightgbm.train(options | {"feature_pre_filter": False}, learn, rounds, **training)
    # With an objective of ours LightGBM starts from 0, so the start goes into the first tree.
    for leaf in range(trees.dump_model(1)["tree_info"][0]["num_leaves"]):
        trees.set_leaf_output(0, leaf, trees.get_leaf_output(0, leaf) + start)
    return trees
