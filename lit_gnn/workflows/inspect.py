"""Show what was read and how it splits, without training."""

import torch

from lit_gnn.data.problems.base import Problem
from lit_gnn.data.sources.database import Database
from lit_gnn.data.sources.database.building import build_graph
from lit_gnn.reports import terminal
from lit_gnn.reports.giveaway import giveaways
from lit_gnn.workflows.program import Program
from lit_gnn.workflows.run import Run

CLASSES_SHOWN = 20


def degree_lines(problem: Problem) -> list[str]:
    layout = problem.prepared.layout
    index = layout.edges.index
    loops = index[0] == index[1]
    degree = torch.bincount(index[:, ~loops].flatten(), minlength=layout.num_nodes)
    return [
        f"Degrees: least {int(degree.min()):,}, median {int(degree.median()):,}, mean {degree.double().mean():.1f}, "
        f"most {int(degree.max()):,}. Isolated nodes: {int((degree == 0).sum()):,}. Self-loops: {int(loops.sum()):,}."
    ]


def label_lines(problem: Problem) -> list[str]:
    prepared, target = problem.prepared, problem.prepared.target
    labels = {stage: prepared.y[prepared.parts.items(stage)] for stage in problem.counts()}
    lines = [f"Not in any supervised part: {len(prepared.y) - sum(problem.counts().values()):,} {problem.level}."]
    if target.numbers:
        rows = [
            [one.name, *(float(y[:, n].nanmean()) for y in labels.values())] for n, one in enumerate(target.numbers)
        ]
        return lines + terminal.table([["mean of", *labels], *rows])
    if target.objective == "regression":
        measures = {"least": torch.min, "median": torch.median, "mean": torch.mean, "most": torch.max}
        rows = [[name, *(float(measure(y)) for y in labels.values())] for name, measure in measures.items()]  # type: ignore[operator]
        return lines + terminal.table([[target.name, *labels], *rows])
    counts = [(y == 1).sum(0) if y.dim() == 2 else y.bincount(minlength=len(target.classes)) for y in labels.values()]
    order = counts[0].argsort(descending=True, stable=True).tolist()
    rows = [[target.classes[c], *(int(n[c]) for n in counts), target.shares[c]] for c in order[:CLASSES_SHOWN]]
    more = [f"and {len(order) - CLASSES_SHOWN} rarer classes"] if len(order) > CLASSES_SHOWN else []
    return lines + terminal.table([["class", *labels, "training share"], *rows]) + more


def homophily_lines(problem: Problem) -> list[str]:
    """Measured between training nodes, so that it tells nothing of held-out labels."""
    prepared, index = problem.prepared, problem.prepared.layout.edges.index
    trained = prepared.parts.items("train")
    item = torch.full((prepared.layout.num_nodes,), -1).index_put_((prepared.query[trained],), trained)[index]
    ends = prepared.y[item[:, (item >= 0).all(0) & (index[0] != index[1])]]
    if ends.size(1) < 2:
        return ["Homophily: too few edges join two training nodes to tell."]
    if prepared.target.objective in ("binary", "multiclass"):
        same, chance = (ends[0] == ends[1]).double().mean(), sum(share**2 for share in prepared.target.shares)
        return [f"Homophily: {same:.4f} of edges between training nodes join one class; chance gives {chance:.4f}."]
    ends = prepared.target.scale(ends) if prepared.target.numbers else ends
    values = prepared.target.scale(ends) if ends.dim() == 2 else (ends - ends.nanmean((0, 1))).nan_to_num().flatten(1)
    return [
        f"Homophily: labels at the ends of edges between training nodes correlate by {values.corrcoef()[0, 1]:.4f}."
    ]


def problem_lines(run: Run) -> list[str]:
    problem = run.try_out().problem
    lines = [*terminal.data_lines(run.data.batcher, run.model, shown=None), "", *degree_lines(problem)]
    if problem.has_labels:
        lines += [
            *(homophily_lines(problem) if problem.level == "nodes" and problem.prepared.time_names is None else []),
            *label_lines(problem),
            *giveaways(problem),
        ]
    return lines + [f"Column '{name}' is {role}." for name, role in problem.graph.roles.items()]


def show_database(run: Run, source: Database) -> None:
    """All that is printed is YAML, so that it can be saved as the schema. No error in the labels holds it back."""
    contents = source.contents()
    lines = [*contents.notes, "To see the labels and their split, add --data.query, --data.labels or --data.target."]
    try:
        if getattr(run.problem, "query", None) or run.problem.target_names or source.other_files:
            lines = []
            source.graph = build_graph(contents)  # of these very contents, as preparing adds to their warnings
            run.problem.share_source(source)
            lines = [line for line in problem_lines(run) if line not in contents.warnings()]
        elif entity := getattr(run.problem, "entity", None):
            contents.table(entity, "--data.entity")  # refuses a wrong name
    finally:
        run.say(contents.schema_text(), "", *(f"# {line}".rstrip() for line in "\n".join(lines).splitlines()))


def main(command: str, args: list[str]) -> None:
    run = Run(Program(command, args))
    if isinstance(run.problem.source, Database):
        show_database(run, run.problem.source)
    else:
        run.say(*problem_lines(run))
