"""Runs one program at a time and measures it."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
PEERS = HERE / "peers"
WORK = Path(os.environ.get("LIT_GNN_BENCH", Path(tempfile.gettempdir()) / "lit-gnn-bench")).absolute()
TEST_DATA = HERE.parents[2] / "shared/data"  # where the tests look too
DATASETS = Path(os.environ.get("LIT_GNN_DATA") or (TEST_DATA if TEST_DATA.is_dir() else WORK / "datasets")).absolute()
TABLES = DATASETS / "tables"
DATA = WORK / "data"  # the peers' copy of the public datasets: PyG writes beside its raw files
PEER_DATASETS = {"Cora": "Planetoid", "PubMed": "Planetoid", "PROTEINS": "TU"}


@dataclass
class Figures:
    process_s: float
    peak_mb: int
    train_s: float | None = None
    score: float | None = None


def run(command: list[str], **environment: str) -> tuple[Figures, str]:
    environment = {"LIT_GNN_DATA": str(DATASETS), "LIT_GNN_CACHE": str(WORK / "cache"), **environment}
    WORK.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output, stderr=output, env=os.environ | environment, cwd=WORK)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        printed = output.read()
    if status:
        sys.exit(f"{shlex.join(command)} failed:\n{printed[-2000:]}")
    return Figures(seconds, usage.ru_maxrss // 1024), printed


def command(arguments: str) -> Figures:
    return run([sys.executable, "-m", "lit_gnn", *shlex.split(arguments)])[0]


def fresh(name: str) -> Path:
    shutil.rmtree(WORK / name, ignore_errors=True)
    return WORK / name


def fit(flags: str, seed: int = 0, metric: str | None = None, report: bool = False, cold: bool = True) -> Figures:
    """Leaves the run in WORK/run. Peers write no report, so none is written unless asked."""
    if cold:
        fresh("cache")
    figures = command(f"fit {flags} --seed_everything {seed} --run_dir {fresh('run')} --report {report}")
    results = json.loads((WORK / "run/results.json").read_text())
    figures.train_s, figures.score = results["train_s"], results["test"][metric or results["monitor"]]
    return figures


def peer(name: str, arguments: str, seed: int = 0) -> Figures | None:
    """None where the peer is not installed."""
    python, environment = sys.executable, {"PYTHONDONTWRITEBYTECODE": "1"}
    if name == "DGL":
        if not os.environ.get("DGL_PATH"):
            return None
        environment |= {"PYTHONPATH": os.environ["DGL_PATH"], "DGLBACKEND": "pytorch"}
    if name == "pyg-lib" and not (python := os.environ.get("PYG_LIB_PYTHON", "")):
        return None
    script = PEERS / ("plain_dgl.py" if name == "DGL" else "plain_pyg.py")
    script = PEERS / "more_workloads.py" if arguments.startswith("own-") else script
    if str(DATA) in arguments.split():
        copy_datasets()
    flags = [*shlex.split(arguments), "--seed", str(seed), *["--csr"] * (name == "PyG --csr")]
    figures, printed = run([python, str(script), *flags], **environment, PEER=name)
    results = json.loads(next(line for line in reversed(printed.splitlines()) if line.startswith("{")))
    figures.train_s, figures.score = results["train_s"], results["test"] ** (-1 if "own-ratings" in arguments else 1)
    return figures


def copy_datasets() -> None:
    """The product's own sources download what is absent, in a process of their own so that this one stays small."""
    for name, source in PEER_DATASETS.items():
        raw, copy = DATASETS / name / "raw", DATA / name / "raw"
        if not raw.is_dir():
            run([sys.executable, "-c", f"from lit_gnn.data import {source}; {source}('{name}').read()"])
        copy.mkdir(parents=True, exist_ok=True)
        for file in raw.iterdir():
            if not (copy / file.name).exists():
                shutil.copyfile(file, copy / file.name)


def is_wanted(args: Namespace, name: str, flags: str = "") -> bool:
    """Whether to run this row: --only lets it through, and the files that its flags name under DATASETS exist."""
    if args.only and not any(word in name for word in args.only):
        return False
    absent = [word for word in flags.split() if word.startswith(f"{DATASETS}/") and not Path(word).exists()]
    if absent:
        row(name, f"skipped: there is no {absent[0]}")
    return not absent


def synthetic(nodes: int, degree: int = 20, features: int = 100, train: float = 0.1) -> Path:
    folder = WORK / f"graph_{nodes}_{degree}_{features}_{train}"
    if not (folder / "edges.parquet").exists():
        sizes = f"--nodes {nodes} --degree {degree} --features {features} --train {train}"
        run([sys.executable, str(PEERS / "make_graph.py"), str(folder), *sizes.split()])
    return folder


def tables(folder: Path, suffix: str = "parquet") -> str:
    return f"--data.source.nodes {folder}/nodes.{suffix} --data.source.edges {folder}/edges.{suffix}"


def row(*cells: object) -> None:
    texts = ("" if cell is None else f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def header(title: str, *names: str) -> None:
    print(f"\n## {title}\n")
    row(*names)
    print("|" + "---|" * len(names))
