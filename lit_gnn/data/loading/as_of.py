"""Gives each item a tree of its own, cut at its own time."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.samplers import Sampler
from lit_gnn.data.past.timeline import ranges
from lit_gnn.data.past.ways import Past, Seen, TimedFeatures
from lit_gnn.data.view import View
from lit_gnn.schema import Inputs
from lit_gnn.sparse import Features, Pattern, Sparse, join, offsets, send
from lit_gnn.sparse.block import Block

USUAL_FANOUT = [8, 4, 2]  # the latest edges of each relation and direction, by hop; further hops follow none


def usual_as_of_fanout(hops: int) -> list[int]:
    return (USUAL_FANOUT + [0] * hops)[:hops]


@dataclass
class Forest:
    """The trees of a batch, level by level. Items of one moment share the nodes that they both reach."""

    nodes: np.ndarray  # the graph's node in each row
    trees: np.ndarray  # the moment, or the item, that each row belongs to
    level_ends: list[int]
    block: Block  # of every row
    x: Features
    derived: dict[str, Tensor]
    roots: Tensor  # the items' query, as rows


@dataclass
class AsOf(Sampler):
    """It follows each node's latest edges, so scoring reads what training does, and nothing is drawn at random."""

    past: Past
    label_features: TimedFeatures
    hops: int | None  # None for a model that takes one graph
    fanout: list[int]
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    without: int = -1  # a node to leave out of every tree, for explanations
    description, usual_batch_size, most_watched = "each item's own past", 512, 20_000
    most_trained = 25_600

    def inputs(self, view: View, examples: Examples, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        return self.inputs_of(self.grow(examples))

    def inputs_of(self, forest: Forest) -> tuple[Inputs, Tensor]:
        if self.hops is None:
            return self._as_graphs(forest)
        whole, ends, blocks = forest.block, forest.level_ends, []
        for targets, sources in zip(ends[-2::-1], ends[::-1], strict=False):
            rowptr = whole.edges.pattern.rowptr[: targets + 1]
            entries = torch.arange(int(rowptr[-1]))
            block = whole.take(Pattern(rowptr, whole.edges.pattern.col[entries], sources), entries)
            block.attributes = block.attributes.take("nodes", torch.arange(sources))
            block = block.to(self.device)
            block.stretch = None if whole.stretch is None else send(whole.stretch[:targets], self.device)
            block.gcn_scale = send(whole.gcn_scale[:sources], self.device)
            blocks.append(block)
        return Inputs(send(forest.x, self.device), blocks), send(forest.roots, self.device)

    def nodes_of_rows(self, forest: Forest) -> Tensor:
        """The graph's node in each row of the inputs."""
        nodes = torch.from_numpy(forest.nodes)
        return nodes if self.hops is not None else nodes[torch.from_numpy(forest.trees).argsort(stable=True)]

    def _as_graphs(self, forest: Forest) -> tuple[Inputs, Tensor]:
        """For a model that reads whole graphs: each item's tree is one graph of a batch."""
        trees, pattern = torch.from_numpy(forest.trees), forest.block.edges.pattern
        order = trees.argsort(stable=True)
        row, count = order.argsort(), len(order)
        block = forest.block.take(*Pattern.of(row[pattern.row], row[pattern.col], count, count))
        block.attributes = block.attributes.take("nodes", order)
        graphs = Sparse(Pattern(offsets(trees.bincount()), torch.arange(count), count))
        inputs = Inputs(send(forest.x[order], self.device), [block.to(self.device)], graphs.to(self.device))
        return inputs, send(row[forest.roots], self.device)

    def grow(self, examples: Examples) -> Forest:
        past, query = self.past, examples.query
        times = np.full(len(examples), past.now) if examples.time is None else examples.time.numpy()
        # A model that reads whole graphs would mix items that shared a node.
        moments, tree = (times, np.arange(len(times))) if self.hops is None else np.unique(times, return_inverse=True)
        hops = len(self.fanout) if self.hops is None else self.hops
        codes, roots = np.unique(query.numpy() * len(moments) + tree, return_inverse=True)
        arriving = past.data.items_are_nodes and examples.time is not None
        levels, described, hop_edges, ends = [], [], [], [0]
        for depth in range(hops + 1):
            nodes, trees = np.divmod(codes, len(moments))
            looked = past.look(nodes, moments[trees], arriving and depth == 0)
            levels.append((nodes, trees))
            described.append(past.describe(nodes, moments[trees], looked))
            ends.append(ends[-1] + len(nodes))
            if depth < hops:
                rows, others, edges, channels = self._latest_edges(looked, self.fanout[depth])
                codes, columns = np.unique(others * len(moments) + trees[rows], return_inverse=True)
                hop_edges.append(np.stack([rows + ends[-2], columns + ends[-1], edges, channels]))
        nodes, trees = np.concatenate(levels, 1)
        derived = {name: torch.cat([one[name] for one, _ in described]) for name in described[0][0]}
        derived |= self.label_features(nodes, moments[trees])
        block = self._block(
            np.concatenate([np.empty((4, 0), np.int64), *hop_edges], 1), torch.cat([weight for _, weight in described])
        )
        block.attributes = block.attributes.take("nodes", torch.from_numpy(nodes))
        x = join(past.own_features(nodes, moments[trees]), *derived.values())
        return Forest(nodes, trees, ends[1:], block, x, derived, torch.from_numpy(roots).view_as(query))

    def _latest_edges(self, looked: list[Seen], fanout: int) -> np.ndarray:
        """[4, edges]: each one's row among the asked nodes, its far end, its number and its channel."""
        found = [np.empty((4, 0), np.int64)]
        for seen in looked:
            if (way := self.past.ways[seen.way]).channel is not None:
                counts = seen.stops - seen.starts if fanout < 0 else np.minimum(seen.stops - seen.starts, fanout)
                places = ranges(seen.stops - counts, counts)
                found.append(
                    np.stack(
                        [
                            seen.chosen.repeat(counts),
                            way.others[places],
                            way.edges[places],
                            np.full(len(places), way.channel),
                        ]
                    )
                )
        edges = np.concatenate(found, 1)
        return edges if self.without < 0 else edges[:, edges[1] != self.without]

    def _block(self, entries: np.ndarray, weight: Tensor) -> Block:
        """`weight` is that of all the messages that each row could have had."""
        data, (rows, columns, edges, channels) = self.past.data, torch.from_numpy(entries)
        pattern, order = Pattern.of(rows, columns, len(weight), len(weight))
        edges, weights = edges[order], data.layout.edges.weight
        block = Block(Sparse(pattern, None if weights is None else weights[edges]), channels=self.past.channels)
        block.edge_attr = None if data.edge_x is None else data.edge_x[edges]
        block.attributes = data.attributes.take("edges", edges)
        block.channel = channels[order] if self.past.channels > 1 else None
        block.stretch, block.gcn_scale = weight / block.edges.row_sums().clamp(min=1e-9), (1 + weight).rsqrt()
        return block
