"""Recommending and knowledge graphs, beside the baselines and PyKEEN."""

import json
import os
import statistics
import sys
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
from measure import DATASETS, PEERS, WORK, command, fresh, header, is_wanted, row, run, synthetic, tables

MOVIES = DATASETS / "tables/movielens"
GROCERIES = DATASETS / "databases/groceries"
NEW_FILMS, FEWEST_RATINGS = 200, 20


def _fit(flags: str, seed: int) -> dict:
    figures = command(f"fit {flags} --seed_everything {seed} --run_dir {fresh('run')}")
    return json.loads((WORK / "run/results.json").read_text()) | {"process_s": figures.process_s}


def _mean(values: list[float]) -> str:
    return f"{statistics.fmean(values):.4f}"


def _movielens(ratings: Path, timed: bool = False) -> str:
    times = "--data.source.time timestamp" if timed else "--data.source.ignore [timestamp]"
    return f"--config link/tables --data.source.edges {ratings} --data.source.target_nodes {MOVIES}/movies.csv {times}"


def _recall(offered: pd.DataFrame, wanted: pd.DataFrame) -> float:
    hits = wanted.merge(offered, how="left", on=["userId", "movieId"], indicator=True)
    return float((hits["_merge"] == "both").groupby(hits.userId).mean().mean())


def _by_profile(known: pd.DataFrame, new: np.ndarray) -> pd.DataFrame:
    """Each user's ten new films, by the cosine of their genres and decade with those of the user's films."""
    movies = pd.read_csv(MOVIES / "movies.csv", index_col="movieId")
    decade = pd.get_dummies(movies.title.str.extract(r"\((\d{3})\d\)")[0])
    features = pd.concat([movies.genres.str.get_dummies("|"), decade], axis=1).astype(float)
    features = features.div(np.linalg.norm(features, axis=1), axis=0)
    scores = features.loc[known.movieId].groupby(known.userId.to_numpy()).mean() @ features.loc[new].T
    best = new[np.argsort(-scores.to_numpy(), kind="stable")[:, :10]]
    return pd.DataFrame({"userId": scores.index.repeat(10), "movieId": best.ravel()})


def new_films(seed: int) -> tuple[float, float]:
    """Recall@10 among films that lost all of their ratings before training: ours, and a profile's."""
    ratings = pd.read_csv(MOVIES / "ratings.csv")
    counts = ratings.movieId.value_counts().sort_index()
    new = np.random.default_rng(seed).choice(counts.index[counts >= FEWEST_RATINGS], NEW_FILMS, replace=False)
    wanted, known = ratings[ratings.movieId.isin(new)], ratings[~ratings.movieId.isin(new)]
    known.to_csv(WORK / "known.csv", index=False)
    pd.DataFrame({"id": new}).to_csv(WORK / "new.csv", index=False)
    _fit(f"{_movielens(WORK / 'known.csv')} --report false", seed)
    command(f"predict --ckpt_path {WORK}/run --top_k 10 --candidates {WORK}/new.csv --output {WORK}/offered.csv")
    offered = pd.read_csv(WORK / "offered.csv").rename(columns={"source": "userId", "target": "movieId"})
    return _recall(offered, wanted), _recall(_by_profile(known, new), wanted)


def recommend(args: Namespace) -> None:
    """Untuned link/tables on MovieLens and link/database on groceries, beside their baselines."""
    rivals = ["popularity", "item_knn", "ease", "repeats"]
    header("Recall@10", "data", "lit-gnn", *rivals, "train s", "process s")
    groceries = (
        f"--config link/database --data.source.path {GROCERIES}/tables --data.source.schema {GROCERIES}/schema.yaml "
        "--data.entity households --data.horizon 28d "
        "--data.query 'select household_id as id, product_id from purchases'"
    )
    ratings = MOVIES / "ratings.csv"
    runs = {
        "MovieLens, random": _movielens(ratings),
        "MovieLens, time": _movielens(ratings, True),
        "groceries": groceries,
    }
    for name, flags in runs.items():
        if is_wanted(args, name, flags):
            found = [_fit(flags, seed) for seed in range(args.seeds)]
            theirs = [[one["baselines"].get(rival, {}).get("recall@10") for one in found] for rival in rivals]
            scores = [[one["test"]["recall@10"] for one in found], *theirs]
            seconds = (statistics.median(one[key] for one in found) for key in ("train_s", "process_s"))
            row(name, *(None if None in values else _mean(values) for values in scores), *seconds)
    if is_wanted(args, "new films", _movielens(ratings)):
        header(f"Recall@10 among {NEW_FILMS} new films", "lit-gnn", "genre and decade")
        row(*(_mean(values) for values in zip(*map(new_films, range(args.seeds)), strict=True)))


