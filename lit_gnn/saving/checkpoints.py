"""Writes a checkpoint whole, and opens it as plain data. It runs no code, and is never fetched from a URL."""

import shlex
import zipfile
from pathlib import Path
from typing import Any

import torch

from lit_gnn.errors import UserError
from lit_gnn.saving.files import atomic
from lit_gnn.saving.migration import FORMAT, migrate


def checkpoint_file(path: str | Path, name: str = "best.ckpt") -> str:
    """The path itself or, in a run's folder, the file of that name."""
    return str(Path(path, name) if Path(path).is_dir() else path)


def save_tensors(content: Any, path: str | Path) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # torch fails again as it closes the archive, which hides the cause
            raise error.__context__ or error from None


def load_tensors(path: str | Path, mmap: bool = False, check: bool = True) -> Any:
    with zipfile.ZipFile(path) as archive:  # torch does not compare the checksums that it wrote
        if check and (damaged := archive.testzip()) is not None:
            raise zipfile.BadZipFile(f"{damaged} fails its checksum")
    return torch.load(Path(path), map_location="cpu", weights_only=True, mmap=mmap)


def _absence(path: Path) -> str:
    last, config = path.with_name("last.ckpt"), path.with_name("config.yaml")
    if path.name == "best.ckpt" and last.is_file():
        return f"The run has not finished. To go on: {shlex.join(['lit-gnn', 'fit', '--ckpt_path', str(last)])}"
    if path.name in ("best.ckpt", "last.ckpt") and config.is_file() and not path.with_name("best.ckpt").exists():
        again = shlex.join(["lit-gnn", "fit", "--config", str(config), "--run_dir", str(path.parent)])
        return f"The run has saved nothing. If it was killed, start it again: {again}"
    return "A run's folder holds best.ckpt and last.ckpt."


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    path = checkpoint_file(path)
    if not Path(path).is_file():
        raise UserError(f"There is no checkpoint file at {path}. {_absence(Path(path))}")
    try:
        checkpoint = load_tensors(path)
    except Exception as error:  # a damaged file can fail anywhere in the unpickler
        raise UserError(
            f"{path} is cut off, damaged, or holds more than weights and plain data. Copy it again, or write "
            "best.ckpt anew with `lit-gnn fit --ckpt_path RUN/last.ckpt`."
        ) from error
    own = checkpoint.get("lit_gnn") if isinstance(checkpoint, dict) else None
    if not isinstance(own, dict) or not isinstance(own.get("format"), int) or own.get("data", {}) is None:
        raise UserError(f"{path} was not written by lit-gnn. Give a best.ckpt or last.ckpt from a run's folder.")
    if own["format"] > FORMAT:
        raise UserError(f"{path} has format {own['format']}, and this lit-gnn reads up to {FORMAT}. Upgrade lit-gnn.")
    migrate(checkpoint)
    return checkpoint
