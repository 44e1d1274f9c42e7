"""A problem: the items to predict, their parts, and all that each may see."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.block import Block
from lit_gnn.data.columns.labels import UNKNOWN
from lit_gnn.data.graph import STAGES, UNUSED, Graph, Items, Source
from lit_gnn.data.keys import mix, order_of
from lit_gnn.data.loading import cache
from lit_gnn.data.loading.as_of import AsOf, usual_as_of_fanout
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.neighbours import View
from lit_gnn.data.past.clock import read_span
from lit_gnn.data.past.inputs import TimedInputs
from lit_gnn.data.prepared import STORED_CLASSES, Layout, Prepared
from lit_gnn.data.preprocessor import FeatureOptions
from lit_gnn.data.problems.inputs import views
from lit_gnn.data.problems.inputs.transforms import Transform, Transformer
from lit_gnn.data.problems.inputs.views import Masks, Named, WholeGraph
from lit_gnn.data.problems.labels import targets
from lit_gnn.data.problems.preparing import renaming, state, steps
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.problems.splitting import given, in_time, record, splits
from lit_gnn.data.problems.splitting.splits import Parts, Split
from lit_gnn.errors import UserError
from lit_gnn.schema import Request, Sizes, Target, TreeRows
from lit_gnn.sparse import Features, join

USUAL_HIDE = 0.2
SAMPLED_TREES = 64
MOST_TREE_ROWS, MOST_TREE_CELLS = 50_000, 5 * 10**7
Job = tuple[Callable[[], View], Examples]  # what makes a view, and the examples to score on it


@dataclass(eq=False)
class Problem(ABC):
    """Its fields are settings. `dataclasses.replace` gives a fresh problem, as for another source."""

    kind: ClassVar[str]  # Node, Link, Edge or Graph
    level: ClassVar[str]  # what the items are: nodes, edges or graphs
    split_kinds: ClassVar[tuple[str, ...]]
    usual_shares: ClassVar[tuple[float, float]]  # of validation and test
    has_labels: ClassVar[bool] = True

    source: Source
    split: Split = Split()
    features: FeatureOptions = FeatureOptions()
    target_names: list[str] = field(default_factory=list)
    label_inputs: bool = False
    label_delay: float | str | None = None
    seed: int = field(default_factory=lambda: int(os.environ.get("PL_GLOBAL_SEED", 0)))
    request: Request = Request()
    restored: dict[str, Any] | None = None  # a checkpoint's `state`, which then replaces all fitting
    keeps_source: bool = False  # other runs will read the same graph

    def __post_init__(self) -> None:
        self.read_seconds, self.device = 0.0, torch.device("cpu")
        self._views: dict[str, View] = {}
        self._examples: dict[str, Examples] = {}
        self._timed: TimedInputs | None = None

    # What each kind of problem says of its items.

    @abstractmethod
    def subject(self, graph: Graph, layout: Layout, split_kind: str) -> Subject:
        """The items. Also takes the target out of `graph`, so that it cannot become a feature."""

    @abstractmethod
    def has_own_split(self, graph: Graph) -> bool: ...

    @abstractmethod
    def file_keys(self, layout: Layout, split_kind: str) -> tuple[pa.Table, Tensor]:
        """The rows of the split file to obey, and their keys."""

    @abstractmethod
    def nodes_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        """A mask of the nodes that a stage may see; None for all."""

    @abstractmethod
    def edges_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None: ...

    @abstractmethod
    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        """The columns that identify these items in the user's terms."""

    def arrange(self, graph: Graph) -> Graph:
        """The source's graph as this kind of problem reads it. The source's own stays as it is."""
        return graph

    def keeps_every_row(self, split_kind: str) -> bool:
        """Whether the edge rows of one pair stay apart."""
        return split_kind == "time"

    def is_timed(self, graph: Graph) -> bool:
        return graph.edges.time is not None or any(one.items.time is not None for one in graph.types)

    def keeps_to_the_past(self, split_kind: str) -> bool:
        """Whether items whose parts are drawn this way each see only their own past."""
        if split_kind == "time" or (self.split.obeys_run and self.level == "edges"):
            return split_kind == "time"  # a file's edges are named with their times, or without
        return split_kind in ("public", "full", "random", "folds") and self.is_timed(self.graph)

    def delay(self, layout: Layout) -> float | None:
        """How long after an item's time its label is known; None where nothing tells."""
        return None if self.label_delay is None else read_span(self.label_delay, layout, "--data.label_delay")

    def assign(self, subject: Subject, layout: Layout, split_kind: str) -> Parts:
        if split_kind == "time":
            assert subject.time is not None
            delay = self.delay(layout) or 0.0
            part = in_time.by_time(self.split, self.usual_shares, subject.time, subject.labelled, delay, layout)
            return Parts(split_kind, part, subject.labelled)
        strata = targets.strata(subject.y) if self.has_labels else None
        arguments = subject.keys, subject.labelled, strata, subject.given, subject.time, self.split_seed
        return Parts(split_kind, splits.assign(self.split, split_kind, self.usual_shares, *arguments), subject.labelled)

    def finish_labels(self, subject: Subject, layout: Layout, parts: Parts) -> None:  # noqa: B027
        """For labels that depend on the split."""

    def learn(self, data: Prepared) -> dict[str, Any]:
        """What this kind of problem learns besides the encoders, as plain data."""
        return {}

    def feature_options(self, target: Target) -> FeatureOptions:
        return self.features

    def label_name(self, target: Target) -> str | None:
        """What supervises training; None for the edges alone."""
        return target.name if self.has_labels else None

    def take_labels(self, items: Items, graph: Graph, count: int) -> tuple[Target, Tensor, Items]:
        """The target, its labels, and the items without it."""
        known = None if self.restored is None else Target(**self.restored["target"])
        objective = self.request.objective
        if graph.unfit_labels and items.y is None and not self.target_names and self.level != "edges":
            raise UserError(graph.unfit_labels)
        target, y, rest = targets.take_labels(
            items, graph.roles, self.target_names, objective, known, count, graph.notes
        )
        if not y.is_floating_point() and (unknown := int((y == UNKNOWN).sum())):
            graph.notes.append(f"{unknown:,} {self.level} have a class that the model never met, and are not scored.")
        return target, y, rest

    # Reading and preparing.

    @property
    def split_seed(self) -> int:
        if self.restored is not None:
            return self.restored["split_seed"]
        return self.seed if self.split.seed is None else self.split.seed

    @cached_property
    def graph(self) -> Graph:
        start = time.perf_counter()
        if self.restored is not None:
            self.source.id_columns = self.restored["preprocessor"]["id_columns"]
        graph = self.arrange(given.with_fold(self.source.graph, self.split))
        self.read_seconds += time.perf_counter() - start
        return graph

    def settings(self) -> list[Any]:
        """All that preparing depends on, beside the files' contents."""
        files = {str(file): str(file.resolve()) for file in self.source.files()}
        given = {name: value for name, value in vars(self.source).items() if name not in ("graph", "id_columns")}
        source = {name: files.get(str(Path(str(value)).expanduser()), value) for name, value in given.items()}
        apart = ("source", "seed", "request", "restored", "keeps_source")
        own = {one.name: getattr(self, one.name) for one in fields(self) if one.name not in apart}
        return [self.kind, type(self.source), source, own, self.split_seed, self.request.objective]

    @cached_property
    def cache_key(self) -> str | None:
        files = self.source.files()
        given = [*vars(self.source).values(), *vars(self).values()]
        given += [table for value in given if isinstance(value, Mapping) for table in value.values()]
        from_files = not any(hasattr(value, "iloc") for value in given)  # a DataFrame may change unseen
        if not from_files or self.request.pretrained or self.split.file or not cache.is_large(files):
            return None
        return cache.key(files, self.settings())

    @cached_property
    def prepared(self) -> Prepared:
        name, restored = self.cache_key, self.restored
        if restored is not None:
            # The very files and settings that the checkpoint was trained on give the very same result.
            cached = cache.load(name, STORED_CLASSES) if name and name == restored["cache_key"] else None
            data = cached or steps.restore(self, restored)
        elif name is not None:
            data = cache.fetch(name, partial(steps.fit, self), STORED_CLASSES)
            if self._timed is not None:
                self._timed.read_from(data)
        else:
            data = steps.fit(self)
        self.forget_source()
        return data

    def forget_source(self) -> None:
        """Frees the raw columns of large files, which take as much room as the features."""
        if self.cache_key and not self.keeps_source:
            vars(self).pop("graph", None)
            vars(self.source).pop("graph", None)
            pa.default_memory_pool().release_unused()

    @property
    def is_prepared(self) -> bool:
        return "prepared" in vars(self)

    @cached_property
    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps."""
        if self.restored is not None:
            return self.restored
        return state.state_of(self) | {"signatures": renaming.remember(self.prepared, self.level == "graphs")}

    def sizes(self) -> Sizes:
        data, layout, view = self.prepared, self.prepared.layout, self.view("train")
        if self.hidden_share == 0 and self.must_hide:
            raise UserError("--data.split.hide cannot be 0 here: the model would read each answer from its inputs.")
        if self.hidden_share and not (self.label_inputs or self.level == "edges"):
            raise UserError("--data.split.hide has nothing to hide: no label is an input of this task.")
        if not view.x.shape[1]:
            raise UserError("The nodes have no features. Set --data.structure or --data.embed_ids to true.")
        item_x = self.item_features(view, self.examples_of(torch.zeros(1, dtype=torch.int64)))
        return Sizes(
            features=view.x.shape[1],
            target=data.target,
            sparse=not isinstance(view.x, Tensor),
            item_features=0 if item_x is None else item_x.size(1),
            edge_features=0 if data.edge_x is None else data.edge_x.size(1),
            weighted=layout.edges.weight is not None,
            ordered=layout.ordered,
            channels=view.block.channels,
            typed=data.preprocessor.typed,
            own_features=self._own_width(view),
            attributes=views.attribute_forms(view),
            degrees=views.degree_counts(
                view.block, None if self.timed else self.nodes_seen(layout, data.query, data.parts, "train")
            ),
        )

    # Views.

    def move_to(self, device: torch.device) -> None:
        """Later views are made there."""
        if device != self.device:
            self._views.clear()
            vars(self).pop("whole", None)
            vars(self).pop("_transformer", None)
        self.device = device

    @cached_property
    def whole(self) -> WholeGraph:
        return WholeGraph.of(self.prepared, self.features.both_ways, self.device)

    def masks(self, stage: str) -> Masks:
        data = self.prepared
        return Masks(
            self.edges_seen(data.layout, data.query, data.parts, stage),
            splits.labels_seen(data.parts, stage) if self.label_inputs else None,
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
            block, x, added = self._transformer(block, masks)
            derived |= added
        if graph_index is not None and self.level != "graphs":
            block.attributes = block.attributes.with_batch(graph_index.to(self.device))
        return View(block, join(x, *derived.values()), masks.edges, masks.labels, masks.nodes, derived)

    @property
    def transforms(self) -> list[Transform]:
        return [*self.source.transforms(), *self.features.transform]

    @cached_property
    def _transformer(self) -> Transformer:
        data = self.prepared
        return Transformer(self.transforms, self.whole.x, data.preprocessor.ids is not None, data.layout.graph_index)

    def _own_width(self, view: View) -> int:
        """The number of features that are neither learned nor derived."""
        ids = self.prepared.preprocessor.ids
        return view.x.shape[1] - sum(x.size(1) for x in view.derived.values()) - (0 if ids is None else len(ids))

    def derived_features(self, view: View) -> Named:
        """The nodes' features that depend on what the view holds, by name."""
        return views.derived_features(self.prepared, view.block)

    def feature_names(self) -> list[tuple[str, str]]:
        """The column and the name of each of the encoder's features."""
        preprocessor = self.prepared.preprocessor
        ids = [("learned embedding",) * 2] * (0 if preprocessor.ids is None else len(preprocessor.ids))
        derived = [(name, name) for name, x in self.view("train").derived.items() for _ in range(x.size(1))]
        own, width = preprocessor.feature_names(), self._own_width(self.view("train"))
        own = own[:width] + [("transform", f"x{number}") for number in range(len(own), width)]
        return own + ids + derived

    # Items that each see their own past.

    def timed_inputs(self, data: Prepared) -> TimedInputs:
        if self.transforms:
            raise UserError("A transform reads a whole graph, and each timed item sees only its own past. Drop it.")
        if self._timed is None or self._timed.data is not data:
            delay = self.delay(data.layout) if self.label_inputs else None
            self._timed = TimedInputs(data, self.features.both_ways, delay)
        return self._timed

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
        most = max(MOST_TREE_ROWS, MOST_TREE_CELLS // max(history, 200)) if history else MOST_TREE_ROWS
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

    def asked_jobs(self) -> list[Job]:
        """What predict scores: unless asked for something else, every item."""
        return self.prediction_jobs(torch.arange(len(self.prepared.keys)))

    def embedding_jobs(self) -> list[Job]:
        return [(partial(self.view, "predict"), Examples(torch.arange(self.prepared.layout.num_nodes)))]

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
        columns = self.name_items(torch.arange(len(parts.part)))
        columns["split"] = names.take(parts.part.masked_fill(~parts.scored, UNUSED).numpy() + 1)
        return columns | {"part": names.take(parts.part.numpy() + 1)}

    def split_table(self) -> pa.Table:
        kind = pa.repeat(self.prepared.parts.kind, len(self.prepared.keys))
        return pa.table(self.split_columns() | {"kind": kind})
