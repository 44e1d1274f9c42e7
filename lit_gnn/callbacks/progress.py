"""One progress bar for a whole run, drawn on a terminal only."""

from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import ProgressBar
from tqdm import tqdm


class Progress(ProgressBar):
    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self.bar: tqdm | None = None

    def disable(self) -> None:
        self.enabled = False

    def enable(self) -> None:
        self.enabled = True

    def _open(self, name: str, total: float, done: float = 0) -> None:
        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
        hidden = None if self.enabled else True  # None: tqdm hides it from files and pipes
        self.bar = tqdm(
            desc=name, total=total, initial=done, bar_format=layout, disable=hidden, leave=False, mininterval=0.25
        )

    def _advance(self, *args: Any, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.update()

    def _close(self, *args: Any, **kwargs: Any) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._open(
            "Training",
            max(trainer.max_epochs or 0, 0) * self.total_train_batches,
            trainer.current_epoch * self.total_train_batches,
        )

    def on_validation_end(self, trainer: pl.Trainer, pl_module: Any) -> None:
        name = f"val/{pl_module.monitor}"
        if self.bar is not None and name in pl_module.epoch_metrics:
            self.bar.set_postfix_str(
                f"epoch {trainer.current_epoch}, {name} {pl_module.epoch_metrics[name]:.4f}", refresh=False
            )

    def on_predict_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self._open("Predicting", sum(trainer.num_predict_batches))

    on_train_batch_end = on_predict_batch_end = _advance
    on_train_end = on_predict_end = on_exception = _close
