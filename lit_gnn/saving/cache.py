"""Keeps large prepared data on disk, memory-mapped, so that later runs and other ranks share one copy."""

import hashlib
import io
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from threading import Thread
from typing import Any

import torch
from filelock import BaseFileLock, FileLock
from platformdirs import user_cache_path

from lit_gnn.errors import DiskFull
from lit_gnn.saving.checkpoints import load_tensors, save_tensors

LARGE_BYTES = 64 * 2**20
ENTRIES_KEPT = 4


def folder() -> Path:
    return Path(os.environ.get("LIT_GNN_CACHE") or user_cache_path("lit-gnn") / "prepared")


def is_large(files: list[Path]) -> bool:
    return sum(file.stat().st_size for file in files if file.is_file()) >= LARGE_BYTES


def key(files: list[Path], settings: list[Any]) -> str:
    """Changes with any input, any setting and any line of the code that prepares data, a user's own Source included."""
    stats = [(str(file.resolve()), file.stat()) for file in files if file.is_file()]
    # ctime moves on every write, even one that restores the size and the modification time.
    marks = [(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for name, stat in stats]
    classes = [base for setting in settings if isinstance(setting, type) for base in setting.__mro__]
    modules = {getattr(sys.modules.get(cls.__module__), "__file__", None) for cls in classes}
    code_files = {*Path(__file__).parents[1].rglob("*.py"), *map(Path, filter(None, modules))}
    code = [file.read_bytes() for file in sorted(code_files) if file.is_file()]
    return hashlib.sha256(repr((marks, settings)).encode() + b"".join(code)).hexdigest()[:32]


def load(name: str, classes: list[Any], check: bool = True) -> Any | None:
    try:
        with torch.serialization.safe_globals(classes):
            content = load_tensors(folder() / f"{name}.pt", mmap=True, check=check)
        (folder() / f"{name}.pt").touch()
    except Exception:  # absent, or damaged, which can fail anywhere in the reader: prepare it again
        return None
    return content


def fetch(name: str, build: Callable[[], Any], classes: list[Any], maps: Callable[[Any], bool] | None = None) -> Any:
    """The entry, built by one process while the others wait.

    A new entry is written and then mapped, unless `maps` says that it need not be. The run then goes on at once.
    """
    if not _can_write():
        return build()
    with _lock(name):
        if (content := load(name, classes)) is not None:
            return content
        content = build()
        if maps is None or maps(content):
            _write(name, content)
            mapped = load(name, classes, check=False)
            return content if mapped is None else mapped
        snapshot = _snapshot(content)

    def write_behind() -> None:
        with _lock(name):
            _write(name, snapshot)

    Thread(target=write_behind).start()
    return content


def _can_write() -> bool:
    with suppress(OSError):  # as in a container whose home is read-only
        folder().mkdir(parents=True, exist_ok=True)
    return os.access(folder(), os.W_OK)


def _lock(name: str) -> BaseFileLock:
    return FileLock(folder() / f"{name}.lock")


def _write(name: str, content: Any) -> None:
    try:
        save_tensors(content, folder() / f"{name}.pt")
    except DiskFull:  # the run does not need the cache
        (folder() / f"{name}.pt").unlink(missing_ok=True)  # any that is there has failed its checksums
    entries = sorted(folder().glob("[0-9a-f]*.pt"), key=lambda entry: entry.stat().st_mtime)
    for old in entries[:-ENTRIES_KEPT]:
        old.unlink(missing_ok=True)


def _snapshot(content: Any) -> Any:
    """A copy that shares the tensors. The run adds notes and cached values to the original while this is written."""
    tensors: dict[int, Any] = {}

    class TensorFinder(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return id(tensors.setdefault(id(value), value)) if isinstance(value, torch.Tensor) else None

    TensorFinder(io.BytesIO()).dump(content)
    return deepcopy(content, tensors)
