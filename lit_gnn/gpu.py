"""The one switch for the GPU code that has never run on a card: see docs/gpu.md.

It is a variable of the environment, as it describes the machine: it reaches every command and rank, and no
stored config holds it.
"""

import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

import psutil
import torch
from torch import Tensor

SWITCH = "LIT_GNN_FAST_GPU"
DEVICE_TYPE = "cuda"  # tests set "cpu", to run the same code without a card
MIN_SORTED, SORT_COPIES = 2**22, 8


def switched_on() -> bool:
    return os.environ.get(SWITCH) == "1"


def is_fast(device: torch.device) -> bool:
    """Whether steps on this device keep their shapes and never wait for it, so that they can be captured."""
    return device.type == DEVICE_TYPE and switched_on()


def uses_triton(device: torch.device) -> bool:
    return is_fast(device) and has_triton()


@cache
def has_triton() -> bool:
    """CUDA builds of torch bring it on Linux. Elsewhere torch's own kernels serve."""
    return find_spec("triton") is not None


def free_bytes(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. A copy from ordinary host memory would wait for all the work that the card has queued."""
    if tensor.is_cpu and device.type == "cuda" and is_fast(device):
        # Pinning keeps the strides: it fails on an expanded tensor, and a sliced one would travel unpinned.
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def generator(device: torch.device, seed: int) -> torch.Generator:
    return torch.Generator(device).manual_seed(seed)


def fetch_later(tensor: Tensor) -> Callable[[], Tensor]:
    """Starts a copy to the host. The function returned waits for that copy, and not for the work queued after it."""
    if tensor.is_cpu:
        return lambda: tensor
    copy, copied = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
    copied.record()

    def finish() -> Tensor:
        copied.synchronize()
        return copy

    return finish


def sort_(values: Tensor, device: torch.device) -> None:
    """Sorts a host vector in place: on the card if it is long enough to gain, and fits."""
    if is_fast(device) and len(values) >= MIN_SORTED and SORT_COPIES * values.nbytes < free_bytes(device):
        values.copy_(values.to(device).sort().values)
    else:
        values.numpy().sort()
