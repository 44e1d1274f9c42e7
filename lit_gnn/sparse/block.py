"""One hop of edges, with the matrices that layers derive from it, each built once."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.sparse import Features, Pattern, Sparse
from lit_gnn.sparse.attributes import Attributes
from lit_gnn.sparse.relational import Relational


@dataclass(eq=False)
class Block:
    """Rows of `edges` are destinations and columns are sources. Every destination is also a source."""

    edges: Sparse
    targets: Tensor | None = None  # each destination's place among the sources; None: they come first
    whole: "Block | None" = None  # the graph that this was cut from, whose degrees hold
    sources: Tensor | None = None  # each source's node in `whole`; None: the same numbering
    stretch: Tensor | None = None  # after sampling: each destination's neighbours over those drawn
    edge_attr: Tensor | None = None
    channel: Tensor | None = None  # each message's relation and direction, where there are several
    channels: int = 1
    attributes: Attributes = Attributes()  # of its sources and edges, for models that name them
    constant: Features | None = None  # inputs that never change, so their aggregates can be kept
    _aggregates: dict[tuple[Sparse, float], Tensor] = field(default_factory=dict, init=False)

    @property
    def num_targets(self) -> int:
        return self.edges.shape[0]

    @property
    def num_sources(self) -> int:
        return self.edges.shape[1]

    @cached_property
    def places(self) -> Tensor:
        if self.targets is not None:
            return self.targets
        return torch.arange(self.num_targets, device=self.edges.pattern.col.device)

    def own(self, x: Tensor) -> Tensor:
        """The destinations' rows of a matrix over the sources."""
        if self.targets is not None:
            return x.index_select(0, self.targets)
        return x if len(x) == self.num_targets else x[: self.num_targets]

    def own_rows(self, x: Features) -> Features:
        """As `own`, for sparse features too."""
        if isinstance(x, Tensor):
            return self.own(x)
        if self.targets is None and self.num_targets == self.num_sources:
            return x
        return self._own_constant if x is self.constant else x[self.places]

    @cached_property
    def _own_constant(self) -> Features:
        assert self.constant is not None
        return self.constant[self.places]

    def take(self, pattern: Pattern, entries: Tensor, targets: Tensor | None = None) -> "Block":
        """A block of some of these edges, as a graph of its own."""
        edge_attr, channel = (None if t is None else t[entries] for t in (self.edge_attr, self.channel))
        edges = self.edges.take(pattern, entries)
        named = self.attributes.take("edges", entries)
        return Block(edges, targets, edge_attr=edge_attr, channel=channel, channels=self.channels, attributes=named)

    def rows(self, index: Tensor) -> "Block":
        """The edges into some destinations. Sources keep their numbers."""
        part = self.take(*self.edges.pattern.rows(index), targets=self.places[index])
        stretch = None if self.stretch is None else self.stretch[index]
        return replace(part, whole=self.whole or self, sources=self.sources, stretch=stretch)

    def compact(self) -> tuple["Block", Tensor]:
        """This block over the sources that it uses, destinations first, and those sources' old numbers."""
        pattern, device = self.edges.pattern, self.places.device
        used = torch.zeros(self.num_sources, dtype=torch.bool, device=device)
        used.index_fill_(0, pattern.col, True).index_fill_(0, self.places, False)
        kept = torch.cat([self.places, used.nonzero().squeeze(1)])
        number = torch.empty(self.num_sources, dtype=torch.int64, device=device)
        number.scatter_(0, kept, torch.arange(len(kept), device=device))
        edges = Sparse(Pattern(pattern.rowptr, number.index_select(0, pattern.col), len(kept)), self.edges.values)
        sources = kept if self.sources is None else self.sources[kept]
        named = self.attributes.take("nodes", kept)
        return replace(self, edges=edges, targets=None, sources=sources, attributes=named), kept

    def aggregate(self, matrix: Sparse, x: Tensor, own_share: float = 0.0) -> Tensor:
        """matrix @ x, plus a share of each destination's own row. Callers must not change the result in place."""
        if x is self.constant and (matrix, own_share) in self._aggregates:
            return self._aggregates[matrix, own_share]
        total = (matrix @ x).add_(self.own(x), alpha=own_share) if own_share else matrix @ x
        if x is self.constant:
            self._aggregates[matrix, own_share] = total
        return total

    @cached_property
    def edge_index(self) -> Tensor:
        return torch.stack([self.edges.pattern.col, self.edges.pattern.row])

    @cached_property
    def summed(self) -> Sparse:
        """The edges, scaled so that a sum over sampled neighbours has the whole sum's mean."""
        return self.edges if self.stretch is None else _scale_rows(self.edges, self.stretch)

    @cached_property
    def incidence(self) -> tuple[Sparse, Sparse]:
        """[edges, sources] and [destinations, edges]: what hands each edge its source, and sums its message."""
        pattern = self.edges.pattern
        steps = torch.arange(len(pattern.col) + 1, device=pattern.col.device)
        into = Pattern(pattern.rowptr, steps[:-1], len(pattern.col))
        into.transposed = Pattern(steps, pattern.row, self.num_targets), steps[:-1]
        return Sparse(Pattern(steps, pattern.col, self.num_sources)), Sparse(into, self.summed.values)

    @cached_property
    def inverse_degree(self) -> Tensor:
        return _inverse(self.edges.row_sums()).unsqueeze(1)

    @cached_property
    def mean(self) -> Sparse:
        """The edges, scaled so that each row sums to 1."""
        scale, edges = self.inverse_degree.squeeze(1), self.edges
        mean = _scale_rows(edges, scale)
        if edges.symmetric:  # the transpose then needs no sort
            mean._transposed = Sparse(edges.pattern, scale.index_select(0, edges.pattern.col) * edges.weights)
        return mean

    @cached_property
    def _channel_rows(self) -> Tensor:
        """Each message's destination and channel, as one number."""
        row = self.edges.pattern.row
        return row if self.channel is None else row * self.channels + self.channel

    @cached_property
    def by_channel(self) -> "Block":
        """These edges with a row for each destination and channel. A product's rows reshape to [destinations, -1]."""
        if self.channel is None:
            return self
        rows = self.num_targets * self.channels
        return self.take(*Pattern.of(self._channel_rows, self.edges.pattern.col, rows, self.num_sources))

    def _relational(self, values: Tensor) -> Relational:
        assert self.channel is not None
        return Relational(Sparse(self.edges.pattern, values), self.channel, self.channels)

    @cached_property
    def relational_mean(self) -> Relational:
        """The edges, scaled so that a destination's messages of each channel sum to 1."""
        weights, rows = self.edges.weights, self._channel_rows
        totals = weights.new_zeros(self.num_targets * self.channels).index_add_(0, rows, weights)
        return self._relational(weights * _inverse(totals.index_select(0, rows)))

    @cached_property
    def relational_sum(self) -> Relational:
        return self._relational(self.summed.weights)

    @cached_property
    def relational_gcn(self) -> Relational:
        """As `gcn`, without the self-loops that it adds."""
        scale = self.gcn_scale
        return self._relational(_scale_rows(self.summed, self.own(scale)).weights * scale[self.edges.pattern.col])

    @cached_property
    def looped(self) -> Sparse:
        """The edges with exactly one self-loop last in each row, of weight 1 unless it had another."""
        edges, places = self.summed, self.places
        is_loop = edges.pattern.col == places.index_select(0, edges.pattern.row)
        loop_weight = torch.ones(len(places), device=places.device)
        if gpu.is_fast(places.device):  # old loops stay, with no weight, so that no size depends on them
            old_weight = torch.zeros_like(loop_weight).scatter_reduce_(
                0, edges.pattern.row, self.edges.weights * is_loop, "amax"
            )
            loop_weight = torch.where(old_weight > 0, old_weight, loop_weight)
            edges = Sparse(edges.pattern, edges.weights * ~is_loop, edges.symmetric)
        elif is_loop.any():
            if self.edges.values is not None:
                loop_weight[edges.pattern.row[is_loop]] = self.edges.values[is_loop]
            edges = edges.take(*edges.pattern.where(~is_loop))
        old = edges.pattern
        rowptr = old.rowptr + torch.arange(len(places) + 1, device=places.device)
        moved = old.row + torch.arange(len(old.col), device=places.device)

        def merge(of_edges: Tensor, of_loops: Tensor) -> Tensor:
            merged = of_edges.new_empty(len(moved) + len(places)).scatter_(0, moved, of_edges)
            return merged.scatter_(0, rowptr[1:] - 1, of_loops)

        values = None if edges.values is None else merge(edges.values, loop_weight)
        return Sparse(Pattern(rowptr, merge(old.col, places), old.num_cols), values, edges.symmetric)

    @cached_property
    def gcn_scale(self) -> Tensor:
        if self.whole is None:
            return _inverse(self.looped.row_sums()).sqrt()
        return self.whole.gcn_scale if self.sources is None else self.whole.gcn_scale[self.sources]

    @cached_property
    def gcn(self) -> Sparse:
        """D^-1/2 (A + I) D^-1/2 with the whole graph's degrees."""
        looped, scale = self.looped, self.gcn_scale
        values = _scale_rows(looped, self.own(scale)).weights * scale.index_select(0, looped.pattern.col)
        return Sparse(looped.pattern, values, looped.symmetric)

    def to(self, device: torch.device) -> "Block":
        """Moves a whole graph."""
        edge_attr, channel = (None if t is None else gpu.send(t, device) for t in (self.edge_attr, self.channel))
        edges, named = self.edges.to(device), self.attributes.to(device)
        return Block(edges, edge_attr=edge_attr, channel=channel, channels=self.channels, attributes=named)


def _inverse(total: Tensor) -> Tensor:
    return torch.where(total > 0, total.reciprocal(), 0.0)


def _scale_rows(matrix: Sparse, scale: Tensor) -> Sparse:
    values = scale.index_select(0, matrix.pattern.row)
    return Sparse(matrix.pattern, values if matrix.values is None else values * matrix.values)
