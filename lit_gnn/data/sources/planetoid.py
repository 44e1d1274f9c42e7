"""The Cora, CiteSeer and PubMed citation graphs."""

from torch_geometric import datasets
from torch_geometric.io import read_planetoid_data

from lit_gnn.data.graph import Graph, Source
from lit_gnn.data.sources.download import read_dataset
from lit_gnn.data.sources.pyg import graph_of
from lit_gnn.errors import UserError, suggest

NAMES = {name.lower(): name for name in ("Cora", "CiteSeer", "PubMed")}
FILES = ["x", "tx", "allx", "y", "ty", "ally", "graph", "test.index"]


class Planetoid(Source):
    """A citation graph with its public split, from the folder that LIT_GNN_DATA names.

    Args:
        name: Cora, CiteSeer or PubMed.
    """

    def __init__(self, name: str = "Cora") -> None:
        if name.lower() not in NAMES:
            raise UserError(f"--data.source.name: there is no dataset '{name}'. {suggest(name, NAMES.values())}")
        self.name = NAMES[name.lower()]

    def read(self) -> Graph:
        files = [f"ind.{self.name.lower()}.{part}" for part in FILES]
        home = datasets.Planetoid.url
        graph = graph_of(read_dataset(self.name, home, files, lambda raw: read_planetoid_data(str(raw), self.name)))
        graph.types[0].items.y_rows = None  # the labels outside its masks are real ones
        return graph
