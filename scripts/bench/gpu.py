"""A steady epoch on one GPU, beside plain PyG on the same card."""

import json
import shlex
import subprocess
import sys
from argparse import Namespace

from measure import DATA, HERE, PEERS, copy_datasets, fresh, header, is_wanted, row, run, synthetic, tables
from speed import node_full_flags

DEVICE = "cuda"
MEDIUM, LARGE = 170_000, 2_400_000
PEER_FLAGS = {"PyG": "", "PyG --csr": "--csr", "PyG --compile": "--compile default"}
PEER_FLAGS |= {"PyG --compile, with CUDA graphs": "--compile reduce-overhead"}
# Our runs: whether the fast GPU path is on, and further flags. The peers use TF32 as it does, so bf16 gets no ratio.
OURS = {"lit-gnn": ("0", ""), "lit-gnn, fast": ("1", "")}
OURS |= {"lit-gnn, fast, bf16": ("1", "--trainer.precision bf16-mixed")}


def _measure(name: str, program: str, arguments: str, **environment: str) -> tuple[float, list] | None:
    """The epoch's milliseconds and the row's cells. None where the program fails, as a peer may for want of memory."""
    try:
        whole, printed = run([sys.executable, *shlex.split(arguments)], **environment)
    except SystemExit as failure:
        row(name, program, f"failed: {str(failure).strip().splitlines()[-1][:80]}")
        return None
    figures = json.loads(next(line for line in reversed(printed.splitlines()) if line.startswith("{")))
    eager = ", partly eager" if "runs eagerly" in printed else ""
    cells = [figures["epoch_ms"], figures.get("setup_s"), figures["train_s"], figures["gpu_mb"], whole.peak_mb]
    return figures["epoch_ms"], [name, program + eager, *cells]


def _race(args: Namespace, name: str, flags: str, workload: str | None) -> None:
    peers = []
    for program in [program for program in PEER_FLAGS if workload and program not in args.without]:
        command = f"{PEERS / 'plain_pyg.py'} {workload} --device {DEVICE} {PEER_FLAGS[program]}"
        if found := _measure(name, program, command):
            epoch_ms, cells = found
            peers.append(epoch_ms)
            row(*cells, "")
    flags += f" --trainer.accelerator {DEVICE} --trainer.callbacks+=epoch_clock.EpochClock --report false"
    for program, (switch, more) in OURS.items():
        fresh("cache")
        command = f"-m lit_gnn fit {flags} {more} --run_dir {fresh('run')}"
        if found := _measure(name, program, command, LIT_GNN_FAST_GPU=switch, PYTHONPATH=str(HERE)):
            epoch_ms, cells = found
            row(*cells, f"**{min(peers) / epoch_ms:.1f}x**" if peers and not more else "")


def gpu(args: Namespace) -> None:
    """A steady epoch on one GPU, with and without the fast GPU path, beside the fastest of plain PyG's tunings."""
    probe = [sys.executable, "-c", f"import torch; torch.ones(1).to('{DEVICE}')"]
    if subprocess.run(probe, capture_output=True).returncode:
        sys.exit("The gpu suite needs a GPU, and a CUDA build of torch.")
    copy_datasets()
    header("One GPU", "workload", "program", "epoch ms", "set-up s", "all epochs s", "GPU MB", "host MB", "ratio")
    links = "--config link/cora_gcn --data.source.name"
    recipes = {
        "node/cora_gcn": ("--config node/cora_gcn", f"node-gcn {DATA}"),
        "node/pubmed_gat": ("--config node/pubmed_gat", f"node-gat {DATA}"),
        "link/cora_gcn, Cora": (f"{links} Cora", f"link-gcn {DATA}"),
        "link/cora_gcn, PubMed": (f"{links} PubMed", f"link-gcn {DATA} --dataset PubMed"),
        "link/pubmed_best": ("--config link/pubmed_best", None),  # the Structural head, which PyG lacks
        "graph/proteins_diffpool": ("--config graph/proteins_diffpool", f"graph-diffpool {DATA}"),
    }
    for name, (flags, workload) in recipes.items():
        if is_wanted(args, name):
            _race(args, name, flags, workload)
    medium, large = (MEDIUM, 14, 128, 0.55), (LARGE, 50, 100, 0.08)
    for layer, sizes in (("GCN", medium), ("SAGE", medium), ("GAT", medium), ("GCN", large)):
        if is_wanted(args, name := f"node-full {layer}, {sizes[0]:,} nodes"):
            graph = synthetic(*sizes)
            _race(args, name, node_full_flags(graph, layer, 30), f"node-full {graph} --layer {layer} --epochs 30")
    if is_wanted(args, name := f"sampled SAGE, {LARGE:,} nodes"):
        flags = f"--config node/sampled {tables(synthetic(*large))} --data.fanout [15,10,5]"
        _race(args, name, f"{flags} --model.encoder.hidden_channels [256,256] --trainer.max_epochs 9", None)
