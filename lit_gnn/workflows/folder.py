"""A run's folder: naming it, and claiming it so that no run overwrites another."""

import hashlib
import secrets
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from lit_gnn.errors import UserError
from lit_gnn.process import slurm
from lit_gnn.saving.files import remove_scratch, write_text

RUN_FILES = (
    "config.yaml",
    "best.ckpt",
    "last.ckpt",
    "results.json",
    "metrics.csv",
    "split.parquet",
    "report.html",
    "study.yaml",
    "summary.json",
    "best.yaml",
    "trials.log",
)
LOCK = ".lock"
JOB_FILE = ".slurm_job"  # holds the `job_mark` of the command that began the run


def job_mark(args: list[str]) -> str | None:
    """Under SLURM, a name that one command of one job keeps through every requeue."""
    command = hashlib.sha256(repr(args).encode()).hexdigest()[:8]
    return f"slurm_{slurm.job()}_{command}" if slurm.job() else None


def folder_for(asked: str | None, mark: str | None = None) -> Path:
    if asked:
        return Path(asked).expanduser()
    if mark and not _is_repeat(Path("runs", mark)):
        return Path("runs", mark)
    return Path("runs", f"{datetime.now():%Y-%m-%d_%H-%M-%S}_{secrets.token_hex(2)}")


def _is_repeat(folder: Path) -> bool:
    """Whether a job that was never requeued has finished this command once already."""
    return (folder / "results.json").exists() and not slurm.was_requeued()


def is_requeued_into(folder: Path, mark: str | None) -> bool:
    """Whether an earlier turn of this very job and command saved a run here."""
    marker = folder / JOB_FILE
    if mark is None or not marker.is_file() or not (folder / "last.ckpt").is_file():
        return False
    return marker.read_text(encoding="utf-8") == mark and not _is_repeat(folder)


def check_free(folder: Path) -> None:
    if folder.is_file():
        raise UserError(f"--run_dir {folder} is a file. Name a folder.")
    taken = [name for name in RUN_FILES if (folder / name).exists()]
    if taken == ["config.yaml"] and (folder / LOCK).exists():
        return  # a run that was killed before its first save; if it is alive, its lock turns us away
    if taken:
        resume = f", or go on with --ckpt_path {shlex.quote(str(folder / 'last.ckpt'))}" if "last.ckpt" in taken else ""
        raise UserError(f"{folder} already holds a run ({taken[0]}). Choose another --run_dir{resume}.")


def write_config(path: Path, settings: dict[str, Any]) -> None:
    write_text(path, yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        lock = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout as error:
        raise UserError(f"Another run is using {folder}. Wait for it, or choose another --run_dir.") from error
    with lock:
        try:
            yield
        finally:
            (folder / LOCK).unlink(missing_ok=True)


@contextmanager
def claimed(folder: Path, settings: dict[str, Any], resumes: bool, mark: str | None) -> Iterator[None]:
    """Holds the folder for one fit. A fit that fails before its first checkpoint leaves nothing behind."""
    existed = folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if not resumes:
            check_free(folder)
        for name in RUN_FILES:
            remove_scratch(folder / name)
        try:
            write_config(folder / "config.yaml", settings)
            if mark:
                write_text(folder / JOB_FILE, mark)
            yield
        except BaseException:
            if not resumes and not (folder / "last.ckpt").exists():
                for name in ("config.yaml", JOB_FILE):
                    (folder / name).unlink(missing_ok=True)
                if not existed:
                    shutil.rmtree(folder)
            raise
