"""A task's options, and what they become once the data's sizes are known: a network, an objective, an optimizer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pytorch_lightning.cli import LRSchedulerCallable
from torch import nn

from lit_gnn.errors import UserError, suggest
from lit_gnn.nn import Encoder, Head, Stack
from lit_gnn.nn.encoders import External
from lit_gnn.nn.network import DO_NOT_FIT, Network
from lit_gnn.nn.trees import Trees, fit_trees
from lit_gnn.objectives import LOWER_IS_BETTER, Objective, objective_for
from lit_gnn.saving.checkpoints import read_checkpoint
from lit_gnn.saving.migration import FORMAT, migrate
from lit_gnn.schema import Needs, ObjectiveName, Request, Sizes, TaskData
from lit_gnn.tasks.conventions import Conventional
from lit_gnn.tasks.losses import BUILT_IN, OwnLoss
from lit_gnn.tasks.optimizers import make_optimizer
from lit_gnn.tasks.pretrained import start_from
from lit_gnn.tasks.schedules import fit_to_run


@dataclass
class Asked:
    """The options that `build` settles. None leaves one to the data."""

    encoder: Encoder
    trees: bool | None
    objective: ObjectiveName | None
    monitor: str | None
    loss: str | None
    head: Head | None = None


def _as_encoder(module: nn.Module) -> Encoder:
    return module if isinstance(module, Encoder) else External(module)


class Buildable(Conventional):
    """The half of a task that needs no batch."""

    kind: str  # of the matching DataModule: Node, Link, Edge or Graph
    network: Network  # once it is built
    objective: Objective
    loaded_data: dict[str, Any] | None = None  # the split and the encoders that came with `load_from_checkpoint`

    def __init__(
        self,
        encoder: nn.Module | None = None,
        objective: ObjectiveName | None = None,
        lr: float = 0.01,
        weight_decay: float = 0.0,
        optimizer: str = "adam",
        lr_scheduler: LRSchedulerCallable | None = None,
        monitor: str | None = None,
        class_weights: bool = False,
        pretrained: str | None = None,
        freeze: bool = False,
        trees: bool | None = None,
        loss: str | None = None,
        loss_args: dict[str, Any] | None = None,
        optimizer_args: dict[str, Any] | None = None,
        lr_interval: Literal["epoch", "step"] = "epoch",
    ) -> None:
        """
        Args:
            encoder: One of lit_gnn.nn's encoders, or any module that takes x and edge_index.
            objective: Where the one that follows from the target is not wanted.
            lr: The learning rate.
            weight_decay: The optimizer's weight decay.
            optimizer: adam, adamw, sgd (with a momentum of 0.9), another class of torch.optim, or a class path.
            lr_scheduler: WarmupCosine, or a class of torch.optim.lr_scheduler.
            monitor: The validation metric, or loss, that picks the best epoch. Unless set, the objective's.
            class_weights: Weighs each class equally in the loss.
            pretrained: A checkpoint that starts this run: its encoder, and on the same task and target its head too.
            freeze: Leaves the pretrained encoder as it is.
            trees: Blends the head with boosted trees on each item's columns and history. Unless set, for Blend.
            loss: For a number: mse predicts its mean, as is usual; mae its median, and MAE picks the best epoch.
                For any target: a loss of torch.nn by name, or the path of your own class or function.
            loss_args: Further arguments of such a loss.
            optimizer_args: Further arguments of the optimizer.
            lr_interval: When the scheduler steps.
        """
        super().__init__()
        if freeze and not pretrained:
            raise UserError("--model.freeze needs --model.pretrained.")
        if not lr > 0 or weight_decay < 0:
            raise UserError("--model.lr must be above 0, and --model.weight_decay not below it.")
        self.asked = Asked(_as_encoder(Stack() if encoder is None else encoder), trees, objective, monitor, loss)
        self.own_loss = None if loss is None or loss in BUILT_IN else OwnLoss(loss, loss_args or {})
        if self.own_loss is not None and class_weights:
            raise UserError("--model.class_weights weighs the usual loss only. Weigh the classes in your own.")
        self.class_weights, self.pretrained, self.frozen = class_weights, pretrained, freeze
        self.lr, self.weight_decay = lr, weight_decay
        self.optimizer, self.optimizer_args = optimizer, optimizer_args or {}
        self.make_scheduler, self.lr_interval = lr_scheduler, lr_interval
        self.origin: str | None = None  # what a pretrained checkpoint gave, in words
        self.request: Request | None = None

    def default_head(self, sizes: Sizes) -> Head:
        raise NotImplementedError

    def make_objective(self, sizes: Sizes) -> Objective:
        return objective_for(sizes.target, self.class_weights, None if self.own_loss else self.asked.loss)

    @property
    def data(self) -> TaskData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def is_built(self) -> bool:
        return hasattr(self, "network")

    @property
    def encoder(self) -> Encoder:
        return self.asked.encoder

    @property
    def head(self) -> Head:
        return self.network.head

    @property
    def needs(self) -> Needs:
        return self.encoder.needs

    @property
    def monitor(self) -> str:
        return self.asked.monitor or self.objective.monitor

    @property
    def mode(self) -> str:
        return "min" if self.monitor in LOWER_IS_BETTER else "max"

    def use_encoder(self, module: nn.Module) -> None:
        """Before `build`: an encoder that a config cannot hold, in place of the config's."""
        self.asked.encoder = _as_encoder(module)

    def make_request(self) -> Request:
        head, trees = self.asked.head, self.asked.trees
        reads_trees = bool(head and head.reads_trees) if trees is None else trees
        return Request(self.asked.objective, bool(head and head.reads_structure), reads_trees)

    def build(self, data: TaskData, with_trees: bool = True) -> None:
        """Prepares the data and, on the first call, makes the network for its sizes and fits any trees."""
        if not isinstance(data, TaskData) or data.kind != self.kind:
            raise UserError(f"{self.kind}Task needs a {self.kind}Data as its DataModule, not {type(data).__name__}.")
        if self.loaded_data is not None:
            data.load_state_dict(self.loaded_data)
        earlier = read_checkpoint(self.pretrained) if self.pretrained and not self.is_built else None
        if self.request is None:
            request, pretrained = self.make_request(), earlier and earlier["lit_gnn"]["data"]
            self.request = replace(request, reads_trees=request.reads_trees and with_trees, pretrained=pretrained)
        sizes = data.describe(self.request)
        if self.is_built:
            self.network.check_fits(sizes)
            return
        median = self.asked.loss == "mae"
        trees = fit_trees(data.tree_rows(), sizes.target, median) if self.request.reads_trees else None
        self._build_network(sizes, trees)
        if earlier is not None:
            self.origin = start_from(self.network, earlier, str(self.pretrained))

    def restore(self, checkpoint: dict[str, Any]) -> None:
        """Makes the network from a checkpoint alone."""
        state = checkpoint["lit_gnn"]["network"]
        self._build_network(Sizes.from_state(state["sizes"]), state["trees"] and Trees(state["trees"]))
        self.request = replace(self.make_request(), reads_trees=state["trees"] is not None)
        try:
            self.load_state_dict(checkpoint["state_dict"])
        except RuntimeError as error:
            raise UserError(f"{DO_NOT_FIT} {str(error).splitlines()[1].strip()[:200]}") from error

    def _build_network(self, sizes: Sizes, trees: Trees | None) -> None:
        self.objective = self.make_objective(sizes)
        if self.own_loss is not None and sizes.target.objective == "regression":
            self.objective.leave_to_loss()
        if self.monitor not in (known := ["loss", *self.objective.metrics]):
            raise UserError(
                f"--model.monitor: there is no metric '{self.monitor}' here. {suggest(self.monitor, known)}"
            )
        head = self.asked.head or self.default_head(sizes)
        self.network = Network(self.encoder, head, sizes, self.objective.width, trees)
        self.encoder.requires_grad_(not self.frozen).train(self.training and not self.frozen)
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise UserError("This model has no weights to train. Choose a head that has some, or unfreeze the encoder.")

    def setup(self, stage: str) -> None:
        super().setup(stage)
        with torch.inference_mode(False):
            self.build(self.data)
            self.data.serve(self.needs, self.trainer.strategy.root_device)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def configure_optimizers(self) -> Any:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Under mixed precision, Lightning refuses to clip the gradients of a fused optimizer.
        fused = self.trainer.precision == "32-true" or not self.trainer.gradient_clip_val
        options = {"lr": self.lr, "weight_decay": self.weight_decay} | self.optimizer_args
        optimizer = make_optimizer(self.optimizer, parameters, fused, **options)
        if self.make_scheduler is None:
            return optimizer
        scheduler = self.make_scheduler(optimizer)
        fit_to_run(scheduler, self.trainer, self.lr_interval, self.mode)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "monitor": f"val/{self.monitor}", "interval": self.lr_interval},
        }

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        """Lightning steps a plateau scheduler after the checkpoint, so a resumed run would lose a step."""
        if self.lr_interval == "step":
            scheduler.step()

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path,
        map_location: torch.device | str | None = None,
        hparams_file: None = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        trust: Sequence[str] = (),
        **arguments: Any,
    ) -> Self:
        """The task with its weights, with no data at hand. `arguments` replace those that it was made with.

        `trust` lists your own modules that the checkpoint may import.
        """
        from lit_gnn.tasks.loading import stored_arguments

        if hparams_file is not None or strict is False:
            raise UserError("A task loads whole. Drop hparams_file and strict; `pretrained=` takes an encoder alone.")
        checkpoint = read_checkpoint(checkpoint_path)
        task = cls(**stored_arguments(cls, checkpoint, str(checkpoint_path), set(arguments), trust), **arguments)
        task.restore(checkpoint)
        task.on_load_checkpoint(checkpoint)
        task.loaded_data = checkpoint["lit_gnn"]["data"]
        return task if map_location is None else task.to(map_location)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A plain Trainer opens the file by itself."""
        migrate(checkpoint)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        own = {"config": self.config, "network": self.network.state(), "data": self.data.state_dict()}
        checkpoint["lit_gnn"] = {"format": FORMAT} | own
