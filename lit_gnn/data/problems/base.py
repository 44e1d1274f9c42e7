"""A problem: the items to predict, their parts, and all that each may see."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.graph import STAGES, UNUSED
from lit_gnn.data.keys import mix, order_of
from lit_gnn.data.loading.as_of import AsOf, usual_as_of_fanout
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.past.inputs import TimedInputs
from lit_gnn.data.problems.definition import Definition
from lit_gnn.data.problems.inputs import views
from lit_gnn.data.problems.inputs.sizes import sizes_of
from lit_gnn.data.problems.inputs.transforms import TransformRunner
from lit_gnn.data.problems.inputs.views import Masks, Named, WholeGraph
from lit_gnn.data.problems.labels import targets
from lit_gnn.data.problems.preparing import renaming
from lit_gnn.data.problems.splitting import in_time, record, visible
from lit_gnn.data.view import View
from lit_gnn.errors import UserError
from lit_gnn.schema import Sizes, TreeRows
from lit_gnn.sparse import Features, join
from lit_gnn.sparse.block import Block

USUAL_HIDE = 0.2
SAMPLED_TREES = 64
MAX_TREE_ROWS, MAX_TREE_CELLS = 50_000, 5 * 10**7
Job = tuple[Callable[[], View], Examples]  # what makes a view, and the examples to score on it


@dataclass(eq=False)
class Problem(Definition):
    """Once the data is prepared: each stage's view, its examples, and what the head and the trees read of them."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._views: dict[str, View] = {}
        self._examples: dict[str, Examples] = {}

    def sizes(self) -> Sizes:
        if self.hidden_share == 0 and self.must_hide:
            raise UserError("--data.split.hide cannot be 0 here: the model would read each answer from its inputs.")
        if self.hidden_share and not (self.label_inputs or self.level == "edges"):
            raise UserError("--data.split.hide has nothing to hide: no label is an input of this task.")
        return sizes_of(self)

    # Views.

    def move_to(self, device: torch.device) -> None:
        """Later views are made there."""
        if device != self.device:
            self._views.clear()
            vars(self).pop("whole", None)
            vars(self).pop("_transform_runner", None)
        self.device = device

    @cached_property
    def whole(self) -> WholeGraph:
        return WholeGraph.of(self.prepared, self.features.both_ways, self.device)

    def masks(self, stage: str) -> Masks:
        data = self.prepared
        return Masks(
            self.edges_seen(data.layout, data.query, data.parts, stage),
            visible.labels_seen(data.parts, stage) if self.label_inputs else None,
            self.nodes_seen(data.layout, data.query, data.parts, stage),
        )

    def view(self, stage: str) -> View:
        """Stages that may see the same share one view. Timed items share none: theirs only shows the features."""
        if stage not in self._views and self.timed is not None:
            self._views[stage] = self._sample_view()
        if stage not in self._views:
            masks = self.masks(stage)
            alike = (view for view in self._views.values() if masks.equal(Masks.of(view)))
            self._views[stage] = next(alike, None) or self.make_view(masks)
        return self._views[stage]

    def view_without(self, stage: str, rows: Tensor) -> View:
        """The stage's view, less what would give these items' answers away."""
        usual = self.view(stage)
        labels = None if usual.label_mask is None else usual.label_mask.index_fill(0, rows, False)
        return self.make_view(
            replace(Masks.of(usual), labels=labels), None if self.transforms else replace(usual.block)
        )

    def make_view(self, masks: Masks, block: Block | None = None) -> View:
        """`block` holds the edges of `masks`, where they have been cut out already."""
        block = self.whole.block_of(masks.edges) if block is None else block
        derived = self.derived_features(View(block, self.whole.x, masks.edges, masks.labels))
        x, graph_index = self.whole.x, self.prepared.layout.graph_index
        if self.transforms:
            block, x, added = self._transform_runner(block, masks)
            derived |= added
        if graph_index is not None and self.level != "graphs":
            block.attributes = block.attributes.with_batch(graph_index.to(self.device))
        return View(block, join(x, *derived.values()), masks.edges, masks.labels, masks.nodes, derived)

    @cached_property
    def _transform_runner(self) -> TransformRunner:
        data = self.prepared
        return TransformRunner(
            self.transforms, self.whole.x, data.preprocessor.ids is not None, data.layout.graph_index
        )

    def derived_features(self, view: View) -> Named:
        """The nodes' features that depend on what the view holds, by name."""
        return views.derived_features(self.prepared, view.block)

    # Items that each see their own past.

    @property
    def timed(self) -> TimedInputs | None:
        return None if self.prepared.time is None else self.timed_inputs(self.prepared)

    def timed_features(self, nodes: np.ndarray, times: np.ndarray) -> Named:
        """What this kind of problem adds in `derived_features`, for nodes as of these times."""
        return {}

    def as_of(self, hops: int | None, fanout: list[int]) -> AsOf:
        assert self.timed is not None
        return AsOf(self.timed.past, self.timed_features, hops, fanout, self.device)

    def _sample_view(self) -> View:
        rows = self.prepared.parts.items("train")[-SAMPLED_TREES:] if self.restored is None else torch.tensor([0])
        forest = self.as_of(2, usual_as_of_fanout(2)).grow(self.examples_of(rows))
        return View(forest.block, forest.x, derived=forest.derived)

    # Examples.

    def examples_of(self, rows: Tensor) -> Examples:
        data = self.prepared
        time = None if data.time is None else data.time[rows]
        return Examples(data.query[..., rows], data.y[rows], rows=rows, time=time)

    def held_out(self, stage: str) -> Examples:
        return self.examples_of(self.prepared.parts.items(stage))

    def examples(self, stage: str) -> Examples:
        if stage not in self._examples:
            if self.restored is not None and not self._examples:
                renaming.check(self.restored, self.prepared, self.level == "graphs")
            rows = self.prepared.parts.items(stage)
            if not len(rows):
                raise UserError(
                    f"This data has no labelled {self.level} in the {stage} part, so there is nothing to score."
                )
            self._examples[stage] = self.examples_of(rows) if stage == "train" else self.held_out(stage)
        return self._examples[stage]

    def supervise(self, rows: Tensor, rng: np.random.Generator) -> Examples:
        """One training step's examples, over all ranks."""
        return replace(self.examples_of(rows), weight=torch.full((len(rows),), 1 / len(rows)))

    def item_features(self, view: View, examples: Examples) -> Tensor | None:
        """[examples, width]: what the head reads beside the embeddings."""
        return None

    def tree_features(self, examples: Examples) -> Features:
        """[examples, width]: what boosted trees read. No label of a training item may be among its own."""
        raise UserError(f"A {self.kind}Task has no trees. Drop --model.trees.")

    def tree_feature_names(self) -> list[tuple[str, str]]:
        return []

    @property
    def history_names(self) -> list[tuple[str, str]]:
        """The history features come last among an item's features, and among the trees'."""
        return [] if self.timed is None else self.timed.history_names

    def tree_rows(self) -> TreeRows:
        data, rows = self.prepared, self.prepared.parts.items("train")
        history = len(self.history_names)  # the trees then do most of the work, and may see more
        most = max(MAX_TREE_ROWS, MAX_TREE_CELLS // max(history, 200)) if history else MAX_TREE_ROWS
        rows = rows[order_of(mix(data.keys[rows], self.split_seed + 1))[:most]]
        signal = targets.as_inputs(data.target, data.y[rows], torch.ones(len(rows), dtype=torch.bool))
        examples = self.examples_of(rows)
        return TreeRows(self.tree_features(examples), data.y[rows], signal, history, examples.time if history else None)

    # Hiding an item from its own inputs.

    @property
    def must_hide(self) -> bool:
        return self.label_inputs and self.prepared.time is None

    @property
    def hidden_share(self) -> float:
        if self.prepared.parts.kind == "time":  # an item's past never holds its own answer
            return 0.0
        return USUAL_HIDE * self.must_hide if self.split.hide is None else self.split.hide

    @property
    def rounds(self) -> int:
        """How many groups the training items are hidden in."""
        return round(1 / self.hidden_share) if self.hidden_share else 1

    def training_rounds(self, rows: Tensor) -> list[tuple[Callable[[], View], Tensor]]:
        """These training items in groups, each with what makes the view that it is supervised on."""
        if not self.hidden_share:
            return [(partial(self.view, "train"), rows)]
        groups = rows.tensor_split(min(self.rounds, len(rows)))
        return [(partial(self.view_without, "train", group), group) for group in groups]

    def inputs_of_predict(self) -> Tensor | None:
        """A mask of the items that are among predict's inputs, and so must be hidden when they are predicted."""
        return self.view("predict").label_mask

    def prediction_jobs(self, rows: Tensor) -> list[Job]:
        examples, seen = replace(self.examples_of(rows), y=None)[:], self.inputs_of_predict()
        if seen is None:
            return [(partial(self.view, "predict"), examples)]
        # By key, so that neither the rows' order nor which of them are asked for changes a prediction.
        group = torch.where(seen, mix(self.prepared.keys, 0) % self.rounds, self.rounds)
        hidden = [(group == number).nonzero().squeeze(1) for number in range(self.rounds)]
        makers = [*(partial(self.view_without, "predict", items) for items in hidden), partial(self.view, "predict")]
        return [(make, examples[group[rows] == number]) for number, make in enumerate(makers)]

    def every_item(self) -> Tensor:
        return torch.arange(len(self.prepared.keys))

    # Telling the user.

    def name_predicted(self, items: Tensor) -> dict[str, pa.Array]:
        return self.name_items(items)

    def unreadable(self, items: Tensor) -> Tensor | None:
        """A mask of the predicted items that the source could not read. Their rows stay blank."""
        return None

    def counts(self) -> dict[str, int]:
        return {stage: len(self.prepared.parts.items(stage)) for stage in STAGES}

    def message_counts(self) -> dict[str, int]:
        data = self.prepared
        if data.time is not None and (times := data.layout.edges.time) is not None:  # those of its last item
            return {stage: int((times < in_time.last_moment(data.parts, code)).sum()) for stage, code in STAGES.items()}
        masks = {stage: self.edges_seen(data.layout, data.query, data.parts, stage) for stage in STAGES}
        return {stage: data.layout.num_edges if mask is None else int(mask.sum()) for stage, mask in masks.items()}

    def split_columns(self) -> dict[str, Any]:
        parts, names = self.prepared.parts, pa.array(record.PART_NAMES)
        columns = self.name_items(self.every_item())
        columns["split"] = names.take(parts.part.masked_fill(~parts.scored, UNUSED).numpy() + 1)
        return columns | {"part": names.take(parts.part.numpy() + 1)}

    def split_table(self) -> pa.Table:
        kind = pa.repeat(self.prepared.parts.kind, len(self.prepared.keys))
        return pa.table(self.split_columns() | {"kind": kind})
