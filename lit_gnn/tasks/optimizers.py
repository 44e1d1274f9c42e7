"""Optimizers by name: fused where they are ours."""

import inspect
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from lit_gnn.errors import UserError, suggest
from lit_gnn.nn.importing import imported


class Adam(torch.optim.Adam):
    """Hands the fused kernel transposed weights as they lie in memory; it would copy each there and back."""

    def _init_group(self, group: dict[str, Any], *tensor_lists: list[Tensor]) -> Any:  # type: ignore[override]
        result = super()._init_group(group, *tensor_lists)
        for place, weight in enumerate(tensor_lists[0]):
            if weight.dim() == 2 and not weight.is_contiguous():
                for tensors in tensor_lists:
                    if tensors and tensors[place].dim() == 2:
                        tensors[place] = tensors[place].t()
        return result


def make_optimizer(name: str, parameters: Iterable[Tensor], fused: bool, **options: Any) -> torch.optim.Optimizer:
    """`name` is adam, adamw or sgd, another class of torch.optim, or a class path."""
    try:
        if name.lower() == "sgd":
            options = {"momentum": 0.9, "fused": fused} | options
            return torch.optim.SGD(parameters, **options)
        if name.lower() in ("adam", "adamw"):
            options = {"decoupled_weight_decay": name.lower() == "adamw", "fused": fused} | options
            return Adam(parameters, **options)
        if not options["weight_decay"]:  # not every optimizer has any, and some have a default of their own
            takes_decay = "weight_decay" in inspect.signature(_optimizer_class(name)).parameters
            options = {key: value for key, value in options.items() if takes_decay or key != "weight_decay"}
        return _optimizer_class(name)(parameters, **options)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(
            f"--model.optimizer {name} cannot be made with these --model.optimizer_args: {error}"
        ) from error


def _optimizer_class(name: str) -> Any:
    known = {key.lower(): value for key, value in vars(torch.optim).items() if inspect.isclass(value)}
    if "." not in name and name.lower() not in known:
        raise UserError(f"--model.optimizer: there is no optimizer '{name}'. {suggest(name, known)}")
    found = known.get(name.lower()) or imported(name, "--model.optimizer")
    if not (inspect.isclass(found) and issubclass(found, torch.optim.Optimizer)):
        raise UserError(f"--model.optimizer: {name} is not a subclass of torch.optim.Optimizer.")
    return found
