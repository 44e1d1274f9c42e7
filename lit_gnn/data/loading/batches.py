"""Supervised items, shared between ranks and made into batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_gnn.data.loading.hosted import gathered_ahead
from lit_gnn.schema import Batch


@dataclass
class Examples:
    """`items` numbers them within their stage; `rows` are the task's own items, where they have any."""

    query: Tensor  # [n] or [2, n]
    y: Tensor | None = None
    weight: Tensor | None = None
    rows: Tensor | None = None
    items: Tensor | None = None
    time: Tensor | None = None  # where each sees its own past only
    # Of asked pairs, which have no `rows`: the edge columns that came with them, as features and in their own units.
    edge_x: Tensor | None = None
    amounts: Tensor | None = None

    def __len__(self) -> int:
        return self.query.size(-1)

    def __getitem__(self, index: Tensor | slice) -> "Examples":
        items = torch.arange(len(self)) if self.items is None else self.items
        columns = self.y, self.weight, self.rows, items, self.time, self.edge_x, self.amounts
        rest = (None if values is None else values[index] for values in columns)
        return Examples(self.query[..., index], *rest)

    def shard(self, rank: int, ranks: int) -> tuple["Examples", int]:
        """One rank's share and its size. A rank with no share gets a stand-in that weighs nothing."""
        start, stop = (len(self) * end // ranks for end in (rank, rank + 1))
        if start < stop:
            return self[start:stop], stop - start
        stand_in = self[:1]
        stand_in.weight = None if self.weight is None else self.weight.new_zeros(1)
        return stand_in, 0

    def with_stand_in(self) -> "Examples":
        """These training examples, and one more that weighs nothing."""
        assert self.weight is not None
        longer = self[torch.arange(len(self) + 1).clamp(max=len(self) - 1)]
        longer.weight = torch.cat([self.weight, self.weight.new_zeros(1)])
        return longer

    def chunks(self, size: int) -> list["Examples"]:
        numbered = self[:]
        return [numbered[start : start + size] for start in range(0, len(self), size)]


class Batches:
    """A loader of known length. A DataLoader would add nothing: batches are cut from tensors in hand."""

    def __init__(self, make: Callable[[], Iterator[Batch]], length: int, keep: bool = False) -> None:
        self.make, self.length, self.keep = make, length, keep
        self.kept: list[Batch] | None = None

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        if self.keep and self.kept is None:
            self.kept = list(self._fresh())
        return self._fresh() if self.kept is None else iter(self.kept)

    def _fresh(self) -> Iterator[Batch]:
        batches = gathered_ahead(self.make())
        while True:
            # Views are cached, and a later fit cannot train on tensors made in inference mode.
            with torch.inference_mode(False), torch.no_grad():
                batch = next(batches, None)
            if batch is None:
                return
            yield batch
