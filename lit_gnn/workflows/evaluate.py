"""Repeat a config over seeds or folds, or compare a grid of settings on identical splits."""

import itertools
import json
import statistics
from collections.abc import Iterator
from typing import Any

from jsonargparse import Namespace
from pytorch_lightning.cli import LightningArgumentParser

from lit_gnn.data import Split
from lit_gnn.errors import UserError
from lit_gnn.objectives import LOWER_IS_BETTER
from lit_gnn.reports import terminal
from lit_gnn.saving.files import write_json
from lit_gnn.workflows.fit import train
from lit_gnn.workflows.flags import read_yaml
from lit_gnn.workflows.folder import check_free, locked
from lit_gnn.workflows.program import Program
from lit_gnn.workflows.series import Series

USUAL_SEEDS = 10


def add_options(parser: LightningArgumentParser) -> None:
    text = "Runs, counting up from --seed_everything. Unless set, 10, or one for each fold or column of the masks."
    parser.add_argument("--seeds", type=int | None, help=text)
    parser.add_argument("--grid", type=str | None, help="A YAML file or shipped name: options and the values to try.")
    parser.add_argument("--test", type=bool, default=True, help="False leaves test items unscored, to choose settings.")


def read_grid(name: str | None) -> list[dict[str, Any]]:
    grid = read_yaml(name) if name else {}
    for option, values in grid.items():
        if not isinstance(values, list) or not values:
            raise UserError(f"{name}: {option} needs a list of the values to try.")
        if option == "seed_everything" or option in ("data.split.seed", "data.split.fold"):
            raise UserError(f"{name}: a grid compares settings on identical splits. Use --seeds in place of {option}.")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def repeats(config: Namespace, mask_columns: int) -> list[tuple[int, int | None]]:
    """Each run's seed and fold. `mask_columns` counts the data's own splits, where it has several."""
    split, first = Split(**config.data.init_args.split), int(config.seed_everything)
    if config.seeds is not None and config.seeds < 1:
        raise UserError("--seeds must be at least 1.")
    if mask_columns and not split.file and split.kind in (None, "public", "full"):
        return [(first + number, fold) for number in range(config.seeds or 1) for fold in range(mask_columns)]
    if split.obeys_run or not (split.kind == "folds" or split.file):
        return [(first + number, None) for number in range(config.seeds or USUAL_SEEDS)]
    folds = len(split.fold_list()) if split.file else split.folds
    return [(first + number, fold) for number in range(config.seeds or 1) for fold in range(folds)]


def spread(values: list[float]) -> dict[str, Any]:
    """The deviation is the sample's, with n - 1."""
    std = statistics.stdev(values) if len(values) > 1 else 0.0
    return {"mean": statistics.fmean(values), "std": std, "values": values}


def summarise(runs: list[dict[str, Any]]) -> dict[str, Any]:
    summary: dict[str, Any] = {"runs": len(runs)}
    for stage in (stage for stage in ("test", "val") if stage in runs[0]):
        names = [name for name in runs[0][stage] if all(name in run[stage] for run in runs)]
        summary[stage] = {name: spread([run[stage][name] for run in runs]) for name in names}
    summary |= {"monitor": runs[0]["monitor"], "parameters": runs[0]["parameters"]}
    return summary | {"train_s": spread([run["train_s"] for run in runs]), "each_run": runs}


def _shown_metric(result: dict[str, Any]) -> str:
    """The monitored one, unless that is the loss, which is not comparable between settings."""
    return result["monitor"] if result["monitor"] in result["val"] else next(iter(result["val"]))


def compare(settings: list[dict[str, Any]], summaries: list[dict[str, Any]]) -> dict[str, Any]:
    """The setting that validation prefers, with every setting's paired differences from it."""
    metric = _shown_metric(summaries[0])
    choose = min if metric in LOWER_IS_BETTER else max
    best = choose(range(len(summaries)), key=lambda number: summaries[number]["val"][metric]["mean"])
    stage = "test" if "test" in summaries[0] else "val"
    grid = []
    for setting, summary in zip(settings, summaries, strict=True):
        paired = zip(summary[stage][metric]["values"], summaries[best][stage][metric]["values"], strict=True)
        grid.append({"setting": setting, **summary, "difference": spread([own - top for own, top in paired])})
    return summaries[best] | {"best": settings[best], "compared": f"{stage}/{metric}", "grid": grid}


