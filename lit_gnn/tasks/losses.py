"""A loss of the user's choice, in place of the objective's own; and the mean losses of an epoch."""

import inspect
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from lit_gnn import gpu
from lit_gnn.errors import UserError, suggest
from lit_gnn.nn.importing import imported
from lit_gnn.schema import Target

BUILT_IN = ("mse", "mae")


class OwnLoss(nn.Module):
    """Calls `loss(out, y)` as torch's losses are called, and gives a value for each item where the loss does.

    `out` is [items, outputs]. `y` is the class of each item for a multiclass target, and else has the shape of `out`:
    0 or 1 for yes and no, and standardised for numbers.
    """

    def __init__(self, name: str, options: dict[str, Any]) -> None:
        super().__init__()
        known = {key.lower(): value for key, value in vars(nn).items() if key.endswith("Loss")}
        found = imported(name, "--model.loss") if "." in name else known.get(f"{name.lower().removesuffix('loss')}loss")
        if found is None:
            raise UserError(f"--model.loss: there is no loss '{name}'. {suggest(name, [*BUILT_IN, *known])}")
        if "reduction" in inspect.signature(found).parameters:
            options = {"reduction": "none"} | options
        self.name = name
        self.function: Any = found(**options) if inspect.isclass(found) else partial(found, **options)

    def forward(self, target: Target, out: Tensor, y: Tensor) -> Tensor:
        if target.objective == "regression":
            y = target.scale(y).view_as(out)
        elif target.objective == "binary":
            y = (y == target.positive).to(out.dtype).view_as(out)
        known = ~y.isnan()
        try:
            values = self.function(out, y.nan_to_num())
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            shapes = f"outputs of shape {list(out.shape)} and {target.objective} labels of shape {list(y.shape)}"
            raise UserError(f"--model.loss {self.name} failed on {shapes}: {error}") from error
        if values.shape == y.shape:
            return (values * known).view(len(y), -1).mean(1)
        if not known.all():
            raise UserError(f"Some labels are missing, so --model.loss {self.name} must give a value for each label.")
        return values.view(len(y), -1).mean(1) if values.dim() else values.expand(len(y))


class EpochLosses:
    """The training losses of one epoch's steps, by name. They stay on their device until a mean is asked for."""

    def __init__(self) -> None:
        self._steps: dict[str, list[tuple[Tensor, int]]] = defaultdict(list)
        self._has_news = False

    def add(self, losses: dict[str, Tensor], items: int) -> None:
        for name, loss in losses.items():
            self._steps[name].append((loss.detach(), items))
        self._has_news = True

    def new_means(self) -> Tensor | None:
        """Each of the `names` over all items so far; None if no step has come since the last call."""
        has_news, self._has_news = self._has_news, False
        if not has_news:
            return None
        return torch.stack([_mean(*zip(*steps, strict=True)) for steps in self._steps.values()])

    @property
    def names(self) -> list[str]:
        return list(self._steps)


def _mean(losses: tuple[Tensor, ...], items: tuple[int, ...]) -> Tensor:
    if len(losses) == 1:
        return losses[0].float()
    weights = gpu.send(torch.tensor(items, dtype=torch.float32), losses[0].device)
    return (torch.stack(losses) * weights).sum() / sum(items)
