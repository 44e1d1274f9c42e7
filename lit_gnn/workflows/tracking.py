"""Weights & Biases. Nothing here runs, and wandb is not imported, unless the Trainer has its logger."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pytorch_lightning.loggers import WandbLogger

from lit_gnn.errors import UserError
from lit_gnn.workflows.run import Run


def tracker(run: Run) -> Any | None:
    """The W&B run, on the first rank."""
    loggers = [logger for logger in run.trainer.loggers if isinstance(logger, WandbLogger)]
    return loggers[0].experiment if loggers and run.trainer.is_global_zero else None


@contextmanager
def tracked(run: Run) -> Iterator[None]:
    if not any(isinstance(logger, WandbLogger) for logger in run.trainer.loggers):
        yield
        return
    import wandb

    os.environ.setdefault("WANDB_QUIET", "true")
    callers_run = wandb.run  # the logger joins a run that is open, and the caller finishes it
    try:
        experiment = tracker(run)
    except wandb.Error as error:
        raise UserError(f"W&B could not start: {error} Run `wandb login`, or set WANDB_MODE=offline.") from error
    try:
        if experiment is not None:
            experiment.config.update(run.settings, allow_val_change=True)
            run.saver.wandb_id = experiment.id
        yield
    finally:
        if experiment is not None and experiment is not callers_run:
            experiment.finish(exit_code=int(sys.exception() is not None))


def track_results(run: Run, results: dict[str, Any]) -> None:
    if (experiment := tracker(run)) is None:
        return
    for stage in ("val", "test"):
        experiment.summary.update({f"{stage}/{name}": value for name, value in results.get(stage, {}).items()})
    experiment.summary.update({name: results[name] for name in ("epochs", "best_epoch", "train_s")})
    if run.folder is not None:
        name = re.sub(r"[^A-Za-z0-9_.-]", "-", f"model-{experiment.id}")  # an id may hold more than a name may
        experiment.log_artifact(run.folder / "best.ckpt", name, "model", ["best"])
