from lit_gnn.data.modules.base import BaseData
from lit_gnn.data.modules.edge import EdgeData
from lit_gnn.data.modules.graph import GraphData
from lit_gnn.data.modules.link import LinkData
from lit_gnn.data.modules.node import NodeData
from lit_gnn.data.problems.splits import Split
from lit_gnn.data.sources import TU, Example, FromPyG, IsomorphicPairs, Planetoid, Source, Tables

__all__ = [
    "BaseData",
    "EdgeData",
    "Example",
    "FromPyG",
    "GraphData",
    "IsomorphicPairs",
    "LinkData",
    "NodeData",
    "Planetoid",
    "Source",
    "Split",
    "TU",
    "Tables",
]
