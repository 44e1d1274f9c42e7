"""Notices that training's nodes or graphs have come back under other ids, where a score would count them as unseen.

A run keeps a sample of signatures: hashes of what an item holds, which no id enters.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_gnn.data.keys import find, mix
from lit_gnn.data.prepared import Prepared
from lit_gnn.errors import UserError

KEPT, ROUNDS, STEP = 2000, 2, 1e-4
MIN_MATCHES = 3


def _hash_rows(x: Any, ignored: int = 0) -> Tensor:
    """Equal for equal rows, but for the last `ignored` columns. Rounding seldom carries a sum over a step."""
    count = x.shape[1]
    weights = (torch.arange(2.0 * count).view(count, 2) + 1).square().sin() / max(count - ignored, 1) ** 0.25
    weights[count - ignored :] = 0
    first, second = ((x @ weights) / STEP).round().long().t().contiguous()
    return mix(first, second)


def _signatures(data: Prepared, by_graph: bool, with_edges: bool) -> tuple[Tensor, Tensor]:
    """The keys and the signatures of the graphs, or of the nodes that the items are made of."""
    layout, ids = data.layout, data.preprocessor.ids
    found = _hash_rows(data.x, 0 if ids is None else len(ids))
    source, target = layout.edges.index
    for _ in range(ROUNDS if with_edges else 0):  # colour refinement, with sums that wrap around
        sent = mix(found, 1)
        received = torch.zeros_like(found).index_add_(0, target, sent[source]).index_add_(0, source, sent[target])
        found = mix(found, received)
    if not by_graph:
        used = torch.zeros(layout.num_nodes, dtype=torch.bool).index_fill_(0, data.query.flatten(), True)
        return layout.node_keys[used], found[used]
    assert layout.graph_index is not None
    found = found.new_zeros(len(data.keys)).index_add_(0, layout.graph_index, found)
    return data.keys, found if data.graph_x is None else mix(found, _hash_rows(data.graph_x))


def remember(data: Prepared, by_graph: bool) -> dict[str, Any]:
    """Plain data for `check`. Edges count only where columns do not tell most items apart, since a graph grows."""
    for with_edges in [True] if by_graph else [False, True]:
        keys, signatures = _signatures(data, by_graph, with_edges)
        distinct, counts = np.unique(signatures.numpy(), return_counts=True)
        single = torch.from_numpy(distinct[counts == 1])
        if with_edges or len(single) > 0.9 * len(signatures):
            break
    # Good and Turing's estimate: the chance that a new item of this kind has one given signature that stood once.
    chance = 2 * (int((counts == 2).sum()) + 1) / (max(len(single), 1) * len(signatures))
    kept = single[:KEPT].clone()
    return {"with_edges": with_edges, "chance": chance, "signatures": kept, "keys": keys[find(kept, signatures)]}


def _have_moved(stored: dict[str, Any], data: Prepared, by_graph: bool) -> bool:
    if (memory := stored.get("signatures")) is None:  # format 1 kept none
        fresh = data.parts.fresh
        return fresh is not None and bool(fresh.all()) and len(fresh) == len(stored["record"]["keys"])
    keys, signatures = _signatures(data, by_graph, memory["with_edges"])
    place = find(memory["keys"], keys)
    left = memory["signatures"][(place < 0) | (signatures[place] != memory["signatures"])]
    return bool((find(left, signatures) >= 0).sum() >= MIN_MATCHES + 3 * memory["chance"] * len(left) * len(keys))


def check(stored: dict[str, Any], data: Prepared, by_graph: bool) -> None:
    """Refuses data in which more signatures have moved to another id than chance explains."""
    if _have_moved(stored, data, by_graph):
        raise UserError(
            f"This data holds {'graphs' if by_graph else 'nodes'} of training under other ids, so a score would count "
            "them as unseen. Give them their ids of training (007 is not 7), or leave them out. Predicting works "
            "as it is."
        )
