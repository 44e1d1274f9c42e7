"""Runs benchmark suites, one program at a time, and prints Markdown tables. Run nothing else meanwhile.

Public datasets are read from LIT_GNN_DATA, and downloaded there if absent. A row whose tables are not there is
skipped. DGL runs if DGL_PATH names the folder that holds it, and PyG's compiled sampler if PYG_LIB_PYTHON names an
interpreter that has pyg-lib. Files go to LIT_GNN_BENCH.
"""

import argparse

import accuracy
import chemistry
import columns
import commands
import databases
import fine_tuning
import gpu
import links
import serving
import speed
import totals

# A suite takes the parsed arguments and prints its table. Its docstring is its line in --help.
FUNCTIONS = [
    speed.headline,
    speed.models,
    speed.layers,
    speed.full,
    gpu.gpu,
    commands.commands,
    speed.scale,
    serving.serving,
    columns.wide,
    columns.text,
    accuracy.best,
    accuracy.defaults,
    totals.totals,
    accuracy.pretraining,
    fine_tuning.fine_tuning,
    links.recommend,
    links.triples,
    links.top_k,
    chemistry.molecules,
    databases.databases,
    databases.shops,
]
SUITES = {suite.__name__: suite for suite in FUNCTIONS}

if __name__ == "__main__":
    listing = "\n".join(f"  {name:<12} {suite.__doc__}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        "scripts/benchmark",
        description=__doc__,
        epilog=f"suites:\n{listing}",
        formatter_class=argparse.RawTextHelpFormatter,
    )
    parser.add_argument("suites", nargs="*", default=["headline"], help="headline unless given")
    parser.add_argument("--seeds", type=int, default=1, help="runs of lit-gnn for each row")
    parser.add_argument("--peer-seeds", type=int, default=1, help="runs of each peer")
    parser.add_argument("--only", nargs="+", help="only rows whose names hold one of these words")
    parser.add_argument("--without", nargs="+", default=[], help="peers to leave out")
    args = parser.parse_args()
    if unknown := set(args.suites) - SUITES.keys():
        parser.error(f"no suite '{unknown.pop()}'; choose from {', '.join(SUITES)}")
    for name in args.suites:
        SUITES[name](args)
