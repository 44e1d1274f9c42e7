"""The first half of every DataModule: reading, splitting and encoding, and what a checkpoint keeps of it."""

import os
import time
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor

from lit_gnn.data import encoding
from lit_gnn.data.drift import changed_columns
from lit_gnn.data.edges import Edges, adjacency, every_row, merge_repeats
from lit_gnn.data.graph import STAGES, TRAIN, UNUSED, Graph, Items, Source
from lit_gnn.data.keys import Texts, find, mix, node_keys, occurrence, text_keys
from lit_gnn.data.labels import UNKNOWN
from lit_gnn.data.loading import cache
from lit_gnn.data.prepared import STORED_CLASSES, Layout, Prepared
from lit_gnn.data.problems import exposure, record, splits, targets
from lit_gnn.data.problems.splits import Parts, Split
from lit_gnn.errors import UserError
from lit_gnn.schema import Target
from lit_gnn.sparse import join

# Past this many nodes, an embedding for each costs more than the rest of a training step.
MOST_EMBEDDED = 200_000


@dataclass
class Subject:
    """The task's items before the split. Items with one key stay together."""

    keys: Tensor
    y: Tensor
    target: Target
    labelled: Tensor
    given: Tensor | None
    time: Tensor | None


class PreparingData(LightningDataModule, ABC):
    level: str  # what the items are: nodes, edges or graphs
    kinds: tuple[str, ...]
    usual_shares: tuple[float, float]
    has_labels = True
    label_inputs = False

    def __init__(
        self,
        source: Source,
        split: Split = Split(),  # noqa: B008
        normalize: Literal["sum", "l2", "standard"] | None = None,
        structure: bool | None = None,
        embed_ids: bool | None = None,
        both_ways: bool = False,
    ) -> None:
        """
        Args:
            source: Where the graph comes from.
            split: How items are divided between training, validation and test.
            normalize: For a dataset's own features: rows that sum to 1, unit rows, or standard columns.
            structure: Adds degree features. Unless set, where nodes have no features.
            embed_ids: Learns an embedding for each node. Unless set, where nodes have no features or the
                graph is bipartite, up to 200,000 nodes.
            both_ways: On a directed graph, messages also run against the edges.
        """
        super().__init__()
        self.source, self.split, self.normalize = source, split, normalize
        self.structure, self.embed_ids, self.both_ways = structure, embed_ids, both_ways
        self.target_names: list[str] = []
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0))
        self.split_seed = self.seed if split.seed is None else split.seed
        self.objective: str | None = None  # the model's choice, where it has one
        self.reads_structure = self.reads_trees = False  # as its head does
        self.restored: dict[str, Any] | None = None
        self.pretrained: dict[str, Any] | None = None
        self.keeps_source = False
        self.read_seconds = 0.0

    # What each task says of its items.

    @abstractmethod
    def _subject(self, graph: Graph, layout: Layout, kind: str) -> Subject:
        """Also takes the target out of `graph`, so that it cannot become a feature."""

    @abstractmethod
    def _file_keys(self, layout: Layout, kind: str) -> tuple[pa.Table, Tensor]:
        """The rows of the split file to obey, and their keys."""

    @abstractmethod
    def nodes_seen(self, layout: Layout, parts: Parts, stage: str) -> Tensor | None: ...

    @abstractmethod
    def edges_seen(self, layout: Layout, parts: Parts, stage: str) -> Tensor | None: ...

    def _keeps_every_row(self, kind: str) -> bool:
        return kind == "time"

    def _is_timed(self, graph: Graph) -> bool:
        return graph.edges.time is not None

    def _assign(self, subject: Subject, layout: Layout, kind: str) -> Parts:
        strata = targets.strata(subject.y) if self.has_labels else None
        arguments = subject.keys, subject.labelled, strata, subject.given, subject.time, self.split_seed
        return Parts(kind, splits.assign(self.split, kind, self.usual_shares, *arguments), subject.labelled)

    def _finish_labels(self, subject: Subject, layout: Layout, parts: Parts) -> None:
        """For labels that depend on the split."""

    def _learn_more(self, data: Prepared) -> None:
        """Adds the task's own entries to `data.learnt`."""

    def settings(self) -> list[Any]:
        """All that `_prepare` depends on, beside the files."""
        files = {str(file): str(file.resolve()) for file in self.source.files()}
        given = {name: value for name, value in vars(self.source).items() if name not in ("graph", "id_columns")}
        source = {name: files.get(str(Path(str(value)).expanduser()), value) for name, value in given.items()}
        options = self.normalize, self.structure, self.embed_ids, self.both_ways, self.label_inputs
        return [
            type(self).__name__,
            source,
            self.split,
            self.split_seed,
            options,
            self.target_names,
            self.objective,
        ]

    # Preparing.

    @cached_property
    def graph(self) -> Graph:
        start = time.perf_counter()
        graph = self.source.graph
        self.read_seconds += time.perf_counter() - start
        return graph

    @cached_property
    def cache_key(self) -> str | None:
        files = self.source.files()
        plain = all(value is None or not hasattr(value, "iloc") for value in vars(self.source).values())
        if not plain or self.pretrained or self.split.file or not cache.is_large(files):
            return None
        return cache.key(files, self.settings())

    @cached_property
    def prepared(self) -> Prepared:
        if (name := self.cache_key) is None:
            return self._prepare()
        if self.restored is None:
            data = cache.fetch(name, self._prepare, STORED_CLASSES)
        else:
            # The very files and settings that the checkpoint was trained on give the very same result.
            same = self.restored["cache_key"] == name
            data = (cache.load(name, STORED_CLASSES) if same else None) or self._prepare()
        if not self.keeps_source:
            self.forget_source()
        return data

    def forget_source(self) -> None:
        vars(self).pop("graph", None)
        vars(self.source).pop("graph", None)
        pa.default_memory_pool().release_unused()

    def _kind(self, graph: Graph) -> str:
        if self.restored is not None:
            return self.restored["record"]["kind"]
        if self.split.obeys_run:
            return self.split.of_run(record.read_kind(str(self.split.file))).resolve(
                self.kinds, self.level, True, self._is_timed(graph)
            )
        given = getattr(graph, self.level).split is not None
        return self.split.resolve(self.kinds, self.level, given, self._is_timed(graph))

    def _layout(self, graph: Graph, edges: Edges) -> Layout:
        second = None if graph.num_sources is None else torch.arange(graph.num_nodes) >= graph.num_sources
        graph_keys = None if graph.graph_ids is None else text_keys(graph.graph_ids)[graph.graph_index]
        return Layout(
            Texts.of(graph.ids),
            node_keys(graph.ids, second, graph_keys),
            edges,
            graph.directed,
            graph.num_sources,
            graph.nodes.time,
            None if graph.graph_ids is None else Texts.of(graph.graph_ids),
            graph.graph_index,
            graph.side,
        )

    def _labels(self, graph: Graph, count: int) -> tuple[Target, Tensor]:
        known = None if self.restored is None else Target(**self.restored["target"])
        items = getattr(graph, self.level)
        target, y, rest = targets.take_labels(items, graph.roles, self.target_names, self.objective, known, count)
        setattr(graph, self.level, rest)
        if not y.is_floating_point() and (unknown := int((y == UNKNOWN).sum())):
            graph.notes.append(f"{unknown:,} {self.level} have a class that the model never met, and are not scored.")
        return target, y

    def _prepare(self) -> Prepared:
        graph = replace(self.graph, notes=list(self.graph.notes))
        if self.restored is None and graph.absent:
            raise UserError(graph.absent[0])
        kind = self._kind(graph)
        edges, edge_of_row = (every_row(graph), None) if self._keeps_every_row(kind) else merge_repeats(graph)
        if merged := graph.edge_index.size(1) - edges.index.size(1):
            how = "repeat" if graph.directed or graph.num_sources else "repeat or reverse"
            graph.notes.append(f"{merged:,} edge rows {how} another, and were merged with it.")
        layout = self._layout(graph, edges)
        subject = self._subject(graph, layout, kind)
        parts = self._parts(subject, layout, kind, graph.notes)
        self._finish_labels(subject, layout, parts)
        if self.restored is None:
            self._check_filled(parts, subject)
        if self.label_inputs and kind == "inductive":
            graph.notes.append("No label is an input: under an inductive split, held-out parts have none to read.")
        target = subject.target
        if self.restored is None and self.has_labels:
            target = targets.summarise(target, subject.y[parts.items("train")])

        if self.restored is None:
            learnt = self._learn(graph, layout, parts, edge_of_row)
            learnt["id_columns"] = graph.id_columns
        else:
            learnt = self.restored["learnt"]
            for level in (level for level in ("nodes", "edges", "graphs") if learnt[level]):
                graph.notes += changed_columns(learnt[level]["columns"], getattr(graph, level).columns)
        x = encoding.encode(graph.nodes, learnt["nodes"], layout.num_nodes)
        if learnt["ids"] is not None:
            x = join(x, encoding.one_hot_ids(layout.node_keys, learnt["ids"]))
        edge_x = encoding.encode_densely(graph.edges, learnt["edges"], graph.edge_index.size(1))
        if edge_x is not None and edge_of_row is not None:
            index = edge_of_row.unsqueeze(1).expand_as(edge_x)
            zeros = edge_x.new_zeros(layout.num_edges, edge_x.size(1))
            edge_x = zeros.scatter_reduce(0, index, edge_x, "mean", include_self=False)
        graph_x = None
        if self.level == "graphs":
            graph_x = encoding.encode_densely(graph.graphs, learnt["graphs"], len(subject.keys))
        if self.cache_key and not self.keeps_source:  # the raw columns are as large as `x`
            graph.nodes = graph.edges = Items()
            self.forget_source()

        two_way = not layout.directed or self.both_ways
        traced = edges.weight is not None or edge_x is not None or (layout.directed and two_way)
        traced |= any(self.edges_seen(layout, parts, stage) is not None for stage in STAGES)
        senders = adjacency(edges.index, layout.num_nodes, two_way, traced)
        data = Prepared(
            layout, subject.keys, subject.y, parts, target, x, edge_x, graph_x, *senders, learnt, graph.notes
        )
        if self.restored is None:
            self._learn_more(data)
        if self.pretrained is not None:
            trained_edges = parts.part == TRAIN if self.level == "edges" else self.edges_seen(layout, parts, "train")
            exposure.check(self.pretrained["exposures"], data, self.level, self._label_name(data), trained_edges)
        return data

    def _parts(self, subject: Subject, layout: Layout, kind: str, notes: list[str]) -> Parts:
        if self.restored is not None:
            return self._recalled_parts(subject, layout, self.restored, notes)
        given = subject.given
        if self.split.obeys_run:
            parts = record.obey(
                str(self.split.file), kind, *self._file_keys(layout, kind), subject.keys, subject.labelled
            )
        elif subject.labelled.any():
            parts = self._assign(subject, layout, kind)
        else:
            raise UserError(f"There are no {self.level} to learn from.")
        if given is not None and len(moved := given[(given != UNUSED) & (given != parts.part) & parts.scored]):
            drawn = (
                f"The data's own split lacks a labelled val or test part: {len(moved):,} training {self.level} fill it."
            )
            notes.append(drawn if (moved == TRAIN).all() else f"This {kind} split replaces the data's own.")
        return parts

    def _check_filled(self, parts: Parts, subject: Subject) -> None:
        for stage in STAGES:
            if not len(parts.items(stage)):
                raise UserError(
                    f"The {parts.kind} split of {int(subject.labelled.sum()):,} {self.level} leaves the {stage} part "
                    "empty. Change --data.split.val, .test or .kind, or the split column."
                )

    def _recalled_parts(self, subject: Subject, layout: Layout, state: dict[str, Any], notes: list[str]) -> Parts:
        if state["shape"] != self._shape(layout):
            raise UserError("This data is not directed, bipartite and weighted as the checkpoint's was. Train again.")
        if (kept := state["labels"]) is not None:  # they are inputs, and the new table may lack them
            place = find(mix(subject.keys, occurrence(subject.keys)), kept["keys"])
            lost = (place >= 0) & ~subject.labelled
            subject.y[lost], subject.labelled = kept["y"][place[lost]], subject.labelled | lost
        parts = record.recall(state["record"], subject.keys, subject.labelled)
        assert parts.fresh is not None
        if parts.fresh.all():
            notes.append(
                f"The data has changed since training, and has none of its {self.level}. If they are here under "
                "other ids, as when 007 is read as 7, a test score counts them as new and is not to be trusted."
            )
        elif new := int((parts.fresh & parts.scored).sum()):
            notes.append(
                f"The data has changed since training. Its {new:,} new scorable {self.level} join the test part; "
                "those that were trained or validated on keep their parts."
            )
        return parts

    def _learn(self, graph: Graph, layout: Layout, parts: Parts, edge_of_row: Tensor | None) -> dict[str, Any]:
        nodes, edges = self.nodes_seen(layout, parts, "train"), self.edges_seen(layout, parts, "train")
        if edges is not None and edge_of_row is not None:
            edges = edges[edge_of_row]
        graphs = encoding.learn(graph.graphs, parts.part == TRAIN) if self.level == "graphs" else None
        if self.pretrained is not None:  # its first layer expects its own features
            learnt = self.pretrained["learnt"] | {"graphs": graphs}
            used = [
                c["name"].lower()
                for level in ("nodes", "edges")
                for c in learnt[level]["columns"]
                if c["type"] != "unused"
            ]
            if leak := [name for name in self.target_names if name.lower() in used]:
                raise UserError(
                    f"The pretrained encoder read the target '{leak[0]}' as a feature. Pretrain with "
                    f"--data.source.ignore '[{leak[0]}]'."
                )
            return learnt
        learnt = {"nodes": encoding.learn(graph.nodes, nodes, self.normalize), "graphs": graphs}
        learnt["edges"] = encoding.learn(graph.edges, edges)
        bare = not encoding.feature_names(learnt["nodes"])
        fixed_nodes = self.level != "graphs" and (nodes is None or (self.level == "edges" and parts.kind == "time"))
        usual = (bare or layout.num_sources is not None) and fixed_nodes and layout.num_nodes <= MOST_EMBEDDED
        embeds = usual if self.embed_ids is None else self.embed_ids
        learnt["ids"] = (layout.node_keys if nodes is None else layout.node_keys[nodes]) if embeds else None
        learnt["structure"] = bare if self.structure is None else self.structure
        if bare and not embeds and not learnt["structure"]:
            raise UserError("The nodes have no features. Set --data.structure or --data.embed_ids to true.")
        return learnt

    # What the checkpoint keeps.

    @staticmethod
    def _shape(layout: Layout) -> list[bool]:
        return [layout.directed, layout.num_sources is not None, layout.edges.weight is not None]

    def _label_name(self, data: Prepared) -> str | None:
        return data.target.name if self.has_labels else None

    @cached_property
    def _state(self) -> dict[str, Any]:
        if self.restored is not None:
            return self.restored
        data, parts = self.prepared, self.prepared.parts
        labels, flags = None, {"scored": parts.scored, "labelled": targets.labelled(data.y)}
        if self.label_inputs:
            seen = splits.labels_seen(parts, "predict")
            labels = {"keys": mix(data.keys, occurrence(data.keys))[seen], "y": data.y[seen]}
        if self.has_labels and self.level == "edges":  # one key stands for all of a pair's rows
            flags = {name: torch.isin(data.keys, data.keys[flag]) for name, flag in flags.items()}
        nodes = self.nodes_seen(data.layout, parts, "train")
        seen_before = self.pretrained["exposures"] if self.pretrained else []
        return {
            "cache_key": self.cache_key,
            "split_seed": self.split_seed,
            "shape": self._shape(data.layout),
            "target": asdict(data.target),
            "learnt": data.learnt,
            "labels": labels,
            "record": {"kind": parts.kind, "keys": data.keys, "part": parts.part, **flags},
            "exposures": [*seen_before, exposure.exposure(data, self.level, nodes, self._label_name(data))],
        }

    def state_dict(self) -> dict[str, Any]:
        return self._state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "prepared" not in vars(self):
            self.restored, self.split_seed = state_dict, state_dict["split_seed"]
            self.source.id_columns = state_dict["learnt"]["id_columns"]
        elif self.restored is None and not self._splits_as(state_dict["record"]):
            # A plain Trainer sets the data up before it opens the checkpoint.
            raise UserError(
                "This DataModule does not split as the checkpoint's did, so it could score items that were "
                "trained on. Give it the same data and split seed, or open the checkpoint with lit_gnn.load."
            )

    def _splits_as(self, earlier: dict[str, Any]) -> bool:
        return earlier["keys"].equal(self.prepared.keys) and earlier["part"].equal(self.prepared.parts.part)

    def check_unchanged(self) -> None:
        if self.restored is not None and not self._splits_as(self.restored["record"]):
            raise UserError("The data has changed since this run began, so it cannot go on. Start a new run.")
