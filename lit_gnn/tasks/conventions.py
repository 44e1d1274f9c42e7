"""What Lightning's users expect of any module, for one whose weights are made from the data's sizes."""

import inspect
from itertools import product
from typing import Any

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.callbacks import BaseFinetuning, Callback, StochasticWeightAveraging, WeightAveraging
from torch import Tensor, nn
from torchmetrics.utilities.distributed import gather_all_tensors

from lit_gnn.errors import UserError
from lit_gnn.saving.described import Described

NEEDED_HOOKS = (
    "setup",
    "on_train_epoch_start",
    "on_train_epoch_end",
    "validation_step",
    "on_validation_epoch_end",
    "test_step",
    "on_test_epoch_end",
    "on_save_checkpoint",
)


class Conventional(Described, LightningModule):
    config: dict[str, Any] | None = None  # the command line's, to rebuild this from a checkpoint
    _items_in_batch = 1
    _paused: list[nn.Module] | None = None  # the modules that validation took out of training mode

    def setup(self, stage: str) -> None:
        if self.trainer.precision not in ("32-true", "16-mixed", "bf16-mixed"):
            raise UserError("--trainer.precision must be 32-true, bf16-mixed or 16-mixed.")
        self.save_hyperparameters(self.config["model"]["init_args"] if self.config else self.init_args())

    def configure_callbacks(self) -> list[Callback]:
        """Refuses what could not work. This hook runs before any callback's setup."""
        for name, cls in product(NEEDED_HOOKS, type(self).__mro__):
            hook = vars(cls).get(name)
            is_users = issubclass(cls, Conventional) and not cls.__module__.startswith("lit_gnn.")
            if hook and is_users and name not in inspect.unwrap(hook).__code__.co_names:
                raise UserError(f"{cls.__name__}.{name} must call super().{name}, where the task does its own work.")
        for callback in self.trainer.callbacks:  # type: ignore[attr-defined]
            if isinstance(callback, StochasticWeightAveraging | WeightAveraging):
                raise UserError(
                    f"{type(callback).__name__} copies the model before it has weights, and its average never becomes "
                    "the best checkpoint. Use --average 0.99, or the callback lit_gnn.callbacks.average.Average."
                )
            if isinstance(callback, BaseFinetuning):
                raise UserError(
                    f"{type(callback).__name__} freezes the model before it has weights. Train with --model.pretrained "
                    "and --model.freeze true, and then again from that run without the freeze."
                )
        return []

    def on_train_batch_start(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        vars(self)["_items_in_batch"] = getattr(batch, "size", 1)

    on_validation_batch_start = on_test_batch_start = on_train_batch_start

    def log(self, name: str, value: Any, *args: Any, batch_size: int | None = None, **kwargs: Any) -> None:
        """An epoch's mean weighs each batch by its items. Lightning would count the batch's nodes."""
        super().log(name, value, *args, batch_size=batch_size or self._items_in_batch, **kwargs)  # type: ignore[misc]

    def watched_metrics(self) -> list[str]:
        """The validation metrics that callbacks monitor, as NAME for val/NAME."""
        names = (getattr(callback, "monitor", None) or "" for callback in self.trainer.callbacks)  # type: ignore[attr-defined]
        return [name.removeprefix("val/") for name in names if name.startswith("val/")]

    def publish(self, metrics: dict[str, float]) -> None:
        """Shows these to callbacks. `self.log` would cost more than a small epoch's validation."""
        self.trainer.callback_metrics.update(
            {name: torch.tensor(value, dtype=torch.float64) for name, value in metrics.items()}
        )

    def gather(self, rows: list[tuple[Tensor, ...]]) -> list[Tensor]:
        """Each column over all batches and ranks."""
        columns = [torch.cat(column) for column in zip(*rows, strict=True)]
        if self.trainer.world_size == 1:
            return columns
        return [torch.cat(gather_all_tensors(column.to(self.device))) for column in columns]

    # Lightning's own bookkeeping costs as much as a small epoch. These spare nearly half of it.

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_current_fx_name":  # set twice around every hook
            object.__setattr__(self, name, value)
        else:
            nn.Module.__setattr__(self, name, value)

    def on_validation_model_zero_grad(self) -> None:
        pass

    def on_validation_model_eval(self) -> None:
        vars(self)["_paused"] = [module for module in self.modules() if module.training]
        for module in self._paused or ():
            vars(module)["training"] = False

    def on_validation_model_train(self) -> None:
        if self._paused is None:  # a subclass has its own way into validation
            self.train()
        for module in self._paused or ():
            vars(module)["training"] = True
