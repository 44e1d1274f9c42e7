"""Predicts on nodes."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from lit_gnn.errors import UserError
from lit_gnn.nn import Head, Linear, NodeHead
from lit_gnn.objectives import Multiclass, Objective
from lit_gnn.schema import Batch, Needs, Sizes
from lit_gnn.tasks.base import Task


class NodeTask(Task):
    """A class or a number for each node.

    Args:
        head: Linear, MLP, Conv or Blend. Unless set, Linear.
        consistency: The weight of a loss that makes noisy views of all nodes agree (GRAND).
        views: The number of such views.
        sharpening: The temperature of the views' mean, which is their target.
        confidence: Nodes whose mean top probability is below this are left out of that loss.
        warmup: The epochs over which its weight rises from 0.
    """

    kind = "Node"

    def __init__(
        self,
        *args: Any,
        head: NodeHead | None = None,
        consistency: float = 0.0,
        views: int = 2,
        sharpening: float = 0.5,
        confidence: float = 0.0,
        warmup: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if views < 1 or sharpening <= 0:
            raise UserError("--model.views must be at least 1, and --model.sharpening above 0.")
        self.asked.head = head
        self.consistency, self.views, self.sharpening = consistency, views, sharpening
        self.confidence, self.warmup = confidence, warmup
        self._consistency_now = torch.tensor(float(consistency))  # a tensor, so that a captured step sees it change

    def default_head(self, sizes: Sizes) -> Head:
        return Linear()

    def make_objective(self, sizes: Sizes) -> Objective:
        if self.consistency and sizes.target.objective not in ("binary", "multiclass"):
            raise UserError("--model.consistency needs one class for each node.")
        return super().make_objective(sizes)

    @property
    def needs(self) -> Needs:
        return replace(self.encoder.needs, hops=None) if self.consistency else self.encoder.needs

    def on_train_epoch_start(self) -> None:
        super().on_train_epoch_start()
        if self.consistency:
            self._consistency_now = self._consistency_now.to(self.device)
            self._consistency_now.fill_(self.consistency * min(1.0, (self.current_epoch + 1) / (self.warmup + 1)))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.y is not None
        return self._consistent_losses(batch, batch.y) if self.consistency else super().losses(batch)

    def _consistent_losses(self, batch: Batch, y: Tensor) -> dict[str, Tensor]:
        everyone = Batch.of(batch.inputs, torch.arange(batch.inputs.x.shape[0], device=y.device))
        views = torch.stack([self(everyone).float() for _ in range(self.views)])
        loss = self.loss(views[:, batch.query].flatten(0, 1), y.repeat(self.views))
        # As [views, classes, nodes]: a softmax over a short last dimension does not vectorise.
        logits = views.mT
        if not isinstance(self.objective, Multiclass):
            logits = torch.cat([torch.zeros_like(logits), logits], 1)
        chances = logits.contiguous().softmax(1)
        mean = chances.detach().mean(0)
        goal = (mean.clamp(min=1e-12).log() / self.sharpening).softmax(0)
        sure = mean.amax(0) >= self.confidence
        gap = ((chances - goal).square().sum(1).mean(0) * sure).mean()
        return {"loss": loss.view(self.views, -1).mean(0), "consistency_loss": self._consistency_now * gap}
