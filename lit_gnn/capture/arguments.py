"""A step's arguments as a flat list, so that two steps' can be compared, and one's copied into another's."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, cast

from torch import Tensor


def _arguments(record: Any) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record) if field.init}


def _cached_tensors(record: Any) -> dict[str, Tensor]:
    """A sampler may have filled these in, as with degrees that its block does not show. Other caches are rebuilt."""
    return {name: value for name, value in sorted(vars(record).items()) if isinstance(value, Tensor)}


def _children(value: Any) -> dict[Any, Any]:
    if is_dataclass(value):
        return _arguments(value) | _cached_tensors(value)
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
                elif is_dataclass(value):
                    copies[id(value)] = replace(
                        cast(Any, value), **{name: children[name] for name in _arguments(value)}
                    )
                    vars(copies[id(value)]).update(children)
                else:
                    return value
            return copies[id(value)]

        return Arguments(copy(self.values))
