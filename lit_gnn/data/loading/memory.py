"""Chooses between full batches and sampling from the graph's size and the memory at hand."""

from typing import Literal

import torch

from lit_gnn.data.loading import hosted
from lit_gnn.data.prepared import Prepared
from lit_gnn.errors import UserError
from lit_gnn.gpu import free_bytes
from lit_gnn.schema import Needs

# Above this, a sampled step learns more per second than a full one, whatever the memory.
COMFORTABLE_BYTES = 2**31
INDEX_BYTES_PER_ENTRY = 56


def full_batch_bytes(data: Prepared, needs: Needs) -> int:
    per_entry = INDEX_BYTES_PER_ENTRY + 4 * needs.floats_per_edge
    return 4 * needs.floats_per_node * data.layout.num_nodes + per_entry * len(data.senders.col)


def choose_loader(asked: str, data: Prepared, needs: Needs, device: torch.device) -> Literal["full", "sampled"]:
    needed, free = full_batch_bytes(data, needs), free_bytes(device)
    if hosted.stays_on_host(data.x, device):  # a full step would bring them all over
        needed += hosted.dense_bytes(data.x)
    local = (
        "Sampling needs GCN, GAT, SAGE, GIN or Separate layers, with no batch norm, virtual node or consistency loss."
    )
    if asked == "sampled" and needs.hops is None:
        raise UserError(f"This model needs the whole graph. {local}")
    if asked == "sampled" or (asked == "auto" and needs.hops is not None and needed > min(COMFORTABLE_BYTES, free / 2)):
        return "sampled"
    if needed > free:
        raise UserError(
            f"A full batch of {data.layout.num_nodes:,} nodes needs about {needed / 2**30:.1f} GB, and "
            f"{free / 2**30:.1f} GB is free. Use --data.loader sampled.{'' if needs.hops else ' ' + local}"
        )
    return "full"
