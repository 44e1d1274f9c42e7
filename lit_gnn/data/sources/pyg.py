"""PyG's Data objects and datasets."""

from copy import copy

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from lit_gnn.data.edges import edge_codes
from lit_gnn.data.graph import NODES, STAGES, TRAIN, UNUSED, Graph, Items, NodeType
from lit_gnn.errors import UserError


def numbered(count: int) -> pa.Array:
    return pa.array(np.arange(count)).cast(pa.string())


def one_way(index: Tensor, num_nodes: int) -> tuple[Tensor, bool]:
    """The columns to keep, and whether the graph is directed. PyG lists an undirected edge both ways."""
    forth, back = (np.sort(edge_codes(pairs, num_nodes, True)) for pairs in (index, index.flip(0)))
    directed = not np.array_equal(forth, back)
    return ((index[0] <= index[1]) | directed).nonzero().squeeze(1), directed


def as_features(values: Tensor | None) -> Tensor | None:
    if values is None:
        return None
    values = values.detach().to_dense().float()
    if not values.sum().isfinite():
        raise UserError("The features hold NaN or infinite values. Fill them, or pass tables, which may have gaps.")
    return values.unsqueeze(1) if values.dim() == 1 else values.flatten(1)


def _given_split(data: Data) -> Tensor | None:
    """None unless a mask holds nodes out. With no train_mask, the rest are for training."""
    if "val_mask" not in data and "test_mask" not in data:
        return None
    split = torch.full((data.num_nodes,), UNUSED, dtype=torch.int8)
    for name, code in ((f"{stage}_mask", code) for stage, code in STAGES.items() if f"{stage}_mask" in data):
        mask = data[name]
        if len(mask) != len(split):
            raise UserError(f"{name} has {len(mask)} entries for {len(split)} nodes. Give true or false for each node.")
        mask = mask.bool().reshape(len(split), -1)[:, 0]
        if (split[mask] != UNUSED).any():
            raise UserError(f"{name} shares nodes with another mask. Make the three masks disjoint.")
        split[mask] = code
    return split if "train_mask" in data else split.masked_fill(split == UNUSED, TRAIN)


def _differing_by_direction(values: dict[str, Tensor], index: Tensor, num_nodes: int) -> list[str]:
    """The names of the edges' values that change with direction, in a graph whose edges all stand both ways."""
    if not values:
        return []
    forth, back = (edge_codes(pairs, num_nodes, True).argsort(kind="stable") for pairs in (index, index.flip(0)))
    return [
        name
        for name, value in values.items()
        if not value[forth].double().allclose(value[back].double(), rtol=0, atol=1e-6, equal_nan=True)
    ]


def node_items(data: Data) -> Items:
    """What a Data object, or one node type of a HeteroData, says of its nodes."""
    items = Items(x=as_features(data.x), split=_given_split(data))
    if "time" in data and len(data.time) == data.num_nodes:
        items.time = data.time.double()
    if data.y is not None and len(data.y) == data.num_nodes:
        items.y = data.y
    return items


def graph_of(data: Data) -> Graph:
    if not isinstance(data, Data) or data.edge_index is None:
        raise UserError(f"Expected a PyG Data object with an edge_index, not {type(data).__name__}.")
    data = copy(data)
    for name, values in data.to_dict().items():
        if isinstance(values, Tensor) or (isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
            data[name] = torch.as_tensor(values).cpu()
    count = data.num_nodes
    index = data.edge_index.as_subclass(Tensor).long()
    if index.numel() and not 0 <= index.min() <= index.max() < count:
        raise UserError(f"edge_index names a node outside the {count} that the Data object has.")
    rows, directed = one_way(index, count)
    names = ("edge_label", "edge_weight", "edge_attr", "edge_time")
    given = {name: data[name] for name in names if name in data and len(data[name]) == index.size(1)}
    if not directed and (differing := _differing_by_direction(given, index, count)):
        # Each direction keeps its own label; other values merge as a table's rows do.
        rows, directed = torch.arange(index.size(1)), "edge_label" in differing
    label, weight, edge_attr, edge_time = (given[name][rows] if name in given else None for name in names)
    if weight is not None and not (weight >= 0).all():
        raise UserError("edge_weight holds negative or missing values. Pass them as edge_attr instead.")
    nodes = node_items(data)
    graph = Graph(
        numbered(count),
        index[:, rows],
        directed,
        [NodeType(NODES, count, nodes)],
        edges=Items(x=as_features(edge_attr), y=label),
        weight=None if weight is None else weight.float(),
    )
    graph.edges.time = None if edge_time is None else edge_time.double()
    if isinstance(data, Batch):
        graph.graph_ids, graph.graph_index = numbered(data.num_graphs), data.batch
        if data.y is not None and len(data.y) == data.num_graphs:
            graph.graphs.y = data.y
    return graph
