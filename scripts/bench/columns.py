"""Wide tables, and text through a pretrained model."""

from argparse import Namespace
from statistics import mean

import numpy as np
import pandas as pd
from measure import TABLES, WORK, command, fit, header, is_wanted, row

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def wide(args: Namespace) -> None:
    """inspect on 200 rows of 1,700 columns, beside 3 columns, whose time is that of the imports."""
    header("Inspecting 200 rows", "columns", "process s")
    WORK.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    pd.DataFrame(rng.integers(200, size=(600, 2)), columns=["source", "target"]).to_csv(WORK / "few.csv", index=False)
    for width in (3, 1700):
        nodes = pd.DataFrame(rng.normal(size=(200, width)).round(3)).add_prefix("x")
        nodes.assign(y=rng.choice(list("abcde"), 200)).to_csv(WORK / "wide.csv", index_label="id")
        flags = f"--data.source.nodes {WORK}/wide.csv --data.source.edges {WORK}/few.csv --data.target y"
        row(f"{width:,}", min(command(f"inspect --config node/tables {flags}").process_s for _ in range(3)))


def text(args: Namespace) -> None:
    """Facebook pages from their names with 200 labels, by TF-IDF and by a text model, which is downloaded."""
    header("Page names, 200 labels", "text", "test accuracy")
    WORK.mkdir(parents=True, exist_ok=True)
    flags = (
        f"--config node/tables --data.source.nodes {WORK}/names.csv --data.target page_type "
        f"--data.source.edges {TABLES}/facebook/edges.csv"
    )
    for name, extra in {"TF-IDF": "", TEXT_MODEL: f"--data.text_model {TEXT_MODEL}"}.items():
        if not is_wanted(args, name, f"{TABLES}/facebook/names.csv.gz"):
            continue
        pages, scores = pd.read_csv(TABLES / "facebook/names.csv.gz", keep_default_na=False), []
        for seed in range(args.seeds):
            order, split = np.random.default_rng(seed).permutation(len(pages)), np.full(len(pages), "test", object)
            split[order[:200]], split[order[200:700]] = "train", "val"
            pages.assign(split=split).to_csv(WORK / "names.csv", index=False)
            scores.append(fit(f"{flags} {extra}", seed, cold=False).score)
        row(name, f"{mean(scores):.3f}")
