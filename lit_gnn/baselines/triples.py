"""What a model of a knowledge graph must beat."""

import torch

from lit_gnn.baselines.contenders import Contender, uncalibrated
from lit_gnn.data.loading.triples import SCORES_AT_ONCE
from lit_gnn.data.problems.triple import TripleProblem
from lit_gnn.metrics import filtered_ranks
from lit_gnn.sparse import Pattern, Sparse
from lit_gnn.tasks import Task


def frequency(model: Task, problem: TripleProblem) -> Contender:
    """Ranks the nodes by how often each answers the relation in training, and among equals by how often any."""
    nodes, trained = problem.prepared.layout.num_nodes, problem.both_ways(problem.prepared.parts.items("train"))
    assert trained.y is not None
    counts = Sparse(Pattern.of(trained.y, trained.query[1], 2 * problem.relation_count, nodes)[0])
    overall = torch.bincount(trained.query[1], minlength=nodes).double()
    ranks = []
    for some in problem.examples("test").chunks(max(1, SCORES_AT_ONCE // nodes)):
        assert some.y is not None
        scores = counts[some.y].to_dense() + overall / (overall.max() + 1)
        ranks.append(filtered_ranks(scores, some.query[1], problem.every_answer.of(some.query[0], some.y)))
    return Contender(uncalibrated(model), torch.cat(ranks).unsqueeze(1))
