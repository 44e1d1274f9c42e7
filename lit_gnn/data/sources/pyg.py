"""PyG's Data objects and datasets."""

import re
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from lit_gnn.data.edges import pair_codes
from lit_gnn.data.graph import NODES, STAGES, TRAIN, UNUSED, Graph, Items, NodeType
from lit_gnn.data.sources.given_splits import labelled_pairs, node_pairs
from lit_gnn.errors import UserError
from lit_gnn.sparse.attributes import Attributes

# Labels and splits, which no model or transform may read.
ANSWERS = re.compile(r"y|y_.*|.*_y|.*_mask|.*label.*|.*_idx")
# What a block holds in a form of its own, or what names nodes by numbers that a batch changes.
NOT_ATTRIBUTES = re.compile(r".*index.*|face|batch|ptr|num_nodes|edge_weight")
EDGE_VALUES = ("edge_label", "edge_weight", "edge_attr", "edge_time", "edge_type")


def numbered(count: int) -> pa.Array:
    return pa.array(np.arange(count)).cast(pa.string())


def one_way(index: Tensor, num_nodes: int) -> tuple[Tensor, bool]:
    """The columns to keep, and whether the graph is directed. PyG lists an undirected edge both ways."""
    forth, back = (np.sort(pair_codes(pairs, num_nodes, True).numpy()) for pairs in (index, index.flip(0)))
    directed = not np.array_equal(forth, back)
    return ((index[0] <= index[1]) | directed).nonzero().squeeze(1), directed


def attributes_of(values: Mapping[str, Any], nodes: int, edges: int, graphs: int) -> Attributes:
    """The tensors that a model may ask for by name, each at the level that its number of rows fits."""
    found = Attributes()
    for name, value in values.items():
        is_dense_tensor = isinstance(value, Tensor) and not value.is_sparse
        if not is_dense_tensor or ANSWERS.fullmatch(name) or NOT_ATTRIBUTES.fullmatch(name):
            continue
        if name in ("x", "edge_attr") and (value.is_floating_point() or value.dtype == torch.bool):
            continue
        value = torch.atleast_1d(value.detach().float() if value.is_floating_point() else value)
        if len(value) == edges and ("edge" in name or len(value) != nodes):
            found.edges[name] = value
        elif len(value) == nodes:
            found.nodes[name] = value
        elif len(value) == graphs:
            found.graphs[name] = value
    return found


def as_features(values: Tensor | None) -> Tensor | None:
    return None if values is None else float_rows(values)


def float_rows(values: Tensor) -> Tensor:
    values = values.detach().to_dense().float()
    if not values.sum().isfinite():
        raise UserError("The features hold NaN or infinite values. Fill them, or pass tables, which may have gaps.")
    return values.unsqueeze(1) if values.dim() == 1 else values.flatten(1)


def one_each(values: Tensor, name: str, what: str) -> Tensor:
    """[rows], from that or [rows, 1]."""
    if values.numel() != len(values):
        raise UserError(f"{name} must hold one number for each {what}, and has the shape {list(values.shape)}.")
    return values.flatten()


def _given_split(data: Data) -> Tensor | None:
    """None with no mask. With no train_mask, the rest are for training."""
    masks = {stage: data[f"{stage}_mask"] for stage in STAGES if f"{stage}_mask" in data}
    if not masks:
        return None
    count, folds = data.num_nodes, max(mask[:1].numel() for mask in masks.values())
    split = torch.full((count, folds), UNUSED, dtype=torch.int8)
    for stage, mask in masks.items():
        if len(mask) != count:
            raise UserError(
                f"{stage}_mask has {len(mask)} entries for {count} nodes. Give true or false for each node."
            )
        if mask[:1].numel() not in (1, folds):
            raise UserError(f"{stage}_mask has {mask[:1].numel()} columns, and another mask has {folds}.")
        mask = mask.bool().reshape(count, -1).expand(count, folds)
        if (split[mask] != UNUSED).any():
            raise UserError(f"{stage}_mask shares nodes with another mask. Make the three masks disjoint.")
        split[mask] = STAGES[stage]
    split = split.squeeze(1)
    return split if "train_mask" in data else split.masked_fill(split == UNUSED, TRAIN)


