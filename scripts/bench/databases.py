"""Predicting from databases, beside hand-made features with LightGBM and RelBench's GraphSAGE.

RelBench runs if RELBENCH_PYTHON names an interpreter that has it: see peers/plain_relbench.py.
"""

import json
import os
import statistics
import sys
from argparse import Namespace
from pathlib import Path

from measure import DATASETS, PEERS, WORK, Figures, fit, header, is_wanted, row, run

DATABASES = DATASETS / "databases"
COLUMNS = ("program", "test score", "train_s", "process s", "peak MB")
# The database, its labels, the predicted table and the score.
TASKS = {
    "f1 dnf": ("f1", "dnf.csv", "drivers", "auroc"),
    "f1 top3": ("f1", "top3.csv", "drivers", "auroc"),
    "f1 finish": ("f1", "finish.csv", "drivers", "mae"),
    "groceries spend": ("groceries", "spend.csv.gz", "households", "mae"),
}
# Orders, labels, and the orders of one customer.
SHOPS = {
    "1M rows, 50k labels": (10**6, 50_000, 0),
    "1M rows, 100k labels": (10**6, 10**5, 0),
    "2M rows, spread": (2 * 10**6, 10**5, 0),
    "2M rows, half of them one customer's": (2 * 10**6, 10**5, 10**6),
    "10M rows, 1M labels": (10**7, 10**6, 0),
}


def _show(name: str, program: str, runs: list[Figures]) -> None:
    score = statistics.fmean(one.score for one in runs)
    times = (statistics.median(getattr(one, field) for one in runs) for field in ("train_s", "process_s"))
    row(name, program, f"{score:.4f}", *times, max(one.peak_mb for one in runs))


def _peer(python: str, script: str, *arguments: object) -> Figures:
    figures, printed = run([python, "-B", str(PEERS / script), *map(str, arguments)])
    results = json.loads(next(line for line in reversed(printed.splitlines()) if line.startswith("{")))
    figures.train_s, figures.score = results.get("train_s", figures.process_s), results["test"]
    return figures


def _compare(args: Namespace, name: str, folder: Path, labels: Path, entity: str, metric: str, peers: bool) -> None:
    flags = f"--config node/database --data.source.path {folder}/tables --data.source.schema {folder}/schema.yaml"
    flags += f" --data.entity {entity} --data.labels {labels}" + " --model.loss mae" * (metric == "mae")
    _show(name, "lit-gnn", [fit(flags, seed, metric) for seed in range(args.seeds)])
    programs = {"trees": sys.executable, "relbench": os.environ.get("RELBENCH_PYTHON")} if peers else {}
    for program, python in programs.items():
        if python and program not in args.without:
            seeds = range(args.seeds if program == "trees" else args.peer_seeds)
            script = f"plain_{program}.py"
            _show("", script, [_peer(python, script, folder, labels, entity, "--seed", seed) for seed in seeds])


def databases(args: Namespace) -> None:
    """node/database on f1, groceries and dblp, and edge/tables on payments. The peers are trees and relbench."""
    header("Databases", "task", *COLUMNS)
    for name, (database, labels, entity, metric) in TASKS.items():
        if is_wanted(args, name, str(folder := DATABASES / database)):
            _compare(args, f"{name}, {metric}", folder, folder / "labels" / labels, entity, metric, peers=True)
    flags = f"--config node/database --data.source.path {DATABASES}/dblp --data.entity authors --data.target area"
    if is_wanted(args, "dblp", flags):
        _show("dblp, accuracy", "lit-gnn", [fit(flags, seed, "accuracy") for seed in range(args.seeds)])
    if is_wanted(args, "payments"):
        trees = _peer(sys.executable, "payments.py", WORK / "payments.csv")  # it writes the table too
        flags = f"--config edge/tables --data.source.edges {WORK}/payments.csv --data.source.bipartite true"
        flags += " --data.source.time time --data.target fraud --data.label_delay 7d"
        runs = [fit(flags, seed, "average_precision") for seed in range(args.seeds)]
        _show("payments, average precision", "lit-gnn", runs)
        _show("", "payments.py", [trees])


def shops(args: Namespace) -> None:
    """node/database on generated shops of up to 10 million rows. The peers run on the first only."""
    header("Large databases, AUROC", "shop", *COLUMNS)
    for place, (name, (rows, labels, hub)) in enumerate(SHOPS.items()):
        if is_wanted(args, name):
            folder = WORK / f"shop_{rows}_{labels}_{hub}"
            if not (folder / "labels.csv").exists():
                sizes = f"--rows {rows} --labels {labels} --hub {hub}"
                run([sys.executable, str(PEERS / "make_database.py"), str(folder), *sizes.split()])
            _compare(args, name, folder, folder / "labels.csv", "customers", "auroc", peers=place == 0)
