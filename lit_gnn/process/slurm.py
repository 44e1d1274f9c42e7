"""Under SLURM: which job this is, and putting it back in the queue."""

import os
import signal
import subprocess

from lit_gnn.errors import UserError


def job() -> str | None:
    """The id of the batch job, which a requeue keeps. Lightning takes these two names for an interactive one."""
    interactive = os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
    return None if interactive else os.environ.get("SLURM_JOB_ID")


def was_requeued() -> bool:
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0"


def requeue_on(number: int | None) -> None:
    """If this is the signal that `sbatch --signal=USR1@90` sends, the job's first task asks for another turn."""
    if (name := job()) is None or number != signal.SIGUSR1 or os.environ.get("SLURM_PROCID", "0") != "0":
        return
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        name = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    if subprocess.run(["scontrol", "requeue", name], check=False).returncode:
        raise UserError(f"`scontrol requeue {name}` failed, so this job will not go on by itself.")
