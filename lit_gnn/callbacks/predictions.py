"""Gathers predict's results from all ranks, and writes them as they arrive."""

from collections.abc import Callable
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor


class Predictions(pl.Callback):
    """On the first rank only, hands `write` the results of each step, one for each rank."""

    def __init__(self, write: Callable[[list[dict[str, Tensor]]], None]) -> None:
        self.write = write

    def on_predict_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, *args: Any, **kwargs: Any
    ) -> None:
        found: list[Any] = [{name: values.cpu() for name, values in outputs.items()}]
        if trainer.world_size > 1:
            mine, found = found[0], [None] * trainer.world_size
            torch.distributed.gather_object(mine, found if trainer.is_global_zero else None)
        if trainer.is_global_zero:
            self.write(found)
