"""Write a checkpoint's predictions, embeddings or clusters."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pytorch_lightning.cli import LightningArgumentParser

from lit_gnn.callbacks.predictions import Predictions
from lit_gnn.data.tables.reading import files_of
from lit_gnn.data.tables.writing import TableWriter
from lit_gnn.errors import UserError
from lit_gnn.inference.answers import Answer
from lit_gnn.inference.predictor import Predictor
from lit_gnn.inference.questions import TABLES, Question
from lit_gnn.schema import Wanted
from lit_gnn.workflows.folder import RUN_FILES
from lit_gnn.workflows.program import Program
from lit_gnn.workflows.run import Run

# The fields of a Question.
ASKING = {
    "ids": (str, "A table of id: these nodes or graphs only, in its order. For links, as --sources."),
    "part": (str, "val or test: the items, scores and labels behind that part's metrics."),
    "at": (str, "For labels with times: every node or row that exists at this time, as of then."),
    "top_k": (int, "Links: each node's K best neighbours that it does not have yet."),
    "threshold": (float, "Links: every pair whose score is above this."),
    "pairs": (str, "Links and edges: a table of source,target to score, in its order."),
    "sources": (str, "Links: a table of id; --top_k and --threshold list these nodes' pairs only."),
    "candidates": (str, "Links: a table of id; the only partners that --top_k and --threshold may offer."),
}
OUTPUTS = {
    "output": (str, "A CSV, TSV or Parquet file. Unless set, predictions.csv beside the checkpoint."),
    "embeddings": (str, "A file for each node's or graph's vector."),
    "clusters": (str, "DiffPool: a file for each node's cluster."),
}


def add_options(parser: LightningArgumentParser) -> None:
    for name, (kind, text) in (OUTPUTS | ASKING).items():
        parser.add_argument(f"--{name}", type=kind | None, help=text)


def stream(run: Run, answer: Answer, writer: TableWriter) -> None:
    """Runs the answer's batches on the Trainer's devices."""
    callbacks = run.trainer.callbacks  # type: ignore[attr-defined]
    callbacks.append(callback := Predictions(lambda found: writer.write(answer.rows(found))))
    run.data.asked = answer.batches
    run.call("predict", return_predictions=False)
    run.trainer.callbacks.remove(callback)  # type: ignore[attr-defined]


def main(command: str, args: list[str]) -> None:
    program = Program(command, args, add_options)
    config, run = program.config, Run(program)
    beside, question = Path(config.ckpt_path).parent, Question(**{name: config[name] for name in ASKING})
    paths: dict[Wanted, Any] = {"outputs": config.output, "embeddings": config.embeddings, "clusters": config.clusters}
    if not config.output and (not any(paths.values()) or set(question.given) - {"ids"}):
        paths["outputs"] = beside / "predictions.csv"
    inputs = [*run.problem.source.files(), *program.stored_inputs(), *(beside / name for name in RUN_FILES)]
    inputs += [file for name in TABLES for file in files_of(config[name])]
    writers = {wanted: TableWriter(path, inputs) for wanted, path in paths.items() if path}
    if len({writer.path.resolve() for writer in writers.values()}) < len(writers):
        raise UserError("--output, --embeddings and --clusters each need a file of their own.")
    predictor = Predictor(run.prepare().model, run.data)
    run.say(*run.problem.prepared.notes)
    answers = {
        wanted: predictor.answer(question if wanted == "outputs" else Question(wanted, question.ids))
        for wanted in writers
    }
    with ExitStack() as stack:
        for wanted, writer in writers.items():
            run.say(*answers[wanted].notes)
            stream(run, answers[wanted], stack.enter_context(writer) if run.trainer.is_global_zero else writer)
    for writer in writers.values():
        run.say(f"Wrote {writer.rows:,} {'row' if writer.rows == 1 else 'rows'} to {writer.path}.")
        if writer.escaped:
            run.say(
                f"{writer.escaped:,} cells start with =, +, - or @, and got a ' so that spreadsheets keep them as text."
            )
