"""Links between two kinds of node, learnt as each source's ranking of the targets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.sparse import csr_array, diags_array
from torch import Tensor

from lit_gnn.data.graph import TRAIN, Graph
from lit_gnn.data.keys import order_of
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.preprocessor import FeatureOptions
from lit_gnn.data.problems.inputs.affinity import Affinity, Side
from lit_gnn.data.problems.inputs.matrices import leading_axes, ones_at, values_at
from lit_gnn.data.problems.inputs.views import Masks, WholeGraph
from lit_gnn.data.problems.link import LinkProblem
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.view import View
from lit_gnn.schema import Slates, Target
from lit_gnn.sparse import Features, Joined, Sparse, as_matrix, places_in_runs

STEPS, TIME_SLICES = 40, 8  # of an epoch
MIN_SOURCES, MAX_SOURCES = 96, 256  # of a step
MAX_POSITIVES, DRAWN = 32, 48  # of a slate
RETRIEVED, RETRIEVED_OF_MANY = 16, 50  # for a slate; among many targets, a draw seldom meets a close rival
EDGES_PER_EPOCH = 1_000_000  # each view fits its own item-to-item models, so a large graph gets fewer views
MANY_TARGETS = 20_000
HUGE_GRAPH = 200_000  # nodes; it affords only coarser item-to-item models
RARE = math.log(100)  # the inverse document frequency of a feature that one node in 100 has
PROFILE_WIDTH, PROFILED_NODES = 64, 20_000


@dataclass(eq=False)
class RecommendProblem(LinkProblem):
    """On any other graph, and under splits that keep their own message edges, it is a plain LinkProblem."""

    def subject(self, graph: Graph, layout: Layout, split_kind: str) -> Subject:
        subject = super().subject(graph, layout, split_kind)
        suits = layout.sources != layout.targets and split_kind in ("random", "public", "time")
        subject.target.ranked = suits and layout.graph_index is None
        return subject

    def feature_options(self, target: Target) -> FeatureOptions:
        if target.ranked and self.request.reads_structure and self.features.embed_ids is None:
            # Embeddings would learn the training edges by heart, and the head would learn to trust them.
            return replace(self.features, embed_ids=False)
        return self.features

    def settings(self) -> list[Any]:
        return [*super().settings(), type(self).__name__, self.request.reads_structure]

    @property
    def ranks(self) -> bool:
        return self.prepared.target.ranked

    # What the head reads.

    def learn(self, data: Prepared) -> dict[str, Any]:
        if not data.target.ranked:
            return super().learn(data)
        learnt = super().learn(data)
        trained = data.layout.edges.index[:, data.parts.part == TRAIN]
        weights = _column_weights(data, learnt)
        rank = 256 if len(trained.unique()) <= HUGE_GRAPH else 128
        return learnt | {"rank": rank, "profile_axes": [_profile_axes(data, end, weights) for end in trained]}

    @cached_property
    def whole(self) -> WholeGraph:
        """Rare words name a node almost as its id does, so they are left to the head, as ids are."""
        data = self.prepared
        if self.ranks and self.request.reads_structure:
            data = replace(data, x=_zeroed(data.x, _column_weights(data, data.learnt) > RARE))
        return WholeGraph.of(data, self.features.both_ways, self.device)

    @cached_property
    def _sides(self) -> list[Side]:
        data, layout = self.prepared, self.prepared.layout
        weights, sides = _column_weights(data, data.learnt), []
        for nodes, axes in zip((layout.sources, layout.targets), data.learnt["profile_axes"], strict=True):
            x = data.x[torch.arange(nodes.start, nodes.stop)]
            rare = csr_array(x.shape) if isinstance(x, Tensor) else _unit_rows(x, weights * (weights > RARE))
            sides.append(Side(nodes.start, layout.node_keys[nodes], F.normalize(x @ axes), rare))
        return sides

    def describer(self, view: View) -> Any:
        if not self.ranks:
            return super().describer(view)
        if view.describer is None:
            edges, seen = self.prepared.layout.edges, slice(None) if view.edge_mask is None else view.edge_mask
            time = edges.time[seen] if self._is_by_time and edges.time is not None else None
            (users, items), rank = self._sides, self.prepared.learnt["rank"]
            view.describer = Affinity(edges.index[:, seen], time, users, items, rank, self.counts_repeats)
        return view.describer

    @property
    def _is_by_time(self) -> bool:
        return self.prepared.parts.kind == "time"

    # Training.

    @cached_property
    def _trained(self) -> Tensor:
        """The training edges, in an order that the rows' order does not change."""
        rows = self.prepared.parts.items("train")
        return rows[order_of(self.prepared.keys[rows])]

    def step_plan(self, batch_size: int | None) -> tuple[int, int, int]:
        """An epoch's views, the steps on each, and the sources of a step."""
        sources = len(self.prepared.layout.edges.index[0, self._trained].unique())
        size = batch_size or min(max(math.ceil(sources / STEPS), MIN_SOURCES), MAX_SOURCES)
        # The Structural head has few weights, and a sample of the sources teaches it all that it can learn.
        steps = STEPS if self.request.reads_structure else max(STEPS, math.ceil(sources / size))
        views = TIME_SLICES if self._is_by_time else self.rounds
        views = min(views, max(1, EDGES_PER_EPOCH // len(self._trained)))
        return views, math.ceil(steps / views), size

    def training_slates(
        self, batch_size: int | None, rng: np.random.Generator
    ) -> Iterator[tuple[View, Examples, Slates]]:
        views, steps, size = self.step_plan(batch_size)
        index = self.prepared.layout.edges.index
        for number in range(views):
            view, rows = self._slice(number, views, rng) if self._is_by_time else self._hide_some(rng)
            sources = index[0, rows].unique()
            sources = sources[order_of(self.prepared.layout.node_keys[sources])]
            sources = sources[rng.permutation(len(sources))]
            joined = self._joined(view, rows)
            for step in range(steps):
                chosen = sources[(step * size + torch.arange(min(size, len(sources)))) % len(sources)]
                yield view, *self._slates(view, chosen, rows, joined, rng)

    def _hide_some(self, rng: np.random.Generator) -> tuple[View, Tensor]:
        """A view without some training edges, and those edges."""
        rows = self._trained
        if not self.hidden_share:
            return self.view("train"), rows
        hidden = rows[np.sort(rng.choice(len(rows), math.ceil(self.hidden_share * len(rows)), replace=False))]
        return self.view_without("train", hidden), hidden

    def slice_length(self) -> int:
        """How many edges a slice of time holds: as many as validation looks ahead."""
        val, test = self.split.shares(self.usual_shares)
        return math.ceil(len(self._trained) * val / (1 - val - test))

    def _slice(self, number: int, count: int, rng: np.random.Generator) -> tuple[View, Tensor]:
        """The graph as it stood at some time in the later half of training, and the edges that came next."""
        rows, layout, usual = self._trained, self.prepared.layout, self.view("train")
        assert layout.edges.time is not None and usual.edge_mask is not None
        time, length = layout.edges.time[rows], self.slice_length()
        ordered, first = time.sort().values, len(rows) // 2
        place = first + int((number + rng.random()) / count * max(len(rows) - first - length, 0))
        start, end = ordered[place], ordered[min(place + length, len(rows)) - 1]
        seen, rows = usual.edge_mask & (layout.edges.time < start), rows[(time >= start) & (time <= end)]
        new = ~torch.isin(layout.codes()[rows], layout.codes()[seen])
        rows = rows if self.counts_repeats or not new.any() else rows[new]
        return self.make_view(Masks(seen, None, self.nodes_before(float(start)))), rows

    def nodes_before(self, moment: float) -> Tensor | None:
        """A mask of the nodes that a slice may rank."""
        return self.view("train").node_mask

    def _joined(self, view: View, rows: Tensor) -> Any:
        """[nodes, nodes] the pairs that are no negatives beside these rows."""
        layout = self.prepared.layout
        assert view.edge_mask is not None
        mask = (view.edge_mask & (not self.counts_repeats)).index_fill(0, rows, True)
        source, target = layout.edges.index[:, mask].numpy()
        return ones_at(source, target, (layout.num_nodes, layout.num_nodes))

    @cached_property
    def _draws(self) -> tuple[Tensor, np.ndarray]:
        """The targets that training may see, and the chance of drawing each: the more edges, the likelier."""
        layout, seen = self.prepared.layout, self.view("train").node_mask
        targets = order_of(layout.node_keys[layout.targets]) + layout.targets.start
        targets = targets if seen is None else targets[seen[targets]]
        degree = torch.bincount(layout.edges.index[1, self._trained], minlength=layout.num_nodes)[targets]
        chances = (degree.numpy() + 1.0) ** 0.75
        return targets, chances / chances.sum()

    def _slates(
        self, view: View, sources: Tensor, rows: Tensor, joined: Any, rng: np.random.Generator
    ) -> tuple[Examples, Slates]:
        """For each source: some of its edges, the non-edges that a search would retrieve, and a draw from the rest."""
        layout, count = self.prepared.layout, len(sources)
        slate_of = torch.full((layout.num_nodes,), -1).index_copy_(0, sources, torch.arange(count))
        source, target = layout.edges.index[:, rows]
        positives = torch.stack([slate_of[source], target])[:, slate_of[source] >= 0]
        positives = positives[:, rng.permutation(positives.size(1))]
        positives = positives[:, positives[0].argsort(stable=True)]
        positives = positives[:, places_in_runs(positives[0]) < MAX_POSITIVES]

        retrieved = torch.zeros(0, dtype=torch.int64)
        if self.request.reads_structure:
            depth = RETRIEVED if len(self._draws[0]) <= MANY_TARGETS else RETRIEVED_OF_MANY
            slate, target = self.describer(view).nearby(sources, depth, view.node_mask)
            retrieved = (slate * layout.num_nodes + target).unique()
        targets, chances = self._draws
        places = rng.choice(len(targets), count * DRAWN, p=chances)
        drawn = torch.arange(count).repeat_interleave(DRAWN) * layout.num_nodes + targets[places]
        fresh = ~torch.isin(drawn, retrieved)
        codes = torch.cat([retrieved, drawn[fresh]])
        expected = torch.from_numpy(DRAWN * chances[places]).float()
        stands_for = torch.cat([torch.ones(len(retrieved)), 1 / expected[fresh]])
        negatives = torch.stack([codes // layout.num_nodes, codes % layout.num_nodes])
        free = torch.from_numpy(values_at(joined[sources.numpy()], *negatives.numpy()) == 0)

        free &= True if view.node_mask is None else view.node_mask[negatives[1]]
        slate, target = torch.cat([positives, negatives[:, free]], 1)
        stands_for = torch.cat([torch.ones(positives.size(1)), stands_for[free]])
        y = (torch.arange(len(slate)) < positives.size(1)).long()
        # Each slate weighs the same, and in it the positives as much as the negatives.
        weight = stands_for / torch.bincount(2 * slate + y, stands_for)[2 * slate + y] / (2 * count)
        return Examples(torch.stack([sources[slate], target]), y, weight), Slates(slate, stands_for, count)


def _column_weights(data: Prepared, learnt: dict[str, Any]) -> Tensor:
    """Of each feature: its rarity, or 0 for a learned id."""
    weights = learnt["rarity"].clone()
    weights[data.preprocessor.feature_starts()[-1] :] = 0
    return weights


def _zeroed(x: Features, columns: Tensor) -> Any:
    """Without the sparse entries of these columns."""
    if isinstance(x, Joined):
        widths = [part.shape[1] for part in x.parts]
        return Joined([_zeroed(*pair) for pair in zip(x.parts, columns.split(widths), strict=True)])
    return x if isinstance(x, Tensor) else x.take(*x.pattern.where(~columns[x.pattern.col]))


def _unit_rows(x: Features, weights: Tensor) -> Any:
    rows = (as_matrix(x) @ diags_array(weights.numpy())).tocsr()
    rows.eliminate_zeros()
    return (diags_array(1 / np.sqrt(rows.power(2).sum(1)).clip(min=1e-9)) @ rows).tocsr()


def _profile_axes(data: Prepared, ends: Tensor, weights: Tensor) -> Tensor:
    """[features, width]: the directions in which the columns of these edges' ends differ most."""
    nodes, degree = ends.unique(return_counts=True)
    some = order_of(data.layout.node_keys[nodes])[:PROFILED_NODES]
    rows = _unit_rows(data.x[nodes[some]], weights)
    if not rows.nnz:
        return torch.zeros(len(weights), 0)
    rows = (diags_array(degree[some].numpy() ** 0.25) @ rows).tocsr()
    axes, strengths = leading_axes(Sparse.from_scipy(rows), PROFILE_WIDTH, data.layout.node_keys[nodes[some]])
    return weights.unsqueeze(1) * axes[:, strengths > 0]
