"""Heads for facts. Each turns an anchor and a relation into a vector, whose dot product with a node is its score."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_gnn.errors import UserError
from lit_gnn.nn.dense import linear
from lit_gnn.nn.heads import Head
from lit_gnn.schema import Batch, Sizes


class TripleHead(Head):
    """`sizes.target.classes` names the R relations. Number R + r is r read backwards, with weights of its own."""

    @abstractmethod
    def ask(self, anchors: Tensor, relation: Tensor) -> Tensor:
        """[questions, width], from the anchors' embeddings."""

    def penalty_of(self, nodes: Tensor, node_weight: Tensor, relation: Tensor, weight: Tensor) -> Tensor:
        """A loss on a step's embeddings and its questions' relations, each weighted by its share of the facts."""
        return nodes.new_zeros(())

    def fact_losses(self, anchors: Tensor, relation: Tensor, answers: Tensor) -> dict[str, Tensor]:
        """Further losses by name, each [questions], from one answer of each question."""
        return {}

    def forward(self, z: Tensor, batch: Batch) -> Tensor:
        """[questions, nodes]"""
        assert batch.y is not None
        return linear(self.ask(z.index_select(0, batch.query[0]), batch.y), z)


def _times(first: Tensor, second: Tensor, conjugate_first: bool = False) -> Tensor:
    """The complex product of rows that hold their real halves, and then their imaginary ones."""
    (a, b), (c, d) = first.chunk(2, 1), second.chunk(2, 1)
    sign = -1 if conjugate_first else 1
    return torch.cat([(a * c).addcmul(b, d, value=-sign), (a * d).addcmul(b, c, value=sign)], 1)


def _cubes(rows: Tensor) -> Tensor:
    """The sum of each row's cubed moduli."""
    real, imaginary = rows.chunk(2, 1)
    squares = real * real + imaginary * imaginary + 1e-12
    return (squares * squares.sqrt()).sum(1)


class ComplEx(TripleHead):
    """A relation multiplies the anchor by complex numbers (Trouillon et al. 2016), with the N3 penalty (Lacroix 2018).

    Args:
        penalty: The weight of N3, the cubed moduli of a fact's three vectors.
        relation_loss: The weight of a second softmax, which tells the relation from its two ends (Chen et al. 2021).
    """

    def __init__(self, penalty: float = 0.01, relation_loss: float = 0.05) -> None:
        super().__init__()
        if min(penalty, relation_loss) < 0:
            raise UserError("--model.head.penalty and .relation_loss must not be below 0.")
        self.penalty, self.relation_loss = penalty, relation_loss

    def build(self, width: int, outputs: int, sizes: Sizes) -> None:
        if width % 2:
            raise UserError(f"ComplEx pairs the embedding's columns, so the encoder's width must be even, not {width}.")
        self.relations = nn.Parameter(torch.randn(2 * len(sizes.target.classes), width) / 100)

    def ask(self, anchors: Tensor, relation: Tensor) -> Tensor:
        return _times(anchors, self.relations.index_select(0, relation))

    def penalty_of(self, nodes: Tensor, node_weight: Tensor, relation: Tensor, weight: Tensor) -> Tensor:
        return self.penalty * (_cubes(nodes) @ node_weight + _cubes(self.relations)[relation] @ weight)

    def fact_losses(self, anchors: Tensor, relation: Tensor, answers: Tensor) -> dict[str, Tensor]:
        if not self.relation_loss:
            return {}
        scores = _times(anchors, answers, conjugate_first=True) @ self.relations.t()
        return {"relation_loss": self.relation_loss * F.cross_entropy(scores.float(), relation, reduction="none")}
