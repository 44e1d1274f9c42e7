"""Training beside the peers, and every command at two sizes."""

import statistics
import sys
from argparse import Namespace
from pathlib import Path

from measure import (
    DATA,
    HERE,
    TABLES,
    WORK,
    Figures,
    command,
    fit,
    header,
    is_wanted,
    peer,
    row,
    run,
    synthetic,
    tables,
)

FULL_BATCH = ["PyG", "PyG --csr", "DGL"]
PLAIN_NODES = "--config node/example --data.source Tables --model.weight_decay 5e-4 --model.encoder.dropout 0"
PLAIN_NODES += " --data.split.kind random --data.split.val 0.2 --data.split.test 0.2"
COLUMNS = "workload", "program", "train_s", "process s", "peak MB", "test score", "ratio"


def _summary(runs: list[Figures]) -> tuple[float, float, int, str]:
    medians = (statistics.median(getattr(r, name) for r in runs) for name in ("train_s", "process_s", "peak_mb"))
    train_s, process_s, peak_mb = medians
    return train_s, process_s, int(peak_mb), f"{statistics.fmean(r.score or 0 for r in runs):.4f}"


def race(args: Namespace, name: str, flags: str, workload: str, peers: list[str], metric: str | None = None) -> None:
    """Times are medians and scores are means, over the seeds. The ratio is to the fastest peer's train_s."""
    if not is_wanted(args, name, flags):
        return
    # Programs take turns, seed by seed, so that a slow spell of the machine meets all of them.
    theirs: dict[str, list[Figures]] = {program: [] for program in peers if program not in args.without}
    ours = []
    for seed in range(max(args.seeds, args.peer_seeds)):
        for program in theirs if seed < args.peer_seeds else ():
            theirs[program] += filter(None, [peer(program, workload, seed)])
        if seed < args.seeds:
            ours.append(fit(flags, seed, metric))
    for program, runs in theirs.items():
        row(name, program, *(_summary(runs) if runs else ["not installed", "", "", ""]), "")
    fastest = min((_summary(runs)[0] for runs in theirs.values() if runs), default=None)
    row(name, "lit-gnn", *_summary(ours), fastest and f"**{fastest / _summary(ours)[0]:.1f}x**")


def headline(args: Namespace) -> None:
    """The five reference workloads."""
    header("Headline workloads", *COLUMNS)
    race(args, "node/cora_gcn", "--config node/cora_gcn", f"node-gcn {DATA}", FULL_BATCH)
    race(args, "node/pubmed_gat", "--config node/pubmed_gat", f"node-gat {DATA}", FULL_BATCH)
    for name in ("Cora", "PubMed"):
        flags = f"--config link/cora_gcn --data.source.name {name}"
        race(args, f"link/cora_gcn, {name}", flags, f"link-gcn {DATA} --dataset {name}", FULL_BATCH)
    race(args, "graph/proteins_diffpool", "--config graph/proteins_diffpool", f"graph-diffpool {DATA}", ["PyG"])
    graph = synthetic(200_000)
    race(args, "node/sampled", f"--config node/sampled {tables(graph)}", f"node-sampled {graph}", ["pyg-lib"])


