"""The parser's errors as one line that names the flag, the cause and the nearest option."""

import re
from typing import NoReturn

from jsonargparse import Namespace
from pytorch_lightning.cli import LightningArgumentParser

from lit_gnn.errors import UserError, suggest
from lit_gnn.workflows.flags import options_of, resolve_names

HEADS_BY_TASK = (
    "Nodes: Linear, MLP, Conv, Blend. Links and edges: Dot, Bilinear, Concat, Product, Structural. "
    "Graphs: Sum, Mean, Max, Pool, DiffPool, Compare. Triples: ComplEx"
)
INPUTS = ("data.source.nodes", "data.source.edges", "data.source.path")


class Parser(LightningArgumentParser):
    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        raise UserError(_shorten(message)) from (ex or ValueError(message))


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


def as_typed(message: str, args: list[str]) -> str:
    """A nested parser knows only the end of its option's name."""
    if named := re.match(r"(--\w+\.)(?:\w+\.)*(\w+):", message):
        flags = (word.partition("=")[0] for word in args)
        typed = [flag for flag in flags if flag.startswith(named[1]) and flag.endswith(f".{named[2]}")]
        message = f"{typed[0]}:{message[named.end() :]}" if len(typed) == 1 else message
    return message.replace("Expected a list", "Expected a list, such as '[a,b]'")


def hint(parser: LightningArgumentParser, args: list[str], config: Namespace | None) -> str:
    """A sentence to append, if the first flag that the config lacks is like one that it has."""
    configs = [word for word in resolve_names(args) if word.startswith("--config=")]
    try:
        known = list(options_of(parser.parse_args(configs, namespace=config).as_dict()))
    except UserError:
        return ""
    flags = (word[2:].partition("=")[0].replace("init_args.", "").rstrip("+") for word in args if word[:2] == "--")
    unknown = next((flag for flag in flags if flag not in known and not flag.endswith(("class_path", "config"))), None)
    if unknown is None:
        return ""
    if unknown in INPUTS and (inputs := [f"--{option}" for option in INPUTS if option in known]):
        return f" This config reads its data from {' and '.join(inputs)}."
    if unknown == "data.source.time" and "data.source.schema" in known:
        return " Each table has its own time: `inspect` shows them, and --data.source.schema changes them."
    if ending := [option for option in known if option.endswith((f".{unknown}", f"_{unknown}"))]:
        return f" Did you mean '{ending[0]}'?"
    nearest = suggest(unknown, known)
    return f" {nearest}" if nearest.startswith("Did") else ""
