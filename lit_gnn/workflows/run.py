"""One config made into a DataModule, a LightningModule and a Trainer."""

import atexit
import shlex
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from jsonargparse import ArgumentError, Namespace
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from lit_gnn import gpu
from lit_gnn.callbacks.checkpoint import RunCheckpoint
from lit_gnn.data import BaseData
from lit_gnn.data.problems.base import Problem
from lit_gnn.errors import DiskFull, Stopped, UserError
from lit_gnn.process import signals
from lit_gnn.process.waiting import waiting
from lit_gnn.saving import cache, trust
from lit_gnn.tasks import Task
from lit_gnn.workflows.program import Program
from lit_gnn.workflows.trainer import leaves_device_open, listed, make_trainer

STAYS_ON_CPU = "Device: the CPU, as this job is too small to gain from a GPU. To use one: --trainer.accelerator gpu"


def is_wandb(logger: Any) -> bool:
    return isinstance(logger, Namespace) and "Wandb" in logger.class_path


def _is_lightnings_refusal(error: Exception) -> bool:
    """Whether Lightning itself raised this, as it does for options that do not fit the data or each other."""
    *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
    return frame.f_globals["__name__"].startswith("pytorch_lightning.")


def _failed_constructor(error: BaseException) -> str:
    """The start of a message, if the error arose while a user's own module or one of PyG's was being made."""
    for frame, _line in traceback.walk_tb(error.__traceback__):
        made = frame.f_locals.get("self") if frame.f_code.co_name == "__init__" else None
        if isinstance(made, torch.nn.Module) and not type(made).__module__.startswith("lit_gnn."):
            name = type(made).__name__
            if frame.f_locals.get("in_channels", 0) is None:
                return f"{name} has no in_channels. Set its sizes or, for one layer, use --model.encoder.layer. Cause: "
            return f"{name} cannot be built: "
    return ""


