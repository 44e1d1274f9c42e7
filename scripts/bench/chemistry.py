"""Untuned graph/molecules beside chemprop's defaults, on the same splits."""

import os
import re
import resource
import shlex
import statistics
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from measure import DATASETS, WORK, fit, fresh, header, is_wanted, row, run

ASSAYS = "NR-AR NR-AR-LBD NR-AhR NR-Aromatase NR-ER NR-ER-LBD NR-PPAR-gamma SR-ARE SR-ATAD5 SR-HSE SR-MMP SR-p53"
# Each file's targets, split and metric.
TASKS = {
    "esol": (["measured log solubility in mols per litre"], "random", "rmse"),
    "lipophilicity": (["exp"], "random", "rmse"),
    "bbbp": (["p_np"], "scaffold", "auroc"),
    "tox21": (ASSAYS.split(), "random", "auroc"),
}


def _timed(train: Callable[[], float]) -> tuple[float, float]:
    """The test score, and the CPU seconds of the whole process."""

    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    return train(), spent() - before


def _ours(flags: str, seed: int, metric: str) -> float:
    return fit(flags, seed, metric).score


def _chemprop(file: Path, targets: list[str], seed: int, metric: str) -> float:
    """On the split of the last run of ours."""
    import pandas as pd

    split = pd.read_parquet(WORK / "run/split.parquet")
    table = pd.read_csv(file)[targets].assign(smiles=split.smiles, split=split.split)
    table[["smiles", *targets, "split"]][split.split != "unused"].to_csv(WORK / "molecules.csv", index=False)
    task = "regression" if metric == "rmse" else "classification"
    flags = f"train -i molecules.csv -t {task} -s smiles --splits-column split --pytorch-seed {seed}"
    printed = run([os.environ["CHEMPROP"], *flags.split(), "-o", str(fresh("chemprop"))])[1]
    score = float(re.findall(r"test/(?:mse|roc): ([\d.]+)", printed)[-1])
    return score**0.5 if metric == "rmse" else score


def molecules(args: Namespace) -> None:
    """graph/molecules on one thread, beside chemprop if CHEMPROP names its command."""
    os.environ["OMP_NUM_THREADS"] = "1"
    has_peer = "CHEMPROP" in os.environ and "chemprop" not in args.without
    header("Molecules", "data", "program", "metric", "test", "each seed", "CPU s")
    for name, (targets, split, metric) in TASKS.items():
        file = DATASETS / f"molecules/{name}.csv.gz"
        target = shlex.quote(f"[{','.join(targets)}]")
        flags = f"--config graph/molecules --data.source.path {file} --data.target {target} --data.split.kind {split}"
        if not is_wanted(args, name, flags):
            continue
        runs: dict[str, list[tuple[float, float]]] = {}
        for seed in range(args.seeds):
            runs.setdefault("lit-gnn", []).append(_timed(partial(_ours, flags, seed, metric)))
            if has_peer and seed < args.peer_seeds:
                runs.setdefault("chemprop", []).append(_timed(partial(_chemprop, file, targets, seed, metric)))
        for program, results in runs.items():
            scores, seconds = zip(*results, strict=True)
            each = ", ".join(f"{score:.3f}" for score in scores)
            row(
                f"{name}, {split}", program, metric, f"{statistics.fmean(scores):.3f}", each, statistics.median(seconds)
            )
