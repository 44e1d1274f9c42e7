"""Ranking metrics on raw scores."""

import numpy as np
import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

from lit_gnn.sparse import Pattern


def _ranked(scores: Tensor, hits: Tensor) -> tuple[Tensor, Tensor]:
    """Ranks in [0, 1), best first, and their hits.

    torchmetrics would put raw scores through a sigmoid, which saturates into ties; and it sorts slowly unless
    the order is right already.
    """
    values = -scores.cpu().numpy()
    # Two plain sorts are five times faster than one argsort. Among ties, the hits come first.
    of_hits, values = np.sort(values[hits.cpu().numpy()]), np.sort(values)
    ordered = np.zeros(len(values), np.int64)
    ordered[values.searchsorted(of_hits) + np.arange(len(of_hits)) - of_hits.searchsorted(of_hits)] = 1
    behind = np.concatenate([[0], (values[1:] != values[:-1]).cumsum()])
    return torch.from_numpy(1 - (behind + 1) / (len(values) + 1)), torch.from_numpy(ordered)


def ranking(name: str, scores: Tensor, truth: Tensor, known: Tensor | None = None) -> float | None:
    """`auroc` or `average_precision`, averaged over the columns that hold both outcomes."""
    metric = binary_auroc if name == "auroc" else binary_average_precision
    values = []
    for column in range(scores.size(1)):
        score, hit = scores[:, column], truth[:, column]
        if known is not None:
            score, hit = score[known[:, column]], hit[known[:, column]]
        if 0 < int(hit.sum()) < len(hit):
            values.append(float(metric(*_ranked(score, hit), validate_args=False)))
    return sum(values) / len(values) if values else None


def hits_at(k: int, positive: Tensor, negative: Tensor) -> float:
    """OGB's Hits@K: the share of positives strictly above the k-th highest negative."""
    if len(negative) < k:
        return 1.0
    return float((positive > negative.topk(k).values[-1]).double().mean())


def mean_reciprocal_rank(positive: Tensor, negative: Tensor) -> float:
    """OGB's MRR, where a tie counts half. `negative` is [positives, n], or [n] that all share."""
    ordered = negative.sort().values
    probe = positive.unsqueeze(1) if negative.dim() == 2 else positive
    below, not_above = (torch.searchsorted(ordered, probe.contiguous(), right=r) for r in (False, True))
    rank = 1 + ordered.size(-1) - (below + not_above).double() / 2
    return float(rank.reciprocal().mean())


def filtered_ranks(scores: Tensor, answer: Tensor, known: Pattern) -> Tensor:
    """The rank of each row's answer among the columns that are not `known` answers too. Ties share their mean rank.

    Overwrites `scores`.
    """
    own = scores.gather(1, answer.unsqueeze(1))
    scores[known.row, known.col] = scores.new_full((), -torch.inf)  # a GPU would wait to be sent a plain number
    scores.scatter_(1, answer.unsqueeze(1), -torch.inf)
    rivals = scores.sub_(own).sign_().add_(1).sum(1) / 2  # a better score counts 1, and a tie a half
    return 1 + rivals.masked_fill(~own.squeeze(1).isfinite(), torch.nan).float()
