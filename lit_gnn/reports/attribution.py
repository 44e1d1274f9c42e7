"""What drove one prediction: columns by integrated gradients, and nodes by predicting again without each."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from captum.attr import IntegratedGradients
from torch import Tensor

from lit_gnn.data.loading.as_of import AsOf
from lit_gnn.data.loading.batcher import Batcher
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.samplers import Exact
from lit_gnn.data.problems.graph import GraphProblem
from lit_gnn.data.problems.inputs.sizes import feature_names
from lit_gnn.data.problems.inputs.views import Masks
from lit_gnn.data.view import View
from lit_gnn.objectives import Binary, Classification, Multiclass
from lit_gnn.schema import Batch, Inputs
from lit_gnn.sparse import Features, Joined, Pattern, Sparse, as_matrix, parts_of
from lit_gnn.tasks import Task

# Each step runs the model, and each node that is tried rebuilds the view too. Costly ones get fewer.
STEPS, TRIED, EDGE_BUDGET = (12, 32), (5, 60), 5 * 10**6
PAIR_STRUCTURE, END_LABELS = "the pair's paths, degrees and similarity", "labels of the two ends' other edges"


@dataclass
class ColumnEffect:
    own: float = 0.0  # in the rows of the item itself
    others: float = 0.0  # in other nodes' rows
    strongest: tuple[float, str] = (0.0, "")  # of its features, by size


def _filled(x: Features, values: list[Tensor]) -> Features:
    """`x` with other values in each part."""
    parts = [Sparse(p.pattern, v) if isinstance(p, Sparse) else v for p, v in zip(parts_of(x), values, strict=True)]
    return Joined(parts) if isinstance(x, Joined) else parts[0]


class Attribution:
    """One item on the view that predict gives it. Effects are changes in `measure`."""

    def __init__(self, model: Task, batcher: Batcher, view: View, example: Examples) -> None:
        self.model, self.batcher, self.view, self.example = model.eval(), batcher, view, example
        self.problem = problem = batcher.problem
        self.batch = self._batch(view)
        self.edges = view.block.edges.pattern  # those that the item may see
        if isinstance(batcher.sampler, AsOf):
            forest, count = batcher.sampler.grow(example), problem.prepared.layout.num_nodes
            self.own, self.nodes = example.query.unique(), batcher.sampler.nodes_of_rows(forest)
            sources, targets = torch.from_numpy(forest.nodes)[forest.block.edge_index]
            self.edges = Pattern.of(targets, sources, count, count)[0]
        elif isinstance(problem, GraphProblem):
            self.nodes = self.own = problem.members.rows(example.query)[1]
        else:
            self.own, blocks = example.query.unique(), self.batch.inputs.blocks
            sources = blocks[0].sources if blocks else self.own
            self.nodes = torch.arange(view.x.shape[0]) if sources is None else sources  # of the inputs' rows
        with torch.no_grad():
            self.out = model(self.batch).float()
        self.label = int(self.out.argmax())  # the class, or the likeliest label
        if isinstance(model.objective, Binary):
            self.label = int(model.objective.decide(self.out)) if problem.has_labels else 1

    def _batch(self, view: View) -> Batch:
        batcher = self.batcher
        if isinstance(batcher.sampler, Exact):  # the inputs must hold only the rows that matter
            batcher = replace(batcher, sampler=Exact(replace(batcher.needs, reads_in_place=False)))
        return batcher.batch(view, self.example)

    def _affordable(self, limits: tuple[int, int], edges: int) -> int:
        """PyG's own layers may send every feature along every edge."""
        if self.batcher.needs.hops is None and self.problem.level != "graphs":
            edges *= 1 + self.view.x.shape[1] // 32
        return int(np.clip(EDGE_BUDGET // max(edges, 1), *limits))

    def measure(self, out: Tensor) -> Tensor:
        """[1]: the (first) predicted number, or the log-odds of `label`, which unlike a chance never saturates."""
        objective = self.model.objective
        if not isinstance(objective, Classification):
            return objective.decide(out).float().flatten()[:1]
        out = out / objective.temperature
        if isinstance(objective, Binary):
            return out[:, 0] * (1 if self.label == objective.target.positive else -1)
        rivals = out[:, torch.arange(out.size(1)) != self.label]
        return out[:, self.label] - (rivals.logsumexp(1) if isinstance(objective, Multiclass) else 0)

    @cached_property
    def _gradients(self) -> tuple[Any, list[float], list[float]]:
        """Against all zeros: the effect of each entry of the nodes' features, of the item's own, and of the trees'."""
        batch, x = self.batch, self.batch.inputs.x
        values = [part.weights if isinstance(part, Sparse) else part for part in parts_of(x)]
        of_item = {name: getattr(batch, name) for name in ("item_x", "of_trees") if getattr(batch, name) is not None}

        def forward(*scaled: Tensor) -> Tensor:
            parts = [one[0] for one in scaled]
            inputs = replace(batch.inputs, x=_filled(x, parts[: len(values)]))
            changes: dict[str, Any] = dict(zip(of_item, parts[len(values) :], strict=True))
            out = self.model(replace(batch, inputs=inputs, **changes))
            return self.measure(out + 0 * sum(one.sum() for one in scaled))  # Captum refuses an unused input

        inputs = tuple(one.unsqueeze(0) for one in [*values, *of_item.values()])
        steps = self._affordable(STEPS, sum(len(block.edges.pattern.col) for block in batch.inputs.blocks))
        found = IntegratedGradients(forward).attribute(inputs, n_steps=steps, internal_batch_size=1)
        effects = [one[0].detach() for one in found]
        own = {name: effect[0].tolist() for name, effect in zip(of_item, effects[len(values) :], strict=True)}
        return as_matrix(_filled(x, effects[: len(values)])), own.get("item_x", []), own.get("of_trees", [])

    def _item_names(self) -> list[tuple[str, str]]:
        """An item's features are its own columns, those that the problem derives, and its history."""
        problem, prepared = self.problem, self.problem.prepared
        count = 0 if self.batch.item_x is None else self.batch.item_x.size(1)
        stored = {"graphs": prepared.graph_x, "edges": prepared.edge_x}.get(problem.level)
        table = prepared.preprocessor.graphs or prepared.preprocessor.edges
        own = table.dense_names(stored.size(1)) if stored is not None and problem.has_labels else []
        derived = count - len(own) - len(problem.history_names)
        return own + [(END_LABELS if problem.has_labels else PAIR_STRUCTURE,) * 2] * derived + problem.history_names

    def _through_trees(self, of_outputs: list[float]) -> tuple[list[tuple[str, str]], list[float]]:
        """Passes the effect of the trees' outputs on to the features that they read."""
        trees, batch = self.model.network.trees, self.batch
        if trees is None or batch.columns is None or batch.of_trees is None:
            return [], []
        outputs, names = batch.of_trees[0].numpy(), self.problem.tree_feature_names()
        slopes = np.divide(of_outputs, outputs, out=np.zeros(len(outputs)), where=outputs != 0)
        return names, (slopes @ trees.contributions(batch.columns)).tolist()

    def columns(self) -> dict[str, ColumnEffect]:
        """By name, the largest effect first."""
        matrix, of_item, of_trees = self._gradients
        is_own = torch.isin(self.nodes, self.own).numpy()
        own, others = ([*map(float, matrix[rows].sum(0))] for rows in (is_own, ~is_own))
        item_names = self._item_names()
        tree_names, of_tree_features = self._through_trees(of_trees)
        item_names, of_item = item_names + tree_names, of_item + of_tree_features
        names, effects = feature_names(self.problem) + item_names, defaultdict[str, ColumnEffect](ColumnEffect)
        for (column, feature), mine, theirs in zip(names, own + of_item, others + [0] * len(of_item), strict=True):
            if mine or theirs:
                effect = effects[column]
                effect.own, effect.others = effect.own + mine, effect.others + theirs
                effect.strongest = max(effect.strongest, (abs(mine + theirs), feature))
        return dict(sorted(effects.items(), key=lambda pair: -abs(pair[1].own + pair[1].others)))

    def _candidates(self) -> Tensor:
        """The nodes worth trying: shared neighbours of a pair, then by their features' effect, neighbours favoured."""
        pattern, count = self.edges, self.edges.num_rows
        promise = torch.zeros(count).index_add_(0, self.nodes, torch.from_numpy(abs(self._gradients[0]).sum(1)).float())
        if self.problem.level == "graphs":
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
        if isinstance(sampler := self.batcher.sampler, AsOf):  # it leaves the trees, and stays in sums over the past
            return replace(self.batcher, sampler=replace(sampler, without=node)).batch(self.view, self.example)
        problem, view, pattern = self.problem, self.view, self.view.block.edges.pattern
        block = view.block.take(*pattern.where((pattern.row != node) & (pattern.col != node)))
        block.edges.symmetric, labels = view.block.edges.symmetric, view.label_mask
        if labels is not None and problem.level == "edges":
            labels = labels & (problem.prepared.layout.edges.index != node).all(0)
        batch = self._batch(problem.make_view(Masks(view.edge_mask, labels, view.node_mask), block))
        if problem.level != "graphs":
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
