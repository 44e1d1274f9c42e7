"""Write a checkpoint's predictions, embeddings or clusters."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa
from pytorch_lightning.cli import LightningArgumentParser

from lit_gnn.callbacks.predictions import Predictions
from lit_gnn.data.problems.edge import EdgeProblem
from lit_gnn.data.problems.link import LinkProblem
from lit_gnn.data.tables.writing import TableWriter
from lit_gnn.errors import UserError
from lit_gnn.nn import DiffPool
from lit_gnn.schema import Wanted
from lit_gnn.workflows.folder import RUN_FILES
from lit_gnn.workflows.program import Program
from lit_gnn.workflows.run import Run


def add_options(parser: LightningArgumentParser) -> None:
    for name, kind, text in (
        ("output", str, "A CSV, TSV or Parquet file. Unless set, predictions.csv beside the checkpoint."),
        ("top_k", int, "Links: each node's K best neighbours that it does not have yet."),
        ("threshold", float, "Links: every pair whose score is above this."),
        ("pairs", str, "Links and edges: a table of source,target to score, in its order."),
        ("sources", str, "Links: a table of id; --top_k and --threshold list these nodes' pairs only."),
        ("embeddings", str, "A file for each node's or graph's vector."),
        ("clusters", str, "DiffPool: a file for each node's cluster."),
    ):
        parser.add_argument(f"--{name}", type=kind | None, help=text)


def ask(run: Run, top_k: int | None, threshold: float | None, pairs: Any, sources: Any) -> None:
    """Tells the DataModule which pairs to predict."""
    problem, searches = run.problem, top_k is not None or threshold is not None
    if (searches or sources is not None) and not isinstance(problem, LinkProblem):
        raise UserError("--top_k, --threshold and --sources are for links.")
    if pairs is not None and (searches or sources is not None):
        raise UserError("--pairs scores the pairs that it lists. Drop --top_k, --threshold and --sources.")
    if isinstance(problem, LinkProblem) and pairs is not None:
        problem.asked_pairs = problem.find_nodes(pairs, ["source", "target"])
    elif isinstance(problem, LinkProblem):
        if not searches:
            raise UserError("Say which links to predict: --top_k K, --pairs FILE or --threshold P.")
        problem.ask(top_k, threshold, sources)
    elif isinstance(problem, EdgeProblem) and pairs is not None:
        if missing := problem.ask_pairs(pairs):
            run.say(f"The pairs have no {', '.join(missing)}, so each takes a usual training edge's columns.")
    elif pairs is not None:
        raise UserError("--pairs is for links and edges.")


def stream(run: Run, wanted: Wanted, write: Callable[[pa.Table], None] | None) -> None:
    run.data.wanted, callbacks = wanted, run.trainer.callbacks  # type: ignore[attr-defined]
    callbacks.append(writer := Predictions(write))
    run.call("predict", return_predictions=False)
    run.trainer.callbacks.remove(writer)  # type: ignore[attr-defined]


def main(command: str, args: list[str]) -> None:
    program = Program(command, args, add_options)
    config, run = program.config, Run(program)
    beside = Path(config.ckpt_path).parent
    asked = [config.top_k, config.threshold, config.pairs, config.sources]
    paths: dict[Wanted, Any] = {"outputs": config.output, "embeddings": config.embeddings, "clusters": config.clusters}
    if not config.output and (not any(paths.values()) or any(value is not None for value in asked)):
        paths["outputs"] = beside / "predictions.csv"
    inputs = [
        *run.problem.source.files(),
        *program.stored_inputs(),
        *map(Path, filter(None, [config.pairs, config.sources])),
    ]
    inputs += [beside / name for name in RUN_FILES]
    writers = {wanted: TableWriter(path, inputs) for wanted, path in paths.items() if path}
    if len({writer.path.resolve() for writer in writers.values()}) < len(writers):
        raise UserError("--output, --embeddings and --clusters each need a file of their own.")
    run.prepare()
    run.say(*run.problem.prepared.notes)
    if "clusters" in writers and not isinstance(run.model.head, DiffPool):
        raise UserError("--clusters needs a model with the DiffPool head.")
    if "outputs" in writers:
        ask(run, *asked)
    with ExitStack() as stack:
        for wanted, writer in writers.items():
            stream(run, wanted, stack.enter_context(writer).write if run.trainer.is_global_zero else None)
    for writer in writers.values():
        run.say(f"Wrote {writer.rows:,} row{'s' * (writer.rows != 1)} to {writer.path}.")
        if writer.escaped:
            run.say(
                f"{writer.escaped:,} cells start with =, +, - or @, and got a ' so that spreadsheets keep them as text."
            )
