"""The one switch for the GPU code that has never run on a card: see docs/gpu.md.

It is a variable of the environment, as it describes the machine: it reaches every command and rank, and no
stored config holds it.
"""

import os
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

SWITCH = "LIT_GNN_FAST_GPU"
DEVICE_TYPE = "cuda"  # tests set "cpu", to run the same code without a card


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


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """`tensor.to(device)`. A copy from ordinary host memory would wait for all the work that the card has queued."""
    if tensor.is_cpu and device.type == "cuda" and is_fast(device):
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
