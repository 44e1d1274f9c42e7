"""A graph from PyG's objects."""

from torch_geometric.data import Batch, Data, Dataset, HeteroData

from lit_gnn.data.graph import Graph, Source
from lit_gnn.data.sources.hetero import typed_graph_of
from lit_gnn.data.sources.pyg import graph_of
from lit_gnn.errors import UserError


class FromPyG(Source):
    """A PyG dataset; or, from Python, one Data or HeteroData object, or a list of Data objects.

    Args:
        dataset: A dataset by class_path. It is directed unless every edge stands both ways.
    """

    def __init__(self, dataset: Dataset | None = None) -> None:
        self.dataset = dataset

    def read(self) -> Graph:
        if self.dataset is None:
            raise UserError("This run took its graph from Python. Pass it again, or set --data.source.dataset.")
        graphs = [self.dataset] if isinstance(self.dataset, Data | HeteroData) else list(self.dataset)
        if any(isinstance(graph, HeteroData) for graph in graphs):
            if len(graphs) > 1:
                raise UserError("Many HeteroData graphs cannot be read. Give one, or call to_homogeneous() on each.")
            return typed_graph_of(graphs[0])
        return graph_of(graphs[0] if len(graphs) == 1 else Batch.from_data_list(graphs))
