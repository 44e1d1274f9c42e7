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
MAX_PINNED = 2**28  # bytes. A larger tensor is sent once, and pinning it would take longer than the wait.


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
    if device.type != "cuda":
        return psutil.virtual_memory().available
    kept_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + kept_for_reuse


def send(tensor: Tensor, device: torch.device | str) -> Tensor:
    """`tensor.to(device)`. A copy from ordinary host memory would wait for all the work that the card has queued."""
    device = torch.device(device)
    if device.type == "cuda" and is_fast(device) and tensor.is_cpu and tensor.nbytes <= MAX_PINNED:
        # Pinning keeps the strides: it fails on an expanded tensor, and a sliced one would travel unpinned.
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def send_rows(matrix: Tensor, index: Tensor, device: torch.device) -> Tensor:
    """Rows of a host matrix, gathered straight into the memory that they are sent from."""
    rows = torch.empty(len(index), matrix.size(1), dtype=matrix.dtype, pin_memory=device.type == "cuda")
    return torch.index_select(matrix, 0, index, out=rows).to(device, non_blocking=True)


def generator(device: torch.device, seed: int) -> torch.Generator:
    return torch.Generator(device).manual_seed(seed)


def fetch_later(*tensors: Tensor) -> Callable[[], list[Tensor]]:
    """Starts copies to the host. The function returned waits once for them, and not for the work queued after them."""
    if all(tensor.is_cpu for tensor in tensors):
        return lambda: list(tensors)
    copies, copied = [tensor.to("cpu", non_blocking=True) for tensor in tensors], torch.cuda.Event()
    copied.record()

    def finish() -> list[Tensor]:
        copied.synchronize()
        return copies

    return finish


def for_sorting(values: Tensor, device: torch.device) -> Tensor:
    """Host values, on the card if they are many enough to gain from it, and there is room to sort them."""
    gains = is_fast(device) and MIN_SORTED <= values.numel() < 2**31
    return values.to(device) if gains and SORT_COPIES * values.nbytes < free_bytes(device) else values


def sort(values: Tensor) -> Tensor:
    """May sort in place: on the host, NumPy's sort is several times faster than torch's."""
    if not values.is_cpu:
        return values.sort().values
    values.numpy().sort()
    return values
