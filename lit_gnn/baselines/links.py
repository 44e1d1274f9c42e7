"""Baselines for links, from the edges that each stage sees."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from scipy.sparse import diags_array
from torch import Tensor

from lit_gnn.baselines import recommenders
from lit_gnn.baselines.contenders import Contender, Scorer, choose, with_cut
from lit_gnn.baselines.recommenders import History, Recommender
from lit_gnn.data.problems.inputs.overlap import overlap
from lit_gnn.data.problems.labels.statistics import simple_graph
from lit_gnn.data.problems.link import LinkProblem
from lit_gnn.data.view import View
from lit_gnn.index import SCORES_AT_ONCE, largest
from lit_gnn.tasks import LinkTask, search

Method = Callable[[History], Recommender]


def _edges(problem: LinkProblem, view: View) -> Tensor:
    index = problem.prepared.layout.edges.index
    return index if view.edge_mask is None else index[:, view.edge_mask]


def adamic_adar(problem: LinkProblem) -> Scorer:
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


def popularity(problem: LinkProblem) -> Scorer:
    """The product of the two ends' degrees."""
    return lambda stage, query: _degrees(problem, stage).gather(1, query).prod(0)


def _by_common_neighbours(history: History) -> Recommender:
    matrix = history.matrix.maximum(history.matrix.T).tocsr()
    onward = (diags_array(1 / np.log(np.diff(matrix.indptr).clip(min=2))) @ matrix).tocsr()
    return Recommender(recommenders.tiebreak(history), lambda sources: matrix[sources] @ onward)


def _history(problem: LinkProblem, stage: str) -> History:
    layout, seen = problem.prepared.layout, problem.view(stage).edge_mask
    sources, targets, edges = layout.sources, layout.targets, _edges(problem, problem.view(stage))
    time = layout.edges.time[seen] if layout.edges.time is not None and problem.prepared.parts.kind == "time" else None
    if not layout.ordered:
        edges, time = torch.cat([edges, edges.flip(0)], 1), None if time is None else time.repeat(2)
    shape = sources.stop - sources.start, targets.stop - targets.start
    ends = (edges[0] - sources.start).numpy(), (edges[1] - targets.start).numpy()
    return History(*ends, None if time is None else time.numpy(), shape)


def _list_scores(model: LinkTask, problem: LinkProblem, stage: str, fitted: Recommender) -> dict[str, Tensor]:
    """Each source's recall@K and ndcg@K, among the candidates that the model had."""
    layout, (sources, asked) = problem.prepared.layout, problem.recall_search(stage)
    candidates, found = search.candidates_of(asked, problem.device), []
    for some in sources.to(problem.device).split(max(1, SCORES_AT_ONCE // len(fitted.common))):
        scores = fitted.rows((some.cpu() - layout.sources.start).numpy()).to(problem.device)
        scores = scores if asked.allowed is None else scores.index_select(1, candidates - layout.targets.start)
        search.rule_out(scores, asked, some, candidates, search.ruled_out(asked, some))
        best, places = largest(scores, max(model.recall_at))
        found.append(search.list_scores((candidates[places], best), some, asked, model.list_metrics))
    return dict(zip(model.list_metrics, torch.cat(found).cpu().t(), strict=True))


def _contender(model: LinkTask, problem: LinkProblem, methods: list[Method], pairs: Scorer | None) -> Contender:
    """The method under the setting that validation prefers. `pairs` scores single pairs, where it does that better."""
    layout, history = problem.prepared.layout, cache(partial(_history, problem))
    method = methods[len(methods) // 2]
    fit = lru_cache(2)(lambda method, stage: method(history(stage)))
    if model.list_metrics and len(methods) > 1:
        metric = model.monitor if model.monitor in model.list_metrics else model.list_metrics[0]
        scores = [float(_list_scores(model, problem, "val", fit(one, "val"))[metric].mean()) for one in methods]
        method = methods[int(np.argmax(scores))]

    def fitted(stage: str) -> Recommender:
        return fit(method, "val" if problem.view(stage) is problem.view("val") else stage)

    def own_pairs(stage: str, query: Tensor) -> Tensor:
        source, target = query.numpy()
        return fitted(stage).pairs(source - layout.sources.start, target - layout.targets.start)

    contender = choose(model, problem, [with_cut(problem, pairs or own_pairs)])
    contender.by_source = _list_scores(model, problem, "test", fitted("test")) if model.list_metrics else {}
    return contender


def baselines(model: LinkTask, problem: LinkProblem) -> dict[str, Callable[[], Contender]]:
    layout, timed = problem.prepared.layout, problem.prepared.parts.kind == "time"

    def best(method: Callable[..., Recommender], settings: Any, pairs: Scorer | None = None) -> Callable[[], Any]:
        methods: list[Method] = [lambda history, value=value: method(history, value) for value in settings]  # type: ignore[misc]
        return partial(_contender, model, problem, methods, pairs)

    half_lives = [np.inf, *recommenders.HALF_LIVES] if timed else [np.inf]
    found = {"popularity": best(recommenders.popularity, half_lives, popularity(problem))}
    if layout.sources == layout.targets:
        common = partial(_contender, model, problem, [_by_common_neighbours], adamic_adar(problem))
        return {"adamic_adar": common, **found}
    if problem.counts_repeats:
        found["repeats"] = best(recommenders.repeats, [np.inf, *recommenders.HALF_LIVES[-2:]])
    found["item_knn"] = best(recommenders.item_knn, recommenders.SHRINKS)
    return found | {"ease": best(recommenders.ease, recommenders.EASE_RIDGES)}
