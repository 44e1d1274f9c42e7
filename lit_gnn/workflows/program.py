"""The LightningCLI: configs, a checkpoint and flags in, one complete config out."""

import argparse
import logging
import os
import secrets
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jsonargparse import Namespace, set_parsing_settings
from jsonargparse._deprecated import JsonargparseDeprecationWarning
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI

from lit_gnn.commands import COMMANDS
from lit_gnn.data import BaseData
from lit_gnn.errors import UserError
from lit_gnn.saving import trust
from lit_gnn.saving.checkpoints import checkpoint_file, read_checkpoint
from lit_gnn.tasks import Task
from lit_gnn.workflows.flag_errors import Parser, as_typed, hint
from lit_gnn.workflows.flags import resolve_names
from lit_gnn.workflows.isolation import LOG_LEVELS

TRAINER_DEFAULTS = {
    "devices": 1,
    "max_epochs": 100,
    "logger": False,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "use_distributed_sampler": False,
    "inference_mode": False,
}
# What describes a run, as against what one command does with it.
RUN_KEYS = ("seed_everything", "model", "data", "trainer", "patience", "average", "report")
PATH_KEYS = [
    *(f"data.init_args.source.init_args.{table}" for table in ("nodes", "edges", "graphs", "target_nodes")),
    *(f"data.init_args.source.init_args.{file}" for file in ("path", "schema")),
    "data.init_args.labels",
    "data.init_args.split.file",
    "model.init_args.pretrained",
]
NOISE = [
    "GPU available but not used",
    "The number of training batches",
    ".*treespec, LeafSpec",
    ".*lr_scheduler.step",
    "Found .* module.s. in eval mode",
    "Using `DistributedSampler`",
    ".*sync_dist=True",
    "You're resuming from a checkpoint",
    "Be aware that when using `ckpt_path`",
]
UNFINISHED = (
    "{} holds one epoch's weights as trained, with no temperature, threshold or blend. The finished model is best.ckpt."
)
AddOptions = Callable[[LightningArgumentParser], None]


def _random_seed() -> int:
    # Lightning starts the further ranks of a machine with these two, so that all share the first one's seed.
    inherited = os.environ.get("PL_GLOBAL_SEED") if "LOCAL_RANK" in os.environ else None
    return secrets.randbelow(2**31) if inherited is None else int(inherited)


def quieten() -> None:
    """Keeps back what Lightning says that does not concern the user."""
    for name, level in LOG_LEVELS.items():
        logging.getLogger(name).setLevel(level)
    for message in NOISE:
        warnings.filterwarnings("ignore", message)


