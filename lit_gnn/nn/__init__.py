from lit_gnn.nn.blend import Blend
from lit_gnn.nn.diffpool import DiffPool
from lit_gnn.nn.encoders import DeepResidual, Encoder, GivenEncoder, Propagation, Stack
from lit_gnn.nn.heads import MLP, Conv, Head, Linear, NodeHead
from lit_gnn.nn.layers import BlockLayer
from lit_gnn.nn.lookup import Lookup
from lit_gnn.nn.pair_heads import Bilinear, Concat, Dot, PairHead, Product, Structural
from lit_gnn.nn.pooling import Compare, GraphHead, Max, Mean, Pool, Sum
from lit_gnn.nn.triple_heads import ComplEx, TripleHead

__all__ = [
    "Bilinear",
    "Blend",
    "BlockLayer",
    "Compare",
    "ComplEx",
    "Concat",
    "Conv",
    "DeepResidual",
    "DiffPool",
    "Dot",
    "Encoder",
    "GivenEncoder",
    "GraphHead",
    "Head",
    "Linear",
    "Lookup",
    "MLP",
    "Max",
    "Mean",
    "NodeHead",
    "PairHead",
    "Pool",
    "Product",
    "Propagation",
    "Stack",
    "Structural",
    "Sum",
    "TripleHead",
]