def _differing_by_direction(values: dict[str, Tensor], index: Tensor, num_nodes: int) -> list[str]:
    """The names of the edges' values that change with direction, in a graph whose edges all stand both ways."""
    if not values:
        return []
    forth, back = (
        pair_codes(pairs, num_nodes, True).numpy().argsort(kind="stable") for pairs in (index, index.flip(0))
    )
    return [
        name
        for name, value in values.items()
        if not value[forth].double().allclose(value[back].double(), rtol=0, atol=1e-6, equal_nan=True)
    ]


def node_items(data: Data) -> Items:
    """What a Data object, or one node type of a HeteroData, says of its nodes."""
    items = Items(x=as_features(data.x), split=_given_split(data))
    if "time" in data and len(data.time) == data.num_nodes:
        items.time = one_each(data.time, "time", "node").double()
    if isinstance(data.y, Tensor) and data.y.dim() and len(data.y) == data.num_nodes:
        items.y = data.y
        if items.split is not None:
            items.y_rows = (items.split != UNUSED).view(data.num_nodes, -1).any(1)
    return items


def checked(data: Any) -> Data:
    """A copy whose arrays are tensors on the CPU, with a row for each node or edge where they must have one."""
    if not isinstance(data, Data) or data.edge_index is None:
        raise UserError(f"Expected a PyG Data object with an edge_index, not {type(data).__name__}.")
    data = copy(data)
    for name, values in data.to_dict().items():
        if isinstance(values, Tensor) or (isinstance(values, np.ndarray) and values.dtype.kind in "biuf"):
            data[name] = torch.as_tensor(values).cpu()
    data.edge_index = node_pairs(data.edge_index, "edge_index", data.num_nodes)
    for name in (name for name in EDGE_VALUES if name in data):
        if name == "edge_label" and "edge_label_index" in data:
            continue
        values = data[name] = torch.atleast_1d(torch.as_tensor(data[name]))
        if len(values) != data.edge_index.size(1):
            raise UserError(f"{name} has {len(values):,} rows for the {data.edge_index.size(1):,} of edge_index.")
        if name not in ("edge_attr", "edge_label"):
            data[name] = one_each(values, name, "edge")
    return data


def graph_of(data: Data) -> Graph:
    """`data` is checked, or a batch of checked ones."""
    count, index = data.num_nodes, data.edge_index
    rows, directed = one_way(index, count)
    pairs = labelled_pairs(data, count)
    given = {name: data[name] for name in EDGE_VALUES if name in data and not (pairs and name == "edge_label")}
    if not directed and (differing := _differing_by_direction(given, index, count)):
        # Each direction keeps its own label or type; other values merge as a table's rows do.
        rows, directed = torch.arange(index.size(1)), "edge_label" in differing or "edge_type" in differing
    label, weight, edge_attr, edge_time = (given[name][rows] if name in given else None for name in EDGE_VALUES[:4])
    if weight is not None and not (weight >= 0).all():
        raise UserError("edge_weight holds negative or missing values. Pass them as edge_attr instead.")
    graphs = data.num_graphs if isinstance(data, Batch) else 1
    graph = Graph(
        numbered(count),
        index[:, rows],
        directed,
        [NodeType(NODES, count, node_items(data))],
        edges=Items(x=as_features(edge_attr), y=label, time=None if edge_time is None else edge_time.double()),
        weight=None if weight is None else weight.float(),
        attributes=attributes_of(data.to_dict(), count, index.size(1), graphs).take("edges", rows),
        pairs=pairs,
    )
    labels = None if data.y is None else len(torch.atleast_1d(torch.as_tensor(data.y)))
    if isinstance(data, Batch):
        graph.graph_ids, graph.graph_index = numbered(graphs), data.batch
        graph.graphs.y = data.y if labels == graphs else None
    if labels not in (None, count) and graph.graphs.y is None:
        among = f" in {graphs:,} graphs" if graphs > 1 else ""
        graph.unfit_labels = (
            f"y has {labels:,} rows for {count:,} nodes{among}. Give each a row; several targets of one graph have the "
            "shape [1, targets]."
        )
    return graph
