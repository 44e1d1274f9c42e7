"""Configs by name, and flags in the form that the parser takes."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from torch.optim import lr_scheduler

from lit_gnn import nn
from lit_gnn.commands import shipped_configs
from lit_gnn.errors import UserError, suggest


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


def resolve_names(args: list[str]) -> Iterator[str]:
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


def options_of(config: Any, prefix: str = "") -> Iterator[str]:
    """The flags that a config has."""
    for name, value in config.items() if isinstance(config, dict) else ():
        path = prefix if name == "init_args" else f"{prefix}{name}."
        if name not in ("init_args", "class_path"):
            yield path[:-1]
        yield from options_of(value, path)
