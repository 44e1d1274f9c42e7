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
# A step of this size takes two CPU cores about 30 ms. On a GPU any step takes 10 to 20, after seconds of set-up.
SMALL_STEP_BYTES = 192 * 2**20


def full_batch_bytes(data: Prepared, needs: Needs) -> int:
    per_entry = INDEX_BYTES_PER_ENTRY + 4 * needs.floats_per_edge
    return 4 * needs.floats_per_node * data.layout.num_nodes + per_entry * len(data.senders.col)


def is_small(data: Prepared, needs: Needs, graphs_in_step: int | None = None) -> bool:
    """Whether a step is too small to gain from a GPU."""
    share = 1.0 if graphs_in_step is None else min(1.0, graphs_in_step / len(data.keys))
    return share * (full_batch_bytes(data, needs) + hosted.dense_bytes(data.x)) < SMALL_STEP_BYTES


def can_score_whole(data: Prepared, needs: Needs, device: torch.device) -> bool:
    """Without gradients, about a third of a training step's activations are alive at once."""
    return full_batch_bytes(data, needs) / 3 < free_bytes(device) / 2


def choose_loader(
    asked: str, data: Prepared, needs: Needs, device: torch.device, trains: bool = True
) -> Literal["full", "sampled"]:
    """Only training is refused. Scoring is exact under either loader, and needs far less memory."""
    needed, free = full_batch_bytes(data, needs), free_bytes(device)
    if hosted.stays_on_host(data.x, device):  # a full step would bring them all over
        needed += hosted.dense_bytes(data.x)
    samples = needs.hops is not None or needs.sampled_hops > 0
    if asked == "sampled" and not samples:
        raise UserError("This model needs the whole graph: a consistency loss cannot be sampled.")
    # A model that takes one graph changes more with sampling, so it is sampled only where it must be.
    limit = free / 2 if needs.hops is None else min(COMFORTABLE_BYTES, free / 2)
    if asked == "sampled" or (asked == "auto" and samples and needed > limit):
        return "sampled"
    if needed > free and not trains:
        return "sampled" if samples else "full"
    if needed > free:
        unless = "" if samples else ", with no consistency loss"
        raise UserError(
            f"A full batch of {data.layout.num_nodes:,} nodes needs about {needed / 2**30:.1f} GB, and "
            f"{free / 2**30:.1f} GB is free. Use --data.loader sampled{unless}."
        )
    return "full"
