"""Whether an edge exists."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lit_gnn.data import encoding
from lit_gnn.data.edges import adjacency
from lit_gnn.data.graph import STAGES, TRAIN, UNUSED, Graph
from lit_gnn.data.keys import find, order_of
from lit_gnn.data.loading.batches import Batches, Examples
from lit_gnn.data.loading.neighbours import View
from lit_gnn.data.modules.pairs import PairData
from lit_gnn.data.modules.preparing import Subject
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems import paths, record, splits
from lit_gnn.data.problems.negatives import NegativeSampler
from lit_gnn.data.problems.splits import Parts
from lit_gnn.errors import UserError
from lit_gnn.schema import Batch, Search, Target, derive_seed
from lit_gnn.sparse import Sparse

SOURCES_AT_ONCE = 512
RECALL_SOURCES = 2000


class LinkData(PairData):
    """Edges to tell from pairs that are not edges.

    Args:
        negatives: Any two nodes, or one end of a positive and any other node.
        train_negatives: Drawn afresh each epoch for each training edge. The two classes weigh the same.
        held_out_negatives: Fixed for each validation and test edge.
    """

    kinds = ("random", "public", "progressive", "inductive", "time")
    usual_shares = (0.05, 0.1)
    has_labels = False

    def __init__(
        self,
        *args: Any,
        negatives: Literal["uniform", "shared"] = "uniform",
        train_negatives: int = 1,
        held_out_negatives: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if min(train_negatives, held_out_negatives) < 1:
            raise UserError("--data.train_negatives and --data.held_out_negatives must be at least 1.")
        self.negatives, self.train_negatives, self.held_out_negatives = (
            negatives,
            train_negatives,
            held_out_negatives,
        )
        self.recall_depth = 0  # the model's largest K of recall@K
        self.asked_search: Search | None = None
        self.asked_sources: Tensor | None = None

    def settings(self) -> list[Any]:
        return [*super().settings(), self.negatives, self.held_out_negatives]

    def _subject(self, graph: Graph, layout: Layout, kind: str) -> Subject:
        edges = layout.edges
        scorable = edges.index[0] != edges.index[1]
        if loops := int((~scorable).sum()):
            graph.notes.append(f"{loops:,} self-loops may carry messages, but are never scored.")
        own = self.held_out_negatives * (self.negatives == "shared")
        target = Target("binary", "edge", ["no edge", "edge"], [0.5, 0.5], own_negatives=own)
        keys = self._keys(layout.node_keys[edges.index], edges.time, layout, kind)
        y = torch.ones(1, dtype=torch.int64).expand(len(keys))
        self._check_direction(layout, y, kind)
        return Subject(keys, y, target, scorable, edges.split, edges.time)

    def _assign(self, subject: Subject, layout: Layout, kind: str) -> Parts:
        if kind in ("time", "inductive") or subject.labelled.all():
            return super()._assign(subject, layout, kind)
        real = subject.labelled  # self-loops take no share of a held-out part
        given = None if subject.given is None else subject.given[real]
        some = super()._assign(
            Subject(subject.keys[real], subject.y, subject.target, real[real], given, None), layout, kind
        )
        part = torch.full(real.shape, TRAIN, dtype=torch.int8).masked_scatter_(real, some.part)
        return Parts(kind, part, torch.zeros_like(real).masked_scatter_(real, some.scored))

    def _finish_labels(self, subject: Subject, layout: Layout, parts: Parts) -> None:
        if parts.kind == "time":
            parts.scored = parts.scored & splits.first_in_time(layout.codes(), parts.part)

    def _learn_more(self, data: Prepared) -> None:
        seen = self.edges_seen(data.layout, data.parts, "train")
        degree = torch.bincount(data.layout.edges.index[:, seen].flatten())
        rarity = encoding.rarity(data.x, self.nodes_seen(data.layout, data.parts, "train"))
        data.learnt |= {"walk_width": paths.walk_width(degree), "rarity": rarity, "negatives": None}
        if self.split.obeys_run:
            table, ends = self._read_split_file(data.layout)
            if "label" in table.column_names:
                negative, part = (
                    torch.tensor(pc.equal(table["label"], 0).to_numpy()),
                    record.file_parts(table, "split"),
                )
                data.learnt["negatives"] = {stage: ends[:, negative & (part == code)] for stage, code in STAGES.items()}

    def edges_seen(self, layout: Layout, parts: Parts, stage: str) -> Tensor | None:
        return None if stage == "predict" else super().edges_seen(layout, parts, stage)

    @property
    def _must_hide(self) -> bool:
        return self.reads_structure and self.prepared.parts.kind not in ("progressive", "inductive")

    # Negatives.

    def _negative_sampler(self, stage: str, also_avoid: Tensor | None = None) -> NegativeSampler:
        layout, parts = self.prepared.layout, self.prepared.parts
        pool, nodes = order_of(layout.node_keys), self.nodes_seen(layout, parts, stage)
        avoid = layout.edges.index[:, splits.edges_known(parts, stage)]
        avoid = avoid if also_avoid is None else torch.cat([avoid, also_avoid], 1)
        pool = pool if nodes is None else pool[nodes[pool]]
        return NegativeSampler(avoid, pool, layout.num_nodes, layout.directed, layout.num_sources, layout.graph_index)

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

    def _supervise(self, rows: Tensor, rng: np.random.Generator) -> Examples:
        positives = self.prepared.layout.edges.index.index_select(1, rows)
        examples = self._labelled(
            positives, self._draw(self._training_sampler, positives, self.train_negatives, rng, False)
        )
        examples.weight = torch.full((len(examples),), 0.5 / (len(rows) * self.train_negatives))
        examples.weight[: len(rows)] = 0.5 / len(rows)
        return examples

    def _held_out(self, stage: str) -> Examples:
        data, layout = self.prepared, self.prepared.layout
        rows = data.parts.items(stage)
        positives = layout.edges.index[:, rows[order_of(data.keys[rows])]]
        if not layout.ordered:  # so that the rows' order changes nothing
            first, second = layout.node_keys[positives]
            positives = torch.where(first > second, positives.flip(0), positives)
        if (given := data.learnt["negatives"]) is not None and given[stage].numel():
            negatives = find(given[stage].flatten(), layout.node_keys).view(2, -1)
            nodes = self.nodes_seen(layout, data.parts, stage)
            negatives = negatives[:, ((negatives >= 0) & (True if nodes is None else nodes[negatives])).all(0)]
            return self._labelled(positives, negatives[:, ~torch.isin(layout.codes(negatives), layout.codes())])
        after_val = stage == "test" and self.negatives == "uniform" and len(data.parts.items("val"))
        sampler = self._negative_sampler(stage, self.examples("val").query if after_val else None)
        rng = np.random.default_rng(derive_seed(self.split_seed, STAGES[stage], 0))
        return self._labelled(positives, self._draw(sampler, positives, self.held_out_negatives, rng, True))

    # The structure of pairs.

    @cached_property
    def _profiles(self) -> Tensor:
        data = self.prepared
        weights = data.learnt["rarity"].clone()
        if data.learnt["ids"] is not None:  # they would only repeat the paths
            weights[-len(data.learnt["ids"]) :] = 0
        return paths.profiles(data.x, weights)

    def describer(self, view: View) -> paths.PairDescriber:
        if view.describer is None:
            layout, width = self.prepared.layout, self.prepared.learnt["walk_width"]
            bipartite = layout.num_sources is not None
            directed = layout.directed and not bipartite
            view.describer = paths.PairDescriber(
                view.block, self._profiles, layout.node_keys, directed, bipartite, width
            )
        return view.describer

    def item_features(self, view: View, examples: Examples) -> Tensor | None:
        if not self.reads_structure or examples.query.dim() == 1:
            return None
        return self.describer(view)(examples.query).to(self.device)

    # Searching among all candidates.

    def _matrix(self, edges: Tensor | slice) -> Sparse:
        """[sources, targets]"""
        layout = self.prepared.layout
        index = layout.edges.index[:, edges].flip(0)
        return Sparse(adjacency(index, layout.num_nodes, not layout.directed, False)[0]).to(self.device)

    def new_search(self, **options: Any) -> Search:
        layout = self.prepared.layout
        group = None if layout.graph_index is None else layout.graph_index.to(self.device)
        return Search(layout.num_sources or 0, group, **options)

    def searching(self, stage: str, sources: Tensor, search: Search) -> Batches:
        chunks = Examples(sources).chunks(SOURCES_AT_ONCE * self._ranks[1])

        def batches() -> Iterator[Batch]:
            view, asked = self.view(stage), search
            if self.reads_structure:
                asked = replace(search, describe=self.describer(view), nearby=self.describer(view).nearby)
            for mine, size in (chunk.shard(*self._ranks) for chunk in chunks):
                assert mine.items is not None
                yield Batch(view.inputs, mine.query.to(self.device), mine.items, size, search=asked)

        return Batches(batches, len(chunks))

    def recall_search(self, stage: str) -> tuple[Tensor, Search]:
        """The nodes with held-out edges, and a search among all that earlier parts do not join them to."""
        layout, parts = self.prepared.layout, self.prepared.parts
        truth = self._matrix(parts.items(stage))
        sources = truth.pattern.counts[: layout.num_sources].nonzero().squeeze(1).cpu()
        sources = sources[order_of(layout.node_keys[sources])[:RECALL_SOURCES]]
        earlier = (parts.part != UNUSED) & (parts.part < STAGES[stage])
        known = self._matrix(earlier | splits.edges_seen(parts, stage))
        search = self.new_search(known=known, truth=truth, top_k=self.recall_depth)
        if (nodes := self.nodes_seen(layout, parts, stage)) is not None:
            group = (
                torch.zeros(layout.num_nodes, dtype=torch.int64) if layout.graph_index is None else layout.graph_index
            )
            search.group = group.masked_fill(~nodes, -1).to(self.device)
        return sources, search

    def scoring_loader(self, stage: str) -> Batches:
        scoring = super().scoring_loader(stage)
        if not self.recall_depth:
            return scoring
        searching = self.searching(stage, *self.recall_search(stage))
        return Batches(lambda: chain(scoring, searching), len(scoring) + len(searching))

    def ask(self, top_k: int | None, threshold: float | None, sources: Any) -> None:
        """Sets predict to rank each node's unseen neighbours, or to list every pair above a threshold."""
        layout = self.prepared.layout
        if top_k is not None and top_k < 1:
            raise UserError(f"--top_k must be at least 1, not {top_k}.")
        if threshold is not None and not 0 < threshold < 1:
            raise UserError(f"--threshold must be between 0 and 1, not {threshold}.")
        self.asked_sources = torch.arange(layout.num_sources or layout.num_nodes)
        if sources is not None:
            listed = self.find_nodes(sources, ["id"])[0]
            self.asked_sources = listed[np.sort(np.unique(listed.numpy(), return_index=True)[1])]
        logit = None if threshold is None else math.log(threshold / (1 - threshold))
        once = top_k is None and sources is None and not layout.directed
        self.asked_search = self.new_search(top_k=top_k, threshold=logit, once=once)

    def predict_dataloader(self) -> Batches:
        if self.wanted != "outputs":
            return super().predict_dataloader()
        if self.asked_pairs is not None:
            return self._exact([(lambda: self.view("predict"), Examples(self.asked_pairs))])
        if self.asked_search is None or self.asked_sources is None:
            raise UserError("Say which links to predict: --top_k K, --pairs FILE or --threshold P.")
        search = self.new_search(**{name: getattr(self.asked_search, name) for name in ("top_k", "threshold", "once")})
        search.known = self._matrix(slice(None)) if search.top_k else None
        return self.searching("predict", self.asked_sources, search)

    def split_table(self) -> pa.Table:
        table, parts = super().split_table(), self.prepared.parts
        message = splits.edges_seen(parts, "train")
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
            fixed = {
                "split": stage,
                "part": stage,
                "kind": parts.kind,
                "label": pa.scalar(0, pa.int8()),
                "message": False,
            }
            tables.append(pa.table(columns | {k: pa.repeat(v, len(columns["source"])) for k, v in fixed.items()}))
        return pa.concat_tables(tables, promote_options="default")
