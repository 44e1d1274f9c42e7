"""Each node's edges in the order of time, and the features that follow from those before a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lit_gnn.data.graph import Relation
from lit_gnn.data.past.timeline import Timeline, Totals
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems.inputs.views import Named, channel_table, describe_degrees, type_features
from lit_gnn.sparse import Features, Joined, Sparse, join

AGE_SCALES = (1, 10, 100)  # in usual gaps between a node's edges
# Nodes and a time for each, to features by name.
TimedFeatures = Callable[[np.ndarray, np.ndarray], Named]


@dataclass(eq=False)
class Way:
    """One relation's edges, as the nodes at one end see them. A symmetric relation has one way, and others two."""

    name: str
    relation: int
    owner: int  # the type of the nodes that see them
    other: int  # the type at the far end
    first_owner: int
    channel: int | None  # of the messages that reach the owners; None where a directed graph sends none
    line: Timeline
    others: np.ndarray  # at each place, the node at the far end
    edges: np.ndarray  # and the edge

    def first_other(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each node's earliest neighbour and that edge's time; -1 and never where it has none."""
        starts = self.line.starts[nodes - self.first_owner]
        linked = starts < self.line.starts[nodes - self.first_owner + 1]
        others, times = np.full(len(nodes), -1), np.full(len(nodes), np.inf)
        others[linked], times[linked] = self.others[starts[linked]], self.line.times(starts[linked])
        return others, times


@dataclass
class Seen:
    """What some nodes see of one way: the places from `starts` up to `stops`."""

    way: int
    chosen: np.ndarray  # those of the asked nodes that are of the way's type
    owners: np.ndarray
    starts: np.ndarray
    stops: np.ndarray


def _way_names(layout: Layout, relation: Relation) -> tuple[str, str]:
    """What its targets and its sources call a relation. The only link between two tables goes by the other's name."""
    if relation.source == relation.target:
        return f"incoming {relation.name}", f"outgoing {relation.name}"
    source, target = layout.types[relation.source], layout.types[relation.target]
    between = [one for one in layout.relations if {one.source, one.target} == {relation.source, relation.target}]
    return (source, target) if len(between) == 1 and relation.name.startswith(f"{source}.") else (relation.name,) * 2


def _ways(layout: Layout, channels: Tensor, two_way: bool) -> list[Way]:
    assert layout.edges.time is not None
    index, times, keys = layout.edges.index.numpy(), layout.edges.time.numpy(), layout.node_keys.numpy()
    compact = np.int32 if max(layout.num_nodes, layout.num_edges) < 2**31 else np.int64
    ways = []

    def add(
        name: str, number: int, types: tuple[int, int], channel: int | None, edges: np.ndarray, ends: np.ndarray
    ) -> None:
        (others, owners), nodes = ends, layout.nodes_of(types[0])
        joint = layout.node_time is not None and layout.node_time.numpy()[others] == times[edges]
        line, order = Timeline.of(owners - nodes.start, times[edges], nodes.stop - nodes.start, keys[others], joint)
        others, edges = others[order].astype(compact), edges[order].astype(compact)
        ways.append(Way(name, number, *types, nodes.start, channel, line, others, edges))

    for number, relation in enumerate(layout.relations):
        relations = layout.edges.relation
        edges = np.arange(layout.num_edges) if relations is None else np.flatnonzero(relations.numpy() == number)
        (along, against), types = channels[number].tolist(), (relation.target, relation.source)
        if relation.symmetric:
            back = edges[index[0, edges] != index[1, edges]]
            add(relation.name, number, types, along, np.r_[edges, back], np.c_[index[:, edges], index[::-1, back]])
        else:
            incoming, outgoing = _way_names(layout, relation)
            add(incoming, number, types, along, edges, index[:, edges])
            add(outgoing, number, (types[1], types[0]), against if two_way else None, edges, index[::-1, edges])
    return ways


class Past:
    """It has no view of the whole graph: every answer is for some nodes, each as of a time of its own."""

    def __init__(self, data: Prepared, both_ways: bool) -> None:
        self.data, self.layout = data, data.layout
        channels = channel_table(data.layout, data.preprocessor.typed, both_ways)
        self.channels = int(channels.max()) + 1
        self.ways = _ways(data.layout, channels, both_ways or not data.layout.directed)
        self._totals = [Totals(way.line, self._edge_values(way)) for way in self.ways]
        times = torch.cat([t for t in (data.layout.edges.time, data.layout.node_time) if t is not None])
        self.now = float(np.nextafter(float(times.masked_fill(~times.isfinite(), -torch.inf).max()), np.inf))

    def reverse(self, way: Way) -> Way:
        return next((one for one in self.ways if one.relation == way.relation and one is not way), way)

    def _edge_values(self, way: Way) -> np.ndarray:
        """[places, 1 + weight + columns]. First is the degree that the far end had when the edge came."""
        layout, reverse = self.layout, self.reverse(way)
        if reverse is way:
            earlier = (
                way.line.stops(way.others - way.first_owner, way.line.times())
                - way.line.starts[way.others - way.first_owner]
            )
        else:
            of_edge = np.empty(layout.num_edges, np.float32)
            of_edge[reverse.edges] = reverse.line.earlier_counts()
            earlier = of_edge[way.edges]
        more = (values.numpy()[way.edges] for values in (layout.edges.weight, self.data.edge_x) if values is not None)
        return np.column_stack([earlier + 1, *more])

    def look(self, nodes: np.ndarray, times: np.ndarray, arriving: bool = False) -> list[Seen]:
        """Each way's edges before the nodes' times. A node that is `arriving` also sees those that came with it."""
        types, found = np.searchsorted(self.layout.starts, nodes, "right") - 1, []
        of_type = [np.flatnonzero(types == place) for place in range(len(self.layout.types))]
        for number, way in enumerate(self.ways):
            if len(chosen := of_type[way.owner]):
                owners = nodes[chosen] - way.first_owner
                stops = way.line.stops(owners, times[chosen], arriving)
                found.append(Seen(number, chosen, owners, way.line.starts[owners], stops))
        return found

    def degrees(self, nodes: np.ndarray, times: np.ndarray) -> np.ndarray:
        degrees = np.zeros(len(nodes), np.int64)
        for seen in self.look(nodes, times):
            degrees[seen.chosen] += seen.stops - seen.starts
        return degrees

    def describe(self, nodes: np.ndarray, times: np.ndarray, looked: list[Seen]) -> tuple[Named, Tensor]:
        """The features that `views.derived_features` gives a view's nodes, and each node's weight of messages."""
        data, layout = self.data, self.layout
        # A directed graph with one channel describes its outgoing edges too, in a column of their own.
        columns = self.channels + (layout.directed and self.channels == 1)
        degrees = np.zeros((len(nodes), columns), np.float32)
        totals = np.zeros((len(nodes), columns, self._totals[0].width), np.float32)
        latest = np.full(len(nodes), -np.inf)
        for seen in looked:
            way, linked = self.ways[seen.way], seen.stops > seen.starts
            rows = seen.chosen[linked]
            latest[rows] = np.maximum(latest[rows], way.line.times(seen.stops[linked] - 1))
            if (column := self.channels if way.channel is None else way.channel) < columns:
                degrees[seen.chosen, column] += seen.stops - seen.starts
                totals[seen.chosen, column] += self._totals[seen.way].until(seen.owners, seen.stops)
        degree, total, derived = torch.from_numpy(degrees), torch.from_numpy(totals), {}
        if data.preprocessor.structure:
            derived["degrees"] = describe_degrees(degree, total[:, :, 0])
        if len(layout.types) > 1:
            derived[layout.type_column] = type_features(layout, torch.from_numpy(nodes))
        degree, total = degree[:, : self.channels], total[:, : self.channels]
        if data.edge_x is not None:
            means = total[:, :, -data.edge_x.size(1) :] / degree.clamp(min=1).unsqueeze(2)
            derived["edge columns"] = means.flatten(1)
        if data.learnt["history"] is not None:
            derived["ages"] = self._ages(nodes, times, latest, data.learnt["history"]["usual_gap"])
        return derived, (degree if layout.edges.weight is None else total[:, :, 1]).sum(1)

    def own_features(self, nodes: np.ndarray, times: np.ndarray) -> Features:
        """A question about a row that does not exist yet must not read that row's columns."""
        data = self.data
        x = data.x[torch.from_numpy(nodes)]
        if data.layout.node_time is None or data.items_are_nodes or data.query.dim() == 2:
            return x
        exists = torch.from_numpy(data.layout.node_time.numpy()[nodes] < times)
        return x if exists.all() else _zero_rows(x, exists)

    def _ages(self, nodes: np.ndarray, times: np.ndarray, latest_edge: np.ndarray, unit: float) -> Tensor:
        """How new each node and its latest edge are, from 1 for just now to 0 for never."""
        born = np.full(len(nodes), -np.inf) if self.layout.node_time is None else self.layout.node_time.numpy()[nodes]
        ages = np.stack([times - born, times - latest_edge], 1) / unit
        ages = torch.from_numpy(np.where(ages >= 0, ages, np.inf).astype(np.float32))
        return (1 / (1 + ages.unsqueeze(2) / torch.tensor(AGE_SCALES))).flatten(1)


def _zero_rows(x: Features, kept: Tensor) -> Features:
    if isinstance(x, Joined):
        return join(*(_zero_rows(part, kept) for part in x.parts))
    if isinstance(x, Sparse):
        return replace(x, values=x.weights * kept[x.pattern.row])
    return x * kept.unsqueeze(1)
