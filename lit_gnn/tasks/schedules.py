"""Learning rate schedules: one that fits itself to the length of the run, and the stepping of any."""

import math
from typing import Any

from pytorch_lightning import Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from lit_gnn.errors import UserError

START_SHARE = 0.04  # of the learning rate, at the first step


class WarmupCosine(LRScheduler):
    """The learning rate rises in a line to --model.lr, then falls along a cosine to 0 at the end of the run.

    Args:
        optimizer: The task's.
        warmup: The share of the run in which it rises.
    """

    def __init__(self, optimizer: Optimizer, warmup: float = 0.1) -> None:
        if not 0 < warmup < 1:
            raise UserError(f"--model.lr_scheduler.warmup must be between 0 and 1, not {warmup}.")
        self.warmup, self.length = warmup, 1.0  # `fit_to_run` sets the length, in steps or epochs
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        done = min(self.last_epoch / self.length, 1.0)
        if done < self.warmup:
            share = START_SHARE + (1 - START_SHARE) * done / self.warmup
        else:
            share = (1 + math.cos(math.pi * (done - self.warmup) / (1 - self.warmup))) / 2
        return [rate * share for rate in self.base_lrs]

    def state_dict(self) -> dict[str, Any]:
        """Without the length, so that a run that goes on for more epochs follows the longer curve."""
        return {name: value for name, value in super().state_dict().items() if name != "length"}


def _run_length(trainer: Trainer, interval: str) -> float:
    """In steps or epochs."""
    length = trainer.estimated_stepping_batches if interval == "step" else trainer.max_epochs
    if length is None or not 0 <= length < math.inf:
        raise UserError("WarmupCosine needs a run of known length. Set --trainer.max_epochs.")
    return max(length, 1)


def fit_to_run(scheduler: Any, trainer: Trainer, interval: str, mode: str) -> None:
    """Tells a scheduler what only the run knows: its length, or whether its score should fall or rise."""
    if isinstance(scheduler, WarmupCosine):
        scheduler.length = _run_length(trainer, interval)
    if isinstance(scheduler, ReduceLROnPlateau):
        if interval == "step":
            raise UserError("ReduceLROnPlateau follows validation, so drop --model.lr_interval step.")
        scheduler.mode, scheduler.best = mode, math.inf if mode == "min" else -math.inf  # type: ignore[assignment]


def step_after_epoch(trainer: Trainer, score: float | None) -> None:
    """`score` is the epoch's monitored one, if it was validated."""
    for config in trainer.lr_scheduler_configs:
        if not isinstance(config.scheduler, ReduceLROnPlateau):
            config.scheduler.step()
        elif score is not None:
            config.scheduler.step(score)
