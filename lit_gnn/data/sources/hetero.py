"""PyG's HeteroData as a typed graph."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from lit_gnn.data.edges import pair_codes
from lit_gnn.data.graph import Graph, Items, NodeType, Pairs, Relation
from lit_gnn.data.sources.given_splits import labelled_pairs
from lit_gnn.data.sources.pyg import as_features, node_items, numbered
from lit_gnn.errors import UserError


@dataclass
class _EdgeType:
    """One of PyG's edge types, with its ends as the whole graph's node numbers."""

    name: str
    source: int
    target: int
    index: Tensor
    values: dict[str, Tensor]  # a row for each edge, by PyG's name
    symmetric: bool = False

    def mirrors(self, other: "_EdgeType", num_nodes: int) -> bool:
        if (self.source, self.target) != (other.target, other.source):
            return False
        forth, back = (
            np.sort(pair_codes(pairs, num_nodes, True).numpy()) for pairs in (self.index, other.index.flip(0))
        )
        return np.array_equal(forth, back)


def _node_type(name: str, data: HeteroData) -> NodeType:
    count = data[name].num_nodes
    if count is None:
        raise UserError(f"The node type '{name}' has no x. Give it features, or set its num_nodes.")
    values = {key: torch.as_tensor(value).cpu() for key, value in data[name].items() if hasattr(value, "shape")}
    return NodeType(name, count, node_items(Data(**values, num_nodes=count)))


def _edge_type(key: tuple[str, str, str], data: HeteroData, types: list[NodeType]) -> _EdgeType:
    name, store, names = " ".join(key), data[key], [one.name for one in types]
    if "edge_index" not in store or store.edge_index.dim() != 2 or len(store.edge_index) != 2:
        raise UserError(f"The edge type '{name}' needs an edge_index of shape [2, edges].")
    index, ends = store.edge_index.as_subclass(Tensor).long().cpu().clone(), []
    for row, end in zip(index, (key[0], key[2]), strict=True):
        if end not in names:
            raise UserError(f"The edge type '{name}' joins '{end}', which has no x. Give it one, or set its num_nodes.")
        ends.append(place := names.index(end))
        if len(row) and not 0 <= row.min() <= row.max() < types[place].count:
            raise UserError(f"The edge type '{name}' names a node outside the {types[place].count} of '{end}'.")
        row += sum(one.count for one in types[:place])
    values = {key: store[key].cpu() for key in ("edge_attr", "edge_weight", "edge_time", "edge_label") if key in store}
    if "edge_label_index" in store:  # the labels are those pairs', and not the edges'
        values.pop("edge_label", None)
    if "time" in store:
        values.setdefault("edge_time", store.time.cpu())
    for attribute, value in values.items():
        if len(value) != index.size(1):
            raise UserError(f"{attribute} of '{name}' has {len(value):,} rows for {index.size(1):,} edges.")
    return _EdgeType(name, ends[0], ends[1], index, values)


def _one_way(edge_types: list[_EdgeType], num_nodes: int) -> list[_EdgeType] | None:
    """Each edge once, if all stand both ways, as ToUndirected leaves them. None if the graph is directed."""
    kept, waiting = [], sorted(edge_types, key=lambda one: " rev_" in one.name)
    while waiting:
        first = waiting.pop(0)
        if first.mirrors(first, num_nodes):
            rows = first.index[0] <= first.index[1]
            values = {name: value[rows] for name, value in first.values.items()}
            kept.append(_EdgeType(first.name, first.source, first.target, first.index[:, rows], values, True))
            continue
        reverse = next((place for place, other in enumerate(waiting) if first.mirrors(other, num_nodes)), None)
        if reverse is None:
            return None
        del waiting[reverse]
        kept.append(first)
    return kept


def _joined(edge_types: list[_EdgeType], name: str, blank: float) -> Tensor | None:
    """One number for each edge of every type, with `blank` for the types that have none."""
    if not any(name in one.values for one in edge_types):
        return None
    filled = (one.values.get(name, torch.full((one.index.size(1),), blank)) for one in edge_types)
    return torch.cat([values.flatten().double() for values in filled])


def typed_graph_of(data: HeteroData) -> Graph:
    """Types and relations go by the alphabet, so the order in which they were added changes nothing."""
    if not data.edge_types:
        raise UserError("The HeteroData object has no edges.")
    types = [_node_type(name, data) for name in sorted(data.node_types)]
    edge_types = [_edge_type(key, data, types) for key in sorted(data.edge_types)]
    undirected = _one_way(edge_types, sum(one.count for one in types))
    edge_types = undirected or edge_types
    counts = torch.tensor([one.index.size(1) for one in edge_types])
    features = [as_features(one.values.get("edge_attr")) for one in edge_types]
    edges = Items(time=_joined(edge_types, "edge_time", -torch.inf))
    if any(x is not None for x in features):
        blocks = (torch.zeros(count, 0) if x is None else x for x, count in zip(features, counts.tolist(), strict=True))
        edges.x = torch.block_diag(*blocks)
    if len(edge_types) == 1:
        edges.y = edge_types[0].values.get("edge_label")
    weight = _joined(edge_types, "edge_weight", 1.0)
    if weight is not None and not (weight >= 0).all():
        raise UserError("edge_weight holds negative or missing values. Pass them as edge_attr instead.")
    return Graph(
        pa.concat_arrays([numbered(one.count) for one in types]),
        torch.cat([one.index for one in edge_types], 1),
        directed=undirected is None,
        types=types,
        relations=[Relation(one.name, one.source, one.target, one.symmetric) for one in edge_types],
        relation=torch.repeat_interleave(counts) if len(edge_types) > 1 else None,
        edges=edges,
        weight=None if weight is None else weight.float(),
    )


def typed_pairs(data: HeteroData, graph: Graph) -> Pairs | None:
    """The pairs to score, as the graph's nodes. Only a graph of one relation has pair tasks."""
    if len(graph.relations) > 1:
        return None
    names = [one.name for one in graph.types]
    for key in data.edge_types:
        if pairs := labelled_pairs(data[key], graph.num_nodes):
            places = [names.index(key[0]), names.index(key[2])]
            if any((ends >= graph.types[place].count).any() for ends, place in zip(pairs.index, places, strict=True)):
                raise UserError(f"edge_label_index of '{' '.join(key)}' names a node that its type does not have.")
            index = pairs.index + torch.tensor([[graph.starts[place]] for place in places])
            pairs.index = index if places[0] == graph.relations[0].source else index.flip(0)
            return pairs
    return None
