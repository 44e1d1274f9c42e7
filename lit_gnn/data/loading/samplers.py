"""Items in, finished blocks out."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.neighbours import View, receptive_field
from lit_gnn.schema import Inputs, Needs, derive_seed
from lit_gnn.sparse import Pattern, Sparse

SCORED_AT_ONCE = 2**16
USUAL_FANOUT = 15, 10  # at the nearest hop, and at each further one


class Sampler(ABC):
    description: str  # for the user
    usual_batch_size: int | None = None  # None: all items in one step
    draws = False  # given a generator, it reads a sample of the neighbours
    keeps_validation = True  # its batches stay in memory between epochs
    shares_inputs = False  # scoring builds one set of inputs for all items, so that the encoder runs once

    @abstractmethod
    def inputs(self, view: View, examples: Examples, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        """What the encoder needs for these examples, and their query as rows of its output."""

    def generator(self, device: torch.device, *seed: int) -> torch.Generator | None:
        return torch.Generator(device).manual_seed(derive_seed(*seed)) if self.draws else None

    def scored_at_once(self, step_size: int | None, ranks: int) -> int:
        return SCORED_AT_ONCE * ranks if self.shares_inputs else 4 * (step_size or 1)


@dataclass
class Exact(Sampler):
    """Every neighbour that the items depend on."""

    needs: Needs
    description, shares_inputs = "full batch", True

    def inputs(self, view: View, examples: Examples, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        query = examples.query.to(view.block.places.device)
        return (view.inputs, query) if view.inputs.repeated else receptive_field(view, query, self.needs)


@dataclass
class Sampled(Exact):
    """A few neighbours at each hop while training; all of them for final scores and predictions."""

    fanout: list[int] | None = None
    description, usual_batch_size, draws = "sampled neighbours", 1024, True

    def inputs(self, view: View, examples: Examples, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        if generator is None:
            return super().inputs(view, examples, None)
        fanout = self.fanout or [USUAL_FANOUT[0]] + [USUAL_FANOUT[1]] * (self.needs.hops or 0)
        return receptive_field(view, examples.query.to(view.block.places.device), self.needs, fanout, generator)


@dataclass
class WholeGraphs(Sampler):
    """Cuts a batch of graphs from one packed store."""

    members: Pattern  # [graphs, nodes]
    side: Tensor | None
    description, usual_batch_size = "whole graphs", 64

    def inputs(self, view: View, examples: Examples, generator: torch.Generator | None) -> tuple[Inputs, Tensor]:
        device, count = view.block.places.device, len(examples)
        chosen, nodes = self.members.rows(examples.query)
        side, nodes = None if self.side is None else self.side[nodes].to(device), nodes.to(device)
        order = torch.arange(len(nodes), device=device)
        pattern, entries = view.block.edges.pattern.rows(nodes)
        # A graph's nodes stand together in both numberings, so an edge moves as its destination does.
        col = pattern.col + (order - nodes).index_select(0, pattern.row)
        block = view.block.take(Pattern(pattern.rowptr, col, len(nodes)), entries)
        block.edges.symmetric, block.constant = view.block.edges.symmetric, view.x[nodes]
        graphs = Sparse(Pattern(chosen.rowptr.to(device), order, len(nodes)))
        # Each node is in one graph, so the backward pass needs no sort.
        by_node = Pattern(torch.arange(len(nodes) + 1, device=device), graphs.pattern.row, count)
        graphs.pattern.transposed = by_node, order
        return Inputs(block.constant, [block], graphs, side), torch.arange(count, device=device)