def triples(args: Namespace) -> None:
    """Filtered MRR on three knowledge graphs. PyKEEN runs on UMLS if PYKEEN_PYTHON names its interpreter."""
    header("Knowledge graphs", "data", "mrr", "hits@1", "hits@10", "frequency mrr", "train s", "PyKEEN mrr", "PyKEEN s")
    for name, config in {"umls": "triples", "codex_s": "triples", "wn18rr": "wn18rr"}.items():
        flags = f"--config link/{config} --data.source.edges {DATASETS}/triples/{name}"
        if not is_wanted(args, name, flags):
            continue
        found, peer = [_fit(flags, seed) for seed in range(args.seeds)], [None, None]
        if name == "umls" and (python := os.environ.get("PYKEEN_PYTHON")):
            goal = statistics.fmean(one["val"]["mrr"] for one in found)
            script = [python, str(PEERS / "plain_pykeen.py"), f"{DATASETS}/triples/{name}", "--goal", str(goal)]
            printed = run(script, PYSTOW_HOME=str(WORK / "pystow"))[1]
            theirs = json.loads(next(line for line in reversed(printed.splitlines()) if line.startswith("{")))
            peer = [f"{theirs['test']:.4f}", theirs["train_s"]]
        scores = [_mean([one["test"][metric] for one in found]) for metric in ("mrr", "hits@1", "hits@10")]
        frequency = _mean([found[0]["baselines"]["frequency"]["mrr"]])
        row(name, *scores, frequency, statistics.median(one["train_s"] for one in found), *peer)


def top_k(args: Namespace) -> None:
    """Every node's top 10 as the graph grows, and the share of the exact lists that it keeps."""
    header("Top 10 for every node", "nodes", "head", "seconds", "peak MB", "kept of no index", "kept of every pair")
    for nodes in (10_000, 40_000, 160_000):
        for head in ("Structural", "Dot"):
            if is_wanted(args, f"{nodes} {head}", ""):
                flags = f"--config link/tables {tables(synthetic(nodes, 10, 32))} --model.head {head}"
                _fit(f"{flags} --trainer.max_epochs 2 --report false", 0)
                figures = command(f"predict --ckpt_path {WORK}/run --top_k 10 --output {WORK}/top.parquet")
                kept = run([sys.executable, __file__])[1].split()[-2:]
                row(nodes, head, figures.process_s, figures.peak_mb, *kept)


def shares_kept() -> list[float]:
    """Of the lists that 1,000 nodes get with no index, and that 30 get where the whole head scores every node."""
    import lit_gnn
    from lit_gnn import index
    from lit_gnn.data.problems import link

    index.INDEXED_FROM = link.FEW_CANDIDATES = sys.maxsize
    model, found = lit_gnn.load(WORK / "run"), pd.read_parquet(WORK / "top.parquet")
    nodes = found.source.drop_duplicates().sample(frac=1, random_state=0).tolist()
    lists = model.predict(top_k=10, sources=nodes[:1000]), model.predict(top_k=10, sources=nodes[:30], candidates=nodes)
    return [len(exact.merge(found, on=["source", "target"])) / len(exact) for exact in lists]


if __name__ == "__main__":
    print(*(f"{share:.4f}" for share in shares_kept()))
