"""A graph from PyG's objects."""

from collections.abc import Callable
from copy import copy
from typing import Any

from torch_geometric.data import Batch, Data, Dataset, HeteroData
from torch_geometric.datasets import KarateClub, Planetoid
from torch_geometric.transforms import RandomLinkSplit

from lit_gnn.data.graph import STAGES, Graph, Source
from lit_gnn.data.sources import given_splits, own_transforms
from lit_gnn.data.sources.hetero import typed_graph_of, typed_pairs
from lit_gnn.data.sources.pyg import checked, graph_of
from lit_gnn.errors import UserError


class FromPyG(Source):
    """A PyG or OGB dataset; or, from Python, one Data or HeteroData object, or a list of Data objects.

    Args:
        dataset: A dataset by class_path. It is directed unless every edge stands both ways.
        transform_first: Runs the dataset's transform once, before the split, and allows a pre_transform for links.
            Whatever they compute from the edges then holds the held-out ones.
    """

    def __init__(self, dataset: Dataset | None = None, transform_first: bool = False) -> None:
        self.dataset, self.transform_first = dataset, transform_first

    def transforms(self) -> list[Callable[[Any], Any]]:
        return self.graph.later_transforms

    def _objects(self) -> tuple[list[Any], list[Callable[[Any], Any]]]:
        """The dataset's graphs, and the steps of its transform that they have yet to pass."""
        if self.dataset is None:
            raise UserError("This run took its graph from Python. Pass it again, or set --data.source.dataset.")
        if isinstance(self.dataset, Data | HeteroData):
            return [self.dataset], []
        plain, steps = copy(self.dataset), own_transforms.steps_of(getattr(self.dataset, "transform", None))
        if steps:
            plain.transform = None
        if not (graphs := list(plain)):
            raise UserError("The dataset holds no graphs.")
        if self.transform_first or not isinstance(graphs[0], Data):
            return own_transforms.run_now(graphs, steps), []
        return own_transforms.divide(graphs, steps)

    def read(self) -> Graph:
        graphs, later = self._objects()
        graph = _one_graph(graphs)
        graph.later_transforms = later
        if isinstance(self.dataset, Planetoid | KarateClub):  # their labels outside the masks are real ones
            graph.types[0].items.y_rows = None
        if isinstance(self.dataset, KarateClub):  # its only mask holds four nodes, too few to split
            graph.types[0].items.split = None
        if get_idx_split := getattr(self.dataset, "get_idx_split", None):
            given_splits.obey_idx_split(graph, get_idx_split())
        if get_edge_split := getattr(self.dataset, "get_edge_split", None):
            given_splits.obey_edge_split(graph, get_edge_split())
        # A typed graph's transform cannot wait for the split either.
        for name in ["pre_transform", "transform"] if isinstance(graphs[0], HeteroData) else ["pre_transform"]:
            for step in own_transforms.steps_of(getattr(self.dataset, name, None)):
                if not self.transform_first and not isinstance(step, (*own_transforms.HARMLESS, RandomLinkSplit)):
                    graph.pre_transform = f"{name} {getattr(step, '__name__', type(step).__name__)}"
        return graph


def _one_graph(graphs: list[Any]) -> Graph:
    if any(isinstance(graph, HeteroData) for graph in graphs):
        graph = typed_graph_of(graphs[0])
        parts = [typed_pairs(data, graph) for data in graphs[: len(STAGES)]]
        if len(graphs) > 1 and not (len(graphs) == len(STAGES) and all(parts)):
            raise UserError("Many HeteroData graphs cannot be read. Give one, or call to_homogeneous() on each.")
        graph.pairs = parts[0] if len(graphs) == 1 else given_splits.joined_parts(parts)
        return graph
    graphs = [checked(data) for data in graphs]
    if given_splits.is_link_split(graphs):
        graph = graph_of(graphs[0])
        graph.pairs = given_splits.joined_parts([given_splits.labelled_pairs(one, one.num_nodes) for one in graphs])
        return graph
    if len(graphs) == 1:
        return graph_of(graphs[0])
    try:
        return graph_of(Batch.from_data_list(graphs))
    except (KeyError, RuntimeError) as error:
        raise UserError(f"The graphs must have the same attributes, of the same widths: {error!r}") from error
