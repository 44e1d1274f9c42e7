"""What a checkpoint keeps of a problem, and how its split carries over to data that may have changed."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lit_gnn.data.keys import find, mix, occurrence
from lit_gnn.data.prepared import Prepared
from lit_gnn.data.problems.labels import targets
from lit_gnn.data.problems.preparing import exposure, renaming
from lit_gnn.data.problems.splitting import record, visible
from lit_gnn.data.problems.splitting.splits import Parts

if TYPE_CHECKING:
    from lit_gnn.data.problems.definition import Definition
    from lit_gnn.data.problems.preparing.steps import Subject


def state_of(problem: "Definition") -> dict[str, Any]:
    data, parts, pretrained = problem.prepared, problem.prepared.parts, problem.request.pretrained
    labels, flags = None, {"scored": parts.scored, "labelled": targets.labelled(data.y)}
    if problem.label_inputs:
        seen = visible.labels_seen(parts, "predict") if data.time is None else flags["labelled"]
        labels = {"keys": mix(data.keys, occurrence(data.keys))[seen], "y": data.y[seen]}
    if problem.kind == "Edge":  # one key stands for all of a pair's rows
        flags = {name: torch.isin(data.keys, data.keys[flag]) for name, flag in flags.items()}
    nodes = problem.nodes_seen(data.layout, data.query, parts, "train")
    own_exposure = exposure.exposure(data, problem.level, nodes, problem.label_name(data.target))
    return {
        "cache_key": problem.cache_key,
        "split_seed": problem.split_seed,
        "fingerprint": fingerprint(data),
        "shape": data.layout.shape(),
        "target": asdict(data.target),
        "preprocessor": data.preprocessor.state(),
        "learnt": data.learnt,
        "labels": labels,
        "record": {"kind": parts.kind, "keys": data.keys, "part": parts.part, **flags},
        "exposures": [*(pretrained["exposures"] if pretrained else []), own_exposure],
        "signatures": renaming.remember(data, problem.level == "graphs"),
    }


def splits_alike(stored: dict[str, Any], data: Prepared) -> bool:
    return stored["record"]["keys"].equal(data.keys) and stored["record"]["part"].equal(data.parts.part)


def fingerprint(data: Prepared) -> list[list[float]]:
    """For each input, a weighted sum that an edit moves, and how far another machine's rounding may move it."""

    def summed(values: Tensor, rounding: float) -> list[float]:
        values = values.detach().flatten().double().nan_to_num(-2.0, posinf=-3.0, neginf=-4.0)
        weights = torch.arange(len(values), dtype=torch.float64).cos_() + 2
        return [float(values @ weights), rounding * float(values.norm())]

    edges = data.layout.edges
    found = [summed(data.y, 1e-6), [float((edges.index[0] * 31 + edges.index[1]).sum()), 0.0]]
    for features in (data.x, data.edge_x, data.graph_x):
        if features is not None and features.shape[1]:
            found.append(summed(features @ torch.arange(features.shape[1]).float().cos().unsqueeze(1), 1e-4))
    optional = [(edges.weight, 1e-6), (edges.time, 1e-12), (data.time, 1e-12)]
    return found + [summed(values, rounding) for values, rounding in optional if values is not None]


def is_unchanged(stored: dict[str, Any], data: Prepared) -> bool:
    """Whether the split, the labels, the edges, the times and the features are those that the checkpoint's run had."""
    if not splits_alike(stored, data):
        return False
    if stored["fingerprint"] is None:  # format 1 kept none
        return True
    sums = zip(stored["fingerprint"], fingerprint(data), strict=False)
    return all(abs(then - now) <= rounding for (then, rounding), (now, _) in sums)


def recalled_parts(stored: dict[str, Any], subject: "Subject", level: str, notes: list[str]) -> Parts:
    """The checkpoint's split. Labels that the model reads go back into `subject`, as a new table may lack them."""
    if (kept := stored["labels"]) is not None:
        place = find(mix(subject.keys, occurrence(subject.keys)), kept["keys"])
        lost = (place >= 0) & ~subject.labelled
        subject.y[lost], subject.labelled = kept["y"][place[lost]], subject.labelled | lost
    parts = record.recall(stored["record"], subject.keys, subject.labelled)
    assert parts.fresh is not None
    if parts.fresh.all():
        notes.append(
            f"The data has changed since training, and has none of its {level}. If it should, check that the ids "
            "are read alike: 007 is not 7."
        )
    elif new := int((parts.fresh & parts.scored).sum()):
        notes.append(
            f"The data has changed since training. Its {new:,} new scorable {level} join the test part; "
            "those that were trained or validated on keep their parts."
        )
    return parts
