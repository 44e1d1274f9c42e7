"""Messages are written for the command line. This says them again in the Python API's terms."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from lit_gnn.errors import UserError

# Flags that are arguments of their own in Python, as is any flag that has no place in a config.
ARGUMENTS = {
    "data.target": "target",
    "data.labels": "labels",
    "data.transform": "transform",
    **{f"data.source.{name}": name for name in ("nodes", "edges", "graphs", "target_nodes", "path")},
    "data.source.dataset": "data",
    "ckpt_path": "path",
}
RUN_OPTIONS = ("average", "patience", "report", "seed_everything", "model", "data", "trainer")
VALUE = r"true|false|null|random|sampled|[A-Z]+|'[^']*'|\d[\d.]*(?<!\.)"  # what cannot be the sentence's next word
FLAG = re.compile(rf"(?<![\w-])--(?P<name>[a-z_]+(?:\.\w+)*)(?: (?P<value>{VALUE})(?!\w))?")
VALUES = {"true": "True", "false": "False", "null": "None", "random": '"random"', "sampled": '"sampled"'}


def _in_python(flag: re.Match[str]) -> str:
    name, value = flag["name"], VALUES.get(flag["value"], flag["value"])
    if name in ARGUMENTS or name.partition(".")[0] not in RUN_OPTIONS:
        return f"{ARGUMENTS.get(name, name)}={value or ''}"
    return f'options["{name}"]' + (f" = {value}" if value else "")


def for_python(message: str) -> str:
    """A whole command that the message offers stays one."""
    text, command, rest = message.partition(": lit-gnn ")
    text = re.sub(r"--trust[ =]([\w.]*\w)", r'trust=["\1"]', text)
    text = re.sub(r"--config ([\w/]+)", r'the config "\1"', text)
    return FLAG.sub(_in_python, text) + command + rest


@contextmanager
def python_errors() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        error.args = (for_python(str(error)), *error.args[1:])
        raise
