"""Show the neighbours and columns that drove one prediction."""

from pathlib import Path

from pytorch_lightning.cli import LightningArgumentParser

from lit_gnn.errors import UserError
from lit_gnn.inference.items import find_item
from lit_gnn.inference.predictor import Predictor
from lit_gnn.process.waiting import waiting
from lit_gnn.reports.attribution import Attribution
from lit_gnn.reports.explanation import Explanation
from lit_gnn.workflows.program import Program
from lit_gnn.workflows.run import Run


def add_options(parser: LightningArgumentParser) -> None:
    parser.add_argument("--id", help="A node, a graph, or the source of a pair.")
    parser.add_argument("--to", help="Links and edges: the pair's target.")
    parser.add_argument("--at", help="For labels with times: the time of the prediction. Unless set, its last label's.")
    parser.add_argument("--row", type=int | None, help="In place of --id: a row of predict's output, counted from 0.")
    parser.add_argument("--output", help="An HTML file. Unless set, explanation.html beside the checkpoint.")


def main(command: str, args: list[str]) -> None:
    program = Program(command, args, add_options)
    config = program.config
    beside = Path(config.ckpt_path).parent
    path = Path(config.output).expanduser() if config.output else beside / "explanation.html"
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UserError(f"--output {path} must name a file that ends in .html.")
    if path.resolve() == (beside / "report.html").resolve():
        raise UserError(f"{path} is the run's report, and would be overwritten. Choose another name.")
    if config.trainer.devices != 1 or config.trainer.accelerator not in ("auto", "cpu"):
        raise UserError("explain runs on one CPU process. Drop --trainer.devices and --trainer.accelerator.")
    config.trainer.accelerator = "cpu"
    run = Run(program).prepare()
    predictor = Predictor(run.model, run.data)
    view, example, subject = find_item(predictor, config.id, config.to, config.row, config.at, run.say)
    with run.trainer.precision_plugin.forward_context():  # the prediction is predict's; its effects need 32 bits
        attribution = Attribution(predictor.task, predictor.data.batcher, view, example)
    with waiting("Explaining"):
        explanation = Explanation(attribution, subject)
        explanation.write(path)
    run.say(*explanation.lines(), "", f"Wrote {path}.")
