"""Features that do not fit the GPU stay on the host, and their rows are gathered a batch ahead."""

from collections.abc import Iterator

import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.schema import Batch
from lit_gnn.sparse import Features, Hosted, parts_of

MAX_SHARE = 0.5  # of the device's free memory that features may take


def dense_bytes(x: Features) -> int:
    return sum(part.nbytes for part in parts_of(x) if isinstance(part, Tensor))


def stays_on_host(x: Features, device: torch.device) -> bool:
    return gpu.is_fast(device) and dense_bytes(x) > MAX_SHARE * gpu.free_bytes(device)


def place(x: Features, device: torch.device) -> Features:
    """Features that stay are not copied, so those of the cache stay memory-mapped, and ranks share them."""
    if not stays_on_host(x, device):
        return x.to(device)
    return Hosted([part if isinstance(part, Tensor) else part.to(device) for part in parts_of(x)], device)


class Gathering:
    """Stands for a batch's features while the numbers of their rows travel to the host."""

    def __init__(self, x: Hosted, nodes: Tensor) -> None:
        self.x, self.nodes, self.fetch = x, nodes, gpu.fetch_later(nodes)

    def finish(self) -> Features:
        return self.x.rows(self.nodes, *self.fetch())


def gathered_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Each batch is sampled before the step ahead of it is queued. So the host gathers it while that step runs."""
    batch = next(batches, None)
    while batch is not None:
        if isinstance(gathering := getattr(batch.inputs, "x", None), Gathering):
            following = next(batches, None)
            batch.inputs.x = gathering.finish()
            yield batch
            batch = following
        else:
            yield batch
            batch = next(batches, None)
