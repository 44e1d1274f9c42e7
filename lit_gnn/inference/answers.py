"""An answer: the batches to run, and how their results become rows of a table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.loading.batches import Batches

Found = dict[str, Tensor]  # what a task's predict_step returns


@dataclass
class Answer:
    batches: Batches
    columns: Callable[[Found], dict[str, Any]]  # its `items` count the answer's rows from 0
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._done = 0
        self._waiting: list[Found] = []

    def rows(self, found: list[Found]) -> pa.Table:
        """The next rows, from the results of one step on each rank."""
        joined = {name: torch.cat([part[name].cpu() for part in self._waiting + found]) for name in found[0]}
        if "items" not in joined:
            count = len(next(iter(joined.values())))
            joined["items"] = self._done + torch.arange(count)
        # Items whose own label is an input arrive early, and wait here for those before them.
        items, order = joined["items"].sort()
        ready = int((items == self._done + torch.arange(len(items))).sum())
        self._done += ready
        self._waiting = [{name: joined[name][order[ready:]] for name in found[0]}]
        return pa.table(self.columns({name: values[order[:ready]] for name, values in joined.items()}))
