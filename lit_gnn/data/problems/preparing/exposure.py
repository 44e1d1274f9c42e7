"""What a run's weights have seen, so that a run which starts from them cannot be scored on it."""

from typing import Any

import torch
from torch import Tensor

from lit_gnn.data.graph import TEST, TRAIN, VAL
from lit_gnn.data.keys import pair_keys
from lit_gnn.data.prepared import Prepared
from lit_gnn.errors import UserError

WAY_OUT = "Pretrain on the same split (--data.split.file), or with a task that hides them too."


def _undirected_keys(data: Prepared, edges: Tensor) -> Tensor:
    first, second = data.layout.node_keys[data.layout.edges.index[:, edges]]
    return pair_keys(first, second, False)


def _item_keys(data: Prepared, level: str, items: Tensor) -> Tensor:
    return _undirected_keys(data, items) if level == "edges" else data.keys[items]


def _item_times(data: Prepared, level: str, code: int) -> Tensor | None:
    """Of one part's items, under a time split."""
    times = data.layout.edges.time if data.time is None and level == "edges" else data.time
    if data.parts.kind != "time" or times is None:
        return None
    found = times[(data.parts.part == code) & (data.parts.scored | (level == "edges"))]
    return found if len(found) else None


def _is_all_earlier(seen: dict[str, Any], data: Prepared, level: str) -> bool:
    """Whether those weights were trained before this validation part begins, and chosen before this test part does."""
    for end, code in zip(seen["ends"], (VAL, TEST), strict=True):
        times = _item_times(data, level, code)
        if end is None or times is None or end >= times.min():
            return False
    return True


def exposure(data: Prepared, level: str, nodes: Tensor | None, label: str | None) -> dict[str, Any]:
    """`nodes` are those that training saw; `label` names what supervised it, or is None for the edges alone."""
    part, scored = data.parts.part, data.parts.scored
    seen: dict[str, Any] = {"level": level, "label": label}
    seen |= {
        name: _item_keys(data, level, (part == code) & (scored | (level == "edges")))
        for name, code in (("train", TRAIN), ("val", VAL))
    }
    times = (_item_times(data, level, code) for code in (TRAIN, VAL))
    seen["ends"] = [None if one is None else float(one.max()) for one in times]
    if level != "edges":  # it saw every edge between these nodes
        seen["nodes"] = data.layout.node_keys if nodes is None else data.layout.node_keys[nodes]
    return seen


def check(exposures: list[dict], data: Prepared, level: str, label: str | None, edges: Tensor | None) -> None:
    """Refuses weights that saw what this split holds out. `edges` are those that this run trains on."""
    part, scored = data.parts.part, data.parts.scored
    held_out = {code: _item_keys(data, level, (part == code) & scored) for code in (VAL, TEST)}
    own = _item_keys(data, level, part == TRAIN)
    for seen in exposures:
        if _is_all_earlier(seen, data, level):  # the same nodes and pairs at a later time are new items
            continue
        if edges is not None:
            hidden = _undirected_keys(data, ~edges)
            if seen["level"] == "edges":
                met = torch.isin(hidden, seen["train"])
            else:
                met = torch.isin(data.layout.node_keys, seen["nodes"])[data.layout.edges.index[:, ~edges]].all(0)
            if count := int((met & ~torch.isin(hidden, _undirected_keys(data, edges))).sum()):
                raise UserError(f"The pretrained encoder saw {count:,} edges that this split holds out. {WAY_OUT}")
        # A statistic of the edges tells nothing that the edges do not, unless it is this run's target too.
        harmless = (seen["label"] or "").startswith("statistic:") and seen["label"] != label
        if seen["level"] == level and not harmless:
            used = torch.cat([seen["train"], seen["val"]])
            tested, validated = held_out[TEST], held_out[VAL]
            met_keys = torch.cat([tested[torch.isin(tested, used)], validated[torch.isin(validated, seen["train"])]])
            if count := int((~torch.isin(met_keys, own)).sum()):
                raise UserError(
                    f"The pretrained encoder learnt from the labels of {count:,} {level} that this split holds "
                    f"out. {WAY_OUT}"
                )
