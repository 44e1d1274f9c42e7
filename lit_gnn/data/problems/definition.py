"""What a kind of problem says of its items and their parts; and reading and preparing the data by that."""

import os
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from typing import Any, ClassVar

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.columns.labels import UNKNOWN
from lit_gnn.data.graph import Graph, Items, Source
from lit_gnn.data.loading import hosted
from lit_gnn.data.past.clock import Clock
from lit_gnn.data.past.inputs import TimedInputs
from lit_gnn.data.prepared import STORED_CLASSES, Layout, Prepared
from lit_gnn.data.preprocessor import FeatureOptions
from lit_gnn.data.problems.inputs.transforms import Transform
from lit_gnn.data.problems.labels import targets
from lit_gnn.data.problems.preparing import caching, state, steps
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.problems.splitting import given, in_time, splits
from lit_gnn.data.problems.splitting.splits import Parts, Split
from lit_gnn.errors import UserError
from lit_gnn.saving import cache
from lit_gnn.schema import Request, Target


@dataclass(eq=False)
class Definition(ABC):
    """The half of a problem that needs no view.

    Its fields are settings. `dataclasses.replace` gives a fresh problem, as for another source.
    """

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
        if split_kind == "time":
            return True
        if self.split.obeys_run and self.level == "edges":  # only a time split's file tells a pair's rows apart
            return False
        return split_kind in ("public", "full", "random", "folds") and self.is_timed(self.graph)

    def delay(self, layout: Layout) -> float | None:
        """How long after an item's time its label is known; None where nothing tells."""
        return None if self.label_delay is None else Clock.of(layout).span(self.label_delay, "--data.label_delay")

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
        source, restored = self.source, self.restored
        graph = source.graph if restored is None else source.graph_as_in(restored["preprocessor"]["id_columns"])
        graph = self.arrange(given.with_fold(graph, self.split))
        self.read_seconds += time.perf_counter() - start
        return graph

    def settings(self) -> list[Any]:
        """All that preparing depends on, beside the source. The cache tells entries apart by it."""
        apart = ("source", "seed", "request", "restored", "keeps_source")
        own = {one.name: getattr(self, one.name) for one in fields(self) if one.name not in apart}
        return [self.kind, own, self.split_seed, self.request.objective]

    @cached_property
    def cache_key(self) -> str | None:
        return caching.key_of(self)

    @cached_property
    def prepared(self) -> Prepared:
        name, restored = self.cache_key, self.restored
        if restored is not None:
            # The very files and settings that the checkpoint was trained on give the very same result.
            cached = cache.load(name, STORED_CLASSES) if name and name == restored["cache_key"] else None
            data = cached or steps.restore(self, restored)
        elif name is not None:
            data = cache.fetch(name, partial(steps.fit, self), STORED_CLASSES, self._is_read_on_host)
            if self._timed is not None:
                self._timed.read_from(data)
        else:
            data = steps.fit(self)
        self.forget_source()
        return data

    def _is_read_on_host(self, data: Prepared) -> bool:
        """If not, training reads the device's copy, and need not wait for the cache."""
        return not gpu.is_fast(self.device) or hosted.stays_on_host(data.x, self.device)

    def share_source(self, source: Source) -> None:
        """Reads from a source that other runs read too, and so never frees it."""
        self.source, self.keeps_source = source, True

    def forget_source(self) -> None:
        """Frees the raw columns of large files, which take as much room as the features."""
        if self.cache_key and not self.keeps_source:
            vars(self).pop("graph", None)
            self.source.forget()
            pa.default_memory_pool().release_unused()

    @property
    def is_prepared(self) -> bool:
        return "prepared" in vars(self)

    @cached_property
    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps."""
        if self.restored is not None:
            return self.restored
        return state.state_of(self)

    @property
    def transforms(self) -> list[Transform]:
        return [*self.source.transforms(), *self.features.transform]

    def timed_inputs(self, data: Prepared) -> TimedInputs:
        if self.transforms:
            raise UserError("A transform reads a whole graph, and each timed item sees only its own past. Drop it.")
        if self._timed is None or self._timed.data is not data:
            delay = self.delay(data.layout) if self.label_inputs else None
            self._timed = TimedInputs(data, self.features.both_ways, delay)
        return self._timed
