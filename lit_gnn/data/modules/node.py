"""A label on each node."""

from functools import cached_property
from typing import Any, Literal

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data import encoding
from lit_gnn.data.graph import STAGES, Graph
from lit_gnn.data.keys import mix, order_of
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.neighbours import View
from lit_gnn.data.modules.base import BaseData, Named
from lit_gnn.data.modules.preparing import Subject
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems import record, splits, targets
from lit_gnn.data.problems.splits import Parts
from lit_gnn.data.problems.statistics import STATISTICS
from lit_gnn.data.trees import MOST_ROWS, Trees, fit_trees
from lit_gnn.errors import UserError
from lit_gnn.schema import Target


def names_of(target: str | list[str] | None) -> list[str]:
    return [target] if isinstance(target, str) else list(target or [])


class NodeData(BaseData):
    """Nodes to classify or to put a number on.

    Args:
        target: The column to predict, or several yes/no columns.
        statistic: Predicts this property of the edges, in place of a column.
        label_inputs: Training labels are inputs too, except those that a step supervises.
    """

    level = "nodes"
    kinds = ("public", "full", "random", "inductive", "attach", "time", "folds")
    usual_shares = (0.1, 0.2)

    def __init__(
        self,
        *args: Any,
        target: str | list[str] | None = None,
        statistic: Literal["clustering", "pagerank"] | None = None,
        label_inputs: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if statistic and (target or label_inputs):
            raise UserError("--data.statistic is the target and is never an input. Drop target and label_inputs.")
        self.target_names, self.statistic, self.label_inputs = names_of(target), statistic, label_inputs

    def settings(self) -> list[Any]:
        return [*super().settings(), self.statistic, self.reads_trees]

    def _is_timed(self, graph: Graph) -> bool:
        return graph.nodes.time is not None or graph.edges.time is not None

    def _subject(self, graph: Graph, layout: Layout, kind: str) -> Subject:
        if self.statistic:
            if self.objective not in (None, "regression"):
                raise UserError(f"{self.statistic} is a number. Drop --model.objective.")
            target = Target(**self.restored["target"]) if self.restored else Target("regression", self.statistic)
            y = torch.zeros(layout.num_nodes, dtype=torch.float64)
        else:
            target, y = self._labels(graph, layout.num_nodes)
        if kind == "time" and layout.node_time is None and layout.edges.time is not None:
            # A node appears with its first edge.
            time = layout.edges.time
            start = torch.full((layout.num_nodes,), float(time.max()), dtype=torch.float64)
            layout.node_time = start.scatter_reduce(0, layout.edges.index.flatten(), time.repeat(2), "amin")
        return Subject(layout.node_keys, y, target, targets.labelled(y), graph.nodes.split, layout.node_time)

    def _finish_labels(self, subject: Subject, layout: Layout, parts: Parts) -> None:
        for stage in STAGES if self.statistic else ():
            seen, rows = self.edges_seen(layout, parts, stage), parts.items(stage)
            index = layout.edges.index if seen is None else layout.edges.index[:, seen]
            subject.y[rows] = self._statistic(index, layout, self.nodes_seen(layout, parts, stage))[rows]

    def _statistic(self, index: Tensor, layout: Layout, nodes: Tensor | None) -> Tensor:
        compute = STATISTICS[str(self.statistic)]
        if nodes is None or not nodes.any():
            return compute(index, layout.num_nodes, layout.directed)
        number = nodes.cumsum(0) - 1
        return compute(number[index], int(nodes.sum()), layout.directed)[number]

    def _learn_more(self, data: Prepared) -> None:
        data.learnt["trees"] = None
        if self.reads_trees:
            rows = data.parts.items("train")
            rows = rows[order_of(mix(data.keys[rows], self.split_seed + 1))[:MOST_ROWS]]
            signal = targets.as_inputs(data.target, data.y[rows], torch.ones(len(rows), dtype=torch.bool))
            width = len(encoding.feature_names(data.learnt["nodes"]))
            data.learnt["trees"] = fit_trees(data.x, width, data.target, data.y[rows], signal, rows)

    @cached_property
    def trees(self) -> Trees | None:
        learnt = self.prepared.learnt["trees"]
        return None if learnt is None else Trees(learnt)

    def item_features(self, view: View, examples: Examples) -> Tensor | None:
        # The trees know the training labels, so no training step sees them.
        if self.trees is None or examples.weight is not None or self.wanted != "outputs":
            return None
        return self.trees(self.prepared.x[examples.query]).to(self.device)

    def _label_name(self, data: Prepared) -> str | None:
        return f"statistic:{self.statistic}" if self.statistic else data.target.name

    def _file_keys(self, layout: Layout, kind: str) -> tuple[pa.Table, Tensor]:
        table = record.read_split_file(str(self.split.file), ["id"])
        return table, record.file_node_keys(table, "id")

    def nodes_seen(self, layout: Layout, parts: Parts, stage: str) -> Tensor | None:
        return splits.nodes_seen(parts, stage)

    def edges_seen(self, layout: Layout, parts: Parts, stage: str) -> Tensor | None:
        return splits.edges_between(parts, layout.edges, layout.node_time, stage)

    def _derived_features(self, view: View) -> Named:
        derived = super()._derived_features(view)
        if view.label_mask is None:
            return derived
        # Each node gets the mean label one and two steps away. A step hides the labels that it supervises,
        # so a node that is scored never finds its own among them.
        labels = targets.as_inputs(self.prepared.target, self.prepared.y, view.label_mask)
        known = torch.cat([labels, view.label_mask.unsqueeze(1)], 1).to(self.device)
        block, means = view.block, []
        sums = [direction.edges @ known for direction in block.directions]
        sums.append(block.edges @ (sum(sums[1:], sums[0]) * block.inverse_degree))
        for total in sums:
            count = total[:, -1:]
            means += [total[:, :-1] / (count + 0.5), count / (count + 1)]
        return derived | {"neighbours' labels": torch.cat(means, 1)}

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        return self.prepared.layout.name_nodes(rows)
