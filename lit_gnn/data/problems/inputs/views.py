"""What views are cut from, and the features that every problem derives from a view's edges."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.loading.hosted import place
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.view import View
from lit_gnn.sparse import Features, Sparse
from lit_gnn.sparse.block import Block

Named = dict[str, Tensor]


@dataclass
class Masks:
    """What a view holds. None is all edges, no labels, and all nodes."""

    edges: Tensor | None = None
    labels: Tensor | None = None  # over the problem's items
    nodes: Tensor | None = None

    @staticmethod
    def of(view: View) -> "Masks":
        return Masks(view.edge_mask, view.label_mask, view.node_mask)

    def equal(self, other: "Masks") -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(mine is theirs if mine is None or theirs is None else mine.equal(theirs) for mine, theirs in pairs)


def channel_table(layout: Layout, typed: bool, both_ways: bool) -> Tensor:
    """[relations, 2]: the channel of the messages along each relation, and of those against it."""
    if not typed:
        return torch.tensor([[0, int(layout.directed and both_ways)]] * len(layout.relations))
    table, used = [], 0
    for relation in layout.relations:
        runs_back = not relation.symmetric and (both_ways or not layout.directed)
        table.append([used, used + 1 if runs_back else used])
        used = table[-1][1] + 1
    return torch.tensor(table)


@dataclass
class WholeGraph:
    """Every edge and the stored features, on one device."""

    block: Block
    x: Features
    edge_of_entry: Tensor | None  # where an edge must be found again: to hide it, or for its columns

    @staticmethod
    def of(data: Prepared, both_ways: bool, device: torch.device) -> "WholeGraph":
        layout, edges, entry = data.layout, data.layout.edges, data.edge_of_entry
        table = channel_table(layout, data.preprocessor.typed, both_ways)
        block = Block(Sparse(data.senders, symmetric=both_ways or not layout.directed), channels=int(table.max()) + 1)
        block.attributes = data.attributes
        if entry is None:
            return WholeGraph(block.to(device), place(data.x, device), None)
        edge = entry % max(layout.num_edges, 1)
        block.edges.values = None if edges.weight is None else edges.weight[edge]
        block.edge_attr = None if data.edge_x is None else data.edge_x[edge]
        block.attributes = data.attributes.take("edges", edge)
        if block.channels > 1:
            block.channel = table[
                0 if edges.relation is None else edges.relation[edge], (entry >= layout.num_edges).long()
            ]
        return WholeGraph(block.to(device), place(data.x, device), edge.to(device))

    def block_of(self, edges: Tensor | None) -> Block:
        """The edges that the mask keeps."""
        if edges is None:
            return replace(self.block)
        device = self.block.places.device
        total = int(self._entries_of_edge[edges].sum()) if gpu.is_fast(device) else None
        block = self.block.take(*self.block.edges.pattern.where(gpu.send(edges, device)[self.edge_of_entry], total))
        block.edges.symmetric = self.block.edges.symmetric
        return block

    @cached_property
    def _entries_of_edge(self) -> Tensor:
        assert self.edge_of_entry is not None
        return torch.bincount(self.edge_of_entry).cpu()


def derived_features(data: Prepared, block: Block) -> Named:
    layout, derived = data.layout, {}
    if data.preprocessor.structure:
        derived["degrees"] = degree_features(block, layout.directed, data.preprocessor.typed)
    if len(layout.types) > 1:
        derived[layout.type_column] = type_features(layout, torch.arange(layout.num_nodes, device=block.places.device))
    if block.edge_attr is not None:
        pattern, attributes = block.by_channel.edges.pattern, block.by_channel.edge_attr
        assert attributes is not None
        total = pattern.sum_entries(attributes)
        derived["edge columns"] = (total / pattern.counts.clamp(min=1).unsqueeze(1)).view(block.num_targets, -1)
    return derived


def type_features(layout: Layout, nodes: Tensor) -> Tensor:
    """One-hot; the first type is all zeros."""
    ranges = map(layout.nodes_of, range(1, len(layout.types)))
    return torch.stack([(nodes >= one.start) & (nodes < one.stop) for one in ranges], -1).float()


def degree_features(block: Block, directed: bool, typed: bool) -> Tensor:
    """For each channel: a node's degree, its inverse, and its neighbours' mean degree."""
    one_way = directed and block.channels == 1
    columns = []
    for pattern in [block.by_channel.edges.pattern, *([block.edges.T.pattern] if one_way else [])]:
        degree = pattern.counts.float().view(block.num_targets, -1)
        if typed:  # a neighbour is of another type, and has no edges of this channel
            around = pattern.gather_sum(None, degree.sum(1, keepdim=True)).view_as(degree)
        else:
            around = pattern.gather_sum(None, degree).view(*degree.shape, -1).diagonal(dim1=1, dim2=2)
        columns.append(describe_degrees(degree, around))
    return torch.cat(columns, 1)


def describe_degrees(degree: Tensor, around: Tensor) -> Tensor:
    """[nodes, 3 * channels], from [nodes, channels] degrees and sums of the neighbours' degrees."""
    return torch.stack([degree.log1p() / 2, 1 / (1 + degree), (around / degree.clamp(min=1)).log1p() / 2], 2).flatten(1)
