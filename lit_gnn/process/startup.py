"""Tunes the program's own process. Python callers' processes are left as they are."""

import atexit
import ctypes
import gc
import os
import platform
import sys
from importlib import import_module

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc hands each step's tensors back to the kernel, and the next step faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(MMAP_THRESHOLD, 32 * 2**20)
        mallopt(TRIM_THRESHOLD, 256 * 2**20)


def peak_mb() -> int:
    """The most memory that this process has held."""
    if sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset // 2**20
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)


def _import_torchmetrics_lightly() -> None:
    """It imports matplotlib, scipy.signal and transformers if it finds them, for plots, audio and text."""
    from unittest.mock import patch

    from lightning_utilities.core import imports

    hidden = ("matplotlib",), ("scipy",), ("transformers",), ("transformers>=4.4.0",), ("transformers>=4.10.0",)
    has_package, requirement = imports.package_available, imports.RequirementCache
    with (
        patch.object(imports, "package_available", lambda name: name != "scipy" and has_package(name)),
        patch.object(imports, "RequirementCache", lambda *a, **k: a[:1] not in hidden and requirement(*a, **k)),
    ):
        import_module("torchmetrics")


def _import_pyg_lightly() -> None:
    """It imports transformers if it finds it, to annotate its language models."""
    if "transformers" not in sys.modules:
        sys.modules["transformers"] = None  # type: ignore[assignment]  # so that importing it fails
        try:
            import_module("torch_geometric")
        finally:
            del sys.modules["transformers"]


def _silence_teardown() -> None:
    """Triton, which torch imports if it finds it, would list its frozen objects as leaks when Python ends."""
    if "triton" in sys.modules and sys.stderr is not None:
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def tune_process(module: str) -> None:
    """Imports the module that will do the work."""
    gc.disable()  # the libraries' million objects are not garbage, and scanning them slows every run
    atexit.register(_silence_teardown)  # the first to be registered runs last
    keep_freed_memory()
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # torch then asks for huge pages, which fault in far less
    if platform.machine() == "x86_64" and "NPY_ENABLE_CPU_FEATURES" not in os.environ:
        # On AMD's Zen 4, NumPy's AVX-512 sort is six times slower than its AVX2 one.
        os.environ.setdefault("NPY_DISABLE_CPU_FEATURES", "X86_V4 AVX512_ICL AVX512_SPR")
    _import_torchmetrics_lightly()
    _import_pyg_lightly()
    import_module(module)
    # Weight decay drives dead weights towards zero, where arithmetic is slow. New threads inherit this.
    import_module("torch").set_flush_denormal(True)
    gc.freeze()
    gc.enable()
