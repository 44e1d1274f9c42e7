"""Runs PyG transforms on a view, so that what they compute holds nothing that the view hides."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.transforms import AddLaplacianEigenvectorPE, BaseTransform

from lit_gnn.data.problems.inputs.views import Masks, Named
from lit_gnn.data.sources.pyg import attributes_of, float_rows
from lit_gnn.errors import UserError
from lit_gnn.sparse import Features, Pattern, Sparse, join, parts_of
from lit_gnn.sparse.attributes import Attributes
from lit_gnn.sparse.block import Block

Transform = Callable[[Data], Data]


KEPT_RESULTS = 2


class GivenTransform(BaseTransform):
    """Stands in a config for a transform that Python gave as an object, which a config cannot hold."""

    def forward(self, data: Data) -> Data:
        raise UserError("This run's transform came from Python. Open the run with lit_gnn.load(path, transform=...).")


class TransformRunner:
    """Gives a view's block, its features, and the nodes' new float attributes, which become features too."""

    def __init__(self, steps: Sequence[Transform], x: Features, embeds_ids: bool, graph_index: Tensor | None) -> None:
        self.steps, self.graph_index = steps, graph_index
        # Learned ids are the last part of the features, and are no business of a transform.
        parts = parts_of(x)
        self.ids = parts[-1:] if embeds_ids else []
        self.x = join(*parts[: len(parts) - len(self.ids)], torch.zeros(x.shape[0], 0))
        self._kept: list[tuple[Masks, tuple[Block, Features, Named]]] = []

    def __call__(self, block: Block, masks: Masks) -> tuple[Block, Features, Named]:
        masks = replace(masks, labels=None)  # views that hide other labels of one graph share the result
        result = next((result for known, result in self._kept if known.equal(masks)), None)
        if result is None:
            result = _transform(self.steps, block, self.x, self.graph_index, masks.nodes)
            self._kept = [(masks, result), *self._kept][:KEPT_RESULTS]
        block, x, added = result
        return replace(block), join(x, *self.ids), added


def _transform(
    steps: Sequence[Transform], block: Block, x: Features, graph_index: Tensor | None, seen: Tensor | None
) -> tuple[Block, Features, Named]:
    """Each graph is transformed apart, without its labels and without the nodes that `seen` leaves out."""
    device, count = block.places.device, block.num_targets
    block, dense = block.to(torch.device("cpu")), x.to_dense().cpu()
    nodes = torch.arange(count) if seen is None else seen.nonzero().squeeze(1)
    graphs, sizes = (torch.zeros_like(nodes) if graph_index is None else graph_index[nodes]).unique(return_counts=True)
    groups = nodes.split(sizes.tolist())
    number = torch.zeros(count, dtype=torch.int64).index_put_((nodes,), torch.cat([torch.arange(n) for n in sizes]))
    with _same_draws():
        results = [
            _run(steps, _data_of(block, dense, members, number, graph))
            for members, graph in zip(groups, graphs.split(1), strict=True)
        ]
    index = torch.cat([members[data.edge_index] for members, data in zip(groups, results, strict=True)], 1)
    values = _concatenated(results)
    found = attributes_of(values, len(nodes), index.size(1), len(results))
    for level, rows, total in ("nodes", nodes, count), ("graphs", graphs, int(graphs.max()) + 1):
        found = replace(found, **{level: {k: _spread(v, rows, total) for k, v in getattr(found, level).items()}})
    # An x that no step touched keeps its own form, which may be sparse or normalised.
    given = block.attributes.nodes.get("x", dense)[nodes]
    new_x = values.get("x", torch.zeros(len(nodes), 0))
    if not (new_x.shape == given.shape and new_x.equal(given)):
        x = _spread(float_rows(new_x), nodes, count).to(device)
    added = {
        name: float_rows(value).to(device)
        for name, value in found.nodes.items()
        if name not in block.attributes.nodes and value.is_floating_point()
    }
    return _block_of(index, values, found, block).to(device), x, added


@contextmanager
def _same_draws() -> Iterator[None]:
    """A random transform gives one result for one graph, in training and whenever the model is loaded."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        for seed in (torch.default_generator.manual_seed, random.seed, np.random.seed):
            seed(0)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def _data_of(block: Block, x: Tensor, members: Tensor, number: Tensor, graph: Tensor) -> Data:
    pattern, entries = block.edges.pattern.rows(members)
    part = block.take(pattern, entries)
    values = {
        "x": x[members] if x.size(1) else None,
        "edge_index": torch.stack([number[pattern.col], pattern.row]),
        "edge_weight": part.edges.values,
        "edge_attr": part.edge_attr,
        "edge_type": part.channel,
    }
    named = part.attributes.take("nodes", members).take("graphs", graph).by_name()
    return Data(**values | named, num_nodes=len(members))


