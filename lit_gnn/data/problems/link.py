"""Whether an edge exists."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data import encoding
from lit_gnn.data.edges import adjacency
from lit_gnn.data.graph import STAGES, TRAIN, UNUSED, Graph
from lit_gnn.data.keys import find, mix, order_of
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems.inputs import paths
from lit_gnn.data.problems.inputs.device_paths import MAX_WALKS, DeviceDescriber, most_walks
from lit_gnn.data.problems.labels.device_negatives import DeviceNegatives
from lit_gnn.data.problems.labels.negatives import NegativeSampler
from lit_gnn.data.problems.pairs import PairProblem
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.problems.splitting import given, record, splits, visible
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.data.view import View
from lit_gnn.errors import UserError
from lit_gnn.schema import Search, Target, derive_seed
from lit_gnn.sparse import Sparse

TIME_SLICES = 5
RECALL_SOURCES = 2000
FEW_CANDIDATES = 500


@dataclass(eq=False)
class LinkProblem(PairProblem):
    kind = "Link"
    split_kinds = ("random", "public", "progressive", "inductive", "time")
    usual_shares = (0.05, 0.1)
    has_labels = False
    counts_repeats: ClassVar[bool] = False  # a pair that has been an edge may be one again

    negatives: str = "uniform"
    train_negatives: int = 1
    held_out_negatives: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._on_device: DeviceNegatives | None = None
        self._device_describer: DeviceDescriber | None = None

    def arrange(self, graph: Graph) -> Graph:
        graph, stored = super().arrange(graph), self.restored and self.restored["preprocessor"]["edges"]["columns"]
        reads_label = any(column["name"].casefold() == given.LABEL for column in stored or [])
        return graph if reads_label else given.for_links(graph)

    def keeps_every_row(self, split_kind: str) -> bool:
        pairs = self.graph.pairs
        return super().keeps_every_row(split_kind) or (split_kind == "public" and bool(pairs and pairs.official))

    def subject(self, graph: Graph, layout: Layout, split_kind: str) -> Subject:
        edges = layout.edges
        scorable = edges.index[0] != edges.index[1]
        if loops := int((~scorable).sum()):
            graph.notes.append(f"{loops:,} self-loops may carry messages, but are never scored.")
        own = self.held_out_negatives if self.negatives == "shared" else 0
        target = Target("binary", "edge", ["no edge", "edge"], [0.5, 0.5], own_negatives=own)
        keys = self._keys(layout.node_keys[edges.index], edges.own_time, layout, split_kind)
        if graph.pairs and graph.pairs.official and edges.split is not None and split_kind == "public":
            # A benchmark may hold out a pair that training has too, so the part tells the two rows apart.
            keys, target.own_negatives = mix(keys, edges.split.long()), graph.pairs.own_negatives
        y = torch.ones(1, dtype=torch.int64).expand(len(keys))
        self._check_edges(layout, y, split_kind)
        return Subject(edges.index, keys, y, target, scorable, edges.split, self._item_times(layout))

    def assign(self, subject: Subject, layout: Layout, split_kind: str) -> Parts:
        if split_kind in ("time", "inductive") or subject.labelled.all():
            return super().assign(subject, layout, split_kind)
        real = subject.labelled  # self-loops take no share of a held-out part
        own = None if subject.given is None else subject.given[real]
        some = super().assign(
            replace(subject, keys=subject.keys[real], labelled=real[real], given=own, time=None), layout, split_kind
        )
        part = torch.full(real.shape, TRAIN, dtype=torch.int8).masked_scatter_(real, some.part)
        return Parts(split_kind, part, torch.zeros_like(real).masked_scatter_(real, some.scored))

    def finish_labels(self, subject: Subject, layout: Layout, parts: Parts) -> None:
        if subject.time is not None and not self.counts_repeats:
            parts.scored = parts.scored & splits.first_in_time(layout.codes(), subject.time)

    def keeps_to_the_past(self, split_kind: str) -> bool:
        """Held-out links are ranked on one graph, so their parts must follow one another."""
        own_parts = split_kind == "public" and self.split.kind != "public" and not self.graph.pairs
        return super().keeps_to_the_past(split_kind) and (split_kind == "time" or own_parts)

    @cached_property
    def _slice_starts(self) -> Tensor:
        """The times that cut training into slices. The links before the first are only ever the past."""
        time = self.prepared.layout.edges.time
        assert time is not None
        ordered = time[self.prepared.parts.items("train")].sort().values
        starts = ordered[torch.arange(1, TIME_SLICES + 1) * len(ordered) // (TIME_SLICES + 1)].unique()
        return starts[starts > ordered[0]] if starts[-1] > ordered[0] else starts

    def training_rounds(self, rows: Tensor) -> list[tuple[Callable[[], View], Tensor]]:
        """Under a time split, each slice of links is predicted from the graph as it stood before the slice."""
        if self.prepared.parts.kind != "time" or (time := self.prepared.layout.edges.time) is None:
            return super().training_rounds(rows)
        place = torch.bucketize(time[rows], self._slice_starts, right=True) - 1
        starts = self._slice_starts.tolist()
        return [(partial(self._view_before, start), rows[place == number]) for number, start in enumerate(starts)]

    def _view_before(self, moment: float) -> View:
        if (name := f"before {moment}") not in self._views:
            masks, time = self.masks("train"), self.prepared.layout.edges.time
            assert masks.edges is not None and time is not None
            self._views[name] = self.make_view(replace(masks, edges=masks.edges & (time < moment)))
        return self._views[name]

    def learn(self, data: Prepared) -> dict[str, Any]:
        seen = self.edges_seen(data.layout, data.query, data.parts, "train")
        degree = torch.bincount(data.layout.edges.index[:, seen].flatten())
        rarity = encoding.rarity(data.x, self.nodes_seen(data.layout, data.query, data.parts, "train"))
        learnt: dict[str, Any] = {"walk_width": paths.walk_width(degree), "rarity": rarity}
        learnt["negatives"] = given.negatives_by_stage(data.layout, data.parts, self.split_seed)
        if self.split.obeys_run:
            table, ends = self._read_split_file(data.layout)
            if "label" in table.column_names:
                negative = torch.tensor(pc.equal(table["label"], 0).to_numpy())
                part = record.file_parts(table, "split")
                learnt["negatives"] = {stage: ends[:, negative & (part == code)] for stage, code in STAGES.items()}
        return learnt

    def edges_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        return None if stage == "predict" else super().edges_seen(layout, query, parts, stage)

    @property
    def must_hide(self) -> bool:
        return self.request.reads_structure and self.prepared.parts.kind not in ("progressive", "inductive", "time")

    # Negatives.

    def no_negatives(self, stage: str) -> Tensor:
        """A mask of the edges that the stage's negatives avoid."""
        return visible.edges_known(self.prepared.parts, stage)

    def _negative_sampler(self, stage: str, also_avoid: Tensor | None = None) -> NegativeSampler:
        layout, parts = self.prepared.layout, self.prepared.parts
        pool, nodes = order_of(layout.node_keys), self.nodes_seen(layout, layout.edges.index, parts, stage)
        avoid = layout.edges.index[:, self.no_negatives(stage)]
        avoid = avoid if also_avoid is None else torch.cat([avoid, also_avoid], 1)
        pool = pool if nodes is None else pool[nodes[pool]]
        return NegativeSampler(
            avoid, pool, layout.num_nodes, layout.directed, layout.sources, layout.targets, layout.graph_index
        )

    @cached_property
    def _training_sampler(self) -> NegativeSampler:
        return self._negative_sampler("train")

    def _draw(self, sampler: NegativeSampler, positives: Tensor, each: int, rng: Any, distinct: bool) -> Tensor:
        if self.negatives == "shared":
            return sampler.sharing(positives, each, rng, distinct)
        return sampler.uniform(positives.size(1) * each, rng, distinct)

    @staticmethod
    def _labelled(positives: Tensor, negatives: Tensor) -> Examples:
        y = (torch.arange(positives.size(1) + negatives.size(1)) < positives.size(1)).long()
        return Examples(torch.cat([positives, negatives], 1), y)

    def _device_negatives(self) -> DeviceNegatives | None:
        """None where the host draws, as it does when it must describe the pairs too."""
        if not DeviceNegatives.suit(self._training_sampler, self.device):
            return None
        host_describes = self.request.reads_structure and not self._describes_on_device
        if host_describes or self.timed or self._given_training_negatives.numel():
            return None
        if self._on_device is None or self._on_device.sampler is not self._training_sampler:
            self._on_device = DeviceNegatives(self._training_sampler, self.device)
        return self._on_device

    def supervise(self, rows: Tensor, rng: np.random.Generator) -> Examples:
        positives = self.prepared.layout.edges.index.index_select(1, rows)
        if on_device := self._device_negatives():
            return on_device.examples(positives, self.train_negatives, self.negatives == "shared", rng)
        negatives = self._draw(self._training_sampler, positives, self.train_negatives, rng, False)
        if (own := self._given_training_negatives).numel():  # drawn ones stay too, as predict ranks all pairs
            negatives[:, ::2] = own[:, rng.integers(own.size(1), size=negatives[:, ::2].size(1))]
        examples = self._labelled(positives, negatives)
        examples.weight = torch.full((len(examples),), 0.5 / (len(rows) * self.train_negatives))
        examples.weight[: len(rows)] = 0.5 / len(rows)
        return examples

    def _given_negatives(self, stage: str) -> Tensor:
        """Those that the data or a split file gives, between nodes that the stage sees."""
        data, layout = self.prepared, self.prepared.layout
        if (keys := data.learnt["negatives"]) is None or not keys[stage].numel():
            return layout.edges.index[:, :0]
        negatives = find(keys[stage].flatten(), layout.node_keys).view(2, -1)
        nodes = self.nodes_seen(layout, data.query, data.parts, stage)
        negatives = negatives[:, ((negatives >= 0) & (True if nodes is None else nodes[negatives])).all(0)]
        known = layout.codes()[visible.edges_known(data.parts, stage)]
        return negatives[:, ~torch.isin(layout.codes(negatives), known)]

    @cached_property
    def _given_training_negatives(self) -> Tensor:
        return self._given_negatives("train")

    def held_out(self, stage: str) -> Examples:
        data, layout = self.prepared, self.prepared.layout
        if official := given.official_pairs(layout, data.parts, stage):
            return self._labelled(*official)
        rows = data.parts.items(stage)
        positives = layout.edges.index[:, rows[order_of(data.keys[rows])]]
        if not layout.ordered:  # so that the rows' order changes nothing
            first, second = layout.node_keys[positives]
            positives = torch.where(first > second, positives.flip(0), positives)
        if (negatives := self._given_negatives(stage)).numel():
            return self._labelled(positives, negatives)
        used = self.examples("val").query if stage == "test" and len(data.parts.items("val")) else None
        rng, each = np.random.default_rng(derive_seed(self.split_seed, STAGES[stage], 0)), self.held_out_negatives
        if self.negatives == "shared":
            return self._labelled(positives, self._negative_sampler(stage).sharing(positives, each, rng, True, used))
        return self._labelled(positives, self._draw(self._negative_sampler(stage, used), positives, each, rng, True))

    # The structure of pairs.

    @cached_property
    def _profiles(self) -> Tensor:
        data = self.prepared
        weights = data.learnt["rarity"].clone()
        if data.preprocessor.ids is not None:  # they would only repeat the paths
            weights[-len(data.preprocessor.ids) :] = 0
        return paths.profiles(data.x, weights)

    def describer(self, view: View) -> paths.PairDescriber:
        if view.describer is None:
            layout, width = self.prepared.layout, self.prepared.learnt["walk_width"]
            directed, bipartite = layout.reversible, layout.sources != layout.targets
            view.describer = paths.PairDescriber(
                view.block, self._profiles, layout.node_keys, directed, bipartite, width
            )
        return view.describer

    def item_features(self, view: View, examples: Examples) -> Tensor | None:
        if not self.request.reads_structure or examples.query.dim() == 1:
            return None
        if not self._describes_on_device or not len(view.block.edges.pattern.col):
            return gpu.send(self.describer(view)(examples.query), self.device)
        if self._device_describer is None or self._device_describer.device != self.device:
            layout, width = self.prepared.layout, self.prepared.learnt["walk_width"]
            self._device_describer = DeviceDescriber(layout, self._profiles, width, self.device)
        return self._device_describer(view.block, examples.query)

    @property
    def _describes_on_device(self) -> bool:
        return DeviceDescriber.has_kernel(self.device) and not self.prepared.target.ranked and self._walks_fit

    @cached_property
    def _walks_fit(self) -> bool:
        return most_walks(self.prepared.layout, self.prepared.learnt["walk_width"]) <= MAX_WALKS

    # Searching among all candidates.

    def _matrix(self, edges: Tensor | slice) -> Sparse:
        """[sources, targets]"""
        layout = self.prepared.layout
        index = layout.edges.index[:, edges].flip(0)
        return Sparse(adjacency(index, layout.num_nodes, not layout.directed, False)[0]).to(self.device)

    def new_search(self, **options: Any) -> Search:
        layout = self.prepared.layout
        group = None if layout.graph_index is None else layout.graph_index.to(self.device)
        return Search(layout.targets, group, **options)

    def recall_search(self, stage: str) -> tuple[Tensor, Search]:
        """The nodes with held-out edges, and a search among all that earlier parts do not join them to."""
        layout, parts = self.prepared.layout, self.prepared.parts
        truth = self._matrix(parts.items(stage))
        sources = truth.pattern.counts[layout.sources].nonzero().squeeze(1).cpu() + layout.sources.start
        sources = sources[order_of(layout.node_keys[sources])[:RECALL_SOURCES]]
        earlier = (parts.part != UNUSED) & (parts.part < STAGES[stage])
        known = None if self.counts_repeats else self._matrix(earlier | visible.edges_seen(parts, stage))
        search = self.new_search(known=known, truth=truth, top_k=self.request.recall_depth)
        if (nodes := self.nodes_seen(layout, layout.edges.index, parts, stage)) is not None:
            search.allowed = nodes.to(self.device)
        return sources, search

    def asked_search(
        self, top_k: int | None, logit: float | None, sources: Any, candidates: Any
    ) -> tuple[Tensor, Search]:
        """The asked nodes, and a search for their best unseen partners, or for all that score above `logit`."""
        layout = self.prepared.layout
        nodes = torch.arange(layout.sources.start, layout.sources.stop)
        if sources is not None:
            listed = self.find_nodes(sources, ["id"])[0]
            nodes = listed[np.sort(np.unique(listed.numpy(), return_index=True)[1])]
        once = top_k is None and sources is None and not layout.ordered
        known = self._all_edges if top_k and not self.counts_repeats else None
        search = self.new_search(top_k=top_k, threshold=logit, once=once and candidates is None, known=known)
        if candidates is not None:
            listed = self.find_nodes(candidates, ["target"])[0]
            if not len(listed):
                raise UserError("--candidates lists no node, so there is nothing to offer.")
            search.allowed = (
                torch.zeros(layout.num_nodes, dtype=torch.bool).index_fill_(0, listed, True).to(self.device)
            )
            search.ranks_all = len(listed) <= FEW_CANDIDATES
        return nodes, search

    @cached_property
    def _all_edges(self) -> Sparse:
        return self._matrix(slice(None))

    def split_table(self) -> pa.Table:
        table, parts = super().split_table(), self.prepared.parts
        message = visible.edges_seen(parts, "train")
        if parts.kind == "inductive":
            message = (parts.part != UNUSED) & ~parts.scored
        names = pc.if_else((message & ~parts.scored).numpy(), "message", table["split"])
        table = table.set_column(table.column_names.index("split"), "split", names)
        tables = [
            table.append_column("label", [np.ones(len(table), np.int8)]).append_column("message", [message.numpy()])
        ]
        for stage in ("val", "test"):
            examples = self.examples(stage)
            columns = self.prepared.layout.name_pairs(examples.query[:, examples.y == 0])
            fixed = {"split": stage, "part": stage, "kind": parts.kind, "message": False}
            columns["label"] = np.zeros(len(columns["source"]), np.int8)
            tables.append(pa.table(columns | {k: pa.repeat(v, len(columns["source"])) for k, v in fixed.items()}))
        return pa.concat_tables(tables, promote_options="default")
