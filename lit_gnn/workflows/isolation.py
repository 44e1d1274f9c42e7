"""Lets a Python caller's process come out of a run as it went in."""

import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from jsonargparse._common import parsing_settings
from pytorch_lightning.utilities.seed import isolate_rng

# A run quietens Lightning, except the profilers and callbacks that the user asked for.
LOG_LEVELS = {
    "pytorch_lightning": logging.WARNING,
    "lightning_fabric": logging.WARNING,
    "pytorch_lightning.profilers": logging.INFO,
    "pytorch_lightning.callbacks": logging.INFO,
}
# What seeding, a deterministic Trainer and the W&B logger write to the environment.
VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS", "CUBLAS_WORKSPACE_CONFIG", "WANDB_MODE", "WANDB_QUIET")


@contextmanager
def isolated() -> Iterator[None]:
    """Restores the random generators, the environment, warning filters, log levels and the libraries' switches."""
    variables = {name: os.environ.get(name) for name in VARIABLES}
    levels = {name: logging.getLogger(name).level for name in LOG_LEVELS}
    parsing, benchmark = dict(parsing_settings), torch.backends.cudnn.benchmark
    determinism = _determinism()
    failure = None
    with isolate_rng(include_cuda=torch.cuda.is_initialized()), warnings.catch_warnings():
        try:
            yield
        except BaseException as error:  # isolate_rng restores nothing when its block raises
            failure = error
    for name, value in variables.items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)
    parsing_settings.update(parsing)
    torch.backends.cudnn.benchmark = benchmark
    if _determinism() != determinism:  # setting it imports torch's compiler, which takes seconds
        torch.use_deterministic_algorithms(determinism[0], warn_only=determinism[1])
    if failure is not None:
        raise failure


def _determinism() -> tuple[bool, bool]:
    return torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
