"""Takes the signals back from Lightning, whose handlers exit with status 0 in training and do nothing in predict."""

from typing import Any

import pytorch_lightning as pl

from lit_gnn import signals
from lit_gnn.callbacks.checkpoint import RunCheckpoint


class Interrupts(pl.Callback):
    """Lightning sets its handlers just before a loop's first hook, and restores the earlier ones after the loop."""

    def __init__(self, saver: RunCheckpoint) -> None:
        self.saver = saver

    def on_train_start(self, trainer: pl.Trainer, *args: Any) -> None:
        signals.listen(self.saver.stop_after_saving if self.saver.folder else signals.stop_now)

    def on_validation_start(self, trainer: pl.Trainer, *args: Any) -> None:
        if not trainer.validating or trainer.state.fn != "fit":  # not the validation that ends an epoch
            signals.listen(signals.stop_now)

    on_test_start = on_predict_start = on_validation_start
