"""Which baselines suit which task."""

from collections.abc import Callable, Iterable
from functools import partial

from lit_gnn.baselines import features_only, labels_only, links, triples
from lit_gnn.baselines.contenders import Contender, Scorer, choose, with_cut
from lit_gnn.baselines.trees_alone import trees_alone
from lit_gnn.data.problems.base import Problem
from lit_gnn.data.problems.edge import EdgeProblem
from lit_gnn.data.problems.graph import GraphProblem
from lit_gnn.data.problems.link import LinkProblem
from lit_gnn.data.problems.triple import TripleProblem
from lit_gnn.tasks import LinkTask, Task

DESCRIPTIONS = {
    "majority": "always the most common training class",
    "mean": "always the training mean",
    "median": "always the training median",
    "features_only": "a model that sees no edges",
    "trees": "boosted trees on the columns and any history features or descriptors, with no network",
    "label_propagation": "training labels spread along the edges, with no features",
    "bias": "the mean plus a number for each end",
    "adamic_adar": "a weighted count of common neighbours",
    "popularity": "the partners with the most edges, or with the most of late",
    "frequency": "the nodes that most often complete the relation",
    "repeats": "the partners that the source has met most, or most lately",
    "item_knn": "the targets that share most sources with the source's own",
    "ease": "a linear item-to-item model, in closed form",
    "untrained_encoder": "the same encoder with random weights",
    "weisfeiler_lehman": "whether the two graphs have one colour-refinement hash",
}


def baselines(model: Task, problem: Problem) -> dict[str, Callable[[], Contender]]:
    """A function that fits each baseline, by name, so that one can fail alone."""
    layout = problem.prepared.layout

    def best(family: Callable[[], Iterable[Scorer]]) -> Callable[[], Contender]:
        return lambda: choose(model, problem, family())

    def cut(scores: Callable[[], Scorer]) -> Callable[[], Contender]:
        return best(lambda: [with_cut(problem, scores())])

    if isinstance(problem, TripleProblem):
        return {"frequency": partial(triples.frequency, model, problem)}
    if isinstance(problem, LinkProblem) and isinstance(model, LinkTask):
        return links.baselines(model, problem)

    found = {"majority": best(lambda: labels_only.majority(problem))}
    if problem.prepared.target.objective == "regression":
        found = {
            name: partial(labels_only.constant_number, model, problem, name == "median") for name in ("mean", "median")
        }
    # Elsewhere the trees would read what `features_only` does.
    reads_more = problem.history_names or layout.compounds is not None
    if reads_more and model.network.trees is not None:
        found["trees"] = partial(trees_alone, model, problem)
    if isinstance(problem, EdgeProblem):
        return found | {"bias": best(lambda: labels_only.bias(problem))}
    if isinstance(problem, GraphProblem) and layout.side is not None:
        from lit_gnn.baselines import isomorphism  # networkx is slow to import

        return found | {
            "untrained_encoder": cut(lambda: isomorphism.untrained_encoder(model, problem)),
            "weisfeiler_lehman": cut(lambda: isomorphism.weisfeiler_lehman(problem)),
        }
    if isinstance(problem, GraphProblem) or features_only.own_width(problem):
        found["features_only"] = best(lambda: features_only.features_only(problem, model.objective))
    if problem.level == "nodes" and problem.timed is None:  # labels would spread along later edges
        found["label_propagation"] = best(lambda: labels_only.label_propagation(problem))
    return found
