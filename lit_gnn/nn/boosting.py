"""The one way to LightGBM, which must be kept from crashing beside torch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from lit_gnn.errors import UserError

REPEATABLE = {"deterministic": True, "force_col_wise": True, "seed": 0, "verbosity": -1}


@contextmanager
def lightgbm() -> Iterator[tuple[ModuleType, dict[str, Any]]]:
    """The library, and the settings for each call to it. Make those calls inside the block.

    On macOS torch and LightGBM each load their own OpenMP, and a second LightGBM thread crashes the process
    (pytorch issue 191933). Reading a model takes no thread count, so the limit is set on OpenMP too.
    """
    on_mac = sys.platform == "darwin"
    try:
        library = import_module("lightgbm")
    except OSError as error:
        package = "brew install libomp" if on_mac else "apt install libgomp1"
        raise UserError(f"LightGBM cannot load, as when OpenMP is missing ({package}): {error}") from error
    with threadpool_limits(1, "openmp") if on_mac else nullcontext():
        yield library, REPEATABLE | {"num_threads": 1 if on_mac else torch.get_num_threads()}
