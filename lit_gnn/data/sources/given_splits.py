"""The splits that PyG's and OGB's datasets come with: indices, and pairs of nodes to score."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lit_gnn.data.graph import STAGES, TEST, TRAIN, UNUSED, VAL, Graph, Pairs
from lit_gnn.errors import UserError

OGB_PARTS = {"train": TRAIN, "valid": VAL, "val": VAL, "test": TEST}


def node_pairs(values: Any, name: str, num_nodes: int) -> Tensor:
    """[2, pairs], checked."""
    index = torch.as_tensor(values).as_subclass(Tensor).cpu()
    if index.dim() != 2 or len(index) != 2:
        advice = " Transpose it with .t()." if index.dim() == 2 and index.size(1) == 2 else ""
        raise UserError(f"{name} must have the shape [2, edges], not {list(index.shape)}.{advice}")
    if index.numel() and not 0 <= index.min() <= index.max() < num_nodes:
        raise UserError(f"{name} names a node outside the {num_nodes} that the Data object has.")
    return index.long()


def labelled_pairs(data: Any, num_nodes: int) -> Pairs | None:
    """edge_label_index and its labels, or the positives and negatives that RandomLinkSplit can give apart."""
    names = {"edge_label_index": 1, "pos_edge_label_index": 1, "neg_edge_label_index": 0}
    found = {name: node_pairs(data[name], name, num_nodes) for name in names if name in data}
    if not found:
        return None
    labels = [torch.full((index.size(1),), names[name]) for name, index in found.items()]
    pairs = Pairs(torch.cat(list(found.values()), 1), torch.cat(labels))
    for name, field in ("edge_label", "y"), ("edge_label_time", "time"):
        if name in data and "edge_label_index" in found:
            values = torch.as_tensor(data[name]).cpu()
            if len(values) != len(pairs.y):
                raise UserError(f"{name} has {len(values):,} rows for the {len(pairs.y):,} of edge_label_index.")
            setattr(pairs, field, values.squeeze(1) if values.dim() == 2 else values)
    pairs.time = None if pairs.time is None else pairs.time.double()
    return pairs


def is_link_split(graphs: Sequence[Any]) -> bool:
    """Whether these are one graph's training, validation and test objects, as RandomLinkSplit returns."""
    has_pairs = all("edge_label_index" in data or "pos_edge_label_index" in data for data in graphs[:4])
    return len(graphs) == len(STAGES) and has_pairs and len({data.num_nodes for data in graphs}) == 1


def joined_parts(parts: Sequence[Pairs | None]) -> Pairs:
    """The pairs of training, validation and test as one list with a split."""
    found = [(pairs, code) for pairs, code in zip(parts, STAGES.values(), strict=True) if pairs is not None]
    return Pairs(
        torch.cat([pairs.index for pairs, _ in found], 1),
        torch.cat([pairs.y for pairs, _ in found]),
        torch.cat([torch.full((len(pairs.y),), code, dtype=torch.int8) for pairs, code in found]),
    )


def _split_of(indices: Mapping[str, Any], count: int) -> Tensor:
    split = torch.full((count,), UNUSED, dtype=torch.int8)
    for name, code in ((name, code) for name, code in OGB_PARTS.items() if name in indices):
        index = torch.as_tensor(indices[name]).long().flatten()
        if ((index < 0) | (index >= count)).any() or (split[index] != UNUSED).any():
            raise UserError(f"get_idx_split: '{name}' shares items with another part, or names one beyond {count:,}.")
        split[index] = code
    return split


def obey_idx_split(graph: Graph, indices: Mapping[str, Any]) -> None:
    """OGB's get_idx_split: indices of graphs, of nodes, or of nodes by type."""
    if graph.graph_ids is not None:
        graph.graphs.split = _split_of(indices, len(graph.graph_ids))
    elif not isinstance(indices["train"], Mapping):
        graph.types[0].items.split = _split_of(indices, graph.num_nodes)
    else:
        for one in (one for one in graph.types if one.name in indices["train"]):
            own = {part: indices[part][one.name] for part in OGB_PARTS if one.name in indices.get(part, {})}
            one.items.split = _split_of(own, one.count)


def obey_edge_split(graph: Graph, parts: Mapping[str, Mapping[str, Any]]) -> None:
    """OGB's get_edge_split. The graph's own edges are training's."""
    held_out, own_negatives = [], 0
    for part in parts["valid"], parts["test"]:
        given = {name: torch.as_tensor(values) for name, values in part.items() if hasattr(values, "shape")}
        if {"edge", "edge_neg"} <= given.keys():
            positives, negatives = given["edge"].T, given["edge_neg"].T
        elif {"source_node", "target_node", "target_node_neg"} <= given.keys():
            sources, others = given["source_node"], given["target_node_neg"]
            positives, own_negatives = torch.stack([sources, given["target_node"]]), others.size(1)
            negatives = torch.stack([sources.repeat_interleave(own_negatives), others.flatten()])
        else:
            raise UserError(
                f"get_edge_split gives {', '.join(part)}. It must give edge and edge_neg, or source_node, target_node "
                "and target_node_neg. For a knowledge graph, write its triples to files and use link/triples."
            )
        index = node_pairs(torch.cat([positives, negatives], 1), "get_edge_split", graph.num_nodes)
        held_out.append(Pairs(index, (torch.arange(index.size(1)) < positives.size(1)).to(torch.int8)))
    graph.pairs = joined_parts([None, *held_out])
    graph.pairs.own_negatives, graph.pairs.official = own_negatives, True
