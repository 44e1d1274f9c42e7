"""The LightningCLI: configs, a checkpoint and flags in, one complete config out."""

import argparse
import json
import logging
import os
import re
import secrets
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import yaml
from jsonargparse import Namespace, set_parsing_settings
from jsonargparse._deprecated import JsonargparseDeprecationWarning
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from torch.optim import lr_scheduler

from lit_gnn import nn
from lit_gnn.commands import COMMANDS, shipped_configs
from lit_gnn.data import BaseData
from lit_gnn.errors import UserError, suggest
from lit_gnn.saving import trust
from lit_gnn.saving.checkpoints import checkpoint_file, read_checkpoint
from lit_gnn.tasks import Task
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
HEADS_BY_TASK = (
    "Nodes: Linear, MLP, Conv, Blend. Links and edges: Dot, Bilinear, Concat, Product, Structural. "
    "Graphs: Sum, Mean, Max, Pool, DiffPool, Compare. Triples: ComplEx"
)
AddOptions = Callable[[LightningArgumentParser], None]


def find_config(name: str) -> str:
    """A file, or else the shipped config of that name."""
    if Path(name).is_file():
        return name
    shipped, short = shipped_configs(), name.removeprefix("configs/").removesuffix(".yaml")
    if short not in shipped:
        raise UserError(f"There is no file or shipped config '{name}'. {suggest(short, shipped)}")
    return str(shipped[short])


