"""What a checkpoint's config may choose without the user's say. A user's own config files and flags are not limited.

It may choose no code to import, no file to unpickle, no address to fetch and no place to write outside the run's
folder. `--trust` lifts the limit for one module or option.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import PureWindowsPath
from typing import Any

from jsonargparse import ArgumentParser, Namespace, set_parsing_settings
from jsonargparse._common import parsing_settings

from lit_gnn.errors import UserError

EXPORTS = "__all__"
# A class belongs here only if, whatever its arguments, it does none of those four things, or `_is_safe` checks them.
ALLOWED = {
    "lit_gnn.data": EXPORTS,
    "lit_gnn.nn": EXPORTS,
    "lit_gnn.tasks": EXPORTS,
    "pytorch_lightning.callbacks": "EarlyStopping GradientAccumulationScheduler LearningRateMonitor ModelSummary "
    "RichProgressBar Timer TQDMProgressBar",
    "pytorch_lightning.loggers": "CSVLogger TensorBoardLogger WandbLogger",
    "torch.nn.modules": EXPORTS,
    "torch.optim": EXPORTS,
    "torch.optim.lr_scheduler": EXPORTS,
    "torch_geometric.datasets": "FakeDataset FakeHeteroDataset KarateClub",  # the others unpickle files
    "torch_geometric.nn": "EdgeCNN GAT GCN GIN GraphSAGE GraphUNet Linear MLP PNA Sequential",
    "torch_geometric.nn.aggr": EXPORTS,
    "torch_geometric.nn.conv": EXPORTS,
    "torch_geometric.nn.norm": EXPORTS,
    "torch_geometric.transforms": EXPORTS,
}
# Options, by pattern, whose text is imported if it has a dot.
NAMES_CODE = r".*class_path|model\.encoder\.layer|model\.loss|model\.optimizer|data\.transform"
# Options whose text is opened, and so must not be an address.
NAMES_INPUT = r"data\.source\..*|data\.labels|data\.text_model|data\.split\.file"
# Options that need the user's say whenever they are set. data.text_model need not be one: a checkpoint's text model
# is never downloaded, and none of its code is run.
NEVER_SET = (
    r"trainer\.default_root_dir|trainer\.model_registry|trainer\.logger\.dir"
    r"|trainer\.logger\.dict_kwargs\.(?!(group|job_type|notes|tags)$).*"
)


@cache
def _allowed_paths() -> frozenset[str]:
    """Each allowed class under its own module, and under each package above that, which may export it."""
    paths = set()
    for module_name, names in ALLOWED.items():
        module = import_module(module_name)
        for name in module.__all__ if names == EXPORTS else names.split():
            if isinstance(found := getattr(module, name), type):
                packages = found.__module__.split(".")
                paths |= {".".join([*packages[:depth], found.__name__]) for depth in range(1, len(packages) + 1)}
    return frozenset(paths)


def as_plain_data(parser: ArgumentParser, config: Namespace) -> dict[str, Any]:
    return json.loads(parser.dump(config, format="json", skip_unset=False, skip_validation=True))


def texts(config: Any, option: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a plain config, with the dotted name of its option."""
    if isinstance(config, str):
        yield option, config
    elif isinstance(config, dict):
        for name, value in config.items():
            yield from texts(value, option if name == "init_args" else f"{option}.{name}".lstrip("."))
    elif isinstance(config, list | tuple):
        for value in config:
            yield from texts(value, option)


def _is_safe(option: str, text: str) -> bool:
    if re.fullmatch(NEVER_SET, option):
        return False
    if re.fullmatch(NAMES_INPUT, option):
        return not re.search(r"://|::|^md:|^motherduck:|^\\\\", text)
    if option == "trainer.logger.save_dir":
        return text == "."  # stands for the run's folder
    if option.startswith("trainer.logger."):  # a name or a version becomes a folder under the save_dir
        path = PureWindowsPath(text)  # knows both kinds of slash
        return not path.anchor and ".." not in path.parts
    return True


def _code_choice(name: str) -> tuple[str, str]:
    return name.rpartition(".")[0], f"names {name}, and would run its code"


def _choices(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """What the config chooses beyond the limits: the word that --trust takes for it, and the choice."""
    found = list(texts(config))
    # PyG's Sequential compiles its descriptions as Python, so they may hold names and arrows only.
    compiled = tuple(".".join(option.split(".")[:2]) for option, text in found if text.endswith("Sequential"))
    for option, text in found:
        if re.fullmatch(NAMES_CODE, option) and "." in text:
            if text not in _allowed_paths():
                yield _code_choice(text)
        elif not _is_safe(option, text):
            yield option, f"sets --{option} to {text[:200]}, which reaches outside the run's folder"
        if option.startswith(compiled) and not re.fullmatch(r"[\w ,.>-]*", option + text):
            yield "Sequential", "describes its Sequential with more than names and arrows, which would run as code"


def needed(config: dict[str, Any]) -> list[str]:
    """What to trust, so that a checkpoint with this config opens."""
    return sorted({word for word, _ in _choices(config)})


def _refusal(path: str, word: str, choice: str) -> UserError:
    return UserError(f"{path} {choice}. If you trust it, add --trust {word}.")


def check(config: dict[str, Any], trusted: Sequence[str], path: str) -> None:
    """For a config that was parsed inside `only_trusted_imports`, before any of its classes is made."""
    for word, choice in _choices(config):
        if not any(f"{word}.".startswith(f"{name}.") for name in trusted):
            raise _refusal(path, word, choice)


@contextmanager
def only_trusted_imports(trusted: Sequence[str], path: str) -> Iterator[None]:
    """Parsing inside this block imports the allowed classes and the trusted modules only."""
    before = dict(parsing_settings)  # jsonargparse has no public way to lift a denial
    modules = [name for name in trusted if all(part.isidentifier() for part in name.split("."))]
    try:
        set_parsing_settings(import_path_denylist=["*"], import_path_allowlist=[*_allowed_paths(), *modules])
        yield
    except (UserError, ValueError) as error:
        denied = re.search(r"Importing '([\w.]+)' is not allowed", f"{error} {error.__cause__}")
        if denied is None:
            raise UserError(f"{path} holds a config that this lit-gnn cannot read: {error}") from error
        raise _refusal(path, *_code_choice(denied[1])) from error
    finally:
        parsing_settings.update(before)
