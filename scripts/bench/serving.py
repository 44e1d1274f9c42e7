"""How long a loaded model takes to answer one question."""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from measure import WORK, command, fresh, header, is_wanted, row, synthetic, tables

SIZES, DEGREE, FEATURES, CALLS, NEW_EDGES = (3000, 300_000), 6, 16, 200, 3
TASKS = {"node": "--data.target label", "link": "--data.source.ignore [label,split] --model.recall_at null"}


def timed(call: Callable[[int], object]) -> list[float]:
    """The first call in seconds, and the median and 95th percentile of the next ones in milliseconds."""
    seconds = []
    for number in range(CALLS + 1):
        start = time.perf_counter()
        call(number)
        seconds.append(time.perf_counter() - start)
    return [seconds[0], 1000 * statistics.median(seconds[1:]), 1000 * statistics.quantiles(seconds[1:], n=20)[-1]]


def questions(task: str, run: Path, folder: Path) -> dict[str, Callable[[int], object]]:
    import lit_gnn

    model, nodes = lit_gnn.load(run), pd.read_parquet(folder / "nodes.parquet")
    known = np.random.default_rng(0).choice(nodes.id, (CALLS + 1, NEW_EDGES)).tolist()
    if task == "link":
        return {"one node's top 10": lambda number: model.predict(ids=known[number][:1], top_k=10)}
    like = nodes[:1].drop(columns=["label", "split"])
    rows = [like.assign(id=f"new{number}") for number in range(CALLS + 1)]
    edges = [pd.DataFrame({"source": f"new{number}", "target": ends}) for number, ends in enumerate(known)]

    def add_and_score(number: int) -> None:
        model.update(nodes=rows[number], edges=edges[number])
        model.predict(ids=[f"new{number}"])

    return {
        "one known node": lambda number: model.predict(ids=known[number][:1]),
        f"a new node with {NEW_EDGES} edges, added and scored": add_and_score,
    }


def serving(args: Namespace) -> None:
    """One question to a loaded model of node/tables or link/tables, on 3,000 and 300,000 nodes."""
    header("A model in memory", "question", "nodes", "first call, s", "median ms", "95th percentile ms")
    for task, flags in TASKS.items():
        for count in SIZES:
            if is_wanted(args, f"{task} {count:,} nodes"):
                folder = synthetic(count, DEGREE, FEATURES)
                options = f"{flags} --trainer.max_epochs 1 --report false --run_dir {fresh('served')}"
                command(f"fit --config {task}/tables {tables(folder)} {options}")
                for name, call in questions(task, WORK / "served", folder).items():
                    row(name, f"{count:,}", *timed(call))
