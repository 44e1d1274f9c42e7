"""Writing files so that a reader sees the old one or the new one, never half of either."""

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lit_gnn.errors import DiskFull


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """Yields a scratch path that replaces `path` if the block ends without an error."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise DiskFull(f"Cannot write {path}: {os.strerror(error.errno)}. Make room, and try again.") from error
    finally:
        scratch.unlink(missing_ok=True)


def remove_scratch(path: Path) -> None:
    """Deletes what a killed process left while it wrote `path`. No other process may be writing it."""
    for file in path.parent.glob(f".*.{path.name}"):
        if file.name.removesuffix(path.name).replace(".", "").isdigit():
            file.unlink()


def write_text(path: str | Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: str | Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False) + "\n")