def _cell(values: dict[str, float]) -> str:
    return f"{values['mean']:.4f} ± {values['std']:.4f}"


def summary_lines(summary: dict[str, Any]) -> list[str]:
    stages = [stage for stage in ("val", "test") if stage in summary]
    if "grid" not in summary:
        names = [name for name in summary["val"] if all(name in summary[stage] for stage in stages)]
        rows = [[name, *(_cell(summary[stage][name]) for stage in stages)] for name in names]
        return [*terminal.table([["", *stages], *rows]), f"Mean and deviation of {summary['runs']} runs."]
    stage, metric = summary["compared"].split("/")
    options = [option.rpartition(".")[2] for option in summary["best"]]
    header = [*options, *stages, "difference", "parameters", "seconds"]
    rows = [
        [*map(str, row["setting"].values()), *(_cell(row[stage][metric]) for stage in stages)]
        + [_cell(row["difference"]), row["parameters"], f"{row['train_s']['mean']:.1f}"]
        for row in summary["grid"]
    ]
    note = f"{metric} over {summary['runs']} runs. Differences are paired, on {stage}, from the best on validation."
    return [*terminal.table([header, *rows]), note]


def _planned(
    config: Namespace, prefix: str, runs: list[tuple[int, int | None]]
) -> Iterator[tuple[dict[str, Any], Namespace]]:
    """One setting's runs: the words that the summary has for each, and its config."""
    for seed, fold in runs:
        own = config.clone()
        own.seed_everything, own.data.init_args.split.fold = seed, fold or 0
        if fold is None:
            yield {"seed": seed, "folder": f"{prefix}seed{seed}"}, own
        else:
            yield {"seed": seed, "fold": fold, "folder": f"{prefix}seed{seed}_fold{fold}"}, own


def _check_own(series: Series, name: str, config: Namespace) -> None:
    """A run's folder must hold no run, or this very one. Other files in it are left alone."""
    folder = series.folder / name
    if not (folder / "last.ckpt").exists() and not (folder / "results.json").exists():
        check_free(folder)
        return
    file = folder / "config.yaml"
    if difference := series.difference(file, read_yaml(str(file)) if file.is_file() else None, config):
        raise UserError(
            f"{folder} holds a run that is not this study's: {difference}. Move it, or choose another --run_dir."
        )


def _result(series: Series, name: str, config: Namespace) -> dict[str, Any]:
    folder = series.folder / name
    if not (folder / "results.json").exists():
        last = folder / "last.ckpt" if (folder / "last.ckpt").exists() else None
        run = series.run(config, name, keeps_files=True, resume=last)
        train(run, None if last is None else str(last), test=series.program.config.test)
    result = json.loads((folder / "results.json").read_text(encoding="utf-8"))
    metric = _shown_metric(result)
    print(f"{name}: val {metric} {result['val'][metric]:.4f}, {result['train_s']:.1f} s", flush=True)
    return result


def main(command: str, args: list[str]) -> None:
    program = Program(command, args, add_options)
    series, settings = Series(program, args), read_grid(program.config.grid)
    is_grid, plans = bool(settings[0]), []
    for number, setting in enumerate(settings):
        config = series.config(setting)
        first = series.run(config, "", keeps_files=False).try_out()  # a bad setting stops the study now, not later
        runs = repeats(program.config, first.problem.prepared.layout.folds)
        plans.append(list(_planned(config, f"setting{number}_" if is_grid else "", runs)))
    configs = {labels["folder"]: config for plan in plans for labels, config in plan}
    series.claim(first, list(configs), grid=settings, test=program.config.test)
    with series.saying_how_to_go_on(), locked(series.folder):
        for name, config in configs.items():
            _check_own(series, name, config)
        summaries = [
            summarise([labels | _result(series, labels["folder"], config) for labels, config in plan]) for plan in plans
        ]
        summary = compare(settings, summaries) if is_grid else summaries[0]
        write_json(series.folder / "summary.json", summary)
    print("", *summary_lines(summary), f"Summary: {series.folder / 'summary.json'}", sep="\n")
