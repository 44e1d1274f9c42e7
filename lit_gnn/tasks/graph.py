"""Predicts on whole graphs."""

from typing import Any

from torch import Tensor

from lit_gnn.nn import DiffPool, GraphHead, Head, Pool
from lit_gnn.schema import Batch, Sizes
from lit_gnn.tasks.base import Task


class GraphTask(Task):
    """A class or a number for each graph.

    Args:
        head: Sum, Mean, Max, Pool (several of them), DiffPool or Compare. Unless set, Pool.
    """

    kind = "Graph"

    def __init__(self, *args: Any, head: GraphHead | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.asked.head = head

    def default_head(self, sizes: Sizes) -> Head:
        return Pool()

    def embeddings(self, batch: Batch) -> Tensor:
        assert isinstance(self.head, GraphHead)
        return self.head.embed(self.embed(batch.inputs), batch)

    def predict_step(self, batch: Batch, index: int) -> dict[str, Tensor]:
        if batch.wanted != "clusters":
            return super().predict_step(batch, index)
        assert isinstance(self.head, DiffPool)
        clusters = self.head.node_clusters(batch)
        return {"clusters": clusters if batch.size else clusters[:0]}
