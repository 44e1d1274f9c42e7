"""Whether a problem's prepared data is cached, and under which name."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lit_gnn.saving import cache

if TYPE_CHECKING:
    from lit_gnn.data.problems.definition import Definition


def _holds_frame(option: Any) -> bool:
    tables = option.values() if isinstance(option, Mapping) else [option]
    return any(hasattr(table, "iloc") for table in tables)


def key_of(problem: "Definition") -> str | None:
    """None for small data, and where the result depends on more than the files and the settings."""
    source, files = problem.source, problem.source.files()
    # A DataFrame may change unseen.
    in_memory = source.holds_other_graph or any(map(_holds_frame, [*vars(source).values(), *vars(problem).values()]))
    if in_memory or problem.request.pretrained or problem.split.file or not cache.is_large(files):
        return None
    resolved = {str(file): str(file.resolve()) for file in files}  # so that any spelling of a path gives one key
    options = {
        name: resolved.get(str(Path(str(value)).expanduser()), value) for name, value in source.options().items()
    }
    return cache.key(files, [type(source), options, *problem.settings()])
