"""Baselines for links, from the edges that each stage sees."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_gnn.baselines.contenders import Predictor
from lit_gnn.data.loading.neighbours import View
from lit_gnn.data.problems.link import LinkProblem
from lit_gnn.data.problems.overlap import overlap
from lit_gnn.data.problems.statistics import simple_graph
from lit_gnn.schema import Batch
from lit_gnn.tasks import LinkTask, search


def _edges(problem: LinkProblem, view: View) -> Tensor:
    index = problem.prepared.layout.edges.index
    return index if view.edge_mask is None else index[:, view.edge_mask]


def adamic_adar(problem: LinkProblem) -> Predictor:
    """The sum of 1 / log(degree) over common neighbours, ignoring direction."""

    @cache
    def graph(view: View) -> tuple[Any, np.ndarray]:
        matrix = simple_graph(_edges(problem, view), problem.prepared.layout.num_nodes, directed=False)
        matrix.sort_indices()
        return matrix, 1 / np.log(np.diff(matrix.indptr).clip(min=2))

    def scores(stage: str, query: Tensor) -> Tensor:
        matrix, rarity = graph(problem.view(stage))
        return torch.from_numpy(overlap(matrix, query[0].numpy(), matrix, query[1].numpy(), rarity))

    return scores


def _degrees(problem: LinkProblem, stage: str) -> Tensor:
    """[2, nodes] as a source and as a target, plus one so that a new node does not hide its partner's."""
    layout = problem.prepared.layout
    counts = torch.stack(
        [torch.bincount(end, minlength=layout.num_nodes) for end in _edges(problem, problem.view(stage))]
    )
    return 1 + (counts if layout.directed else counts.sum(0).expand(2, -1))


def popularity(problem: LinkProblem) -> Predictor:
    """The product of the two ends' degrees."""
    return lambda stage, query: _degrees(problem, stage).gather(1, query).prod(0)


def popular_recall(model: LinkTask, problem: LinkProblem) -> dict[str, float]:
    """Recall@K of offering each source the most popular candidates, by the search that scored the model."""
    sources, asked = problem.recall_search("test")
    z, inputs = _degrees(problem, "test")[1].float().unsqueeze(1).to(problem.device), problem.view("test").inputs
    asked, recalls = replace(asked, factors=(torch.ones_like(z), z)), []
    for some in sources.to(problem.device).split(512):
        found = search.top_k(model.head, z, replace(Batch.of(inputs, some), search=asked))
        recalls.append(search.recall(found, some, asked, model.recall_at))
    return {f"recall@{k}": mean for k, mean in zip(model.recall_at, torch.cat(recalls).mean(0).tolist(), strict=True)}
