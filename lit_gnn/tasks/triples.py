"""Completes the facts of a knowledge graph."""

from collections.abc import Iterable
from typing import Any, cast

import torch
from torch import Tensor

from lit_gnn.errors import UserError
from lit_gnn.index import largest
from lit_gnn.metrics import filtered_ranks
from lit_gnn.nn import ComplEx, Head, TripleHead
from lit_gnn.nn.dense import linear
from lit_gnn.nn.reranker import Reranker
from lit_gnn.nn.trees import Trees
from lit_gnn.objectives import Objective
from lit_gnn.schema import Batch, Sizes, Target
from lit_gnn.tasks.base import Task


class Ranks(Objective):
    """An output is the filtered rank of a fact's answer, from 1."""

    width = 1
    monitor = "mrr"

    def __init__(self, target: Target, hits: list[int]) -> None:
        super().__init__(target)
        self.metrics = ["mrr", *(f"hits@{k}" for k in hits)]

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return out.squeeze(1).log()

    def metric(self, name: str, out: Tensor, y: Tensor) -> float | None:
        values = 1 / out.double() if name == "mrr" else out <= int(name.removeprefix("hits@"))
        return float(values.double().mean())

    def decide(self, out: Tensor) -> Tensor:
        return out.squeeze(1)


class TripleTask(Task):
    """Ranks every node as the missing end of a fact, by a softmax.

    Args:
        head: Unless set, ComplEx.
        hits_at: Each K of Hits@K.
    """

    kind = "Triple"

    def __init__(
        self,
        *args: Any,
        head: TripleHead | None = None,
        hits_at: list[int] = [1, 3, 10],  # noqa: B006
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if self.asked.objective or self.class_weights or self.asked.trees:
            raise UserError("Triples are ranked by a softmax. Drop --model.objective, .class_weights and .trees.")
        if min(hits_at, default=1) < 1:
            raise UserError("Each K of --model.hits_at must be at least 1.")
        self.asked.head, self.hits_at = head, list(hits_at)

    def default_head(self, sizes: Sizes) -> Head:
        return ComplEx()

    def make_objective(self, sizes: Sizes) -> Objective:
        return Ranks(sizes.target, self.hits_at)

    def _build_network(self, sizes: Sizes, trees: Trees | None) -> None:
        super()._build_network(sizes, trees)
        self.reranker = Reranker(sizes.item_features, 2 * len(sizes.target.classes)) if sizes.item_features else None

    @property
    def head(self) -> TripleHead:
        return cast(TripleHead, self.network.head)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        facts, relation, weight = batch.facts, batch.y, batch.weight
        assert facts is not None and facts.answers is not None and relation is not None and weight is not None
        z, anchors, question, answer = self.encode(batch.inputs), batch.query[0], facts.answers.row, facts.answers.col
        asking, rivals = z.index_select(0, anchors), z if facts.rivals is None else z.index_select(0, facts.rivals[0])
        scores = linear(self.head.ask(asking, relation), rivals).float()
        scores = scores if facts.rivals is None else scores.add_(facts.rivals[1].log())
        each = 1 / facts.answers.counts[question]  # of its question's answers
        loss = weight.new_zeros(len(weight)).index_add(0, question, -scores.log_softmax(1)[question, answer] * each)
        answer = answer if facts.rivals is None else facts.rivals[0][answer]
        uses = weight.new_zeros(len(z)).index_add(0, anchors, weight).index_add(0, answer, weight[question] * each)
        # A loss of the whole step is averaged over the ranks, and this one is a sum over them.
        penalty = self.head.penalty_of(z.float(), uses, relation, weight) * self.trainer.world_size
        one = facts.answers.rowptr[:-1] + torch.randint_like(anchors, 2**31) % facts.answers.counts
        further = self.head.fact_losses(asking, relation, z.index_select(0, answer[one]))
        return {"loss": loss, "penalty": penalty} | further

    def _scores(self, batch: Batch) -> Tensor:
        z, facts = self.embed(batch.inputs), batch.facts
        assert facts is not None and batch.y is not None
        with torch.no_grad(), torch.autocast(z.device.type, enabled=False):  # 16 bits would make ties
            scores = self.head(z.float(), batch)
            if self.reranker is None or facts.shortlist is None or not self.reranker.is_fitted:
                return scores
            scores = scores.log_softmax(1)
            return self.reranker(scores, facts.shortlist(scores, batch.query[0], batch.y), batch.y)

    def fit_reranker(self, validation: Iterable[Batch], device: torch.device) -> None:
        """After training, on batches that lie on `device`."""
        if (reranker := self.reranker) is None:
            return
        home, rows = self.device, []
        self.to(device).eval()
        reranker.last.zero_()  # it learns from the head's own scores
        for batch in validation:
            facts, (anchor, answer), relation = batch.facts, batch.query, batch.y
            assert facts is not None and facts.answers is not None and facts.shortlist and relation is not None
            scores = self._scores(batch).log_softmax(1)
            nodes, real, described = facts.shortlist(scores, anchor, relation)
            is_answer, listed = real & (nodes == answer.unsqueeze(1)), scores.gather(1, nodes)
            scores[facts.answers.row, facts.answers.col] = -torch.inf  # another true answer is no rival
            listed = torch.where(is_answer, listed, scores.gather(1, nodes).masked_fill(~real, -torch.inf))
            found = listed, described, relation, is_answer.int().argmax(1)
            rows.append([column[is_answer.any(1)].cpu() for column in found])
        reranker.cpu().fit(*map(torch.cat, zip(*rows, strict=True)))
        self.to(home).forget_embeddings()

    def validation_step(self, batch: Batch, index: int) -> None:
        assert batch.facts is not None and batch.facts.answers is not None
        ranks = filtered_ranks(self._scores(batch), batch.query[1], batch.facts.answers)
        self._keep(batch, ranks[: batch.size].unsqueeze(1))

    test_step = validation_step

    def predict_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        """A score is the node's chance in the softmax over all nodes."""
        if (facts := batch.facts) is None:
            return super().predict_step(batch, index)
        scores = self._scores(batch)
        # The logarithm of each row's sum. torch's own logsumexp takes several times as long as its softmax.
        totals = scores.amax(1).double() - scores.log_softmax(1).amax(1)
        items = batch.items.to(scores.device)
        if facts.top_k is None:
            found = {"items": items, "scores": (scores.gather(1, batch.query[1:].t()).squeeze(1) - totals).exp()}
            if facts.answers is not None:
                found["ranks"] = filtered_ranks(scores, batch.query[1], facts.answers)
        else:
            assert facts.answers is not None
            scores[facts.answers.row, facts.answers.col] = -torch.inf
            best, nodes = largest(
                scores if facts.allowed is None else scores.masked_fill_(~facts.allowed, -torch.inf), facts.top_k
            )
            row, place = best.isfinite().nonzero(as_tuple=True)
            chances = (best[row, place] - totals[row]).exp()
            found = {"questions": items[row], "nodes": nodes[row, place], "scores": chances, "ranks": place + 1}
        return {name: values if batch.size else values[:0] for name, values in found.items()}
