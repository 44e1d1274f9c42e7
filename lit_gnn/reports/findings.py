"""What the plots and tables of a run are made from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_gnn.baselines.contenders import Contender, labels, sample
from lit_gnn.data.loading.batcher import Batcher
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.problems.graph import GraphProblem
from lit_gnn.objectives import Classification, Objective
from lit_gnn.schema import Batch
from lit_gnn.tasks import Task
from lit_gnn.tasks.calibration import chosen

PLOTTED, MAPPED = 20_000, 1000
SOME_SHARE = 0.005  # of a blend; less is printed as 0.00


def network_share(model: Task) -> float:
    """Of the blend's weight, where the rest is the trees' and their linear model's."""
    trees, blend = model.network.trees, chosen(model).get("blend", {})
    return 1.0 if trees is None else sum(share for name, share in blend.items() if name not in trees.names)


def name_of(model: Task) -> str:
    """What the report calls the model. It is a GNN only if it passes messages and trees play no part."""
    if network_share(model) < 1 - SOME_SHARE:
        return "blend"
    return "model" if model.needs.hops == 0 else "GNN"


@dataclass
class Findings:
    """All on the CPU. `out` and `y` cover the test part, and `some` picks the items that are plotted."""

    model: Task
    batcher: Batcher
    results: dict[str, Any]
    history: list[dict[str, float]]
    contenders: dict[str, Contender]  # the model, then its baselines

    def __post_init__(self) -> None:
        self.problem = self.batcher.problem
        self.name = name_of(self.model)
        self.own = self.contenders[self.name]
        self.objective: Objective = self.own.objective
        self.out, self.y, self.target = self.own.out, labels(self.problem, "test"), self.objective.target
        self.query, self.some = self.problem.examples("test").query, sample(len(self.y), PLOTTED)
        scored = [name for name in self.objective.metrics if name in self.results["test"]]
        self.metric = next(name for name in [self.model.monitor, self.objective.monitor, *scored] if name in scored)

    @cached_property
    def predicted(self) -> Tensor:
        return self.objective.decide(self.out)

    @cached_property
    def chances(self) -> Tensor:
        assert isinstance(self.objective, Classification)
        return self.objective.probabilities(self.out[self.some])

    @cached_property
    def confusion(self) -> Tensor:
        """[true, predicted]"""
        count = len(self.target.classes)
        return torch.bincount(self.y * count + self.predicted, minlength=count**2).view(count, count)

    def degrees(self, query: Tensor, rows: Tensor | None = None) -> Tensor:
        """Of nodes as the test stage sees them; of a pair's less connected end; the sizes of graphs."""
        if isinstance(self.problem, GraphProblem):
            return self.problem.members.counts[query]
        if (timed := self.problem.timed) is not None:  # `rows` are the query's places among the test items
            times = timed.times_of(Examples(query) if rows is None else self.problem.examples("test")[rows]).numpy()
            ends = query.view(-1, len(times)).numpy()
            return torch.from_numpy(np.min([timed.past.degrees(end, times) for end in ends], 0))
        edges = self.problem.view("test").block.edges
        degree = edges.pattern.counts + (0 if edges.symmetric else edges.pattern.col.bincount(minlength=edges.shape[0]))
        return degree.cpu()[query].view(-1, query.size(-1)).amin(0)

    def embeddings(self, items: Tensor) -> Tensor:
        """Of nodes or graphs. The loaders would give this rank's share only."""
        problem, model, home = self.problem, self.model, self.model.device
        sampler, view = self.batcher.sampler, problem.view("test")
        generator = sampler.generator(problem.device, 0)
        try:
            model.to(problem.device).eval()
            pieces = items.split(256) if isinstance(problem, GraphProblem) else [items]
            batches = (Batch.of(*sampler.inputs(view, Examples(piece), generator)) for piece in pieces)
            return torch.cat([model.embeddings(batch).float().cpu() for batch in batches])
        finally:
            model.to(home).forget_embeddings()
