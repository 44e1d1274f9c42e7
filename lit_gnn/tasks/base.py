"""The steps that every task shares: training, scoring and predicting."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from functools import reduce
from typing import Any, Self

import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.errors import Diverged, UserError
from lit_gnn.nn.blend import mix
from lit_gnn.schema import Batch, Inputs, derive_seed
from lit_gnn.tasks.building import Buildable
from lit_gnn.tasks.calibration import Scored, best_blend
from lit_gnn.tasks.captured import CapturedSteps
from lit_gnn.tasks.embeddings import LastEmbeddings
from lit_gnn.tasks.losses import EpochLosses
from lit_gnn.tasks.schedules import step_after_epoch

TOTAL = "all losses"
NOT_FINITE = "Lower --model.lr, or set --trainer.gradient_clip_val 1; check the features for huge values."


class Task(Buildable):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.scored: dict[str, Scored] = {}
        self.scores: dict[str, dict[str, float]] = {}
        self.epoch_metrics: dict[str, float] = {}
        self._outputs: list[tuple[Tensor, ...]] = []
        self._losses = EpochLosses()
        self._embeddings = LastEmbeddings()
        self._captured: CapturedSteps | None = None

    # Training.

    def forward(self, batch: Batch) -> Tensor:
        return self.network(batch)

    def encode(self, inputs: Inputs) -> Tensor:
        """Embeddings with gradients."""
        return self._embeddings.for_training(inputs, self.encoder)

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

    def end_capture(self) -> None:
        """Lightning calls no hook of a module whose training stops with an error, as a pruned trial's does."""
        if self._captured:
            self._captured.close()
        self._captured = None

    def on_train_end(self) -> None:
        self.end_capture()
        self._embeddings.end_training()

    def on_train_epoch_start(self) -> None:
        seed = derive_seed(self.data.seed, self.current_epoch, self.global_rank, 1)
        torch.default_generator.manual_seed(seed)  # torch.manual_seed takes a tenth of a small epoch
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)
        self.epoch_metrics.clear()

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
        self._losses.add(losses, batch.supervised)
        return total

    def _record(self, metrics: dict[str, float]) -> None:
        self.epoch_metrics.update(metrics)
        self.publish(metrics)

    def _training_means(self) -> Tensor:
        """The epoch's mean losses so far, over all ranks. Empty if no step has come since the last call."""
        means = self._losses.new_means()
        return torch.empty(0) if means is None else self.trainer.strategy.reduce(means)

    def _record_training(self, means: Tensor) -> None:
        """Validation does so first, since callbacks may decide as it ends."""
        if not len(means):
            return
        metrics: dict[str, float] = {"epoch": self.current_epoch}
        for name, value in zip(self._losses.names, means.tolist(), strict=True):
            metrics[f"train/{name}"] = value
            if not math.isfinite(value):
                raise Diverged(f"The {name} became {value} in epoch {self.current_epoch}. {NOT_FINITE}")
        self._record(metrics)

    def on_train_epoch_end(self) -> None:
        self._record_training(self._training_means())
        self._losses = EpochLosses()
        if self.lr_interval == "epoch":
            step_after_epoch(self.trainer, self.epoch_metrics.get(f"val/{self.monitor}"))
        for logger in self.loggers:
            logger.log_metrics({"epoch": self.current_epoch} | self.epoch_metrics, self.global_step)

    # Scoring.

    def embed(self, inputs: Inputs) -> Tensor:
        """Embeddings without gradients, kept while batches share their inputs."""
        encode = self._captured.encode if self._captured else self.encoder
        return self._embeddings.for_scoring(inputs, encode, self.encoder if self._works_ahead(inputs) else None)

    def forget_embeddings(self) -> None:
        self._embeddings.end_scoring()

    def twin(self) -> Self:
        """The same weights, with kept embeddings of its own."""
        twin = copy(self)
        twin._embeddings = LastEmbeddings()
        return twin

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

    def score(self, stage: str, names: list[str] | None = None) -> dict[str, float]:
        scored = self.scored[stage]
        return self.objective.score(scored.out, scored.y, names)

    def _end_stage(self, stage: str) -> None:
        out, y, items = self.gather(self._outputs)
        self._outputs = []
        self.forget_embeddings()
        if self.trainer.world_size > 1:
            out, y = out[items.argsort()], y[items.argsort()]
        # A loss of the user's own may hold tensors that only the device has.
        has_usual_loss = self.own_loss is None and type(self).loss is Task.loss
        found = out, y, self._training_means()
        with self._captured.on_host(*found) if self._captured and has_usual_loss else nullcontext(found) as ready:
            self._conclude(stage, *ready)

    def _conclude(self, stage: str, out: Tensor, y: Tensor, training_means: Tensor) -> None:
        if not out.isfinite().all():
            raise Diverged(f"The model's outputs became NaN or infinite in epoch {self.current_epoch}. {NOT_FINITE}")
        fitting, shares = self.trainer.state.fn == "fit", self.network.shares
        if not fitting:  # what follows a loop runs on the CPU, where Lightning leaves the model
            out, y = out.cpu(), y.cpu()
        if stage == "val" and shares is not None:
            self.scored[stage] = Scored(best_blend(self, out, y) if fitting else mix(out, shares), y, experts=out)
        else:
            self.scored[stage] = Scored(out, y)
        if not fitting:
            self.scores[stage] = self.score(stage)
            self.log_dict({f"{stage}/{name}": value for name, value in self.scores[stage].items()})
        elif not self.trainer.sanity_checking:
            self._watch(self.scored[stage].out, y)
            self._record_training(training_means)

    def _watch(self, out: Tensor, y: Tensor) -> None:
        """Each epoch needs the loss and the monitored metrics only."""
        values = {"loss": float(self.loss(out, y).mean())}
        wanted = [self.monitor, *self.watched_metrics()]
        values |= self.score("val", [name for name in self.objective.metrics if name in wanted])
        if self.monitor not in values:
            raise UserError(f"The validation part has too few classes for {self.monitor}. Use --model.monitor loss.")
        self._record({f"val/{name}": value for name, value in values.items()})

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
        self.forget_embeddings()
