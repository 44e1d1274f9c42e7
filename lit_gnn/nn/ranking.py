"""The loss of a ranking: a softmax over each source's partners, from a sample of them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn.schema import Batch

BINARY_SHARE = 0.2


def link_loss(logits: Tensor, batch: Batch) -> Tensor:
    """[items] for pairs drawn one by one, or in slates."""
    assert batch.y is not None
    logits, slates = logits.squeeze(1).float(), batch.slates
    binary = F.binary_cross_entropy_with_logits(logits, batch.y.float(), reduction="none")
    if slates is None:
        return binary
    is_edge = batch.y == 1
    rivals = (logits + slates.stands_for.log()).masked_fill(is_edge, -1e4)
    highest = rivals.new_full((slates.count,), -1e4).scatter_reduce(0, slates.slate, rivals.detach(), "amax")
    total = torch.zeros_like(highest).index_add(0, slates.slate, (rivals - highest[slates.slate]).exp())
    softmax = F.softplus((total.log() + highest)[slates.slate] - logits)
    # A softmax leaves each source's scores free to shift. The binary loss makes those of two sources comparable.
    return 2 * is_edge * softmax + BINARY_SHARE * binary
