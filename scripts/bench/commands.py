"""Every command and Python call on every task, on a small and a large generated input.

Run as a program, this times one task's flags in one process, so that imports are paid once and counted apart.
"""

import contextlib
import io
import json
import shlex
import sys
import time
from argparse import Namespace
from pathlib import Path

from measure import WORK, command, fresh, header, is_wanted, row, run, synthetic, tables

SIZES = 4_000, 40_000
STEPS = ("fit", "test", "predict", "explain", "inspect", "evaluate", "tune", "load", "model.predict", "model.test")


def _graph_tasks(nodes: int) -> dict[str, str]:
    """Each task's flags on one generated graph. The graph task cuts it into graphs of 20 nodes."""
    import numpy as np
    import pandas as pd

    graph = synthetic(nodes, 10, 32)
    table, edges = (pd.read_parquet(graph / f"{name}.parquet") for name in ("nodes", "edges"))
    table, rng = table.drop(columns="split"), np.random.default_rng(0)
    amounts = edges.assign(amount=table.f0.values[edges.source] + table.f1.values[edges.target])
    inside = edges.assign(graph=edges.source // 20, target=edges.source // 20 * 20 + edges.target % 20)
    means = table.f0.groupby(table.id // 20).mean()
    files = {
        "nodes": table,
        "edges": edges,
        "amounts": amounts,
        "timed": amounts.assign(day=rng.integers(365, size=len(edges))),
        "ratings": edges.assign(target=edges.target // 10),
        "dense": edges // 10,
        "facts": pd.DataFrame({"head": edges.source, "relation": edges.target % 7, "tail": edges.target})[::5].astype(
            str
        ),
        "members": table.assign(graph=table.id // 20).drop(columns="label"),
        "inside": inside[inside.target < len(table)],
        "graphs": pd.DataFrame({"graph": means.index, "label": np.where(means > 0, "up", "down")}),
    }
    for name, content in files.items():
        content.to_csv(graph / f"{name}.csv", index=False)
    on_edges = f"--config edge/tables --data.source.nodes {graph}/nodes.csv --data.target amount --data.source.edges"
    many = f"--data.source.nodes {graph}/members.csv --data.source.edges {graph}/inside.csv"
    return {
        "node": f"--config node/tables {tables(graph, 'csv')} --data.target label",
        "link": f"--config link/tables {tables(graph, 'csv')}",
        "link, dense": f"--config link/tables --data.source.edges {graph}/dense.csv",
        "recommend": f"--config link/tables --data.source.edges {graph}/ratings.csv --data.source.bipartite true",
        "triples": f"--config link/triples --data.source.edges {graph}/facts.csv",
        "edge": f"{on_edges} {graph}/amounts.csv",
        "edge, timed": f"{on_edges} {graph}/timed.csv --data.source.time day",
        "graph": f"--config graph/tables {many} --data.source.graphs {graph}/graphs.csv --data.target label",
    }


def _other_tasks(size: int) -> dict[str, str]:
    """A shop with a customer for every ten of `size`, and a chain molecule for every ten."""
    import numpy as np
    import pandas as pd

    folder, rng, count = WORK / f"commands_{size}", np.random.default_rng(0), size // 10
    (folder / "shop").mkdir(parents=True, exist_ok=True)
    customers = pd.DataFrame({"customer_id": range(count), "age": rng.integers(18, 80, count)})
    products = pd.DataFrame({"product_id": range(200), "price": rng.gamma(2, 9, 200).round(2)})
    orders = pd.DataFrame({"customer_id": (rng.random(5 * size) ** 2 * count).astype(int)})
    orders["product_id"] = (orders.customer_id + rng.geometric(0.1, len(orders))) % 200
    orders["ordered_at"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(365, size=len(orders)), "D")
    for name, content in {"customers": customers, "products": products, "orders": orders}.items():
        content.to_csv(folder / f"shop/{name}.csv", index=False)
    chains = ["C" + "".join(rng.choice(["C", "N", "OC", "C(=O)", "c1ccccc1"], 8)) for _ in range(count)]
    molecules = pd.DataFrame({"smiles": chains, "y": [chain.count("N") + rng.normal() for chain in chains]})
    molecules.to_csv(folder / "molecules.csv", index=False)
    shop = f"--data.source.path {folder}/shop --data.entity customers --data.horizon 30d --data.query"
    counted = "select customer_id as id, count(*) as bought from orders group by 1"
    return {
        "database": f"--config node/database {shop} '{counted}' --data.otherwise 0 --data.target bought",
        "database links": f"--config link/database {shop} 'select customer_id as id, product_id from orders'",
        "molecules": f"--config graph/molecules --data.source.path {folder}/molecules.csv --data.target y",
    }


def _time_task(flags: str) -> dict[str, float | None]:
    """Seconds for each step; None for one that this task refuses."""
    from lit_gnn.process.startup import tune_process

    tune_process("lit_gnn.workflows.fit")
    import pandas as pd

    import lit_gnn
    from lit_gnn.cli import main

    seconds: dict[str, float | None] = {}

    def timed(name: str, work):
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()):
            try:
                result = work()
            except SystemExit:
                seconds[name] = None
                return None
        seconds[name] = time.perf_counter() - start
        return result

    def timed_command(line: str) -> None:
        timed(line.split()[0], lambda: main(shlex.split(line)))

    flags, saved, links = f"{flags} --trainer.max_epochs 2", f"--ckpt_path {fresh('run')}", "link/" in flags
    fresh("cache")
    timed_command(f"fit {flags} --run_dir {WORK}/run")
    timed_command(f"test {saved}")
    timed_command(f"predict {saved} --output out.csv" + " --top_k 10" * links)
    first = pd.read_csv("out.csv", dtype=str, nrows=1).iloc[0]
    timed_command(f"explain {saved} " + (f"--id {first.source} --to {first.target}" if links else "--row 1"))
    timed_command(f"inspect {flags}")
    timed_command(f"evaluate {flags} --seeds 1 --run_dir {fresh('evaluate')}")
    timed_command(f"tune {flags} --trials 1 --run_dir {fresh('tune')}")
    model = timed("load", lambda: lit_gnn.load(WORK / "run"))
    timed("model.predict", lambda: model.predict(top_k=10 if links else None))
    timed("model.test", model.test)
    return seconds


def commands(args: Namespace) -> None:
    """Every command and Python call on every task, small and large: seconds beyond imports, and memory."""
    header("Start-up", "command", "process s")
    for line in ("--help", "--version", "inspect --config node/example"):
        row(line, command(line).process_s)
    header("Commands", "task", *STEPS, "peak MB")
    sizes = [_graph_tasks(size) | _other_tasks(size) for size in SIZES]
    for task in (task for task in sizes[0] if is_wanted(args, task)):
        runs = [run([sys.executable, str(Path(__file__).absolute()), size[task]]) for size in sizes]
        seconds = [json.loads(printed.splitlines()[-1]) for _, printed in runs]
        cells = [", ".join("-" if one[step] is None else f"{one[step]:.1f}" for one in seconds) for step in STEPS]
        row(task, *cells, ", ".join(str(figures.peak_mb) for figures, _ in runs))


if __name__ == "__main__":
    print(json.dumps(_time_task(sys.argv[1])))