def read_yaml(name: str) -> dict[str, Any]:
    try:
        content = yaml.safe_load(Path(find_config(name)).read_text(encoding="utf-8"))
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise UserError(f"{name} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise UserError(f"{name} must hold options and their values, one a line.")
    return content


def as_flags(options: dict[str, Any]) -> list[str]:
    """Options by their dotted names, as command-line arguments."""
    text = {
        name: value if isinstance(value, str) else json.dumps(value, default=str) for name, value in options.items()
    }
    return [f"--{name.lstrip('-')}={value}" for name, value in text.items()]


def _with_nulls_nested(args: list[str]) -> list[str]:
    """jsonargparse hands a null down to a nested class as the text "None", unless it comes inside a mapping."""
    words: list[str] = []
    for word in args:
        option, _, value = word.partition("=")
        if word == "null" and words and re.fullmatch(r"--[\w.]+", words[-1]):
            option = words.pop()
        elif not (re.fullmatch(r"--[\w.]+", option) and value in ("null", "None")):  # a W&B sweep writes None
            words.append(word)
            continue
        top, *inner = option.split(".")
        if option.startswith(("--model.", "--data.", "--trainer.logger.")):
            nested: Any = None
            for name in reversed(inner):
                nested = {name: nested}
            words.append(f"{top}={json.dumps(nested)}")
        else:
            words.append(f"{option}=null")
    return words


def _resolve_names(args: list[str]) -> Iterator[str]:
    """Shipped configs and schedulers by name, and heads in any letter case."""
    heads = {name.lower(): name for name in nn.__all__ if issubclass(getattr(nn, name), nn.Head)}
    schedulers = {name: f"torch.optim.lr_scheduler.{name}" for name in lr_scheduler.__all__}
    words = iter(_with_nulls_nested(args))
    for word in words:
        flag, joined, value = word.partition("=")
        if flag not in ("--config", "-c", "--model.head", "--model.lr_scheduler"):
            yield word
        elif not (value := value if joined else next(words, "")):
            raise UserError(f"{flag} needs a value.")
        elif flag == "--model.head":
            yield f"{flag}={heads.get(value.lower(), value)}"
        elif flag == "--model.lr_scheduler":  # Lightning has a ReduceLROnPlateau too
            yield f"{flag}={schedulers.get(value, value)}"
        else:
            yield f"--config={value if value.startswith('{') else find_config(value)}"


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise UserError(_shorten(message)) from (ex or ValueError(message))


def options_of(config: Any, prefix: str = "") -> Iterator[str]:
    """The flags that a config has."""
    for name, value in config.items() if isinstance(config, dict) else ():
        path = prefix if name == "init_args" else f"{prefix}{name}."
        if name not in ("init_args", "class_path"):
            yield path[:-1]
        yield from options_of(value, path)


def _shorten(message: str) -> str:
    """jsonargparse reports every branch of every type that it tried. Keep the option and the cause."""
    if re.search(r"required.*\b(model|data)\b|\b(model|data)\b.*is required", message.partition("\n")[0]):
        return "Say what to run, as in --config node/example. `lit-gnn configs` lists the shipped configs."
    # A nested parser's error comes back through here, inside its parent's.
    key = r'Parser key "([\w.]+)":|(?<=- )--([\w.]+):'
    option = ".".join(dict.fromkeys(outer or inner for outer, inner in re.findall(key, message)))
    lines = [line.strip(" -") for line in re.sub(key, "", message).splitlines()]
    skipped = (
        "Errors:",
        "Subtypes:",
        "Given value",
        "Does not validate",
        "Expected a <class 'NoneType'>",
        "Expected a path",
    )
    cause = " ".join(line for line in dict.fromkeys(lines) if line and not line.startswith(skipped))
    cause = re.sub(r"<class '([\w.]+)'>", r"\1", cause).replace("a typing.Literal", "one of ")[:350].rstrip(".")
    if option == "model.head" and (name := re.search(r"path string: (\w+)|Import path '?([\w.]+)", cause)):
        cause = f"'{name[1] or name[2]}' is not a head of this task. {HEADS_BY_TASK}"
    return (f"--{option}: {cause}." if option else f"{cause}.").replace("init_args.", "")


def _as_typed(message: str, args: list[str]) -> str:
    """A nested parser knows only the end of its option's name."""
    if named := re.match(r"(--\w+\.)(?:\w+\.)*(\w+):", message):
        flags = (word.partition("=")[0] for word in args)
        typed = [flag for flag in flags if flag.startswith(named[1]) and flag.endswith(f".{named[2]}")]
        message = f"{typed[0]}:{message[named.end() :]}" if len(typed) == 1 else message
    return message.replace("Expected a list", "Expected a list, such as '[a,b]'")


def _inputs_instead(flag: str, known: list[str]) -> str:
    """Where `flag` names the data of another kind of source, the flags that do so for this one."""
    inputs = [f"data.source.{name}" for name in ("nodes", "edges", "path")]
    return " and ".join(f"--{option}" for option in inputs if option in known) if flag in inputs else ""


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
            parser_kwargs={
                "prog": f"lit-gnn {command}",
                "description": COMMANDS[command],
                "dump_header": None,
            },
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
            return self.parser.parse_args(list(_resolve_names(args)), namespace=config and config.clone())
        except UserError as error:
            raise UserError(f"{_as_typed(str(error), args)}{self._nearest_option(args, config)}") from error

    def _nearest_option(self, args: list[str], config: Namespace | None) -> str:
        words = list(_resolve_names(args))
        try:
            base = self.parser.parse_args([w for w in words if w.startswith("--config=")], namespace=config)
        except UserError:
            return ""
        known = list(options_of(base.as_dict()))
        flags = (word[2:].partition("=")[0].replace("init_args.", "").rstrip("+") for word in args if word[:2] == "--")
        unknown = [flag for flag in flags if flag not in known and not flag.endswith(("class_path", "config"))]
        ending = [option for option in known if unknown and option.endswith((f".{unknown[0]}", f"_{unknown[0]}"))]
        if unknown and (inputs := _inputs_instead(unknown[0], known)):
            return f" This config reads its data from {inputs}."
        if unknown[:1] == ["data.source.time"] and "data.source.schema" in known:
            return " Each table has its own time: `inspect` shows them, and --data.source.schema changes them."
        hint = f"Did you mean '{ending[0]}'?" if ending else suggest(unknown[0], known) if unknown else ""
        return f" {hint}" if hint.startswith("Did") else ""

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
