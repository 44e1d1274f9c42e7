"""Divides a dataset's own transform into what must run before the split, and what must wait until after it.

Run on the whole graph, a step such as a Laplacian encoding would put held-out edges into the features.
"""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor
from torch_geometric import transforms as pyg
from torch_geometric.data import Data

from lit_gnn.data.sources.pyg import ANSWERS

Transform = Callable[[Any], Any]
# These say what the graph is, or treat each node alone.
HARMLESS = (
    pyg.LargestConnectedComponents,
    pyg.NormalizeFeatures,
    pyg.RemoveDuplicatedEdges,
    pyg.RemoveIsolatedNodes,
    pyg.RemoveSelfLoops,
    pyg.ToDevice,
    pyg.ToUndirected,
)


def steps_of(transform: Transform | None) -> list[Transform]:
    if isinstance(transform, pyg.Compose):
        return [step for part in transform.transforms for step in steps_of(part)]
    return [] if transform is None else [transform]


def run_now(graphs: list[Any], steps: Iterable[Transform]) -> list[Any]:
    """A step may make several objects of one, as RandomLinkSplit does."""
    for step in steps:
        results = (step(data.clone()) for data in graphs)
        graphs = [data for result in results for data in (result if isinstance(result, tuple) else [result])]
    return graphs


def divide(graphs: list[Data], steps: list[Transform]) -> tuple[list[Data], list[Transform]]:
    """The graphs with their final nodes, labels and masks, and the steps that are left for each stage's view."""
    later: list[Transform] = []
    for step in steps:
        if isinstance(step, HARMLESS) or graphs[0].edge_index is None:
            graphs = run_now(graphs, [step])
            continue
        (before,) = run_now(graphs[:1], later)
        after, *more = run_now([before], [step])
        changed = _changed(before, after)
        answers = {name for name in changed if ANSWERS.fullmatch(name)}
        if more or after.num_nodes != before.num_nodes:
            graphs = run_now(graphs, [step])
            continue
        if answers:
            results = [after, *run_now(graphs[1:], [*later, step])]
            for data, result in zip(graphs, results, strict=True):
                data.update({name: getattr(result, name, None) for name in answers})
        if not answers or changed - answers:
            later.append(step)
    return graphs, later


def _changed(before: Data, after: Data) -> set[str]:
    def same(first: Any, second: Any) -> bool:
        if isinstance(first, Tensor) and isinstance(second, Tensor):
            return first.dtype == second.dtype and first.nan_to_num().equal(second.nan_to_num())
        return not isinstance(first, Tensor) and not isinstance(second, Tensor)

    names = {*before.keys(), *after.keys()}
    return {name for name in names if not same(getattr(before, name, None), getattr(after, name, None))}
