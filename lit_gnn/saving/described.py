"""Objects that remember the arguments they were made with, so that a checkpoint can make them again."""

import inspect
from typing import Any, Self

UNSAVED = "unsaved object"  # the key that stands for a value that plain data cannot hold


class Described:
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        made = super().__new__(cls)
        vars(made)["_arguments"] = args, kwargs
        return made

    def init_args(self) -> dict[str, Any]:
        """The arguments by name, as a config has them."""
        args, kwargs = self._arguments
        named = dict(zip(_positional_names(type(self)), args, strict=False)) | kwargs
        return {name: _as_plain_data(value) for name, value in named.items()}


def _positional_names(cls: type) -> list[str]:
    """A constructor's own, and then its base's if it passes `*args` on."""
    names = []
    for base in (base for base in cls.__mro__ if "__init__" in vars(base)):
        signature = inspect.getfullargspec(vars(base)["__init__"])
        names += signature.args[1:]
        if signature.varargs is None:
            break
    return names


def _as_plain_data(value: Any) -> Any:
    cls = type(value)
    if value is None or cls in (bool, int, float, str):
        return value
    if isinstance(value, list | tuple):
        return [_as_plain_data(part) for part in value]
    if isinstance(value, dict):
        return {name: _as_plain_data(part) for name, part in value.items()}
    if isinstance(value, Described) and cls.__qualname__.isidentifier():
        return {"class_path": f"{cls.__module__}.{cls.__qualname__}", "init_args": value.init_args()}
    return {UNSAVED: cls.__name__}
