"""History features: what a data scientist would compute by hand along the links, as of each item's time."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn.data.columns.date import PERIODS
from lit_gnn.data.past.amounts import DATE_MARK
from lit_gnn.data.past.clock import Clock
from lit_gnn.data.past.known_labels import KnownLabels, item_of_node
from lit_gnn.data.past.streams import Feature, Stream, Values, as_age, windows_for
from lit_gnn.data.past.timeline import Timeline
from lit_gnn.data.past.ways import Past, Way

LEARNT_FROM = 20_000  # training items that set the features' scales
MIN_MOMENTS = 20
HALF_LIMIT = 60_000  # float16 holds no more
MAX_CLASSES = 12  # of a label, whose shares are features


@dataclass
class Anchor:
    """A node whose streams describe an item: one of its own, or the latest that a path of ways leads to."""

    end: int  # which of the item's nodes the path starts from
    path: list[Way]
    type: int


class HistoryFeatures:
    """`plan` is what `fit` learnt, as plain data."""

    def __init__(self, past: Past, labels: KnownLabels | None, plan: dict[str, Any]) -> None:
        self.past, self.data, self.layout, self.labels, self.plan = past, past.data, past.layout, labels, plan

    @staticmethod
    def fit(past: Past, labels: KnownLabels | None, rows: Tensor) -> dict[str, Any]:
        """Learns from these training items, and from no event after the last of them."""
        data = past.data
        assert data.time is not None
        until = float(data.time[rows].max())
        plan: dict[str, Any] = {"single": [_is_single(way, until) for way in past.ways]}
        plan["sizes"] = [int((way.line.times() <= until).sum()) for way in past.ways]
        history = HistoryFeatures(past, labels, plan)
        streams = [stream for anchor in history.anchors for stream in history.streams[anchor.type]]
        gaps = {stream.key: None if stream.single else stream.usual_gap(until) for stream in dict.fromkeys(streams)}
        in_seconds = Clock.of(data.layout).counts_seconds
        plan["windows"] = {name: windows_for(gap, in_seconds) for name, gap in gaps.items()}
        span = until - float(data.time[rows].min())
        plan["usual_gap"] = float(np.median([gap for gap in gaps.values() if gap] or [span / 100 or 1.0]))
        # With few distinct times, a phase would only tell them apart.
        moments = data.time[rows].unique().numpy()
        timely = in_seconds and len(moments) >= MIN_MOMENTS
        plan["cycles"] = [name for name, period in PERIODS.items() if timely and span >= 2 * period]
        rows = rows[data.keys[rows].argsort()[:LEARNT_FROM]]
        plan |= {"names": [], "kept": [], "scales": []}
        met, edge_amounts = set(), data.amounts[-1][1][rows] if data.query.dim() == 2 else None
        for place, (column, name, values) in enumerate(
            history._features(data.query[..., rows], data.time[rows], edge_amounts)
        ):
            values = np.where(np.isfinite(values), values, np.nan).astype(np.float32)
            known = values[~np.isnan(values)]
            # Constant features and copies of others would only cost time.
            if len(known) and (np.ptp(known) > 0 or len(known) < len(values)) and values.tobytes() not in met:
                met.add(values.tobytes())
                unit = float(np.median(np.abs(known[known != 0]))) if known.any() else 1.0
                eased = np.arcsinh(known / unit)
                plan["names"].append([column, name])
                plan["kept"].append(place)
                plan["scales"].append([unit, float(eased.mean()), float(eased.std()) or 1.0])
        return plan

    @property
    def names(self) -> list[tuple[str, str]]:
        """The column and the name of each feature."""
        return [(column, name) for column, name in self.plan["names"]]

    def __call__(self, query: Tensor, times: Tensor, edge_amounts: Tensor | None) -> Tensor:
        """[items, features] in float16 at about unit scale, with NaN where there is nothing to tell."""
        column_of = {place: column for column, place in enumerate(self.plan["kept"])}
        found = torch.empty(len(column_of), len(times), dtype=torch.float16)
        for place, (_, _, values) in enumerate(self._features(query, times, edge_amounts)):
            if place in column_of:
                unit, mean, deviation = self.plan["scales"][column_of[place]]
                values = np.where(np.isfinite(values), values, np.nan).astype(np.float32)
                scaled = (np.arcsinh(values / np.float32(unit)) - mean) / deviation
                found[column_of[place]] = torch.from_numpy(scaled.clip(-HALF_LIMIT, HALF_LIMIT))
        return found.t().contiguous()

    # Which nodes describe an item.

    def _ways_of(self, owner: int, single: bool) -> list[Way]:
        """Those with the most edges come first."""
        ways = sorted(
            zip(self.past.ways, self.plan["single"], self.plan["sizes"], strict=True), key=lambda one: -one[2]
        )
        return [way for way, is_single, _ in ways if way.owner == owner and is_single == single]

    def _parents(self, way: Way) -> list[Way]:
        """The foreign keys of the rows at a way's far end, but for the one that leads back."""
        return [onward for onward in self._ways_of(way.other, True) if onward is not self.past.reverse(way)]

    @cached_property
    def anchors(self) -> list[Anchor]:
        relation, query = self.layout.relations[0], self.data.query
        if query.dim() == 2:
            roots = [Anchor(0, [], relation.source), Anchor(1, [], relation.target)]
        else:
            entity = self.data.learnt["entity"]
            types = range(len(self.layout.types)) if entity is None else [self.layout.types.index(entity)]
            roots = [Anchor(0, [], place) for place in types]
        anchors = list(roots)
        for root in roots:
            anchors += [Anchor(root.end, [way], way.other) for way in self._ways_of(root.type, True)]
            reached = {anchor.type for anchor in anchors}
            for way in [*self._ways_of(root.type, True), *self._ways_of(root.type, False)]:
                for onward in self._parents(way):
                    if onward.other not in reached:
                        anchors.append(Anchor(root.end, [way, onward], onward.other))
                        reached.add(onward.other)
        return anchors

    def _follow(self, anchor: Anchor, nodes: np.ndarray, times: np.ndarray, arriving: bool) -> np.ndarray:
        """The anchor's node for each item, or -1."""
        span = self.layout.nodes_of(anchor.path[0].owner if anchor.path else anchor.type)
        nodes = np.where((nodes >= span.start) & (nodes < span.stop), nodes, -1)
        for step, way in enumerate(anchor.path):
            rows = np.flatnonzero(nodes >= 0)
            owners = nodes[rows] - way.first_owner
            stops = way.line.stops(owners, times[rows], arriving and step == 0)
            linked = stops > way.line.starts[owners]
            nodes = np.full(len(nodes), -1)
            nodes[rows[linked]] = way.others[stops[linked] - 1]
        return nodes

    def _features(self, query: Tensor, times: Tensor, edge_amounts: Tensor | None) -> Iterator[Feature]:
        ends, own = query.view(-1, len(times)).numpy(), self._own_numbers(query, edge_amounts)
        each = [self._of_anchor(anchor, ends[anchor.end], times.numpy(), own) for anchor in self.anchors]
        for cycle in self.plan["cycles"]:
            angle = times.numpy() % PERIODS[cycle] * (2 * np.pi / PERIODS[cycle])
            yield from (("time", f"{cycle}, {wave.__name__}", wave(angle)) for wave in (np.sin, np.cos))
        if query.dim() == 1:
            yield from self._ages(ends[0], times.numpy())
        if query.dim() == 1 or self.layout.ordered:
            yield from (feature for features in each for feature in features)
            return
        # An undirected pair must not depend on which end comes first.
        for (column, name, first), (_, _, second) in zip(each[0], each[1], strict=True):
            name = name.removeprefix("source: ")
            yield column, f"least of the ends: {name}", np.minimum(first, second)
            yield column, f"most of the ends: {name}", np.fmax(first, second)

    def _ages(self, nodes: np.ndarray, times: np.ndarray) -> Iterator[Feature]:
        """How old the item's own row is, and the dates in it."""
        exists = np.ones(len(nodes), bool)
        if self.layout.node_time is not None and not self.data.items_are_nodes:
            age = times - self.layout.node_time.numpy()[nodes]
            exists = age > 0
            yield "time", "time since its row came", np.where(exists, age, np.nan)
        if len(roots := [anchor for anchor in self.anchors if not anchor.path]) == 1:
            names, table = self.data.amounts[roots[0].type]
            for name, values in zip(names, table.numpy().T, strict=True):
                if name.endswith(DATE_MARK):
                    days = np.where(exists, values[nodes - self.layout.starts[roots[0].type]], np.nan)
                    column, _, ages = as_age(name, "", days, times)
                    yield column, f"days since {column}", ages

    def _of_anchor(
        self, anchor: Anchor, starts: np.ndarray, times: np.ndarray, own: dict[str, np.ndarray]
    ) -> Iterator[Feature]:
        arriving = self.data.items_are_nodes
        nodes = self._follow(anchor, starts, times, arriving)
        found = np.flatnonzero(nodes >= 0)
        words = [("source", "target")[anchor.end]] if self.data.query.dim() == 2 else []
        words += [self.layout.types[way.other] for way in anchor.path]
        near = len(anchor.path) < 2  # further anchors get fewer features
        for stream in self.streams[anchor.type]:
            windows = self.plan["windows"][stream.key]
            windows = windows if near else dict(list(windows.items())[::2])
            numbers = {name: values[found] for name, values in own.items()} if near else None
            sees_arrival = arriving and not anchor.path
            for column, name, values in stream.features(nodes[found], times[found], windows, numbers, sees_arrival):
                filled = np.full(len(nodes), np.nan, np.float32)
                filled[found] = values
                subject = stream.name if column == stream.name else f"{stream.name}: {column}"
                yield column, ": ".join([*words, f"{subject}, {name}"]), filled

    def _own_numbers(self, query: Tensor, edge_amounts: Tensor | None) -> dict[str, np.ndarray]:
        """The number columns of items that are rows themselves."""
        if query.dim() == 2:
            names = self.data.amounts[-1][0]
            cells = np.full((query.size(1), len(names)), np.nan) if edge_amounts is None else edge_amounts.numpy()
        elif self.data.items_are_nodes and len(roots := [one for one in self.anchors if not one.path]) == 1:
            names, table = self.data.amounts[roots[0].type]
            cells = table[query - self.layout.starts[roots[0].type]].numpy()
        else:
            return {}
        return dict(zip(names, cells.T, strict=True))

    # Each type's streams.

    @cached_property
    def streams(self) -> list[list[Stream]]:
        return [list(self._streams_of(place)) for place in range(len(self.layout.types))]

    def _streams_of(self, place: int) -> Iterator[Stream]:
        first, items = self.layout.starts[place], item_of_node(self.data) if self.data.query.dim() == 1 else None
        for single in (False, True):
            for way in self._ways_of(place, single):
                yield Stream(way.name, place, first, partial(self._rows_along, way), single)
                if self.labels is None:
                    continue
                if self.data.query.dim() == 2:
                    yield from self._label_streams(way, way.edges)
                elif items is not None and any(not one.path and one.type == way.other for one in self.anchors):
                    yield from self._label_streams(way, items[way.others])
        for way in self._ways_of(place, False):
            if self.past.reverse(way) in self._ways_of(way.other, True):
                for onward in self._ways_of(way.other, False):
                    yield Stream(f"{onward.name} of {way.name}", place, first, partial(self._rows_beyond, way, onward))
        asked_about = any(not anchor.path and anchor.type == place for anchor in self.anchors)
        if self.labels is not None and self.data.query.dim() == 1 and items is None and asked_about:
            yield Stream("earlier label", place, 0, self._own_labels)

    def _label_streams(self, way: Way, items: np.ndarray) -> Iterator[Stream]:
        """`items` holds each place's item, or -1. A rare class, such as fraud, comes in spells: it has its own."""
        target = self.data.target
        yield Stream(f"label of {way.name}", way.owner, way.first_owner, partial(self._labels_along, way, items))
        if target.objective == "binary":
            rare = np.where(self.data.y.numpy()[items] == target.positive, items, -1)
            name = f"{way.name} with {target.name} = {target.classes[target.positive]}"
            yield Stream(name, way.owner, way.first_owner, partial(self._times_along, way, rare))

    def _numbers_at(self, way: Way, places: np.ndarray | slice, times: np.ndarray) -> list[Values]:
        """Those of the edges, of the rows at their far ends, and of the rows that these name."""
        amounts, others = self.data.amounts, way.others[places]
        values = [Values(amounts[-1][0], amounts[-1][1].numpy(), way.edges[places])]
        reached = [(way.other, others)]
        for onward in self._parents(way):
            parents, since = onward.first_other(others)
            reached.append((onward.other, np.where(since <= times, parents, -1)))
        for place, nodes in reached:
            rows = np.where(nodes < 0, -1, nodes - self.layout.starts[place])
            values.append(Values(amounts[place][0], amounts[place][1].numpy(), rows))
        return [some for some in values if some.names]

    def _rows_along(self, way: Way) -> tuple[Timeline, list[Values]]:
        return way.line, self._numbers_at(way, slice(None), way.line.times())

    def _rows_beyond(self, way: Way, onward: Way) -> tuple[Timeline, list[Values]]:
        """The rows of an owner's rows, such as the lines of a customer's orders."""
        owners, since = self.past.reverse(way).first_other(onward.line.owners() + onward.first_owner)
        places = np.flatnonzero(owners >= 0)
        times, ties = (
            np.maximum(since, onward.line.times())[places],
            self.layout.node_keys.numpy()[onward.others[places]],
        )
        line, order = Timeline.of(owners[places] - way.first_owner, times, len(way.line.starts) - 1, ties, True)
        return line, self._numbers_at(onward, places[order], times[order])

    def _labels_along(self, way: Way, items: np.ndarray) -> tuple[Timeline, list[Values]]:
        assert self.labels is not None
        return self._label_events(*self.labels.along(way, items), len(way.line.starts) - 1)

    def _times_along(self, way: Way, items: np.ndarray) -> tuple[Timeline, list[Values]]:
        return self._labels_along(way, items)[0], []

    def _own_labels(self) -> tuple[Timeline, list[Values]]:
        assert self.labels is not None
        items = np.flatnonzero(self.labels.times < np.inf)
        return self._label_events(
            self.data.query.numpy()[items], self.labels.times[items], items, self.layout.num_nodes
        )

    def _label_events(
        self, owners: np.ndarray, times: np.ndarray, items: np.ndarray, num_owners: int
    ) -> tuple[Timeline, list[Values]]:
        line, order = Timeline.of(owners, times, num_owners, self.data.keys.numpy()[items], True)
        return line, [Values(*self._label_numbers, items[order])]

    @cached_property
    def _label_numbers(self) -> tuple[list[str], np.ndarray]:
        """The labels in their own unit, or as 0 and 1 for the commonest classes."""
        target, y = self.data.target, self.data.y
        if not target.classes:
            return [target.name], y.view(len(y), -1)[:, :1].float().numpy()
        flags = y if y.dim() == 2 else F.one_hot(y.clamp(min=0), len(target.classes))
        chosen = (
            [target.positive]
            if target.objective == "binary"
            else np.argsort(target.shares)[::-1][:MAX_CLASSES].tolist()
        )
        return [f"{target.name} = {target.classes[place]}" for place in chosen], flags[:, chosen].float().numpy()


def _is_single(way: Way, until: float) -> bool:
    """Whether no owner had a second edge by then, as with a foreign key."""
    owners = way.line.owners()[way.line.times() <= until]
    return len(owners) > 0 and not (owners[1:] == owners[:-1]).any()
