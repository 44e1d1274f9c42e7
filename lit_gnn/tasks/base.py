"""The step that every task shares: encoder, head, objective."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Literal

import torch
from pytorch_lightning.cli import LRSchedulerCallable
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau
from torchmetrics.utilities.distributed import gather_all_tensors

from lit_gnn import gpu
from lit_gnn.errors import Diverged, UserError, suggest
from lit_gnn.nn import Encoder, Head, Stack
from lit_gnn.nn.blend import fit_shares, mix
from lit_gnn.nn.encoders import External
from lit_gnn.nn.network import Network
from lit_gnn.nn.trees import Trees, fit_trees
from lit_gnn.objectives import LOWER_IS_BETTER, Objective, objective_for
from lit_gnn.saving.checkpoints import read_checkpoint
from lit_gnn.saving.migration import FORMAT, migrate
from lit_gnn.schema import Batch, Inputs, Needs, ObjectiveName, Request, Sizes, TaskData, derive_seed
from lit_gnn.tasks.captured import CapturedSteps
from lit_gnn.tasks.conventions import Conventional
from lit_gnn.tasks.losses import BUILT_IN, OwnLoss
from lit_gnn.tasks.optimizers import make_optimizer
from lit_gnn.tasks.pretrained import start_from
from lit_gnn.tasks.schedules import WarmupCosine, run_length

TOTAL = "all losses"
NOT_FINITE = "Lower --model.lr, or set --trainer.gradient_clip_val 1; check the features for huge values."
DO_NOT_FIT = "The model's weights do not fit these settings. Drop flags that change the model or its inputs."


@dataclass
class Scored:
    """A whole stage's outputs and labels, in the order of its examples."""

    out: Tensor
    y: Tensor


@dataclass
class Asked:
    """The network's parts before it is built."""

    encoder: Encoder
    head: Head | None
    trees: bool | None


