"""The report's tables."""

from collections.abc import Callable

import torch

from lit_gnn.baselines.choice import DESCRIPTIONS
from lit_gnn.inference.columns import name_labels
from lit_gnn.objectives import Classification
from lit_gnn.reports.findings import Findings
from lit_gnn.reports.page import PageTable

MISTAKES, RELATIONS = 20, 50


def scores(found: Findings, title: str) -> PageTable:
    results, names = found.results, list(found.results["test"])
    rows = {found.name: results["test"], **results["baselines"], f"{found.name}, validation": results["val"]}
    caption = " ".join(f"{name}: {DESCRIPTIONS[name]}." for name in results["baselines"])
    if "positive_class" in results:
        caption += f" Precision, recall and F1 are those of '{results['positive_class']}'."
    return PageTable(title, caption, ["model", *names], [[name, *map(row.get, names)] for name, row in rows.items()])


def classes(found: Findings, title: str) -> PageTable:
    y, names, columns = found.y, found.target.classes, ["class", "test items", "precision", "recall", "f1"]
    if y.dim() == 2:
        said = (found.predicted == 1) & ~y.isnan()
        right, true, called = (said & (y == 1)).sum(0), (y == 1).sum(0), said.sum(0)
        further: list[list[str | None]] = [[] for _ in names]
    else:
        right, true, called = found.confusion.diag(), found.confusion.sum(1), found.confusion.sum(0)
        counts, others = (found.confusion - right.diag()).max(1)
        further = [[names[other] if count else None] for count, other in zip(counts, others, strict=True)]
        columns.append("most often taken for")
    shares = torch.stack([right / called, right / true, 2 * right / (true + called)], 1).tolist()
    rows = [
        [names[label], int(true[label]), *(None if s != s else s for s in shares[label]), *further[label]]
        for label in true.argsort(descending=True, stable=True).tolist()
    ]
    return PageTable(title, "A blank score is undefined: nothing was predicted, or nothing was there.", columns, rows)


def mistakes(found: Findings, title: str) -> PageTable:
    objective, y, predicted, problem = found.objective, found.y, found.predicted, found.problem
    if isinstance(objective, Classification):
        wrong = ((predicted != y) & (y == y)).view(len(y), -1)  # a missing label is NaN
        candidates = wrong.any(1).nonzero().squeeze(1)
        chances, said = objective.probabilities(found.out[candidates]), predicted[candidates]
        if y.dim() == 2:
            size = (torch.maximum(chances, 1 - chances) * wrong[candidates]).amax(1)
        else:
            size = chances.gather(1, said.unsqueeze(1)).squeeze(1)
    elif found.target.numbers:  # in deviations, as their units differ
        gaps = found.target.scale(predicted) - found.target.scale(y)
        candidates, size = torch.arange(len(y)), gaps.abs().nan_to_num().amax(1)
    else:
        candidates, size = torch.arange(len(y)), (predicted - y).abs()
    size, order = size.topk(min(MISTAKES, len(size)))
    worst, rows = candidates[order], problem.examples("test").rows
    named = (
        problem.prepared.layout.name_pairs(found.query[:, worst]) if rows is None else problem.name_items(rows[worst])
    )
    columns = {name: list(map(str, values.to_pylist())) for name, values in named.items()}
    columns |= {"true": name_labels(objective, y[worst]).to_pylist()}
    columns |= {"predicted": name_labels(objective, predicted[worst]).to_pylist()}
    columns["confidence" if isinstance(objective, Classification) else "error"] = size.tolist()
    caption = "Check these labels first; lit-gnn explain shows what drove a prediction."
    caption = caption if len(worst) else "The model made no mistake on the test part."
    return PageTable.of(title, caption, columns)


def relations(found: Findings, title: str) -> PageTable:
    count, rows = len(found.target.classes), []
    relation, backwards = found.y % count, found.y >= count
    sizes = relation.bincount(minlength=count) // 2
    for place in sizes.argsort(descending=True, stable=True)[: min(RELATIONS, int(sizes.count_nonzero()))].tolist():
        sides = [(relation == place) & (backwards == side) for side in (False, True)]
        mrr = [found.objective.metric("mrr", found.out[side], found.y[side]) for side in sides]
        rows.append([found.target.classes[place], int(sizes[place]), *mrr])
    columns = ["relation", "test facts", "mrr of tails", "mrr of heads"]
    return PageTable(title, "The most common relations of the test part.", columns, rows)


def tables_for(found: Findings) -> dict[str, Callable[[Findings, str], PageTable]]:
    if found.target.objective == "ranks":
        return {"Test scores": scores, "Relations": relations}
    if found.target.objective == "regression":
        return {"Test scores": scores, "Largest errors": mistakes}
    return {"Test scores": scores, "Classes": classes, "Most confident mistakes": mistakes}
