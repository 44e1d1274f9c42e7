"""What predict can be asked, from the command line or from Python."""

from dataclasses import dataclass, fields
from typing import Any

from lit_gnn.errors import UserError
from lit_gnn.schema import Wanted

TABLES = ("ids", "pairs", "sources", "candidates")


@dataclass(frozen=True)
class Question:
    """The options of `predict`. A table is a path or a DataFrame; one of ids may be a list too."""

    wanted: Wanted = "outputs"
    ids: Any = None
    part: str | None = None
    at: Any = None
    pairs: Any = None
    top_k: int | None = None
    threshold: float | None = None
    sources: Any = None
    candidates: Any = None

    def __post_init__(self) -> None:
        if self.part not in (None, "val", "test"):
            raise UserError(f"--part must be val or test, not '{self.part}'.")
        if self.top_k is not None and self.top_k < 1:
            raise UserError(f"--top_k must be at least 1, not {self.top_k}.")
        if self.threshold is not None and not 0 < self.threshold < 1:
            raise UserError(f"--threshold must be between 0 and 1, not {self.threshold}.")
        for name, meaning in (("part", "gives the items of that part"), ("pairs", "scores the pairs that it lists")):
            if name in self.given and (others := [other for other in self.given if other != name]):
                raise UserError(f"--{name} {meaning}. Drop --{others[0]}.")
        if self.ids is not None and self.sources is not None:
            raise UserError("For links, --ids and --sources mean the same. Drop one.")

    @property
    def given(self) -> list[str]:
        """The options that are set."""
        return [one.name for one in fields(self)[1:] if getattr(self, one.name) is not None]
