"""A step's arguments as a flat list, so that two steps' can be compared, and one's copied into another's."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

from torch import Tensor


def _children(value: Any) -> dict[Any, Any]:
    """What a block derives and caches is not among them: a captured step derives it again."""
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.init}
    if isinstance(value, dict):
        return value
    return dict(enumerate(value)) if isinstance(value, list | tuple) else {}


def _has_identity(value: Any) -> bool:
    return isinstance(value, Tensor) or is_dataclass(value)


class Arguments:
    """`parts` are the tensors and dataclasses within. Arguments of one `layout` have them in the same places."""

    def __init__(self, values: tuple) -> None:
        self.values = values
        self.parts: list[Any] = []
        self._places: dict[int, int] = {}
        self.layout = self._visit(values)

    def _visit(self, value: Any) -> Any:
        if id(value) in self._places:  # layers ask `x is block.constant`, so sharing is part of the layout
            return "as", self._places[id(value)]
        if _has_identity(value):
            self._places[id(value)] = len(self.parts)
            self.parts.append(value)
        if isinstance(value, Tensor):
            return value.shape, value.dtype, value.device
        if is_dataclass(value) or isinstance(value, list | tuple | dict):
            return type(value), *((name, self._visit(child)) for name, child in _children(value).items())
        return value if isinstance(value, int | float | str | None) else id(value)

    def copy_unshared(self, other: "Arguments") -> "Arguments":
        """A copy with memory of its own for all but the parts that `other` holds too, such as the whole graph."""
        shared = {id(ours) for ours, theirs in zip(self.parts, other.parts, strict=True) if ours is theirs}
        copies: dict[int, Any] = {}

        def copy(value: Any) -> Any:
            if id(value) in shared:
                return value
            if id(value) not in copies:
                children = {name: copy(child) for name, child in _children(value).items()}
                if isinstance(value, Tensor):
                    copies[id(value)] = value.clone()
                elif isinstance(value, list | tuple):
                    copies[id(value)] = type(value)(children.values())
                elif isinstance(value, dict):
                    copies[id(value)] = children
                else:
                    copies[id(value)] = replace(value, **children) if children else value
            return copies[id(value)]

        return Arguments(copy(self.values))
