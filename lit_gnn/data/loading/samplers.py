"""Items in, finished blocks out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.loading import fixed
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.neighbours import receptive_field
from lit_gnn.data.loading.subgraphs import as_one_graph
from lit_gnn.data.view import View
from lit_gnn.schema import Inputs, Needs, derive_seed
from lit_gnn.sparse import Features, Pattern, Sparse

SCORED_AT_ONCE = 2**16
USUAL_FANOUT = 15, 10  # at the nearest hop, and at each further one


def usual_fanout(hops: int) -> list[int]:
    return [USUAL_FANOUT[0]] + [USUAL_FANOUT[1]] * (hops - 1)


class Sampler(ABC):
    description: str  # for the user
    usual_batch_size: int | None = None  # None: all items in one step
    draws = False  # given a generator, it reads a sample of the neighbours
    keeps_validation = True  # its batches stay in memory between epochs
    most_trained: int | None = None  # an epoch draws this many items, unless the batch size is set
    most_watched: int | None = None  # validation items that are scored between epochs; the final score has all
    shares_inputs = False  # scoring builds one set of inputs for all items, so that the encoder runs once

    @abstractmethod
    def inputs(self, view: View, examples: Examples, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        """What the encoder needs for these examples, and their query as rows of its output."""

    def generator(self, device: torch.device, *seed: int) -> torch.Generator | None:
        return gpu.generator(device, derive_seed(*seed)) if self.draws else None

    def scored_at_once(self, step_size: int | None, ranks: int) -> int:
        return SCORED_AT_ONCE * ranks if self.shares_inputs else 4 * (step_size or 1)


@dataclass
class Exact(Sampler):
    """Every neighbour that the items depend on."""

    needs: Needs
    description, shares_inputs = "full batch", True

    def inputs(self, view: View, examples: Examples, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        query = gpu.send(examples.query, view.block.places.device)
        # Cutting out what a training step needs would wait for the device, and change the step's shapes.
        trains_fast = examples.weight is not None and gpu.is_fast(query.device) and self.needs.hops is not None
        return (view.inputs, query) if view.inputs.repeated or trains_fast else receptive_field(view, query, self.needs)


@dataclass
class Sampled(Exact):
    """A few neighbours at each hop while training; all of them for final scores and predictions."""

    fanout: list[int] | None = None
    may_pad: bool = False  # only for a local model: batch norm, for one, would take the padding for data
    description, usual_batch_size, draws = "sampled neighbours", 1024, True

    def inputs(self, view: View, examples: Examples, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        if generator is None:
            return super().inputs(view, examples, None)
        fanout = self.fanout or usual_fanout(self.needs.hops or 0)
        arguments = view, gpu.send(examples.query, view.block.places.device), self.needs, fanout, generator
        tree = fixed.sampled_tree(*arguments) if self.may_pad and gpu.is_fast(view.block.places.device) else None
        return tree or receptive_field(*arguments)


@dataclass
class Subgraphs(Sampler):
    """For a model that takes one graph: the sampled edges of all hops together, as PyG's NeighborLoader gives."""

    fanout: list[int]
    scores_whole: bool  # the whole graph fits in memory without gradients, so scores need no sample
    description, usual_batch_size, draws = "sampled subgraphs", 1024, True

    def __post_init__(self) -> None:
        self.shares_inputs = self.scores_whole

    def inputs(self, view: View, examples: Examples, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        query = gpu.send(examples.query, view.block.places.device)
        if generator is None and self.scores_whole:
            return receptive_field(view, query, Needs(None))
        generator = generator or self.generator(query.device, 0)
        inputs, rows = receptive_field(view, query, Needs(len(self.fanout)), self.fanout, generator)
        return Inputs(inputs.x, [as_one_graph(inputs.blocks)]), rows


@dataclass
class WholeGraphs(Sampler):
    """Cuts a batch of graphs from one packed store."""

    members: Pattern  # [graphs, nodes]
    side: Tensor | None
    may_pad: bool = False  # only for a local model: batch norm, for one, would take the filler for data
    _entry_counts: Tensor | None = field(default=None, init=False)  # each graph's, on the host
    description, usual_batch_size = "whole graphs", 64

    def inputs(self, view: View, examples: Examples, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        device, count = view.block.places.device, len(examples)
        trains_fast = gpu.is_fast(device) and examples.weight is not None
        if not trains_fast or not isinstance(x := fixed.even_features(view), Tensor):
            return self._cut(view, view.x, examples.query), torch.arange(count, device=device)
        if self._entry_counts is None:
            self._entry_counts = view.block.edges.pattern.rowptr.cpu()[self.members.rowptr].diff()
        inputs = self._cut(view, x, examples.query, int(self._entry_counts[examples.query].sum()))
        if not self.may_pad:
            return inputs, torch.arange(count, device=device)
        share = count / self.members.num_rows
        usual = share * view.block.num_targets, share * len(view.block.edges.pattern.col)
        return fixed.with_filler_graph(inputs, *usual), torch.arange(count + 1, device=device)

    def _cut(self, view: View, x: Features, query: Tensor, num_entries: int | None = None) -> Inputs:
        device, count = view.block.places.device, len(query)
        chosen, nodes = self.members.rows(query)
        side, nodes = None if self.side is None else gpu.send(self.side[nodes], device), gpu.send(nodes, device)
        order = torch.arange(len(nodes), device=device)
        pattern, entries = view.block.edges.pattern.rows(nodes, num_entries)
        # A graph's nodes stand together in both numberings, so an edge moves as its destination does.
        col = pattern.col + (order - nodes).index_select(0, pattern.row)
        block = view.block.take(Pattern(pattern.rowptr, col, len(nodes)), entries)
        block.edges.symmetric, block.constant = view.block.edges.symmetric, x[nodes]
        block.attributes = block.attributes.take("nodes", nodes).take("graphs", query)
        graphs = Sparse(Pattern(gpu.send(chosen.rowptr, device), order, len(nodes)))
        # Each node is in one graph, so the backward pass needs no sort.
        by_node = Pattern(torch.arange(len(nodes) + 1, device=device), graphs.pattern.row, count)
        graphs.pattern.transposed = by_node, order
        return Inputs(block.constant, [block], graphs, side)