def _run(steps: Sequence[Transform], data: Data) -> Data:
    count = data.num_nodes
    for step in steps:
        name = getattr(step, "__name__", type(step).__name__)
        try:
            data = _steady_eigenvectors(step, data) if isinstance(step, AddLaplacianEigenvectorPE) else step(data)
        except UserError:
            raise
        except Exception as error:  # a stranger's code may raise anything
            cause = " ".join(str(error).split())[:300]
            raise UserError(f"The transform {name} failed on a graph of {count:,} nodes: {cause or error!r}") from error
        if not isinstance(data, Data) or data.edge_index is None:
            raise UserError(f"The transform {name} must return a Data object with an edge_index.")
        if data.num_nodes != count or (data.x is not None and len(data.x) != count):
            raise UserError(
                f"The transform {name} adds or removes nodes, which must be done before the split. Give it to the "
                "dataset as its own transform."
            )
    return data


def _steady_eigenvectors(step: AddLaplacianEigenvectorPE, data: Data) -> Data:
    """SciPy starts from a vector that no global seed fixes, and signs are arbitrary: a loaded model would get other
    features than it learnt from. Here each eigenvector leans to the positive side, in every view."""
    step = copy(step)
    step.kwargs = {"v0": np.random.default_rng(0).normal(size=data.num_nodes)} | step.kwargs
    data = step(data)
    vectors = data[step.attr_name or "x"][:, -step.k :]
    vectors *= torch.where(vectors.pow(3).sum(0) < 0, -1, 1)
    return data


def _concatenated(graphs: list[Data]) -> dict[str, Tensor]:
    """Each attribute of numbers that all graphs have in one shape, over all of them."""
    found = {}
    for name in graphs[0].keys():  # noqa: SIM118
        parts: list[Any] = [getattr(data, name, None) for data in graphs]
        if all(isinstance(part, Tensor | np.ndarray | int | float) for part in parts):
            parts = [torch.atleast_1d(torch.as_tensor(part)).detach() for part in parts]
            if len({part.shape[1:] for part in parts}) == 1:
                found[name] = torch.cat(parts)
    return dict(sorted(found.items()))


def _spread(values: Tensor, rows: Tensor, count: int) -> Tensor:
    return values if len(rows) == count else values.new_zeros(count, *values.shape[1:]).index_copy_(0, rows, values)


def _block_of(index: Tensor, values: dict[str, Tensor], attributes: Attributes, before: Block) -> Block:
    count = before.num_targets
    pattern, order = Pattern.of(index[1], index[0], count, count)
    by_edge = {name: values[name] for name in ("edge_weight", "edge_attr", "edge_type") if name in values}
    for name, value in by_edge.items():
        if len(value) != len(order):
            raise UserError(
                f"After the transform, {name} has {len(value):,} rows for {len(order):,} edges. A transform that "
                "changes the edges must change their attributes with them."
            )
    weight, edge_attr, channel = (by_edge.get(name) for name in ("edge_weight", "edge_attr", "edge_type"))
    block = Block(Sparse(pattern, None if weight is None else weight.flatten().float()[order]))
    block.edge_attr = None if edge_attr is None else float_rows(edge_attr)[order]
    if before.channel is not None and channel is not None:
        block.channel, block.channels = channel[order], before.channels
        attributes.edges.pop("edge_type")
    block.attributes = attributes.take("edges", order)
    return block