class Program(LightningCLI):
    """Parses one command's arguments. A checkpoint's config comes first, so flags beside it win."""

    def __init__(self, command: str, args: list[str], add_options: AddOptions | None = None) -> None:
        self.command, self.add_options = command, add_options
        self.checkpoint: dict[str, Any] | None = None
        self.draws_seed = False
        quieten()
        # It announces changes of its version 5, which this package does not use.
        warnings.filterwarnings("ignore", category=JsonargparseDeprecationWarning)
        set_parsing_settings(instantiate_subclass_spec_in_any=False)
        super().__init__(
            Task,
            BaseData,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            trainer_defaults=TRAINER_DEFAULTS,
            seed_everything_default=0,
            parser_class=Parser,
            parser_kwargs={"prog": f"lit-gnn {command}", "description": COMMANDS[command], "dump_header": None},
            args=args,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument(
            "--patience", type=int | None, help="Stop after this many validations without a better score."
        )
        parser.add_argument("--average", type=float | None, help="Keep a moving average of weights, with this decay.")
        parser.add_argument("--report", type=bool, default=True, help="Fit baselines and write report.html after fit.")
        if self.command not in ("evaluate", "tune", "inspect"):
            parser.add_argument(
                "--ckpt_path", type=str | None, help="A run's folder or checkpoint; for fit, last.ckpt."
            )
            parser.add_argument(
                "--trust", action="append", help="A module or an option that the checkpoint may choose."
            )
        if self.command in ("fit", "evaluate", "tune"):
            parser.add_argument(
                "--run_dir", type=str | None, help="The run's folder. Unless set, a new one under runs/."
            )
        if self.add_options:
            self.add_options(parser)

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        early.add_argument("--ckpt_path", nargs="?")
        early.add_argument("--trust", action="append", nargs="?", default=[])
        known = early.parse_known_args(args)[0]
        needs_one = self.command in ("validate", "test", "predict", "explain")
        if needs_one and not known.ckpt_path and not any(a.endswith(("-h", "help", "print_config")) for a in args):
            raise UserError(f"{self.command} needs a checkpoint: --ckpt_path RUN/best.ckpt.")
        if path := known.ckpt_path:
            path = checkpoint_file(path, "last.ckpt" if self.command == "fit" else "best.ckpt")
            args = [*args, f"--ckpt_path={path}"]
        if args and args[0].startswith(("--data.source.help", "--model.encoder.help")):  # these need a class above them
            args = ["--config=node/example", *args]
        start = self._checkpoint_config(path, known.trust) if path else None
        self.config = self.with_flags(args, start)
        if start is None and self.config.get("ckpt_path"):
            raise UserError("Give ckpt_path as a flag, not in a config file.")
        if self.config.seed_everything is False:
            raise UserError("--seed_everything must be a number, or true for a random one.")
        if self.config.seed_everything is True:
            self.draws_seed = True
            self.config.seed_everything = _random_seed() if start is None else start.seed_everything
        if start is not None:
            self._check_kept(start)

    def _set_seed(self) -> None:
        """Each run seeds itself. Parsing leaves the process's generators alone."""

    def go_on_from(self, path: Path) -> None:
        """As if --ckpt_path had been given, where the arguments are all those that began the run."""
        start = self._checkpoint_config(str(path), trust.needed(self.plain(self.config)))
        self.config.ckpt_path = str(path)
        if self.draws_seed:
            self.config.seed_everything = start.seed_everything
        self._check_kept(start)

    def stored_inputs(self) -> list[Path]:
        """The files that the checkpoint's run read, whatever flags now stand in their place."""
        config = self.checkpoint["lit_gnn"]["config"] if self.checkpoint else {}
        named = [Path(text) for _, text in trust.texts([config.get("data"), config.get("model")])]
        folders = [path for path in named if path.is_absolute() and os.path.isdir(path)]
        return [*filter(os.path.isfile, named), *(file for folder in folders for file in folder.iterdir())]

    def _check_kept(self, start: Namespace) -> None:
        if self.config.data.init_args.split != start.data.init_args.split:
            raise UserError(
                "A checkpoint keeps its split: another would score items that it trained on. Drop --data.split."
            )
        if self.config.model.init_args.get("objective") != start.model.init_args.get("objective"):
            raise UserError("A checkpoint keeps its objective. Drop --model.objective.")
        if self.command == "fit":
            before, after = self.plain(start), self.plain(self.config)
            if changed := [key for key in ("model", "seed_everything", "average") if before[key] != after[key]]:
                raise UserError(
                    f"A run goes on with the --{changed[0]} settings that it began with. Drop them, or start a new "
                    "run from its weights with --model.pretrained."
                )

    def with_flags(self, args: list[str], config: Namespace | None) -> Namespace:
        try:
            return self.parser.parse_args(list(resolve_names(args)), namespace=config and config.clone())
        except UserError as error:
            raise UserError(as_typed(str(error), args) + hint(self.parser, args, config)) from error

    def _checkpoint_config(self, path: str, trusted: list[str]) -> Namespace:
        self.checkpoint = read_checkpoint(path)
        config = self.checkpoint["lit_gnn"].get("config")
        if not isinstance(config, dict):
            raise UserError(
                f"{path} came from a plain Trainer, so it has no config. Pass it to that Trainer as ckpt_path."
            )
        config = {key: config[key] for key in RUN_KEYS if key in config}
        if self.command != "fit":  # the devices and loggers of training are not this machine's business
            config["trainer"] = {"precision": config.get("trainer", {}).get("precision")}
            if "loops" in self.checkpoint:
                print(UNFINISHED.format(path), file=sys.stderr)
        return self.parse_stored(config, list(filter(None, trusted)), path)

    def parse_stored(self, config: dict[str, Any], trusted: list[str], path: str) -> Namespace:
        """A config that was found in the file at `path`, and which the user did not write."""
        with trust.only_trusted_imports(trusted, path):
            parsed = self.parser.parse_object(config)
            dumped = self._dump(parsed)
        trust.check(dumped, trusted, path)
        return parsed

    def instantiate_classes(self) -> None:
        """A workflow makes as many runs as it needs."""

    def plain(self, config: Namespace) -> dict[str, Any]:
        """The run's settings as plain data, with paths that hold from any folder."""
        config = config.clone()
        text_model = "data.init_args.text_model"  # a folder, or else a name on the hub
        is_folder = config.get(text_model) and Path(config[text_model]).expanduser().is_dir()
        for key in [*PATH_KEYS, text_model] if is_folder else PATH_KEYS:
            if isinstance(config.get(key), str):
                config[key] = str(Path(config[key]).expanduser().absolute())
        return self._dump(config)

    def _dump(self, config: Namespace) -> dict[str, Any]:
        dumped = trust.as_plain_data(self.parser, config)
        return {key: dumped[key] for key in RUN_KEYS}
