"""A callback that prints the figures of the `gpu` suite as JSON."""

import json
import statistics
import time
from itertools import pairwise

import pytorch_lightning as pl
import torch

from lit_gnn.callbacks.checkpoint import RunCheckpoint


class EpochClock(pl.Callback):
    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        run_clock = next(callback for callback in trainer.callbacks if isinstance(callback, RunCheckpoint))
        self.setup_s, self.ticks = run_clock.seconds, [time.perf_counter()]

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.ticks.append(time.perf_counter())  # validation's metric has waited for the device

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        epochs = [end - start for start, end in pairwise(self.ticks)]
        figures = {"epoch_ms": 1000 * statistics.median(epochs), "setup_s": self.setup_s, "train_s": sum(epochs)}
        print("\n" + json.dumps(figures | {"gpu_mb": torch.cuda.max_memory_reserved() // 2**20}))
