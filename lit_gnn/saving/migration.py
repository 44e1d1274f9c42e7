"""Brings a checkpoint of format 1 up to today's. It reads plain data only, so later code cannot change it."""

import math
import re
from typing import Any

import torch

FORMAT = 2
FOLDED_WIDTH = 128  # format 1 folded wider sparse columns of edges and graphs into this many


def migrate(checkpoint: dict[str, Any]) -> None:
    """Changes the checkpoint in place."""
    own = checkpoint.get("lit_gnn")
    if own is None or own["format"] >= FORMAT:
        return
    source = (own["config"] or {}).get("data", {}).get("init_args", {}).get("source", {})
    if source.get("class_path", "").endswith(".FromPyG"):  # its encoders were fitted to the transformed graph
        source["init_args"]["transform_first"] = True
    old, weights = own["data"], checkpoint["state_dict"]
    # A plain Trainer's checkpoint has no config: its task is built from the data again.
    sizes = _sizes(own["config"], old, weights) if own["config"] else None
    data = _data(old)
    if own["config"]:
        _keep_reading(own["config"]["data"]["init_args"]["source"])
    own |= {"format": FORMAT, "network": {"sizes": sizes, "trees": old["learnt"].get("trees")}, "data": data}
    for name in ("NodeData", "LinkData", "EdgeData", "GraphData"):
        if name in checkpoint:
            checkpoint[name] = data
    added = {"objective.shift": torch.zeros(())} if old["target"]["objective"] == "regression" else {}
    gine = _has_plain_gine(own["config"], weights)
    checkpoint["state_dict"] = _weights(weights, gine) | added
    if saver := checkpoint.get("callbacks", {}).get("RunCheckpoint"):
        saver["best_weights"] = _weights(saver["best_weights"], gine) | added
        if old["target"]["knee"] is not None and not (own["config"] and own["config"]["model"]["init_args"]["monitor"]):
            saver["best_score"] = math.inf  # it was an MAE, and the deviance now picks the best epoch


def _keep_reading(source: Any) -> None:
    """Format 1 took a database's mark for a null as text, and its encoders may have a feature for it."""
    if isinstance(source, dict) and source.get("class_path", "").endswith(".Tables"):
        source.setdefault("init_args", {})["missing"] = []


def _weights(weights: dict[str, Any], gine: bool) -> dict[str, Any]:
    def renamed(name: str) -> str:
        if gine:  # it had no fast form, and so stood in a wrapper
            name = re.sub(r"^(encoder\.layers\.\d+)\.module\.", r"\1.", name)
        if name == "head.shares":
            return "network.shares"
        return f"network.{name}" if name.startswith(("encoder.", "head.")) else name

    return {renamed(name): value for name, value in weights.items()}


def _has_plain_gine(config: dict[str, Any] | None, weights: dict[str, Any]) -> bool:
    encoder = (config or {}).get("model", {}).get("init_args", {}).get("encoder") or {}
    options = encoder.get("init_args", {}).get("layer_args") or {}
    names = (f"encoder.layers.0.module.{name}" for name in ("eps", "lin.weight", "nn.0.weight"))
    return all(name in weights for name in names) and options.keys() <= {"eps", "train_eps"}


def _data(old: dict[str, Any]) -> dict[str, Any]:
    directed, bipartite, weighted = old["shape"]
    types, learnt = ["source", "target"] if bipartite else ["nodes"], dict(old["learnt"])
    preprocessor = {name: learnt.pop(name) for name in ("edges", "graphs", "ids", "structure", "id_columns")}
    # The two sides of a bipartite graph shared one encoder, and one weight for both directions.
    preprocessor["nodes"] = [{"types": list(range(len(types))), "name": "", "table": learnt.pop("nodes")}]
    preprocessor["typed"] = False
    learnt.pop("trees", None)
    shape = {"directed": directed, "weighted": weighted, "types": types, "relations": [[0, len(types) - 1]]}
    return old | {
        "exposures": [seen | {"ends": [None, None]} for seen in old["exposures"]],
        "fingerprint": None,
        "shape": shape,
        "preprocessor": preprocessor,
        "learnt": learnt | {"entity": None, "history": None, "part_ends": [float("-inf")] * 2},
    }


def _width(table: dict[str, Any] | None) -> tuple[int, bool]:
    """A table's number of features, and whether any of them were sparse."""
    if table is None:
        return 0, False
    used = [column for column in table["columns"] if column["type"] != "unused"]
    width = sum(len(one["values"]) if "values" in one else 1 + 2 * len(one["cycles"]) + one["gaps"] for one in used)
    sparse = sum(column["filled"] for column in used) < 0.25 * width or bool(table["width"] and table.get("sparse"))
    return table["width"] + width, sparse


def _folded_width(table: dict[str, Any] | None) -> int:
    width, sparse = _width(table)
    return min(width, FOLDED_WIDTH) if sparse else width


def _sizes(config: dict[str, Any], old: dict[str, Any], weights: dict[str, Any]) -> dict[str, Any]:
    """Format 1 took these from the data each time. They follow from what it stored."""
    (directed, bipartite, weighted), learnt, target = old["shape"], old["learnt"], old["target"]
    channels = 2 if directed and config["data"]["init_args"]["both_ways"] else 1
    reversible, edge_width = directed and not bipartite, _folded_width(learnt["edges"])
    features, sparse = _width(learnt["nodes"])
    features += 0 if learnt["ids"] is None else len(learnt["ids"])
    features += learnt["structure"] * (6 if directed else 3) + bipartite + edge_width * channels
    label_width = len(target["classes"]) if target["objective"] in ("multiclass", "multilabel") else 1
    is_edge_task = "usual_edge" in learnt
    item_features = edge_width if is_edge_task else _folded_width(learnt["graphs"])
    if "head.retrieve.weight" in weights:  # the Structural head
        item_features = 23 if reversible else 16
    if old["labels"] is not None and is_edge_task:
        features += 2 * (label_width + 2)
        item_features += 2 * (label_width + 2) + (label_width + 1) * (reversible + (old["record"]["kind"] == "time"))
    elif old["labels"] is not None:
        features += (channels + 1) * (label_width + 1)
    return {
        "features": features,
        "target": target,
        "sparse": sparse or learnt["ids"] is not None,
        "item_features": item_features,
        "edge_features": edge_width,
        "weighted": weighted,
        "ordered": directed or bipartite,
        "channels": channels,
        "mean_nodes": learnt.get("mean_nodes", 0.0),
    }
