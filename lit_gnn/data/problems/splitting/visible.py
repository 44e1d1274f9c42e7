"""What each stage may see of the nodes, the edges and the labels, where items share one view of the graph."""

import torch
from torch import Tensor

from lit_gnn.data.edges import Edges
from lit_gnn.data.graph import STAGES, TEST, TRAIN, UNUSED, VAL
from lit_gnn.data.problems.splitting.splits import Parts


def nodes_seen(parts: Parts, stage: str) -> Tensor | None:
    """Under a split of nodes: those that a stage may see; None for all. Nodes in no part join training."""
    if stage == "predict" or parts.kind not in ("inductive", "attach"):
        return None
    part = parts.part.clamp(min=TRAIN)
    return part == STAGES[stage] if parts.kind == "inductive" else part <= STAGES[stage]


def edges_between(edges: Edges, nodes: Tensor | None) -> Tensor | None:
    """Under a split of nodes: the edges that a stage with these nodes may see; None for all."""
    return None if nodes is None else nodes[edges.index[0]] & nodes[edges.index[1]]


def edges_seen(parts: Parts, stage: str) -> Tensor:
    """Under a split of edges: those that carry a stage's messages."""
    part, code = parts.part, STAGES[stage]
    if parts.kind == "inductive":
        return (part == code) & ~parts.scored
    if parts.kind == "progressive":
        return ((part == TRAIN) & ~parts.scored) | ((part != UNUSED) & (part < code))
    if parts.kind == "time" and code == TEST:
        return (part == TRAIN) | (part == VAL)
    return part == TRAIN


def edges_known(parts: Parts, stage: str) -> Tensor:
    """The edges that a stage's negatives must avoid.

    Training avoids training edges only: avoiding held-out ones would tell the model where they are.
    """
    return parts.part == TRAIN if stage == "train" else torch.ones_like(parts.scored)


def labels_seen(parts: Parts, stage: str) -> Tensor:
    """The labels that may be a stage's inputs, where items have no time. A held-out label never is."""
    if parts.kind == "inductive":  # held-out parts have none, so training must not learn to lean on them
        return torch.zeros_like(parts.scored)
    known = parts.part == TRAIN
    if stage == "predict" and parts.fresh is not None:
        known = known | parts.fresh
    return known & parts.scored
