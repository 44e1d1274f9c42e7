from lit_gnn.data.graph import Source
from lit_gnn.data.sources.database import Database
from lit_gnn.data.sources.from_pyg import FromPyG
from lit_gnn.data.sources.molecules import Molecules
from lit_gnn.data.sources.planetoid import Planetoid
from lit_gnn.data.sources.synthetic import Example, IsomorphicPairs
from lit_gnn.data.sources.tables import Tables
from lit_gnn.data.sources.tu import TU

__all__ = ["TU", "Database", "Example", "FromPyG", "IsomorphicPairs", "Molecules", "Planetoid", "Source", "Tables"]
