"""Turns predict's batches into tables with the user's ids and class names, as they arrive."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pytorch_lightning as pl
import torch
from torch import Tensor

from lit_gnn.objectives import Classification, Link, Multilabel, Objective
from lit_gnn.sparse import offsets


def name_labels(objective: Objective, y: Tensor) -> pa.Array:
    """Labels or predictions as the user wrote them."""
    if not isinstance(objective, Classification):
        return pa.array(y.numpy())
    classes = pa.array(objective.target.classes, pa.string())
    if not isinstance(objective, Multilabel):
        return classes.take(y.numpy())
    starts = offsets((y == 1).sum(1)).int().numpy()
    return pc.binary_join(pa.ListArray.from_arrays(starts, classes.take((y == 1).nonzero()[:, 1].numpy())), "|")


def prediction_columns(objective: Objective, out: Tensor) -> dict[str, Any]:
    if isinstance(objective, Link):
        return {"score": out.flatten().double().sigmoid().numpy()}
    columns: dict[str, Any] = {"prediction": name_labels(objective, objective.decide(out))}
    if isinstance(objective, Classification):
        chances = objective.probabilities(out).t().contiguous().numpy()
        columns |= {f"p_{name}": column for name, column in zip(objective.target.classes, chances, strict=True)}
    return columns


def _blanked(columns: dict[str, Any], rows: Tensor | None) -> dict[str, Any]:
    return (
        columns if rows is None else {name: pc.if_else(rows.numpy(), None, values) for name, values in columns.items()}
    )


class Predictions(pl.Callback):
    """Hands `write` one table after another, in the items' order, on the first rank only."""

    def __init__(self, write: Callable[[pa.Table], None] | None) -> None:
        self.write = write
        self._done = 0
        self._waiting: list[dict[str, Tensor]] = []

    def on_predict_batch_end(
        self, trainer: pl.Trainer, pl_module: Any, outputs: Any, *args: Any, **kwargs: Any
    ) -> None:
        found: list[Any] = [{name: values.cpu() for name, values in outputs.items()}]
        if trainer.world_size > 1:
            mine, found = found[0], [None] * trainer.world_size
            torch.distributed.gather_object(mine, found if trainer.is_global_zero else None)
        if self.write is not None and trainer.is_global_zero:
            self.write(pa.table(self._columns(pl_module, self._in_order(found))))

    def _in_order(self, found: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        """Items whose own label is an input arrive early, and wait here for those before them."""
        joined = {name: torch.cat([part[name] for part in self._waiting + found]) for name in found[0]}
        if "items" not in joined:
            return joined
        items, order = joined["items"].sort()
        ready = int((items == self._done + torch.arange(len(items))).sum())
        self._done += ready
        self._waiting = [{name: values[order[ready:]] for name, values in joined.items()}]
        return {name: values[order[:ready]] for name, values in joined.items()}

    def _columns(self, model: Any, found: dict[str, Tensor]) -> dict[str, Any]:
        problem, layout = model.data.problem, model.data.problem.prepared.layout
        if "pairs" in found:
            ranks = {"rank": found["ranks"].numpy()} if "ranks" in found else {}
            return layout.name_pairs(found["pairs"].t()) | prediction_columns(model.objective, found["logits"]) | ranks
        if "clusters" in found:
            count = len(found["clusters"])
            names = layout.name_nodes(torch.arange(self._done, self._done + count))
            self._done += count
            return {"graph": names["graph"], "id": names["id"], "cluster": found["clusters"].numpy()}
        if "embeddings" in found:
            names = (
                problem.name_items(found["items"]) if problem.level == "graphs" else layout.name_nodes(found["items"])
            )
            ids = names.pop("id" if "id" in names else "graph")
            vectors = found["embeddings"].t().contiguous().numpy()
            return {"id": ids} | {f"z{number}": column for number, column in enumerate(vectors)} | names
        columns = prediction_columns(model.objective, found["outputs"])
        return problem.name_predicted(found["items"]) | _blanked(columns, problem.unreadable(found["items"]))
