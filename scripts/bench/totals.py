"""Whether the predictions of a skewed number add up to its total."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from measure import TABLES, WORK, command, fresh, header, is_wanted, row, tables

NODES, COMMUNITIES, FIRST_SEED = 4000, 20, 5  # the method was chosen on the seeds before this one
SIGMAS = {"log-normal noise, sigma 1": 1.0, "log-normal noise, sigma 1.7": 1.7, "mostly zeros": None}


def generate(folder: Path, sigma: float | None, seed: int) -> np.ndarray:
    """Writes a graph whose target depends on columns and on a hidden community. Returns each node's true mean."""
    rng = np.random.default_rng(seed)
    community = rng.integers(COMMUNITIES, size=NODES)
    effect = 0.6 * rng.normal(size=COMMUNITIES)[community]
    x, order = rng.normal(size=(NODES, 5)), community.argsort(kind="stable")
    source = rng.integers(NODES, size=4 * NODES)
    target = (source + rng.integers(1, 60, size=len(source))) % NODES
    mean = np.exp(4 + 0.6 * x[:, 0] + 0.3 * (x[:, 1] > 0) + effect)
    if sigma is None:
        chance = 1 / (1 + np.exp(1.5 - x[:, 2] - effect))
        y, mean = (rng.random(NODES) < chance) * mean * rng.gamma(1.5, 1 / 1.5, NODES), chance * mean
    else:
        y = mean * np.exp(sigma * rng.normal(size=NODES) - sigma**2 / 2)
    folder.mkdir(parents=True)
    pd.DataFrame(x, columns=list("abcde")).assign(id=range(NODES), y=y).to_csv(folder / "nodes.csv", index=False)
    pd.DataFrame({"source": order[source], "target": order[target]}).to_csv(folder / "edges.csv", index=False)
    return mean


def shares(folder: Path, target: str, mean: np.ndarray | None, seed: int) -> tuple[float, float]:
    flags = f"{tables(folder, 'csv')} --data.target {target} --seed_everything {seed} --report false"
    command(f"fit --config node/tables {flags} --run_dir {fresh('run')}")
    command(f"predict --ckpt_path {WORK}/run")
    y, found = pd.read_csv(folder / "nodes.csv")[target], pd.read_csv(WORK / "run/predictions.csv").prediction
    test = pd.read_parquet(WORK / "run/split.parquet").split == "test"
    return found.sum() / y.sum(), found[test].sum() / (y if mean is None else mean)[test].sum()


def totals(args: Namespace) -> None:
    """node/tables on skewed numbers: the predicted total as a share of the true one."""
    header("Totals of skewed numbers", "target", "whole table", "test part")
    seeds, chameleon = range(FIRST_SEED, FIRST_SEED + args.seeds), TABLES / "chameleon"
    for name in [*SIGMAS, "chameleon's traffic"]:
        if not is_wanted(args, name, "" if name in SIGMAS else str(chameleon)):
            continue
        if name in SIGMAS:
            runs = [shares(WORK / "skewed", "y", generate(fresh("skewed"), SIGMAS[name], seed), seed) for seed in seeds]
        else:
            runs = [shares(chameleon, "traffic", None, seed) for seed in seeds]
        row(name, *(f"{min(values):.2f} to {max(values):.2f}" for values in zip(*runs, strict=True)))
