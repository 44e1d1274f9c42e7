"""The second half of every DataModule: each stage's view of the graph, and its batches."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.block import Block
from lit_gnn.data import encoding
from lit_gnn.data.graph import STAGES, UNUSED
from lit_gnn.data.keys import mix
from lit_gnn.data.loading import memory
from lit_gnn.data.loading.batches import Batches, Examples
from lit_gnn.data.loading.neighbours import View, receptive_field
from lit_gnn.data.modules.preparing import PreparingData
from lit_gnn.data.problems import record, splits
from lit_gnn.data.problems.statistics import structural_features
from lit_gnn.errors import UserError
from lit_gnn.schema import Batch, Inputs, Needs, Sizes, derive_seed
from lit_gnn.sparse import Features, Sparse, join

SCORED_AT_ONCE = 2**16
USUAL_HIDE = 0.2
Named = dict[str, Tensor]
Masks = tuple[Tensor | None, Tensor | None, Tensor | None]  # of edges, labels and nodes


class BaseData(PreparingData):
    usual_batch_size: int | None = None

    def __init__(
        self,
        *args: Any,
        loader: Literal["full", "sampled", "auto"] = "full",
        fanout: list[int] | None = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            loader: Every neighbour, a sample of them, or whichever suits the graph's size and the memory.
            fanout: Neighbours to sample at each hop, nearest first; -1 takes all. Unless set, 15 then 10s.
            batch_size: Supervised items in a step, over all devices. Unless set: all of them, 1024 when
                sampling, and 64 graphs.
        """
        super().__init__(*args, **kwargs)
        if (batch_size is not None and batch_size < 1) or 0 in (fanout or []):
            raise UserError("--data.batch_size and each --data.fanout must be at least 1.")
        self.loader, self.fanout, self.batch_size = loader, fanout, batch_size
        self.needs = Needs(None)
        self.device = torch.device("cpu")
        self.wanted = "outputs"  # what predict gives: outputs, embeddings or clusters
        self.fixed_inputs: Inputs | None = None  # the whole graph, where each epoch is one step on it
        self._views: dict[str, View] = {}
        self._examples: dict[str, Examples] = {}

    # What the model is told, and tells.

    def describe(self) -> Sizes:
        data, layout = self.prepared, self.prepared.layout
        if self._hide == 0 and self._must_hide:
            raise UserError("--data.split.hide cannot be 0 here: the model would read each answer from its inputs.")
        if self._hide and not (self.label_inputs or self.level == "edges"):
            raise UserError("--data.split.hide has nothing to hide: no label is an input of this task.")
        item_x = self.item_features(self.view("train"), self._rows(torch.zeros(1, dtype=torch.int64)))
        return Sizes(
            features=self.view("train").x.shape[1],
            target=data.target,
            sparse=not isinstance(self.view("train").x, Tensor),
            item_features=0 if item_x is None else item_x.size(1),
            edge_features=0 if data.edge_x is None else data.edge_x.size(1),
            weighted=layout.edges.weight is not None,
            ordered=layout.ordered,
            two_way=layout.directed and self.both_ways,
        )

    def serve(self, needs: Needs, device: torch.device) -> None:
        """Makes later batches for this model on this device, and settles which loader runs."""
        if device != self.device:
            self._views.clear()
            vars(self).pop("_whole", None)
        self.needs, self.device = needs, device
        if self.level != "graphs":
            self.loader = memory.choose_loader(self.loader, self.prepared, needs, device)
        if self.loader == "sampled" and self.fanout is not None and len(self.fanout) != needs.hops:
            raise UserError(f"--data.fanout has {len(self.fanout)} entries, and the encoder {needs.hops} hops.")

    # Views.

    @cached_property
    def _whole(self) -> tuple[Block, Features, Tensor | None]:
        """Every edge, the stored features, and each entry's edge."""
        data, layout = self.prepared, self.prepared.layout
        entry = edge = data.edge_of_entry
        block = Block(Sparse(data.senders, symmetric=not layout.directed or self.both_ways))
        if entry is not None:
            edge = entry % max(layout.num_edges, 1)
            block.edges.values = None if layout.edges.weight is None else layout.edges.weight[edge]
            block.edge_attr = None if data.edge_x is None else data.edge_x[edge]
            block.backward = entry >= layout.num_edges if layout.directed and self.both_ways else None
        return block.to(self.device), data.x.to(self.device), None if edge is None else edge.to(self.device)

    def _masks(self, stage: str) -> Masks:
        layout, parts = self.prepared.layout, self.prepared.parts
        labels = splits.labels_seen(parts, stage) if self.label_inputs else None
        return self.edges_seen(layout, parts, stage), labels, self.nodes_seen(layout, parts, stage)

    def view(self, stage: str) -> View:
        if stage not in self._views:
            masks = self._masks(stage)
            views = self._views.values()
            twins = (v for v in views if all(map(_same, masks, (v.edge_mask, v.label_mask, v.node_mask))))
            self._views[stage] = next(twins, None) or self.make_view(*masks)
        return self._views[stage]

    def view_without(self, stage: str, rows: Tensor) -> View:
        """The stage's view, less these items' labels and, if they are edges, the edges themselves."""
        usual = self.view(stage)
        labels = None if usual.label_mask is None else usual.label_mask.index_fill(0, rows, False)
        if self.level != "edges":
            return self.make_view(usual.edge_mask, labels, usual.node_mask, replace(usual.block))
        assert usual.edge_mask is not None
        # A pair's other rows would give it away, as no held-out pair's can.
        keys = self.prepared.keys
        hidden = (
            torch.isin(keys, keys[rows])
            if self._has_twins
            else torch.zeros_like(usual.edge_mask).index_fill_(0, rows, True)
        )
        return self.make_view(usual.edge_mask & ~hidden, None if labels is None else labels & ~hidden, usual.node_mask)

    @cached_property
    def _has_twins(self) -> bool:
        ordered = np.sort(self.prepared.keys.numpy())
        return bool((ordered[1:] == ordered[:-1]).any())

    def make_view(
        self, edges: Tensor | None, labels: Tensor | None, nodes: Tensor | None, block: Block | None = None
    ) -> View:
        whole, x, edge_of_entry = self._whole
        if block is None:
            block = replace(whole)
            if edges is not None:
                block = whole.take(*whole.edges.pattern.where(edges.to(self.device)[edge_of_entry]))
                block.edges.symmetric = whole.edges.symmetric
        view = View(block, x, edges, labels)
        view.derived = self._derived_features(view)
        return View(block, join(x, *view.derived.values()), edges, labels, nodes, view.derived)

    def _derived_features(self, view: View) -> Named:
        """Features that depend on what the view holds, by name."""
        layout, derived = self.prepared.layout, {}
        if self.prepared.learnt["structure"]:
            derived["degrees"] = structural_features(view.block, layout.directed)
        if layout.num_sources is not None:
            derived["side"] = (torch.arange(layout.num_nodes, device=self.device) >= layout.num_sources).float()[
                :, None
            ]
        if view.block.edge_attr is not None:
            means = []
            for direction in view.block.directions:
                pattern, attributes = direction.edges.pattern, direction.edge_attr
                assert attributes is not None
                total = attributes.new_zeros(pattern.num_rows, attributes.size(1)).index_add_(
                    0, pattern.row, attributes
                )
                means.append(total / pattern.counts.clamp(min=1).unsqueeze(1))
            derived["edge columns"] = torch.cat(means, 1)
        return derived

    def feature_names(self) -> list[tuple[str, str]]:
        """The column and the name of each of the encoder's features."""
        learnt = self.prepared.learnt
        ids = [("learned embedding",) * 2] * (0 if learnt["ids"] is None else len(learnt["ids"]))
        derived = [(name, name) for name, x in self.view("train").derived.items() for _ in range(x.size(1))]
        return encoding.feature_names(learnt["nodes"]) + ids + derived

    # Examples.

    def _rows(self, rows: Tensor) -> Examples:
        """The examples that are these items."""
        query = self.prepared.layout.edges.index[:, rows] if self.level == "edges" else rows
        return Examples(query, self.prepared.y[rows], rows=rows)

    def _held_out(self, stage: str) -> Examples:
        return self._rows(self.prepared.parts.items(stage))

    def examples(self, stage: str) -> Examples:
        if stage not in self._examples:
            parts = self.prepared.parts
            if not len(parts.items(stage)):
                raise UserError(
                    f"This data has no labelled {self.level} in the {stage} part, so there is nothing to score."
                )
            self._examples[stage] = self._rows(parts.items(stage)) if stage == "train" else self._held_out(stage)
        return self._examples[stage]

    def _supervise(self, rows: Tensor, rng: np.random.Generator) -> Examples:
        """One training step's examples, over all ranks."""
        return replace(self._rows(rows), weight=torch.full((len(rows),), 1 / len(rows)))

    def item_features(self, view: View, examples: Examples) -> Tensor | None:
        return None

    # Batches.

    @property
    def _must_hide(self) -> bool:
        return self.label_inputs

    @property
    def _hide(self) -> float:
        return USUAL_HIDE * self._must_hide if self.split.hide is None else self.split.hide

    @property
    def _rounds(self) -> int:
        return round(1 / self._hide) if self._hide else 1

    @property
    def _step_size(self) -> int | None:
        return self.batch_size or (1024 if self.loader == "sampled" else self.usual_batch_size)

    @property
    def _ranks(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def inputs_for(self, view: View, query: Tensor, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        if view.inputs is self.fixed_inputs and self.trainer and self.trainer.state.fn == "fit":
            return view.inputs, query.to(self.device)
        fanout = (self.fanout or [15] + [10] * (self.needs.hops or 0)) if generator else None
        return receptive_field(view, query.to(self.device), self.needs, fanout, generator)

    def _batch(self, view: View, mine: Examples, size: int, inputs: Inputs, query: Tensor) -> Batch:
        assert mine.items is not None
        y, weight = (None if values is None else values.to(self.device) for values in (mine.y, mine.weight))
        return Batch(inputs, query, mine.items, size, y, weight, self.item_features(view, mine))

    def _own_batch(self, view: View, examples: Examples, generator: torch.Generator | None) -> Batch:
        mine, size = examples.shard(*self._ranks)
        return self._batch(view, mine, size, *self.inputs_for(view, mine.query, generator))

    def _sampler(self, *seed: int) -> torch.Generator | None:
        if self.loader != "sampled":
            return None
        return torch.Generator(self.device).manual_seed(derive_seed(self.seed, self._ranks[0], *seed))

    def _steps(self, rows: Tensor) -> list[list[Tensor]]:
        """Rounds of steps. A round's items are hidden together."""
        rounds = rows.tensor_split(min(self._rounds, len(rows)))
        return [list(items.split(self._step_size or len(items))) for items in rounds]

    def _train_batches(self) -> Iterator[Batch]:
        epoch = self.trainer.current_epoch if self.trainer else 0
        rng, generator = np.random.default_rng(derive_seed(self.seed, epoch)), self._sampler(epoch)
        rows = self.examples("train").rows
        assert rows is not None
        if self._rounds > 1 or self._step_size:
            rows = rows[rng.permutation(len(rows))]
        for steps in self._steps(rows):
            view = self.view_without("train", torch.cat(steps)) if self._hide else self.view("train")
            for step in steps:
                batch = self._own_batch(view, self._supervise(step, rng), generator)
                batch.supervised = len(step)
                yield batch

    def train_dataloader(self) -> Batches:
        length = sum(map(len, self._steps(self.prepared.parts.items("train"))))
        fixed = self.has_labels and not self._hide and not self._step_size
        whole = length == 1 and self.loader == "full" and self.level != "graphs" and self.needs.repeatable
        whole = whole and self.view("train") is self.view("val") and self._reaches_most()
        self.fixed_inputs = self.view("train").inputs if whole else None
        return Batches(self._train_batches, length, keep=fixed)

    def _reaches_most(self) -> bool:
        """Whether the training items depend on most of the graph, so that pruning would save little."""
        view = self.view("train")
        inputs = receptive_field(view, self.examples("train").query.to(self.device), self.needs)[0]
        return bool(inputs.blocks) and inputs.blocks[0] is view.block

    def _scored_at_once(self) -> int:
        return SCORED_AT_ONCE * self._ranks[1]

    def exact_batches(self, view: View, examples: Examples) -> Iterator[Batch]:
        """Batches that share one set of inputs, so that the encoder runs once."""
        shards = [chunk.shard(*self._ranks) for chunk in examples.chunks(self._scored_at_once())]
        inputs, query = self.inputs_for(view, torch.cat([mine.query for mine, _ in shards], -1), None)
        for (mine, size), rows in zip(shards, query.split([len(mine) for mine, _ in shards], -1), strict=True):
            yield self._batch(view, mine, size, inputs, rows)

    def _exact(self, jobs: list[tuple[Any, Examples]], keep: bool = False) -> Batches:
        """A loader of jobs: a function that makes a view, and the examples to score on it."""
        jobs = [job for job in jobs if len(job[1])]
        length = sum(math.ceil(len(examples) / self._scored_at_once()) for _, examples in jobs)
        return Batches(lambda: (b for view, part in jobs for b in self.exact_batches(view(), part)), length, keep)

    def scoring_loader(self, stage: str) -> Batches:
        return self._exact([(lambda: self.view(stage), self.examples(stage))])

    def val_dataloader(self) -> Batches:
        if not (self.trainer and self.trainer.state.fn == "fit"):
            return self.scoring_loader("val")
        if self.loader != "sampled":
            return self._exact([(lambda: self.view("val"), self.examples("val"))], keep=True)
        chunks = self.examples("val").chunks(4 * (self._step_size or 1))

        def sampled() -> Iterator[Batch]:
            generator = self._sampler()  # the same sample each epoch, so that epochs compare fairly
            return (self._own_batch(self.view("val"), chunk, generator) for chunk in chunks)

        return Batches(sampled, len(chunks))

    def test_dataloader(self) -> Batches:
        return self.scoring_loader("test")

    def _seen_by_predict(self) -> Tensor | None:
        """The items that are among predict's inputs, and so must be hidden when they are predicted."""
        return self.view("predict").label_mask

    def prediction_jobs(self, rows: Tensor) -> list[tuple[Any, Examples]]:
        examples, seen = replace(self._rows(rows), y=None)[:], self._seen_by_predict()
        if seen is None:
            return [(lambda: self.view("predict"), examples)]
        # By key, so that neither the rows' order nor which of them are asked for changes a prediction.
        group = torch.where(seen, mix(self.prepared.keys, 0) % self._rounds, self._rounds)
        hidden = [(group == number).nonzero().squeeze(1) for number in range(self._rounds)]
        views = [*(partial(self.view_without, "predict", items) for items in hidden), partial(self.view, "predict")]
        return [(view, examples[group[rows] == number]) for number, view in enumerate(views)]

    def predict_dataloader(self) -> Batches:
        if self.wanted == "outputs" or self.level == "graphs":
            return self._exact(self.prediction_jobs(torch.arange(len(self.prepared.keys))))
        nodes = Examples(torch.arange(self.prepared.layout.num_nodes))
        return self._exact([(lambda: self.view("predict"), nodes)])

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # made there

    # Telling the user.

    @abstractmethod
    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        """The columns that identify these items in the user's terms."""

    def name_predicted(self, items: Tensor) -> dict[str, pa.Array]:
        return self.name_items(items)

    def counts(self) -> dict[str, int]:
        return {stage: len(self.prepared.parts.items(stage)) for stage in STAGES}

    def message_counts(self) -> dict[str, int]:
        layout, parts = self.prepared.layout, self.prepared.parts
        masks = {stage: self.edges_seen(layout, parts, stage) for stage in STAGES}
        return {stage: layout.num_edges if mask is None else int(mask.sum()) for stage, mask in masks.items()}

    def _split_columns(self) -> dict[str, Any]:
        parts, names = self.prepared.parts, pa.array(record.PART_NAMES)
        columns = self.name_items(torch.arange(len(parts.part)))
        columns["split"] = names.take(parts.part.masked_fill(~parts.scored, UNUSED).numpy() + 1)
        return columns | {"part": names.take(parts.part.numpy() + 1)}

    def split_table(self) -> pa.Table:
        kind = pa.repeat(self.prepared.parts.kind, len(self.prepared.keys))
        return pa.table(self._split_columns() | {"kind": kind})


def _same(first: Tensor | None, second: Tensor | None) -> bool:
    return first is second if first is None or second is None else first.equal(second)
