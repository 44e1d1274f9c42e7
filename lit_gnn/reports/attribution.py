"""What drove one prediction: columns by integrated gradients, and nodes by predicting again without each."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from lit_gnn.data import BaseData, GraphData, NodeData, encoding
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.neighbours import View, receptive_field
from lit_gnn.objectives import Binary, Classification, Multiclass
from lit_gnn.schema import Batch, Inputs
from lit_gnn.sparse import Features, Joined, Pattern, Sparse, as_matrix
from lit_gnn.tasks import Task

# Each step runs the model, and each node that is tried rebuilds the view too. Costly ones get fewer.
STEPS, TRIED, EDGE_BUDGET = (12, 32), (5, 60), 5 * 10**6
PAIR_STRUCTURE, END_LABELS = "the pair's paths, degrees and similarity", "labels of the two ends' other edges"


@dataclass
class ColumnEffect:
    own: float = 0.0  # in the rows of the item itself
    others: float = 0.0  # in other nodes' rows
    strongest: tuple[float, str] = (0.0, "")  # of its features, by size


def _parts(x: Features) -> list[Tensor | Sparse]:
    return x.parts if isinstance(x, Joined) else [x]


def _filled(x: Features, values: list[Tensor]) -> Features:
    """`x` with other values in each part."""
    parts = [Sparse(p.pattern, v) if isinstance(p, Sparse) else v for p, v in zip(_parts(x), values, strict=True)]
    return Joined(parts) if isinstance(x, Joined) else parts[0]


class Attribution:
    """One item on the view that predict gives it. Effects are changes in `measure`."""

    def __init__(self, model: Task, data: BaseData, view: View, example: Examples) -> None:
        self.model, self.data, self.view, self.example = model.eval(), data, view, example
        self.batch = self._batch(view)
        if isinstance(data, GraphData):
            self.nodes = self.own = data.members.rows(example.query)[1]
        else:
            self.own, blocks = example.query.unique(), self.batch.inputs.blocks
            sources = blocks[0].sources if blocks else self.own
            self.nodes = torch.arange(view.x.shape[0]) if sources is None else sources  # of the inputs' rows
        with torch.no_grad():
            self.out = model(self.batch).float()
        self.label = int(self.out.argmax())  # the class, or the likeliest label
        if isinstance(model.objective, Binary):
            self.label = int(model.objective.decide(self.out)) if data.has_labels else 1

    def _batch(self, view: View) -> Batch:
        data, query = self.data, self.example.query
        if isinstance(data, GraphData):
            return next(data.exact_batches(view, self.example))
        inputs, rows = receptive_field(view, query, replace(data.needs, reads_in_place=False))
        return Batch.of(inputs, rows, data.item_features(view, self.example))

    def _affordable(self, limits: tuple[int, int], edges: int) -> int:
        """PyG's own layers may send every feature along every edge."""
        wide = self.data.needs.hops is None and self.data.level != "graphs"
        return int(np.clip(EDGE_BUDGET // max(edges * (1 + wide * self.view.x.shape[1] // 32), 1), *limits))

    def measure(self, out: Tensor) -> Tensor:
        """[1]: the predicted number, or the log-odds of `label`, which does not saturate as a probability does."""
        objective = self.model.objective
        if not isinstance(objective, Classification):
            return objective.decide(out).float()
        out = out / objective.temperature
        if isinstance(objective, Binary):
            return out[:, 0] * (1 if self.label == objective.target.positive else -1)
        rivals = out[:, torch.arange(out.size(1)) != self.label]
        return out[:, self.label] - (rivals.logsumexp(1) if isinstance(objective, Multiclass) else 0)

    @cached_property
    def _gradients(self) -> tuple[Any, list[float]]:
        """The effect of each entry of the nodes' features, and of each of the item's own, against all zeros."""
        batch, x = self.batch, self.batch.inputs.x
        values = [part.weights if isinstance(part, Sparse) else part for part in _parts(x)]
        given = [*values, torch.zeros(1, 1) if batch.item_x is None else batch.item_x]

        def forward(*scaled: Tensor) -> Tensor:
            *parts, item_x = (one[0] for one in scaled)
            changed = replace(batch, inputs=replace(batch.inputs, x=_filled(x, parts)))
            out = self.model(changed if batch.item_x is None else replace(changed, item_x=item_x))
            return self.measure(out + 0 * sum(one.sum() for one in scaled))  # Captum refuses an unused input

        inputs = tuple(one.unsqueeze(0) for one in given)
        steps = self._affordable(STEPS, sum(len(block.edges.pattern.col) for block in batch.inputs.blocks))
        found = IntegratedGradients(forward).attribute(inputs, n_steps=steps, internal_batch_size=1)
        *effects, of_item = (one[0].detach() for one in found)
        return as_matrix(_filled(x, effects)), [] if batch.item_x is None else of_item[0].tolist()

    def _item_names(self) -> list[tuple[str, str]]:
        data, prepared = self.data, self.data.prepared
        count = 0 if self.batch.item_x is None else self.batch.item_x.size(1)
        stored = prepared.graph_x if data.level == "graphs" else prepared.edge_x
        names = encoding.feature_names(prepared.learnt[data.level]) if count and data.has_labels else []
        if names and stored is not None and stored.size(1) < len(names):  # wide ones were folded together
            names = [(" + ".join(dict.fromkeys(column for column, _ in names)),) * 2] * stored.size(1)
        return names + [(END_LABELS if data.has_labels else PAIR_STRUCTURE,) * 2] * (count - len(names))

    def _through_trees(self, data: NodeData, of_outputs: list[float]) -> tuple[list[tuple[str, str]], list[float]]:
        """Passes the effect of the trees' outputs on to the features that they read."""
        if data.trees is None or self.batch.item_x is None:
            return [], []
        outputs, names = self.batch.item_x[0].numpy(), data.feature_names()
        slopes = np.divide(of_outputs, outputs, out=np.zeros(len(outputs)), where=outputs != 0)
        effects = slopes @ data.trees.contributions(data.prepared.x[self.example.query])
        return [names[column] for column in data.trees.columns], effects.tolist()

    def columns(self) -> dict[str, ColumnEffect]:
        """By name, the largest effect first."""
        matrix, of_item = self._gradients
        is_own = torch.isin(self.nodes, self.own).numpy()
        own, others = ([*map(float, matrix[rows].sum(0))] for rows in (is_own, ~is_own))
        item_names = self._item_names()
        if isinstance(self.data, NodeData):
            item_names, of_item = self._through_trees(self.data, of_item)
        names, effects = self.data.feature_names() + item_names, defaultdict[str, ColumnEffect](ColumnEffect)
        for (column, feature), mine, theirs in zip(names, own + of_item, others + [0] * len(of_item), strict=True):
            if mine or theirs:
                effect = effects[column]
                effect.own, effect.others = effect.own + mine, effect.others + theirs
                effect.strongest = max(effect.strongest, (abs(mine + theirs), feature))
        return dict(sorted(effects.items(), key=lambda pair: -abs(pair[1].own + pair[1].others)))

    def _candidates(self) -> Tensor:
        """The nodes worth trying: shared neighbours of a pair, then by their features' effect, neighbours favoured."""
        pattern, count = self.view.block.edges.pattern, self.view.x.shape[0]
        promise = torch.zeros(count).index_put_((self.nodes,), torch.from_numpy(abs(self._gradients[0]).sum(1)).float())
        if self.data.level == "graphs":
            eligible = self.own if len(self.own) > 1 else self.own[:0]
        else:
            usual = float(promise.index_fill(0, self.own, 0).max()) or 1.0
            near = [torch.cat([pattern.col[pattern.row == end], pattern.row[pattern.col == end]]) for end in self.own]
            promise += usual / 4 * torch.cat([one.unique() for one in near]).bincount(minlength=count) ** 3
            eligible = promise.index_fill(0, self.own, 0).nonzero().squeeze(1)
        tried = self._affordable(TRIED, len(pattern.col))
        return eligible[promise[eligible].argsort(descending=True, stable=True)[:tried]]

    def _without(self, node: int) -> Batch:
        """Degrees, paths and label inputs are derived again, so that the node leaves no trace in them."""
        data, view, pattern = self.data, self.view, self.view.block.edges.pattern
        block = view.block.take(*pattern.where((pattern.row != node) & (pattern.col != node)))
        block.edges.symmetric, labels = view.block.edges.symmetric, view.label_mask
        if labels is not None and data.level == "edges":
            labels = labels & (data.prepared.layout.edges.index != node).all(0)
        batch = self._batch(data.make_view(view.edge_mask, labels, view.node_mask, block))
        if data.level != "graphs":
            return batch
        inputs, kept = batch.inputs, (self.own != node).nonzero().squeeze(1)  # it must leave the pooling too
        members = Sparse(Pattern(torch.tensor([0, len(kept)]), torch.arange(len(kept)), len(kept)))
        side = None if inputs.side is None else inputs.side[kept]
        return replace(batch, inputs=Inputs(inputs.x[kept], [inputs.blocks[0].rows(kept).compact()[0]], members, side))

    def neighbours(self) -> dict[int, float]:
        """How far the measure falls without each node that was tried, the largest change first."""
        candidates = self._candidates().tolist()
        with torch.no_grad():
            whole = self.measure(self.model(self.batch))  # `out` may be in half precision
            effects = {node: float(whole - self.measure(self.model(self._without(node)))) for node in candidates}
        return dict(sorted(effects.items(), key=lambda pair: -abs(pair[1])))
