"""A run's Trainer. Each of Lightning's options either works, or is refused here with the reason."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import (
    BatchSizeFinder,
    LearningRateFinder,
    LearningRateMonitor,
    ModelPruning,
    ProgressBar,
)
from pytorch_lightning.loggers.logger import DummyLogger
from pytorch_lightning.profilers import PassThroughProfiler
from pytorch_lightning.strategies.launchers import _MultiProcessingLauncher

from lit_gnn.callbacks.average import Average
from lit_gnn.callbacks.checkpoint import AtomicIO, RunCheckpoint
from lit_gnn.callbacks.progress import Progress
from lit_gnn.errors import UserError

WHOLE_PARTS = "Scores and predictions cover their whole part"
KEEPS_BEST = "A run keeps its best weights through its checkpoint callback"
# Options that must keep a usual value, and why.
FIXED_OPTIONS = {
    "use_distributed_sampler": ((False,), "lit-gnn shares the items between ranks by itself"),
    "enable_checkpointing": ((None, True), KEEPS_BEST),
    "barebones": ((False,), KEEPS_BEST),
    "fast_dev_run": ((False,), "It cuts validation short and saves nothing; try --trainer.max_epochs 1"),
    "overfit_batches": ((0,), "It cuts validation short; try --trainer.limit_train_batches"),
    "model_registry": ((None,), "Checkpoints stay in the run's folder"),
    "limit_val_batches": ((None,), WHOLE_PARTS),
    "limit_test_batches": ((None,), WHOLE_PARTS),
    "limit_predict_batches": ((None,), WHOLE_PARTS),
}


class NoProfiler(PassThroughProfiler):
    """Lightning's own still runs a generator around every hook, fifty times an epoch."""

    def profile(self, action_name: str) -> Any:
        return nullcontext(action_name)


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def leaves_device_open(options: dict[str, Any]) -> bool:
    """Whether nothing in these options asks for a GPU."""
    usual = options["accelerator"] == options["strategy"] == "auto" and options["precision"] in (None, 32, "32-true")
    return usual and options["devices"] == options["num_nodes"] == 1


def make_trainer(options: dict[str, Any], saver: RunCheckpoint, average: float | None, root: Path | None) -> pl.Trainer:
    """`root` is where Lightning's callbacks, loggers and profilers write, unless they have a folder of their own."""
    for name, (usual, reason) in FIXED_OPTIONS.items():
        if options[name] not in usual:
            raise UserError(f"Drop --trainer.{name}. {reason}.")
    callbacks = [saver, *listed(options["callbacks"])]

    def has(*classes: type) -> bool:
        return any(isinstance(callback, classes) for callback in callbacks)

    if has(BatchSizeFinder, LearningRateFinder):
        raise UserError("A finder's choice would be missing from the run's config. Search with `lit-gnn tune`.")
    if has(ModelPruning):
        raise UserError("ModelPruning renames the weights, so the best could not be kept. Prune a loaded task.")
    if has(LearningRateMonitor) and not options["logger"]:
        options["logger"] = DummyLogger()  # it insists on one; its values reach metrics.csv without
    if average is not None:
        callbacks.append(Average(average))
    if options["enable_progress_bar"] is not False and not has(ProgressBar):
        callbacks.append(Progress())
    if options["accelerator"] == "auto" and not torch.cuda.is_available():
        options["accelerator"] = "cpu"  # Apple's GPUs have no sparse products
    options.update(callbacks=callbacks, plugins=[AtomicIO(), *listed(options["plugins"])])
    options["default_root_dir"] = options["default_root_dir"] or root
    options["profiler"] = options["profiler"] or NoProfiler()
    trainer = pl.Trainer(**options)
    if isinstance(trainer.strategy.launcher, _MultiProcessingLauncher):
        raise UserError("Spawned processes cannot hand the best weights back. Use --trainer.strategy ddp.")
    return trainer