def _leave_ranks() -> None:
    """gloo's threads abort the process if they outlive the interpreter, and Lightning closes only NCCL's."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


class Run:
    def __init__(
        self,
        program: Program,
        config: Namespace | None = None,
        folder: Path | None = None,
        checkpoint: dict[str, Any] | None = None,
        logs: Path | None = None,
        job_mark: str | None = None,
    ) -> None:
        """With no `folder`, the run writes no files of its own. Loggers write in `logs`, or else in `folder`."""
        config = (program.config if config is None else config).clone()
        self.checkpoint, self.folder, self.patience = checkpoint or program.checkpoint, folder, config.patience
        self.job_mark = job_mark
        self.settings = program.plain(config)
        self._logs = logs or folder
        self._place_loggers(config)
        with self._blaming_the_config():
            pl.seed_everything(config.seed_everything, verbose=False)
            made = program.parser.instantiate(config)
            self.model: Task = made.model
            self.data: BaseData = made.data
            self.saver = RunCheckpoint(folder)
            self._trainer_options = dict(made.trainer)
            self.trainer = self._make_trainer()
        self.device_notes: list[str] = []
        self.model.config = self.settings
        self.data.trains = program.command not in ("validate", "test", "predict", "explain")
        if self.checkpoint is not None:
            self.data.load_state_dict(self.checkpoint["lit_gnn"]["data"])

    @property
    def problem(self) -> Problem:
        return self.data.problem

    def _make_trainer(self, **changes: Any) -> pl.Trainer:
        return make_trainer(self._trainer_options | changes, self.saver, self.settings["average"], self._logs)

    def _keep_small_job_on_cpu(self) -> None:
        if self.trainer.strategy.root_device.type == "cpu" or not leaves_device_open(self._trainer_options):
            return
        if self.data.is_small(self.model.needs):
            self.trainer, self.device_notes = self._make_trainer(accelerator="cpu"), [STAYS_ON_CPU]

    def _place_loggers(self, config: Namespace) -> None:
        """A logger with no save_dir of its own writes in the run's folder. A resumed run keeps its W&B run."""
        saved = (self.checkpoint or {}).get("callbacks", {}).get("RunCheckpoint", {})
        for logger in listed(config.trainer.logger):
            if not isinstance(logger, Namespace):
                continue
            options = logger.init_args
            if self._logs is not None and options.get("save_dir") == "." and not options.get("dir"):
                options.save_dir = str(self._logs.absolute())  # W&B's service keeps the folder that it started in
            if is_wandb(logger) and self.folder is not None and not (options.id or options.version):
                options.id = saved.get("wandb_id")

    @staticmethod
    @contextmanager
    def _blaming_the_config() -> Iterator[None]:
        try:
            yield
        except (MisconfigurationException, RuntimeError, ValueError, TypeError, ImportError, ArgumentError) as error:
            cause: BaseException = error
            while cause.__cause__ is not None and not isinstance(cause, UserError):
                cause = cause.__cause__
            raise UserError(_failed_constructor(cause) + " ".join(str(cause).split())) from error

    def _join_ranks(self) -> None:
        """Starts the other processes and connects to them, which Lightning would do only as a loop begins."""
        strategy = self.trainer.strategy
        assert strategy.launcher is not None
        with self._blaming_other_ranks():
            strategy.launcher.launch(strategy.setup_environment, trainer=self.trainer)
            seed = self.settings["seed_everything"]
            if not strategy.reduce_boolean_decision(strategy.broadcast(seed) == seed):
                raise UserError("The ranks drew different seeds. Give --seed_everything a number.")
        self.data.trainer = self.trainer
        atexit.register(_leave_ranks)

    def wait_for_ranks(self) -> None:
        with self._blaming_other_ranks():
            self.trainer.strategy.barrier()

    def prepare(self, with_trees: bool = True) -> "Run":
        """Reads the data, builds the model and loads the checkpoint's weights: all that bad input can stop."""
        if self.checkpoint is not None and not self.model.is_built:
            self.model.restore(self.checkpoint)
        device = self.trainer.strategy.root_device
        if gpu.is_fast(device) and cache.is_large(self.problem.source.files()):
            self.problem.move_to(device)  # the edges are then sorted there, and no view is made on the host first
        with waiting("Reading and preparing"):
            self.model.build(self.data, with_trees)
        self._keep_small_job_on_cpu()
        if self.trainer.world_size > 1:
            self._join_ranks()
        self.data.serve(self.model.needs, self.trainer.strategy.root_device)
        self.settings["data"]["init_args"]["loader"] = self.data.loader
        return self

    def try_out(self) -> "Run":
        """As `prepare`, for a run that will not train. Fitting its trees would be most of its training."""
        return self.prepare(with_trees=False)

    def say(self, *lines: str) -> None:
        if self.trainer.is_global_zero and lines:
            print(*lines, sep="\n", flush=True)

    def call(self, name: str, **options: Any) -> None:
        """Runs one of the Trainer's loops."""
        # Given no checkpoint under SLURM, Lightning would load any hpc_ckpt_N.ckpt that lies in its root folder.
        self.trainer.ckpt_path = None
        self.trainer._checkpoint_connector._user_managed = not options.get("ckpt_path")
        try:
            with signals.listening(), self._blaming_other_ranks():
                getattr(self.trainer, name)(self.model, datamodule=self.data, **options)
        except torch.OutOfMemoryError as error:
            raise UserError(
                "The device ran out of memory. Use --data.loader sampled, or a smaller --data.batch_size."
            ) from error
        except (MisconfigurationException, RuntimeError, ValueError) as error:
            if not _is_lightnings_refusal(error):
                raise
            raise UserError(" ".join(str(error).split())) from error
        finally:
            self.model.end_capture()

    @contextmanager
    def _blaming_other_ranks(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            is_connection = isinstance(error, torch.distributed.DistError) or "gloo" in str(error)
            if self.trainer.world_size == 1 or not is_connection:
                raise
            raise UserError(
                f"Another rank of this run has died or cannot be reached. {self._way_on()}".strip()
            ) from error

    def _way_on(self) -> str:
        if self.folder is None or not (self.folder / "last.ckpt").exists():
            return ""
        words = ["lit-gnn", "fit", "--ckpt_path", str(self.folder / "last.ckpt")]
        words += [f"--trust={word}" for word in trust.needed(self.settings)]
        return f"To go on: {shlex.join(words)}"

    @contextmanager
    def saying_how_to_go_on(self) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            epochs = self.saver.saved_epochs
            when = f"after {epochs} epochs" if epochs else "before the first save"
            message = f"Stopped {when}. {self._way_on()}".strip() if self.trainer.is_global_zero else ""
            raise Stopped(message, stop.signal_number) from None
        except DiskFull as error:
            raise DiskFull(f"{error} {self._way_on()}".strip()) from error

    def score(self, stage: str) -> dict[str, float]:
        with waiting("Scoring"):
            self.call("validate" if stage == "val" else "test", verbose=False)
        return self.model.scores[stage]
