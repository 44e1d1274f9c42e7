"""Next week's data: a short fine-tune of last week's model, beside training from scratch."""

import json
import statistics
from argparse import Namespace

from measure import TABLES, WORK, command, fresh, header, is_wanted, row, tables

SHORT = "--trainer.max_epochs 2"


def _run(flags: str, name: str) -> dict:
    command(f"fit --config node/tables --data.target page_type {flags} --report false --run_dir {fresh(name)}")
    return json.loads((WORK / name / "results.json").read_text())


def fine_tuning(args: Namespace) -> None:
    """facebook, of which last week's run had nine nodes in ten. Every row is tested on the same nodes."""
    import pandas as pd

    header("Fine-tuning on a graph that has grown", "start", "epochs", "test accuracy", "train_s")
    whole = tables(TABLES / "facebook", "csv")
    if not is_wanted(args, "facebook", whole):
        return
    nodes, edges = (pd.read_csv(TABLES / f"facebook/{name}.csv") for name in ("nodes", "edges"))
    earlier, results = WORK / "last_week_tables", {}
    earlier.mkdir(parents=True, exist_ok=True)
    for seed in range(args.seeds):
        known = nodes.sample(frac=0.9, random_state=seed)
        known.to_csv(earlier / "nodes.csv", index=False)
        edges[edges.isin(set(known.id)).all(axis=1)].to_csv(earlier / "edges.csv", index=False)
        seeded = f"--seed_everything {seed}"
        _run(f"{tables(earlier, 'csv')} {seeded}", "last_week")
        same_split = f"{whole} {seeded} --data.split.file {WORK}/fine_tuned/split.parquet"
        runs = {
            "last week's model": _run(f"{whole} {seeded} --model.pretrained {WORK}/last_week {SHORT}", "fine_tuned"),
            "scratch, as short": _run(f"{same_split} {SHORT}", "run"),
            "scratch, to its end": _run(same_split, "run"),
        }
        for name, run in runs.items():
            results.setdefault(name, []).append((run["epochs"], run["test"]["accuracy"], run["train_s"]))
    for name, values in results.items():
        epochs, accuracy, seconds = map(statistics.fmean, zip(*values, strict=True))
        row(name, f"{epochs:.0f}", f"{accuracy:.4f}", seconds)
