"""What evaluate and tune share: many runs of one program, in one process, on data that is read once."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from lit_gnn.data import Source
from lit_gnn.errors import Stopped, UserError
from lit_gnn.saving import trust
from lit_gnn.saving.checkpoints import read_checkpoint
from lit_gnn.workflows.flags import as_flags, read_yaml
from lit_gnn.workflows.folder import check_free, folder_for, job_mark, write_config
from lit_gnn.workflows.program import Program
from lit_gnn.workflows.run import Run, is_wandb
from lit_gnn.workflows.trainer import listed


class Series:
    def __init__(self, program: Program, args: list[str]) -> None:
        self.program, self.folder = program, folder_for(program.config.run_dir, job_mark([program.command, *args]))
        self._source: tuple[Any, Source] | None = None
        self._file = self.folder / "study.yaml"
        if program.draws_seed and self._file.is_file():
            program.config.seed_everything = read_yaml(str(self._file))["config"]["seed_everything"]

    def config(self, changes: dict[str, Any]) -> Namespace:
        config = self.program.config
        return self.program.with_flags(as_flags(changes), config) if changes else config.clone()

    def _named(self, config: Namespace, name: str) -> Namespace:
        """The config with a W&B run of its own, in the study's group."""
        config = config.clone()
        for logger in filter(is_wandb, listed(config.trainer.logger)):
            options = logger.init_args
            options.name = name
            if options.id or options.version:
                options.id, options.version = f"{options.version or options.id}-{name}", None
            logger.dict_kwargs = {"group": self.folder.resolve().name} | dict(logger.get("dict_kwargs") or {})
        return config

    def run(self, config: Namespace, name: str, keeps_files: bool, resume: Path | None = None) -> Run:
        folder = self.folder / name if keeps_files else None
        checkpoint = None if resume is None else read_checkpoint(resume)
        run = Run(self.program, self._named(config, name), folder, checkpoint, logs=folder or self.folder)
        if run.trainer.world_size > 1:
            raise UserError(
                f"{self.program.command} runs on one device. Drop --trainer.devices; to use several, start one "
                "tune for each with the same --run_dir."
            )
        settings = run.settings["data"]["init_args"]["source"]
        if self._source is None or self._source[0] != settings:
            self._source = settings, run.problem.source
        run.problem.share_source(self._source[1])
        return run

    def difference(self, file: Path, stored: Any, config: Namespace) -> str | None:
        """Words for how a config that `file` holds would give other runs than `config`. Loggers do not count."""
        ours = self.program.plain(config)
        apart = ["trainer.logger", "data.loader"] if config.data.init_args.loader == "auto" else ["trainer.logger"]
        if not isinstance(stored, dict) or stored.keys() != ours.keys() or not isinstance(stored["trainer"], dict):
            return f"{file} is no run's config"
        if _first_difference(stored, ours, apart) is None:
            return None
        try:  # parsing gives the options of later versions their usual values
            stored = stored | {"trainer": stored["trainer"] | {"logger": False}}
            parsed = self.program.parse_stored(stored, trust.needed(ours), str(file))
        except UserError:
            return f"{file} names other classes"
        return _first_difference(self.program.plain(parsed), ours, apart)

    def claim(self, run: Run, run_names: list[str], **more: Any) -> None:
        """Begins the study, or checks that the one in its folder has the same settings and inputs."""
        files: list[Path] = [file for file in run.problem.source.files() if file.is_file()]
        marks = {str(file.resolve()): [file.stat().st_size, file.stat().st_mtime_ns] for file in files}
        identity = {"inputs": marks} | more
        if not self._file.exists():
            for folder in (self.folder, *(self.folder / name for name in run_names)):
                check_free(folder)
            write_config(self._file, {"config": self.program.plain(self.program.config)} | identity)
            return
        stored = read_yaml(str(self._file))
        difference = self.difference(self._file, stored.pop("config", None), self.program.config)
        if changed := [name for name in identity if stored.get(name) != identity[name]]:
            difference = difference or f"a change in its {changed[0]}"
        if difference:
            raise UserError(
                f"{self.folder} holds a study with other settings or inputs: {difference}. Choose another --run_dir."
            )

    @contextmanager
    def saying_how_to_go_on(self) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            way_on = f"To go on, give the same command with --run_dir {shlex.quote(str(self.folder))}"
            raise Stopped(f"Stopped. {way_on}", stop.signal_number) from None


def _first_difference(theirs: Any, ours: Any, apart: list[str], option: str = "") -> str | None:
    if option in apart or theirs == ours:
        return None
    if not (isinstance(theirs, dict) and isinstance(ours, dict)):
        return f"--{option} is {json.dumps(theirs, default=str)[:100]} there"
    for name in {**ours, **theirs}:
        inner = option if name in ("init_args", "class_path") else f"{option}.{name}".lstrip(".")
        if found := _first_difference(theirs.get(name), ours.get(name), apart, inner):
            return found
    return None
