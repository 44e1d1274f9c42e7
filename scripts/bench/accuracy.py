"""The most accurate configs, and the untuned tables configs beside simple rivals."""

import json
import statistics
from argparse import Namespace
from pathlib import Path

from measure import DATASETS, TABLES, WORK, command, fresh, header, is_wanted, row, tables

FOLDS = {"proteins": "PROTEINS_full", "enzymes": "ENZYMES"}


def evaluate(flags: str, metric: str | None = None) -> tuple[str, float]:
    """The test mean and deviation, and one run's seconds."""
    command(f"evaluate {flags} --run_dir {fresh('study')}")
    summary = json.loads((WORK / "study/summary.json").read_text())
    scores = summary["test"][metric or summary["monitor"]]
    return f"{scores['mean']:.4f} ± {scores['std']:.4f}", summary["train_s"]["mean"]


def best(args: Namespace) -> None:
    """Each *_best config over 10 seeds, or 10 folds and 3 seeds, and the node configs over 5 random splits too."""
    header("Accuracy", "config", "test", "seconds a run")
    graphs = ("cora", "citeseer", "pubmed")
    runs = {f"{task}/{name}_best": "" for task in ("node", "link") for name in graphs}
    runs |= {f"node/{name}_best --data.split.kind random": "--seeds 5" for name in graphs}
    runs |= {
        f"graph/{name}_best": f"--seeds 3 --data.split.file {DATASETS}/folds/{file}_splits.json"
        for name, file in FOLDS.items()
    }
    for config, flags in runs.items():
        if is_wanted(args, config, flags):
            row(config, *evaluate(f"--config {config} {flags}", "auroc" if config.startswith("link") else "accuracy"))


def pretraining(args: Namespace) -> None:
    """Cora with 140 labels: from scratch, and from an encoder that learnt hidden edges."""
    header("Pretraining on Cora", "encoder", "test accuracy", "seconds a run")
    command(f"fit --config link/hidden_edges --report false --run_dir {fresh('pretrained')}")
    flags = "--config node/cora_gcn --model.head linear --model.encoder.hidden_channels [64,64]"
    start = f"--model.pretrained {WORK}/pretrained/best.ckpt"
    for name, more in {"from scratch": "", "fine-tuned": start, "frozen": f"{start} --model.freeze true"}.items():
        row(name, *evaluate(f"{flags} {more}"))


def _rivals(flags: str, task: str, run: Path) -> tuple[str, dict[str, float]]:
    """The monitored metric of the run, and the rivals' test scores on its split."""
    results = json.loads((run / "results.json").read_text())
    metric = results["monitor"]
    scores = {"ours": results["test"][metric]}
    if task == "link":
        return metric, scores | {"rival": results["baselines"]["adamic_adar"][metric]}
    from rivals import boosted_trees

    gcn = "--config node/cora_gcn --data.source Tables --data.normalize null --model.encoder.input_dropout 0"
    command(f"fit {gcn} {flags} --data.split.file {run}/split.parquet --report false --run_dir {fresh('gcn')}")
    scores["GCN"] = json.loads((WORK / "gcn/results.json").read_text())["test"][metric]
    return metric, scores | {"trees": boosted_trees(run, metric)}


def defaults(args: Namespace) -> None:
    """node/tables beside a plain GCN and boosted trees, and link/tables beside Adamic-Adar."""
    from graphs import KINDS, generate

    graphs = {f"{name}": tables(generate(name, WORK / "kinds", seed=1), "csv") + " --data.target y" for name in KINDS}
    graphs["facebook"] = f"{tables(TABLES / 'facebook', 'csv')} --data.target page_type"
    graphs["chameleon"] = f"{tables(TABLES / 'chameleon', 'csv')} --data.target traffic --model.loss mae"
    graphs |= {name: f"--data.source Planetoid --data.source.name {name}" for name in ("Cora", "CiteSeer", "PubMed")}
    header(
        "Untuned defaults", "graph", "metric", "node/tables", "GCN", "boosted trees", "link/tables AUC", "Adamic-Adar"
    )
    for name, flags in graphs.items():
        if not is_wanted(args, name, flags):
            continue
        cells = []
        for task, given in (
            ("node", flags),
            ("link", flags.partition(" --data.target")[0] + " --model.recall_at null"),
        ):
            runs = []
            for seed in range(args.seeds):
                command(f"fit --config {task}/tables {given} --seed_everything {seed} --run_dir {fresh('run')}")
                metric, scores = _rivals(given, task, WORK / "run")
                runs.append(scores)
            cells += [metric] * (task == "node") + [f"{statistics.fmean(r[key] for r in runs):.4f}" for key in runs[0]]
        row(name, *cells)