def models(args: Namespace) -> None:
    """Every head and split, GIN pooling, sampled links and facebook, beside the same model in plain PyG."""
    header("Other models", *COLUMNS)
    flags = "--config graph/proteins_diffpool --model.head sum --model.encoder.layer GIN"
    flags += " --model.encoder.hidden_channels [64,64,64]"
    race(args, "GIN and sum, PROTEINS", flags, f"own-gin {DATA} --dataset PROTEINS --epochs 20", ["PyG"])
    heads = [f"{head},random" for head in ("dot", "bilinear", "concat", "product")]
    for setting in [*heads, "dot,progressive", "dot,inductive"]:
        head, kind = setting.split(",")
        flags = "--config link/cora_gcn --data.source.name PubMed --data.train_negatives 1 --trainer.max_epochs 50"
        workload = f"own-links {DATA} --dataset {setting} --epochs 50"
        race(
            args,
            f"PubMed links: {head}, {kind}",
            f"{flags} --model.head {head} --data.split.kind {kind}",
            workload,
            ["PyG"],
        )
    for setting in heads:
        head, kind = setting.split(",")
        flags = (
            f"--config {HERE / 'ratings.yaml'} --data.source.edges {TABLES}/movielens/ratings.csv --model.head {head}"
        )
        flags += " --data.source.ignore [timestamp]"
        workload = f"own-ratings {TABLES}/movielens --dataset {setting} --epochs 50"
        race(args, f"MovieLens ratings: {head}, {kind}", flags, workload, ["PyG"])
    graph = synthetic(200_000)
    flags = f"--config link/cora_gcn --data.source Tables {tables(graph)} --data.source.ignore [label,split]"
    flags += " --data.normalize null --data.train_negatives 1 --data.split.val 0.0025 --data.split.test 0.01"
    flags += " --model.encoder.layer SAGE"
    race(
        args,
        "sampled links",
        f"{flags} --data.loader sampled --trainer.max_epochs 1 --trainer.limit_train_batches 100",
        f"own-sampled_links {graph}",
        ["pyg-lib"],
    )
    flags = f"{PLAIN_NODES} {tables(TABLES / 'facebook', 'csv')} --data.target page_type --trainer.max_epochs 200"
    workload = f"own-nodes {TABLES}/facebook --dataset GCN,2,1 --epochs 200"
    race(args, "GCN, facebook from CSV", f"{flags} --model.encoder.hidden_channels [64,64]", workload, ["PyG"])


def layers(args: Namespace) -> None:
    """Each fast layer where its tricks help least: dense features, 60% labelled, degree 50, 4 layers, 8 heads."""
    header("Layers on dense, well-labelled graphs", *COLUMNS)
    for nodes, epochs in ((3_000, 200), (30_000, 20)):
        graph = synthetic(nodes, 50, 128)
        for name, heads in (("GCN", 1), ("SAGE", 1), ("GIN", 1), ("GAT", 8)):
            flags = f"{PLAIN_NODES} {tables(graph)} --data.target label --model.encoder.layer {name}"
            flags += f" --model.encoder.heads {heads} --model.encoder.hidden_channels [64,64,64,64]"
            workload = f"own-nodes {graph} --dataset {name},4,{heads} --epochs {epochs}"
            race(args, f"{name}, {nodes:,} nodes", f"{flags} --trainer.max_epochs {epochs}", workload, ["PyG", "DGL"])


def node_full_flags(graph: Path, layer: str, epochs: int) -> str:
    """The peers' node-full: three layers with dropout, on a generated graph."""
    flags = f"--config node/sampled {tables(graph)} --data.loader full --data.batch_size null --data.fanout null"
    flags += f" --model.encoder.layer {layer} --model.encoder.heads {4 if layer == 'GAT' else 1}"
    flags += " --model.encoder.hidden_channels [256,256] --model.encoder.dropout 0.5"
    return f"{flags} --trainer.max_epochs {epochs}"


def full(args: Namespace) -> None:
    """Three layers of 256 with dropout on 24,000 nodes, 55% of them labelled: mostly dense products."""
    header("Wide layers on a full batch", *COLUMNS)
    graph, epochs = synthetic(24_000, 14, 128, 0.55), 30
    for layer in ("GCN", "SAGE", "GAT"):
        flags, workload = node_full_flags(graph, layer, epochs), f"node-full {graph} --layer {layer} --epochs {epochs}"
        race(args, f"node-full {layer}", flags, workload, ["PyG --csr", "DGL"])
        race(args, f"node-full {layer}, bf16", f"{flags} --trainer.precision bf16-mixed", workload, [])


def scale(args: Namespace) -> None:
    """node/sampled on 200,000 and 2,000,000 nodes, and reading 10 million edges."""
    header("Scale", "nodes", "command", "train_s", "process s", "peak MB")
    for nodes in (200_000, 2_000_000):
        flags = f"--config node/sampled {tables(synthetic(nodes))}"
        runs = {"fit": fit(flags), "fit, cached": fit(flags, cold=False)}
        runs["fit, cached, with report"] = fit(flags, report=True, cold=False)
        runs["predict"] = command(f"predict --ckpt_path {WORK}/run/best.ckpt --output out.parquet")
        for name, figures in runs.items():
            row(f"{nodes:,}", name, figures.train_s, figures.process_s, figures.peak_mb)
    header("Reading and indexing 10 million edges", "ids", "lit-gnn s", "pandas s")
    print(run([sys.executable, str(HERE / "reading.py")])[1], end="")
