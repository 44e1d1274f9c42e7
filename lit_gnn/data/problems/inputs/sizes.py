"""The widths and the names of a problem's features, as its training view has them."""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from lit_gnn.data.view import View
from lit_gnn.errors import UserError
from lit_gnn.schema import Sizes
from lit_gnn.sparse.block import Block

if TYPE_CHECKING:
    from lit_gnn.data.problems.base import Problem


def sizes_of(problem: "Problem") -> Sizes:
    data, layout, view = problem.prepared, problem.prepared.layout, problem.view("train")
    if not view.x.shape[1]:
        raise UserError("The nodes have no features. Set --data.structure or --data.embed_ids to true.")
    item_x = problem.item_features(view, problem.examples_of(torch.zeros(1, dtype=torch.int64)))
    trained = None if problem.timed else problem.nodes_seen(layout, data.query, data.parts, "train")
    return Sizes(
        features=view.x.shape[1],
        target=data.target,
        sparse=not isinstance(view.x, Tensor),
        item_features=0 if item_x is None else item_x.size(1),
        edge_features=0 if data.edge_x is None else data.edge_x.size(1),
        weighted=layout.edges.weight is not None,
        ordered=layout.ordered,
        channels=view.block.channels,
        typed=data.preprocessor.typed,
        own_features=_own_width(problem),
        attributes=_attribute_forms(view),
        degrees=degree_counts(view.block, trained),
    )


def feature_names(problem: "Problem") -> list[tuple[str, str]]:
    """The column and the name of each of the encoder's features."""
    own, width = problem.prepared.preprocessor.feature_names(), _own_width(problem)
    own = own[:width] + [("transform", f"x{number}") for number in range(len(own), width)]
    ids = [("learned embedding", "learned embedding")] * _learned_ids(problem)
    return own + ids + [(name, name) for name, x in problem.view("train").derived.items() for _ in range(x.size(1))]


def _learned_ids(problem: "Problem") -> int:
    ids = problem.prepared.preprocessor.ids
    return 0 if ids is None else len(ids)


def _own_width(problem: "Problem") -> int:
    """The number of features that are neither learned nor derived."""
    view = problem.view("train")
    return view.x.shape[1] - sum(x.size(1) for x in view.derived.values()) - _learned_ids(problem)


def degree_counts(block: Block, nodes: Tensor | None) -> list[list[int]]:
    """Each in-degree among these nodes, and how many have it."""
    degrees = block.edges.pattern.counts.cpu()
    counts = torch.bincount(degrees if nodes is None else degrees[nodes])
    present = counts.nonzero().squeeze(1)
    return torch.stack([present, counts[present]], 1).tolist()


def _attribute_forms(view: View) -> dict[str, dict[str, Any]]:
    """The attributes' forms, with the number of edge types, and the columns of those that are features too."""
    named = view.block.attributes
    forms, stop = named.forms(), view.x.shape[1]
    if "edge_type" in named.edges:
        forms["edge_type"]["count"] = int(named.edges["edge_type"].max()) + 1
    for name, x in reversed(view.derived.items()):
        if name in forms:
            forms[name]["columns"] = list(range(stop - x.size(1), stop))
        stop -= x.size(1)
    return forms
