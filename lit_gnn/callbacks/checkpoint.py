"""Keeps the best weights in memory, and writes a run's checkpoints and curves now and then and at the end."""

import csv
import io
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping, ModelCheckpoint
from pytorch_lightning.callbacks.early_stopping import EarlyStoppingReason
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor

from lit_gnn.process import signals
from lit_gnn.saving.checkpoints import read_checkpoint, save_tensors
from lit_gnn.saving.files import write_text

SAVE_EVERY_S = 5.0
SLOW_EPOCH_S = 2.0


class AtomicIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        save_tensors(checkpoint, path)

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class RunCheckpoint(ModelCheckpoint):
    """Saving every epoch would cost several times a small epoch. With no folder, nothing is written.

    last.ckpt always ends on a whole epoch and holds the best weights too, so a resumed run ends as an
    unbroken one does. best.ckpt is written at the run's end only, once those weights are calibrated and scored.
    """

    def __init__(self, folder: Path | None) -> None:
        super().__init__(dirpath=folder)
        self.folder = folder
        self.best_weights: dict[str, Tensor] = {}
        self.best_score: float | None = None
        self.best_epoch, self.best_loss = 0, 0.0
        self.history: list[dict[str, float]] = []
        self.earlier_seconds, self.clock_start = 0.0, time.perf_counter()
        self.wandb_id: str | None = None
        self.saved_epochs = 0
        self._logged: dict[str, Tensor] = {}
        self._signal: int | None = None
        self._asked_patience: list[int] = []

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.perf_counter() - self.clock_start

    @property
    def state_key(self) -> str:
        return "RunCheckpoint"

    def state_dict(self) -> dict[str, Any]:
        names = ("best_weights", "best_score", "best_loss", "best_epoch", "history", "wandb_id")
        return {name: getattr(self, name) for name in names} | {"earlier_seconds": self.seconds}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in self.state_dict().keys() & state_dict.keys():
            setattr(self, name, state_dict[name])
        self.saved_epochs = len(self.history)

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        self._asked_patience = [stopping.patience for stopping in trainer.early_stopping_callbacks]

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        for stopping, patience in zip(trainer.early_stopping_callbacks, self._asked_patience, strict=True):
            stopping.patience = patience  # Lightning has just put the checkpoint's in its place
            if stopping.stopping_reason == EarlyStoppingReason.PATIENCE_EXHAUSTED and stopping.wait_count < patience:
                stopping.stopping_reason, stopping.stopped_epoch = EarlyStoppingReason.NOT_STOPPED, 0
        trainer.should_stop = early_stop(trainer) is not None
        self._saved_at = self._epoch_start = time.perf_counter()
        signals.listen(self._stop_after_saving if self.folder else signals.stop_now)

    # Lightning sets its signal handlers just before a loop's first hook, and restores the earlier ones after the loop.
    # They would exit with status 0 in training, and do nothing in predict.

    def on_validation_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            signals.listen(signals.stop_now)

    on_test_start = on_predict_start = on_validation_start

    def _stop_after_saving(self, signal_number: int) -> None:
        self._signal = signal_number

    def on_train_batch_end(self, trainer: pl.Trainer, *args: Any, **kwargs: Any) -> None:
        # A quick epoch is finished and saved. A slow one is given up if the one before it is on disk.
        slow = self._signal is not None and time.perf_counter() - self._epoch_start > SLOW_EPOCH_S
        if slow and self.saved_epochs == len(self.history):
            signals.stop_now(self._signal)

    def on_validation_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        score, loss = (pl_module.epoch_metrics[f"val/{name}"] for name in (pl_module.monitor, "loss"))
        sign = 1 if pl_module.mode == "max" else -1
        # A small or easy validation part is soon perfect, and then only the loss tells epochs apart.
        perfect_with_less_loss = pl_module.mode == "max" and score == self.best_score == 1 and loss < self.best_loss
        if self.best_score is None or sign * score > sign * self.best_score or perfect_with_less_loss:
            self.best_score, self.best_loss = score, loss
            self._keep_weights(pl_module, trainer.current_epoch)

    def _keep_weights(self, model: pl.LightningModule, epoch: int) -> None:
        self.best_weights = {name: value.clone() for name, value in model.state_dict().items()}
        self.best_epoch = epoch

    def _epoch_row(self, trainer: pl.Trainer, metrics: dict[str, float]) -> dict[str, float]:
        """The task's own metrics, then what a subclass or a callback has logged since the row before."""
        row = {"epoch": trainer.current_epoch} | metrics
        earlier, self._logged = self._logged, dict(trainer.callback_metrics)
        fresh = (name for name, value in self._logged.items() if name not in row and value is not earlier.get(name))
        return row | {name: float(self._logged[name]) for name in fresh}

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        self.history.append(self._epoch_row(trainer, pl_module.epoch_metrics))
        now = time.perf_counter()
        final = trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs
        final |= trainer.global_step == trainer.max_steps
        due = final or now - self._saved_at > SAVE_EVERY_S or now - self._epoch_start > SLOW_EPOCH_S
        stop = self._signal is not None
        if trainer.world_size > 1:
            votes = trainer.strategy.reduce(torch.tensor([due, stop], device=pl_module.device).float(), reduce_op="sum")
            due, stop = (votes > 0).tolist()
        if self.best_score is None:  # no validation yet
            self._keep_weights(pl_module, trainer.current_epoch)
        if self.folder and (due or stop):
            trainer.save_checkpoint(self.folder / "last.ckpt", weights_only=False)
            self.last_model_path = str(self.folder / "last.ckpt")
            if trainer.is_global_zero:
                self._write_curves(self.folder / "metrics.csv")
            self._saved_at, self.saved_epochs = time.perf_counter(), len(self.history)
        if stop:
            signals.stop_now(self._signal)
        self._epoch_start = time.perf_counter()

    def on_train_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        if self._signal is not None:  # it came during the last save
            signals.stop_now(self._signal)
        signals.listen(signals.stop_now)

    def _write_curves(self, path: Path) -> None:
        text = io.StringIO()
        writer = csv.DictWriter(text, list({name: None for row in self.history for name in row}), lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.history)
        write_text(path, text.getvalue())

    def best_checkpoint(self, trainer: pl.Trainer, model: pl.LightningModule) -> dict[str, Any]:
        """What best.ckpt holds, from a model that has the best weights and is calibrated."""
        checkpoint: dict[str, Any] = {"state_dict": model.state_dict(), "epoch": self.best_epoch}
        checkpoint["pytorch-lightning_version"] = pl.__version__
        model.on_save_checkpoint(checkpoint)
        checkpoint[type(trainer.datamodule).__qualname__] = checkpoint["lit_gnn"]["data"]  # type: ignore[attr-defined]
        return checkpoint


def early_stop(trainer: pl.Trainer) -> EarlyStopping | None:
    """The callback that has stopped the run, if one has."""
    going = EarlyStoppingReason.NOT_STOPPED
    return next((callback for callback in trainer.early_stopping_callbacks if callback.stopping_reason != going), None)
