"""What is chosen on validation data after training: a blend's shares, a temperature, a threshold, a total."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lit_gnn.nn.blend import fit_shares, mix
from lit_gnn.schema import Batch

if TYPE_CHECKING:
    from lit_gnn.tasks.base import Task


@dataclass
class Scored:
    """A whole stage's outputs and labels, in the order of its examples."""

    out: Tensor
    y: Tensor
    experts: Tensor | None = None  # in the validation of a blend: each expert's own outputs


def _best_shares(task: "Task", experts: Tensor, y: Tensor) -> Tensor:
    shares = fit_shares(experts, y, lambda out, y: task.loss(task.objective.centred(out, y), y))
    # On a skewed number's scale, shares that sum to over 1 would raise the largest predictions to a power.
    return shares / shares.sum().clamp(min=1) if task.objective.keeps_total else shares


def best_blend(task: "Task", experts: Tensor, y: Tensor) -> Tensor:
    """The outputs that `calibrate` would give these weights. Nothing is kept, so last.ckpt learns no label."""
    return task.objective.centred(mix(experts, _best_shares(task, experts, y)), y)


def calibrate(task: "Task") -> None:
    """Fits the shares and the objective to the validation outputs that the task has just scored."""
    scored, shares = task.scored["val"], task.network.shares
    if shares is not None and scored.experts is not None:
        shares.copy_(_best_shares(task, scored.experts, scored.y))
        scored.out = mix(scored.experts, shares)
    task.objective.calibrate(scored.out, scored.y)


def match_total(task: "Task", training: Iterable[Batch], device: torch.device) -> None:
    """After `calibrate`, for an objective that keeps a total. `training` scores training items on `device`."""
    home, rows = task.device, []
    task.to(device).eval()
    for batch in training:
        assert batch.y is not None
        rows.append((task.outputs(batch).cpu(), batch.y[: batch.size].cpu()))
    task.to(home).forget_embeddings()
    out, y = map(torch.cat, zip(*rows, strict=True))
    task.objective.match_total((out, y), (task.scored["val"].out, task.scored["val"].y))


def chosen(task: "Task") -> dict[str, Any]:
    """Those choices, for a reader of the scores."""
    if (shares := task.network.shares) is None:
        return task.objective.summary()
    blend = zip(task.network.expert_names, (shares / shares.sum().clamp(min=1e-9)).tolist(), strict=True)
    return task.objective.summary() | {"blend": dict(blend)}
