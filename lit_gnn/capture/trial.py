"""Watches a step for what would spoil its capture: a wait for the device, or calls that change between steps."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
TAKES_MASKS = {"index", "index_put", "index_put_", "_index_put_impl_"}
# These wait on CUDA, though no tag says so.
ALSO_WAITS = {"isin", "is_nonzero", "item", "masked_scatter", "masked_scatter_", "unique_dim_consecutive"}


def would_wait(operation: Any, args: tuple, kwargs: dict[str, Any], tensors: list[Tensor]) -> bool:
    """Whether a GPU must finish its queue for this call. `tensors` are the call's arguments and results."""
    name = operation.overloadpacket.__name__
    if name == "lift_fresh":  # a tensor made from Python's or NumPy's values; a lone number stays on the host
        return args[0].dim() > 0 or not args[0].is_cpu
    # Other calls hand a lone number from the host to their kernel. These copy it over first.
    reads_host = name in ("_to_copy", "copy_", *TAKES_MASKS) or any(
        tensor.dim() and tensor.is_cpu for tensor in tensors
    )
    if reads_host and len({tensor.device for tensor in tensors}) > 1:
        return True
    if name in TAKES_MASKS:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if name == "repeat_interleave":
        return kwargs.get("output_size") is None
    return name in ALSO_WAITS or not READS_VALUES.isdisjoint(operation.tags)


class Trial(TorchDispatchMode):
    """Notes every call, with its shapes and constants, and those that would wait."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple] = []
        self.waits: list[str] = []

    def __torch_dispatch__(self, operation: Any, types: Any, args: tuple = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        given = tree_leaves((args, kwargs))
        tensors = [value for value in (*given, *tree_leaves(result)) if isinstance(value, Tensor)]
        if would_wait(operation, args, kwargs, tensors):
            self.waits.append(operation.overloadpacket.__name__)
        # A graph would keep the present value of a lone number from the host, as it does a Python number's.
        mixes_devices = len({tensor.device for tensor in tensors}) > 1
        numbers = [tensor.item() for tensor in tensors if mixes_devices and tensor.is_cpu and not tensor.dim()]
        self.calls.append((operation, *map(_outline, given), *numbers))
        return result


def _outline(value: Any) -> Any:
    return (value.shape, value.dtype) if isinstance(value, Tensor) else repr(value)