class Task(Conventional):
    kind: str  # of the matching DataModule: Node, Link, Edge or Graph
    network: Network  # once it is built
    objective: Objective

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
        encoder = Stack() if encoder is None else encoder
        self.asked = Asked(encoder if isinstance(encoder, Encoder) else External(encoder), None, trees)
        self.asked_objective, self.asked_monitor, self.class_weights = objective, monitor, class_weights
        self.own_loss = None if loss is None or loss in BUILT_IN else OwnLoss(loss, loss_args or {})
        if self.own_loss is not None and class_weights:
            raise UserError("--model.class_weights weighs the usual loss only. Weigh the classes in your own.")
        self.optimizer_args, self.lr_interval = optimizer_args or {}, lr_interval
        self.lr, self.weight_decay, self.optimizer, self.make_scheduler = (
            lr,
            weight_decay,
            optimizer,
            lr_scheduler,
        )
        self.pretrained, self.frozen, self.asked_loss = pretrained, freeze, loss
        self.origin: str | None = None  # what a pretrained checkpoint gave, in words
        self.request: Request | None = None
        self.scored: dict[str, Scored] = {}
        self.scores: dict[str, dict[str, float]] = {}
        self.epoch_metrics: dict[str, float] = {}
        self._outputs: list[tuple[Tensor, ...]] = []
        self._losses: dict[str, list[tuple[Tensor, int]]] = defaultdict(list)
        self._steps_in_metrics = 0
        self._embedded: tuple[Inputs, Tensor] | None = None
        self._ahead: tuple[Inputs, Tensor, list[int]] | None = None
        self._captured: CapturedSteps | None = None

    # Building.

    def default_head(self, sizes: Sizes) -> Head:
        raise NotImplementedError

    def make_objective(self, sizes: Sizes) -> Objective:
        return objective_for(sizes.target, self.class_weights, None if self.own_loss else self.asked_loss)

    @property
    def data(self) -> TaskData:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def is_built(self) -> bool:
        return "network" in self._modules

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
        return self.asked_monitor or self.objective.monitor

    @property
    def mode(self) -> str:
        return "min" if self.monitor in LOWER_IS_BETTER else "max"

    def make_request(self) -> Request:
        head, trees = self.asked.head, self.asked.trees
        reads_trees = bool(head and head.reads_trees) if trees is None else trees
        return Request(self.asked_objective, bool(head and head.reads_structure), reads_trees)

    def build(self, data: TaskData) -> None:
        """Prepares the data and, on the first call, makes the network for its sizes."""
        if not isinstance(data, TaskData) or data.kind != self.kind:
            raise UserError(f"{self.kind}Task needs a {self.kind}Data as its DataModule, not {type(data).__name__}.")
        if self.loaded_data is not None:
            data.load_state_dict(self.loaded_data)
        earlier = read_checkpoint(self.pretrained) if self.pretrained and not self.is_built else None
        if self.request is None:
            self.request = replace(self.make_request(), pretrained=earlier and earlier["lit_gnn"]["data"])
        sizes = data.describe(self.request)
        if self.is_built:
            self._check_fits(sizes)
            return
        median = self.asked_loss == "mae"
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

    def _check_fits(self, sizes: Sizes) -> None:
        for name in ("features", "item_features", "edge_features", "channels"):
            if (theirs := getattr(sizes, name)) != (ours := getattr(self.network.sizes, name)):
                raise UserError(
                    f"{DO_NOT_FIT} They are for {ours} {name.replace('_', ' ')}, and the data has {theirs}."
                )

    def setup(self, stage: str) -> None:
        super().setup(stage)
        with torch.inference_mode(False):
            self.build(self.data)
            self.data.serve(self.needs, self.trainer.strategy.root_device)

    def train(self, mode: bool = True) -> "Task":
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    # Lightning's own bookkeeping costs as much as a small epoch. These three spare a third of it.

    def __setattr__(self, name: str, value: Any) -> None:
        (object.__setattr__ if name == "_current_fx_name" else nn.Module.__setattr__)(self, name, value)

    def on_validation_model_zero_grad(self) -> None:
        pass

    def on_validation_model_eval(self) -> None:
        for module in self.modules():
            vars(module)["training"] = False

    def configure_optimizers(self) -> Any:
        parameters = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Under mixed precision, Lightning refuses to clip the gradients of a fused optimizer.
        fused = self.trainer.precision == "32-true" or not self.trainer.gradient_clip_val
        options = {"lr": self.lr, "weight_decay": self.weight_decay} | self.optimizer_args
        optimizer = make_optimizer(self.optimizer, parameters, fused, **options)
        if self.make_scheduler is None:
            return optimizer
        scheduler = self.make_scheduler(optimizer)
        if isinstance(scheduler, WarmupCosine):
            scheduler.length = run_length(self.trainer, self.lr_interval)
        if isinstance(scheduler, ReduceLROnPlateau):
            if self.lr_interval == "step":
                raise UserError("ReduceLROnPlateau follows validation, so drop --model.lr_interval step.")
            scheduler.mode, scheduler.best = self.mode, math.inf if self.mode == "min" else -math.inf  # type: ignore[assignment]
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "monitor": f"val/{self.monitor}", "interval": self.lr_interval},
        }

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        """Lightning steps a plateau scheduler after the checkpoint, so a resumed run would lose a step."""
        if self.lr_interval == "step":
            scheduler.step()

    def _step_scheduler(self) -> None:
        for config in self.trainer.lr_scheduler_configs if self.lr_interval == "epoch" else ():
            if not isinstance(config.scheduler, ReduceLROnPlateau):
                config.scheduler.step()
            elif (score := self.epoch_metrics.get(f"val/{self.monitor}")) is not None:
                config.scheduler.step(score)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        own = {"config": self.config, "network": self.network.state(), "data": self.data.state_dict()}
        checkpoint["lit_gnn"] = {"format": FORMAT} | own

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """A plain Trainer opens the file by itself."""
        migrate(checkpoint)

    # Training.

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch)

    def encode(self, inputs: Inputs) -> Tensor:
        """Embeddings with gradients: validation's, if it has just computed them from the same weights."""
        ahead, self._ahead = self._ahead, None
        fresh = ahead is not None and ahead[0] is inputs and ahead[2] == self._weight_versions()
        return ahead[1] if fresh and ahead else self.encoder(inputs)

    def _weight_versions(self) -> list[int]:
        """These move when a callback swaps the weights, as averaging does."""
        return [weight._version for weight in self.encoder.parameters()]

    def _works_ahead(self, inputs: Inputs) -> bool:
        """With no dropout, validation's pass over the whole graph is the next training step's too."""
        trainer = self._trainer
        if trainer is None or trainer.state.fn != "fit" or trainer.world_size > 1 or self.frozen or self._captured:
            return False
        return self.needs.repeatable and inputs.repeated

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """[items]"""
        return self.objective.loss(out, y) if self.own_loss is None else self.own_loss(self.objective.target, out, y)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """By name: one loss for each item, or one for the whole step that every rank computes."""
        assert batch.y is not None
        if self.head.expert_names:
            experts = self.head.experts(self.encode(batch.inputs), batch)
            return {"loss": torch.stack([self.loss(out, batch.y) for out in experts.unbind(1)]).mean(0)}
        out, further = self.head.with_losses(self.encode(batch.inputs), batch)
        return {"loss": self.loss(out.float(), batch.y)} | further

    def on_train_start(self) -> None:
        # A captured step takes its gradients before fp16's loss scale could protect them.
        if gpu.is_fast(self.device) and self.trainer.precision != "16-mixed":
            self._captured = CapturedSteps(self)

    def on_train_end(self) -> None:
        if self._captured:
            self._captured.close()
        self._ahead = self._captured = None

    def on_train_epoch_start(self) -> None:
        seed = derive_seed(self.data.seed, self.current_epoch, self.global_rank, 1)
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # torch.manual_seed takes a tenth of a small epoch
        else:
            torch.manual_seed(seed)
        self.epoch_metrics.clear()
        self._steps_in_metrics = 0

    def step_losses(self, batch: Batch) -> dict[str, Tensor]:
        """This rank's total loss, and then its parts by name."""
        assert batch.weight is not None
        ranks = self._trainer.world_size if self._trainer else 1
        # DDP averages the ranks' gradients, and the weights already sum to 1 over all of them.
        parts = {
            name: (loss * batch.weight).sum() * ranks if loss.dim() else loss
            for name, loss in (self.losses(batch) | self.encoder.losses()).items()
        }
        return {TOTAL: reduce(torch.add, parts.values())} | parts

    def training_step(self, batch: Batch, index: int) -> Tensor:
        losses = self._captured.train(batch) if self._captured else self.step_losses(batch)
        total = losses.pop(TOTAL)
        for name, loss in losses.items():
            self._losses[name].append((loss.detach(), batch.supervised))
        return total

    def _record(self, metrics: dict[str, float]) -> None:
        self.epoch_metrics.update(metrics)
        self.publish(metrics)

    def _record_training(self) -> None:
        """The epoch's mean losses so far. Validation asks first, since callbacks may decide as it ends."""
        if (count := len(self._losses.get("loss", ()))) == self._steps_in_metrics:
            return
        self._steps_in_metrics = count
        metrics: dict[str, float] = {"epoch": self.current_epoch}
        for name, steps in self._losses.items():
            total = sum(loss * items for loss, items in steps) / sum(items for _, items in steps)
            metrics[f"train/{name}"] = value = float(self.trainer.strategy.reduce(total))
            if not math.isfinite(value):
                raise Diverged(f"The {name} became {value} in epoch {self.current_epoch}. {NOT_FINITE}")
        self._record(metrics)

    def on_train_epoch_end(self) -> None:
        self._record_training()
        self._losses.clear()
        self._step_scheduler()
        for logger in self.loggers:
            logger.log_metrics({"epoch": self.current_epoch} | self.epoch_metrics, self.global_step)

    # Scoring.

    def embed(self, inputs: Inputs) -> Tensor:
        """Embeddings without gradients, kept while batches share their inputs."""
        if self._embedded is None or self._embedded[0] is not inputs:
            self._embedded = None
            # Not in inference mode: blocks cache what they derive.
            with torch.inference_mode(False), torch.set_grad_enabled(ahead := self._works_ahead(inputs)):
                z = self._captured.encode(inputs) if self._captured else self.encoder(inputs)
            self._embedded, self._ahead = (inputs, z.detach()), (inputs, z, self._weight_versions()) if ahead else None
        return self._embedded[1]

    def outputs(self, batch: Batch, head: Callable[[Tensor, Batch], Tensor] | None = None) -> Tensor:
        z = self.embed(batch.inputs)
        with torch.inference_mode(False), torch.no_grad():
            return (head or self.network.decode)(z, batch)[: batch.size].float()

    def validation_step(self, batch: Batch, index: int) -> None:
        self._keep(batch, self.outputs(batch, self._captured.decode if self._captured else self.validation_outputs))

    def validation_outputs(self, z: Tensor, batch: Batch) -> Tensor:
        """A blend's experts stay apart, as validation weighs them."""
        return self.network.decode(z, batch) if self.network.shares is None else self.network.experts(z, batch)

    def test_step(self, batch: Batch, index: int) -> None:
        self._keep(batch, self.outputs(batch))

    def _keep(self, batch: Batch, out: Tensor) -> None:
        assert batch.y is not None
        self._outputs.append((out, batch.y[: batch.size], batch.items[: batch.size]))

    def gather(self, rows: list[tuple[Tensor, ...]]) -> list[Tensor]:
        """Each column over all batches and ranks."""
        columns = [torch.cat(column) for column in zip(*rows, strict=True)]
        if self.trainer.world_size == 1:
            return columns
        return [torch.cat(gather_all_tensors(column.to(self.device))) for column in columns]

    def score(self, stage: str, names: list[str] | None = None) -> dict[str, float]:
        scored = self.scored[stage]
        return self.objective.score(scored.out, scored.y, names)

    def _end_stage(self, stage: str) -> None:
        out, y, items = self.gather(self._outputs)
        self._outputs, self._embedded = [], None
        if self.trainer.world_size > 1:
            out, y = out[items.argsort()], y[items.argsort()]
        if not out.isfinite().all():
            raise Diverged(f"The model's outputs became NaN or infinite in epoch {self.current_epoch}. {NOT_FINITE}")
        if self.trainer.state.fn != "fit":  # what follows a loop runs on the CPU, where Lightning leaves the model
            out, y = out.cpu(), y.cpu()
        out = self._combine(stage, out, y)
        self.scored[stage] = Scored(out, y)
        if self.trainer.state.fn != "fit":
            self.scores[stage] = self.score(stage)
            self.log_dict({f"{stage}/{name}": value for name, value in self.scores[stage].items()})
        elif not self.trainer.sanity_checking:
            self._watch(out, y)

    def _combine(self, stage: str, out: Tensor, y: Tensor) -> Tensor:
        """The outputs, from what the stage's steps gathered: in validation, a blend's experts."""
        shares = self.network.shares
        if stage != "val" or shares is None:
            return out
        # Only the best weights keep their shares, so no validation label reaches the last ones.
        self._experts = out
        if self.trainer.state.fn != "fit":
            return mix(out, shares)
        return self.objective.centred(mix(out, self._fit_shares(out, y)), y)

    def _fit_shares(self, experts: Tensor, y: Tensor) -> Tensor:
        shares = fit_shares(experts, y, lambda out, y: self.loss(self.objective.centred(out, y), y))
        # On a skewed number's scale, shares that sum to over 1 would raise the largest predictions to a power.
        return shares / shares.sum().clamp(min=1) if self.objective.keeps_total else shares

    def calibrate(self) -> None:
        """Fits what is chosen after training, on the validation outputs in hand."""
        scored, shares = self.scored["val"], self.network.shares
        if shares is not None:
            shares.copy_(self._fit_shares(self._experts, scored.y))
            scored.out = mix(self._experts, shares)
        self.objective.calibrate(scored.out, scored.y)

    def match_total(self, training: Iterable[Batch], device: torch.device) -> None:
        """After `calibrate`, for an objective that keeps a total. `training` scores training items on `device`."""
        home, rows = self.device, []
        self.to(device).eval()
        for batch in training:
            assert batch.y is not None
            rows.append((self.outputs(batch).cpu(), batch.y[: batch.size].cpu()))
        self.to(home)._embedded = None
        out, y = map(torch.cat, zip(*rows, strict=True))
        self.objective.match_total((out, y), (self.scored["val"].out, self.scored["val"].y))

    def facts(self) -> dict[str, Any]:
        if (shares := self.network.shares) is None:
            return self.objective.facts()
        blend = zip(self.network.expert_names, (shares / shares.sum().clamp(min=1e-9)).tolist(), strict=True)
        return self.objective.facts() | {"blend": dict(blend)}

    def _watch(self, out: Tensor, y: Tensor) -> None:
        """Each epoch needs the loss and the monitored metrics only."""
        values = {"loss": float(self.loss(out, y).mean())}
        wanted = [self.monitor, *self.watched_metrics()]
        values |= self.score("val", [name for name in self.objective.metrics if name in wanted])
        if self.monitor not in values:
            raise UserError(f"The validation part has too few classes for {self.monitor}. Use --model.monitor loss.")
        self._record({f"val/{name}": value for name, value in values.items()})
        self._record_training()

    def on_validation_epoch_end(self) -> None:
        self._end_stage("val")

    def on_test_epoch_end(self) -> None:
        self._end_stage("test")

    # Predicting.

    def embeddings(self, batch: Batch) -> Tensor:
        return self.embed(batch.inputs)[batch.query]

    def predict_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        wanted = batch.wanted
        values = self.outputs(batch) if wanted == "outputs" else self.embeddings(batch)[: batch.size].float()
        return {"items": batch.items[: batch.size], wanted: values}

    def on_predict_end(self) -> None:
        self._embedded = None
