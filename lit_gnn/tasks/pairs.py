"""Predicts on pairs of nodes: whether they are joined, or the label of the edge that joins them."""

import re
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor

from lit_gnn.errors import UserError
from lit_gnn.nn import Bilinear, Dot, Head, PairHead, Product
from lit_gnn.nn.ranking import link_loss
from lit_gnn.objectives import Link, Objective
from lit_gnn.schema import Batch, Request, Sizes
from lit_gnn.tasks import search
from lit_gnn.tasks.base import Task


class EdgeTask(Task):
    """A class or a number for each edge.

    Args:
        head: Dot, Bilinear, Concat or Product. Unless set, Product.
    """

    kind = "Edge"

    def __init__(self, *args: Any, head: PairHead | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if head and head.reads_structure:
            raise UserError(
                "The Structural head tells whether an edge exists, so it serves links only. Choose Product."
            )
        self.asked.head = head

    def default_head(self, sizes: Sizes) -> Head:
        return Product()


class LinkTask(Task):
    """A score for whether two nodes are joined.

    Args:
        head: Dot, Bilinear, Concat, Product or Structural. Unless set, Dot; Bilinear if the graph is directed.
        hits_at: Each K of Hits@K.
        recall_at: Each K of recall@K and ndcg@K over all candidates, which the final scoring searches for.
    """

    kind = "Link"

    def __init__(
        self,
        *args: Any,
        head: PairHead | None = None,
        hits_at: list[int] = [20, 50, 100],  # noqa: B006
        recall_at: list[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if self.asked.objective not in (None, "binary") or self.class_weights:
            raise UserError("Links are binary, with both classes weighed equally. Drop objective and class_weights.")
        self.asked.head, self.hits_at, self.recall_at = head, list(hits_at), recall_at or []
        watched = re.fullmatch(r"(?:recall|ndcg)@(\d+)", self.asked.monitor or "")
        self.watches_lists = None if self.asked.monitor is None else bool(watched)
        if watched and int(watched[1]) not in self.recall_at:
            self.recall_at = [*self.recall_at, int(watched[1])]
        if min([*self.hits_at, *self.recall_at], default=1) < 1:
            raise UserError("Each K of --model.hits_at and --model.recall_at must be at least 1.")
        self.list_metrics = [f"{kind}@{k}" for kind in ("recall", "ndcg") for k in self.recall_at]
        self._listed: list[tuple[Tensor, ...]] = []
        self.by_source: dict[str, dict[str, Tensor]] = {"val": {}, "test": {}}  # each source's `list_metrics`

    def default_head(self, sizes: Sizes) -> Head:
        return Bilinear() if sizes.ordered else Dot()

    def make_objective(self, sizes: Sizes) -> Objective:
        return Link(sizes.target, self.hits_at, self.list_metrics)

    @property
    def head(self) -> PairHead:
        return cast(PairHead, self.network.head)

    def make_request(self) -> Request:
        depth = max(self.recall_at, default=0)
        return replace(super().make_request(), recall_depth=depth, watches_lists=self.watches_lists)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        if batch.slates is None or self.own_loss is not None:
            return super().losses(batch)
        out, further = self.head.with_losses(self.encode(batch.inputs), batch)
        return {"loss": link_loss(out, batch)} | further

    def validation_step(self, batch: Batch, index: int) -> None:
        if batch.search is None:
            return super().validation_step(batch, index)
        found = search.top_k(self.head, self.embed(batch.inputs), batch)
        scores = search.list_scores(found, batch.query, batch.search, self.list_metrics)
        self._listed.append((scores[: batch.size], batch.items[: batch.size]))

    test_step = validation_step

    def _end_stage(self, stage: str) -> None:
        if self._listed:
            (scores, sources), self._listed = self.gather(self._listed), []
            self.by_source[stage] = dict(zip(self.list_metrics, scores[sources.argsort()].cpu().t(), strict=True))
        super()._end_stage(stage)

    def score(self, stage: str, names: list[str] | None = None) -> dict[str, float]:
        listed = {name: float(values.mean()) for name, values in self.by_source[stage].items()}
        return super().score(stage, names) | {name: listed[name] for name in listed if names is None or name in names}

    def predict_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        if batch.search is None:
            return super().predict_step(batch, index)
        z, threshold = self.embed(batch.inputs), batch.search.threshold
        if index == 0:
            search.check_size(self.head, z, batch)
        if batch.search.top_k is None:
            pairs, logits = search.above(self.head, z, batch)
            found = {"pairs": pairs.t(), "logits": logits}
        else:
            partners, logits = search.top_k(self.head, z, batch)
            row, place = (logits > (-torch.inf if threshold is None else threshold)).nonzero(as_tuple=True)
            pairs = torch.stack([batch.query[row], partners[row, place]], 1)
            found = {"pairs": pairs, "logits": logits[row, place], "ranks": place + 1}
        return {name: values if batch.size else values[:0] for name, values in found.items()}
