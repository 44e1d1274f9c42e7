from lit_gnn.data.modules import BaseData, EdgeData, GraphData, LinkData, NodeData, TripleData
from lit_gnn.data.problems.inputs.transforms import GivenTransform
from lit_gnn.data.problems.splitting.splits import Split
from lit_gnn.data.sources import TU, Database, Example, FromPyG, IsomorphicPairs, Molecules, Planetoid, Source, Tables

__all__ = [
    "BaseData",
    "Database",
    "EdgeData",
    "Example",
    "FromPyG",
    "GivenTransform",
    "GraphData",
    "IsomorphicPairs",
    "LinkData",
    "Molecules",
    "NodeData",
    "Planetoid",
    "Source",
    "Split",
    "TU",
    "Tables",
    "TripleData",
]
