"""What a run prints."""

import shlex
from collections import defaultdict
from itertools import pairwise
from typing import Any

from lit_gnn.data.graph import SIDES
from lit_gnn.data.loading.batcher import Batcher
from lit_gnn.data.problems.base import Problem
from lit_gnn.data.sources.tables import Tables
from lit_gnn.tasks import Task

TIME_NAMES = ("time", "timestamp", "ts", "date", "created_at")  # Unix times are read as plain numbers
NAMES_SHOWN = 8


def table(rows: list[list[Any]]) -> list[str]:
    """The first column to the left and the rest to the right; fractions have four decimals."""
    cells = [
        [f"{v:.4f}" if isinstance(v, float) else f"{v:,}" if isinstance(v, int) else str(v) for v in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in cells]


def column_lines(problem: Problem, shown: int | None = NAMES_SHOWN) -> list[str]:
    lines = []
    for name, encoder in problem.prepared.preprocessor.tables():
        by_type = defaultdict(list)
        for column in encoder.columns:
            by_type[column["type"]].append(column["name"] + (f" ({column['reason']})" if "reason" in column else ""))
        for kind, names in by_type.items():
            more = f" and {len(names) - shown} more" if shown and len(names) > shown else ""
            lines.append(f"{name[:1].upper()}{name[1:]} columns, {kind}: {', '.join(names[:shown])}{more}")
    return lines


def unnamed_time_lines(problem: Problem) -> list[str]:
    """A note where edges are split at random though a column seems to say when each came."""
    data = problem.prepared
    if problem.level != "edges" or data.parts.kind != "random" or data.layout.edges.time is not None:
        return []
    if not isinstance(problem.source, Tables) or data.preprocessor.edges is None:
        return []
    columns = data.preprocessor.edges.columns
    names = [one["name"] for one in columns if one["type"] == "date" or one["name"].casefold() in TIME_NAMES]
    return [
        f"If '{name}' says when each edge came, add --data.source.time {shlex.quote(name)}. Without it, training "
        "sees later edges, and scores may be better than they will be in use."
        for name in names[:1]
    ]


def data_lines(batcher: Batcher, model: Task, shown: int | None = NAMES_SHOWN) -> list[str]:
    problem = batcher.problem
    prepared, layout, target = problem.prepared, problem.prepared.layout, problem.prepared.target
    kind = ("directed" if layout.directed else "undirected") + (" bipartite" if layout.types == SIDES else "")
    graphs = "" if layout.graph_ids is None else f"{len(layout.graph_ids.array):,} graphs, "
    features = model.network.sizes.features
    lines = [f"Data: {graphs}{layout.num_nodes:,} nodes, {layout.num_edges:,} {kind} edges, {features:,} features"]
    if len(layout.types) > 1:
        sizes = (
            f"{name} ({stop - start:,})"
            for name, (start, stop) in zip(layout.types, pairwise(layout.starts), strict=True)
        )
        lines.append(f"Node types: {', '.join(sizes)}. Relations: {len(layout.relations)}.")
    lines += [*prepared.notes, *column_lines(problem, shown)]
    if problem.has_labels:
        skewed = "" if target.knee is None else ", skewed"
        classes = f", {len(target.classes)} classes" if target.classes else skewed
        lines.append(f"Target: {target.name} ({target.objective}{classes})")
    lines.append(f"Split: {prepared.parts.kind}, seed {problem.split_seed}. Loader: {batcher.sampler.description}.")
    lines += unnamed_time_lines(problem)
    counts, messages = problem.counts(), problem.message_counts()
    supervised = "supervision edges" if problem.level == "edges" else f"supervised {problem.level}"
    return lines + table([["", "message edges", supervised], *([s, messages[s], counts[s]] for s in counts)])


def result_lines(results: dict[str, Any]) -> list[str]:
    columns = {stage: results[stage] for stage in ("val", "test") if stage in results} | results.get("baselines", {})
    metrics = dict.fromkeys(name for scores in columns.values() for name in scores)
    rows = [[name, *(scores.get(name, "") for scores in columns.values())] for name in metrics]
    lines = ["", *table([["", *columns], *rows])]
    if "positive_class" in results:
        lines.append(
            f"Precision, recall and F1 are those of the rarer class, '{results['positive_class']}', predicted "
            f"above a probability of {results['threshold']:.4f}."
        )
    if "blend" in results:
        lines.append(f"Blend, weighed on validation: {', '.join(f'{k} {v:.2f}' for k, v in results['blend'].items())}.")
    lines += results.get("remarks", [])
    if "epochs" in results:
        lines.append(
            f"Best of {results['epochs']} epochs by {results['monitor']}: epoch {results['best_epoch']}. "
            f"Trained in {results['train_s']:.1f} s."
        )
    return lines
