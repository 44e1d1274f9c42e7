"""Stand-ins for a card, so that a CPU can check the code that is written for one."""

import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import torch
from pytorch_lightning import Callback
from pytorch_lightning.accelerators import CPUAccelerator
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.autograd.graph import _engine_run_backward
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from lit_gnn import gpu
from lit_gnn.capture import CapturedStep, step
from lit_gnn.capture.trial import Trial
from lit_gnn.data.problems.inputs.device_paths import DeviceDescriber, DevicePaths

CARD = torch.device("cuda", 0)


def tensors_in(values):
    return [value for value in tree_leaves(values) if isinstance(value, Tensor)]


def mark(values, name):
    for tensor in tensors_in(values):
        setattr(tensor.untyped_storage(), name, True)
    return values


def has(tensor, name):
    return hasattr(tensor.untyped_storage(), name)


def overlap_densely(monkeypatch):
    """Stands in for the kernel, which test_kernels.py checks. Triton's interpreter is too slow for a whole run."""

    def overlap(self, first, a, second, b, weights=None):
        products = first.to_dense()[a] * second.to_dense()[b]
        return products.sum(1) if weights is None else products @ weights

    monkeypatch.setattr(DeviceDescriber, "has_kernel", staticmethod(gpu.is_fast))
    monkeypatch.setattr(DevicePaths, "_overlap", overlap)


class PretendCard(TorchFunctionMode):
    """Tensors sent to CARD stay on the CPU, but say they are there, and follow CUDA's rules.

    Mixing them with the host's tensors is an error. `waits` lists the calls that a card would wait for, and where.
    """

    def __init__(self, monkeypatch, free_bytes=2**34):
        super().__init__()
        self.waits = []
        monkeypatch.setattr(gpu, "has_triton", lambda: False)
        monkeypatch.setattr(gpu, "generator", lambda device, seed: torch.Generator().manual_seed(seed))
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free_bytes, free_bytes))
        event = SimpleNamespace(record=list, synchronize=lambda: self._note(["an event"]))
        monkeypatch.setattr(torch.cuda, "Event", lambda: event)
        monkeypatch.setattr(step, "CudaGraphs", Recorded)
        monkeypatch.setattr(CapturedStep, "__call__", lambda self, *values: self.step(*values))
        overlap_densely(monkeypatch)

    def _note(self, waits):
        frame = sys._getframe()
        while waits and frame.f_back and not frame.f_globals["__name__"].startswith("lit_gnn."):
            frame = frame.f_back
        self.waits += [f"{wait} in {Path(frame.f_code.co_filename).name}" for wait in waits]

    def fit(self, run, epochs):
        """Trains in Lightning's own loop, and returns the last epoch's waits."""
        starts, marker = [], Callback()
        marker.on_train_epoch_start = lambda *_: starts.append(len(self.waits))
        marker.on_train_end = lambda *_: starts.append(len(self.waits))
        accelerator = CPUAccelerator()
        accelerator.setup_device = lambda device: None
        strategy = SingleDeviceStrategy(CARD)
        run.trainer = run._make_trainer(
            accelerator=accelerator, strategy=strategy, max_epochs=epochs, callbacks=[marker]
        )
        run.call("fit")
        return self.waits[starts[-2] : starts[-1]]

    def take(self, module):
        mark([*module.parameters(), *module.buffers()], "on_card")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        given = tensors_in((args, kwargs))
        on_card = [tensor for tensor in given if has(tensor, "on_card")]
        if name == "__get__" and on_card:
            told = {"device": CARD, "is_cpu": False, "is_cuda": True}
            return told[key] if (key := function.__self__.__name__) in told else function(*args)
        if name in ("to", "cpu"):
            return self._move(args[0], *(["cpu"] if name == "cpu" else args[1:]), **kwargs)
        if name == "backward" and on_card:
            return self._backward(args[0])
        if name == "pin_memory":
            assert not on_card, "only the host's memory can be pinned"
            assert args[0].is_contiguous(), "pinning keeps the strides"
            return mark(args[0].clone(), "pinned")
        if kwargs.pop("pin_memory", False):
            return mark(function(*args, **kwargs), "pinned")
        if torch.device(kwargs.get("device") or "cpu") == CARD:
            self._note([name] * (name in ("tensor", "as_tensor")))
            made = function(*args, **kwargs | {"device": "cpu"})
            return mark(made.clone() if name == "as_tensor" else made, "on_card")
        if not on_card or name in ("__set__", "_has_compatible_shallow_copy_type"):  # how a module moves its weights
            return function(*args, **kwargs)
        assert name not in ("numpy", "__array__"), "NumPy cannot read the card"
        if any(tensor.dim() and not has(tensor, "on_card") for tensor in given):
            takes_host_index = name in ("__getitem__", "__setitem__") and has(args[0], "on_card")
            assert takes_host_index or name == "copy_", f"{name} got tensors of two devices"
            self._note([f"{name} across devices"])
        with Trial() as trial:
            result = function(*args, **kwargs)
        puts_number = name == "__setitem__" and tensors_in(args[1]) and not isinstance(args[2], Tensor)
        self._note(trial.waits + [name] * bool(puts_number or name in ("tolist", "new_tensor")))
        return result if name == "copy_" else mark(result, "on_card")

    def _backward(self, loss):
        """torch would switch this mode off for the whole pass, which runs our own Python too."""
        with self, _AllOnCard() as trial:
            _engine_run_backward((loss,), (torch.ones_like(loss),), False, False, (), True, True)
        self._note(trial.waits)

    def _move(self, tensor, *args, non_blocking=False, copy=False, **kwargs):
        other = next((value for value in args if isinstance(value, Tensor)), None)
        device, dtype, _, _ = torch._C._nn._parse_to(*args, **kwargs)
        was_there = has(tensor, "on_card")
        goes_there = was_there if device is None else device == CARD or (other is not None and has(other, "on_card"))
        if was_there != goes_there and not (non_blocking and (was_there or has(tensor, "pinned"))):
            self._note(["a copy between devices"])
        moved = tensor.to(dtype or tensor.dtype, copy=copy or was_there != goes_there)
        return mark(moved, "on_card") if goes_there else moved


class _AllOnCard(Trial):
    def __torch_dispatch__(self, *call):
        with torch._C.DisableTorchFunction():
            return mark(super().__torch_dispatch__(*call), "on_card")


class Recorded:
    """Stands in for CudaGraphs. A replay repeats the recorded calls on the very same memory, and runs no model code."""

    replays = 0

    def __init__(self, device):
        self.on_own_stream = nullcontext

    def record(self, function):
        with _Recording() as recording:
            result = function()
        return recording.replay, result


class _Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.is_fresh = [], True

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if not operation.is_view and torch.Tag.inplace_view not in operation.tags:
            self.calls.append((operation, *tree_map_only(Tensor, _same_memory, (args, kwargs or {}, result))))
        return result

    def replay(self):
        Recorded.replays += 1
        if self.is_fresh:  # CUDA records without running, and here recording was the first run
            self.is_fresh = False
            return
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for operation, args, kwargs, result in self.calls:
                for old, new in zip(tensors_in(result), tensors_in(operation(*args, **kwargs)), strict=True):
                    assert old.shape == new.shape
                    old.copy_(new)


def _same_memory(tensor):
    return torch.empty(0, dtype=tensor.dtype).set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )
