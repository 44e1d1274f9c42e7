"""Ends a fit with baselines, an interval and report.html. A part that fails is named, and the rest go on."""

import platform
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import yaml
from threadpoolctl import threadpool_limits

from lit_gnn.baselines.choice import baselines
from lit_gnn.baselines.contenders import Contender
from lit_gnn.data.loading.batcher import Batcher
from lit_gnn.reports.findings import Findings, name_of
from lit_gnn.reports.giveaway import giveaways
from lit_gnn.reports.interval import LEVEL, bootstrap
from lit_gnn.reports.page import PageTable, Plot, draw, write_page
from lit_gnn.reports.plots import plots_for
from lit_gnn.reports.tables import tables_for
from lit_gnn.reports.terminal import data_lines
from lit_gnn.reports.verdict import LINK_SCORES, verdict
from lit_gnn.tasks import LinkTask, Task

LIBRARIES = ("lit_gnn", "torch", "torch_geometric", "pytorch_lightning", "sklearn")


@contextmanager
def _attempt(part: str, failures: list[str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failures.append(f"The report lacks {part}: {type(error).__name__}: {' '.join(str(error).split())[:300]}")


def _track(tracker: Any, results: dict[str, Any], plots: list[Plot], tables: list[PageTable]) -> None:
    import wandb

    media: dict[str, Any] = {plot.title: wandb.Html(str(plot.svg), data_is_not_path=True) for plot in plots}
    media |= {table.title: wandb.Table(list(table.columns), table.rows) for table in tables}
    tracker.log({f"report/{title.lower().replace(' ', '_')}": one for title, one in media.items()})
    for name, scores in results["baselines"].items():
        tracker.summary.update({f"baselines/{name}/{metric}": value for metric, value in scores.items()})


@torch.no_grad()
def add_report(
    folder: Path, model: Task, batcher: Batcher, results: dict[str, Any], history: list[dict[str, float]], tracker: Any
) -> None:
    """Adds `baselines`, `interval` and `remarks` to `results`. It runs on one rank, and waits for no other."""
    problem = batcher.problem
    own = Contender(deepcopy(model.objective).cpu(), model.scored["test"].out.cpu())
    own.by_source = model.by_source["test"] if isinstance(model, LinkTask) else {}
    found, results["baselines"] = Findings(model, batcher, results, history, {name_of(model): own}), {}
    failures: list[str] = []
    attempt, leaks, plots, tables = partial(_attempt, failures=failures), [], [], []
    with attempt("the search for columns that give the target away"):
        leaks = giveaways(problem)
    rivals = baselines(model, problem)
    for name, fit in rivals.items():
        # NumPy and SciPy each bring a pool of BLAS threads, and the two starve each other.
        with attempt(f"the baseline {name}"), threadpool_limits(1, "blas"):
            one = fit()
            results["baselines"][name] = one.scores(found.y)
            found.contenders[name] = one
    with attempt("the interval"):
        low, high = bootstrap(own, found.y, found.metric)
        results["interval"] = {"metric": found.metric, "level": LEVEL, "low": low, "high": high}
    for title, paint in plots_for(found).items():
        with attempt(f"the plot '{title}'"):
            plots.append(draw(title, partial(paint, found)))
    for title, make in tables_for(found).items():
        with attempt(f"the table '{title}'"):
            tables.append(make(found, title))
    if tracker is not None:
        with attempt("its copy in W&B"):
            _track(tracker, results, plots, tables)
    summary = verdict(found, every_baseline_ran=rivals.keys() == results["baselines"].keys())
    items = getattr(problem, "entity", None) or problem.level
    with attempt("its page"):
        write_page(
            folder / "report.html",
            "report.html",
            title=f"Predicting {found.target.name} for {items}" if problem.has_labels else "Predicting links",
            alerts=leaks + failures,
            summary=[*summary, LINK_SCORES] if isinstance(model, LinkTask) else summary,
            plots=plots,
            tables=tables,
            data="\n".join(data_lines(batcher, model)),
            command=shlex.join(["lit-gnn", "fit", "--config", str((folder / "config.yaml").absolute())]),
            config=yaml.safe_dump(model.config, sort_keys=False, allow_unicode=True),
            versions={n: import_module(n).__version__ for n in LIBRARIES} | {"Python": platform.python_version()},
        )
    results["remarks"] = leaks + summary + failures
