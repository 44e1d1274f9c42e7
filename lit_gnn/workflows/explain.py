"""Show the neighbours and columns that drove one prediction."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import torch
from pytorch_lightning.cli import LightningArgumentParser
from torch import Tensor

from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.neighbours import View
from lit_gnn.data.problems.base import Problem
from lit_gnn.data.problems.edge import EdgeProblem
from lit_gnn.data.problems.forecast import ForecastProblem
from lit_gnn.data.problems.link import LinkProblem
from lit_gnn.errors import UserError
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


def _places(ids: pa.Array, name: str, flag: str, what: str) -> Tensor:
    places = torch.tensor(pc.indices_nonzero(pc.equal(ids, name)).to_pylist(), dtype=torch.int64)
    if not len(places):
        raise UserError(f"{flag}: there is no {what} '{name}'. Give an id as predict writes it, such as '{ids[0]}'.")
    return places


def _only(rows: Tensor, subject: str) -> int:
    if len(rows) > 1:
        listed = ", ".join(map(str, rows[:8].tolist())) + ", ..." * (len(rows) > 8)
        raise UserError(f"Several rows hold {subject}. Choose one with --row in place of the ids: {listed}.")
    return int(rows)


def _of_row(problem: Problem, row: int) -> tuple[View, Examples, str]:
    if not 0 <= row < len(problem.prepared.keys):
        raise UserError(f"--row must be from 0 to {len(problem.prepared.keys) - 1}, not {row}.")
    rows = torch.tensor([row])
    view, example = next(job for job in problem.prediction_jobs(rows) if len(job[1]))
    names = {column: values[0] for column, values in problem.name_items(rows).items()}
    if problem.level == "edges":
        return view(), example, f"the edge from '{names['source']}' to '{names['target']}' (row {row})"
    if "time" in names:
        return view(), example, f"'{names['id']}' at {names['time']}"
    return view(), example, f"node '{names['id']}'" if problem.level == "nodes" else f"graph '{names['graph']}'"


def _of_pair(run: Run, source: str, target: str) -> tuple[View, Examples, str]:
    problem, layout, subject = run.problem, run.problem.prepared.layout, f"the pair from '{source}' to '{target}'"
    ids, index, alike = layout.ids.array, layout.edges.index, layout.sources == layout.targets
    first = _places(ids[layout.sources], source, "--id", "node" if alike else "source") + layout.sources.start
    second = _places(ids[layout.targets], target, "--to", "node" if alike else "target") + layout.targets.start
    if isinstance(problem, EdgeProblem):
        ways = [(first, second)] + [(second, first)] * (not layout.directed)
        found = (torch.isin(index[0], a) & torch.isin(index[1], b) for a, b in ways)
        if len(rows := torch.stack(list(found)).any(0).nonzero().squeeze(1)):
            return _of_row(problem, _only(rows, subject))
        if missing := problem.ask_pairs(pa.table({"source": [source], "target": [target]}).to_pandas()):
            run.say(
                f"The pair is no edge and has no {', '.join(missing)}, so it takes a usual training edge's columns."
            )
    if len(first) > 1 or len(second) > 1:
        raise UserError("Several graphs hold these ids, so they name no one pair. Give each node an id of its own.")
    return problem.view("predict"), Examples(torch.stack([first, second]))[:], subject


def _of_forecast(problem: ForecastProblem, name: str, at: str | None) -> tuple[View, Examples, str]:
    data, nodes = problem.prepared, problem.entity_nodes
    node = _places(data.layout.ids.array[nodes], name, "--id", "row") + nodes.start
    if at is not None:
        time, shown = problem.read_at(at)
        return (
            problem.view("predict"),
            Examples(node, time=torch.tensor([time], dtype=torch.float64))[:],
            f"'{name}' at {shown}",
        )
    if not len(rows := (data.query == node).nonzero().squeeze(1)):
        raise UserError(f"'{name}' has no label, so say when to predict it with --at.")
    assert data.time is not None
    return _of_row(problem, int(rows[data.time[rows].argmax()]))


def find_item(
    run: Run, name: str | None, to: str | None, row: int | None, at: str | None = None
) -> tuple[View, Examples, str]:
    """The view that predict scores the item on, the item, and words for it."""
    problem, pairs = run.problem, run.problem.level == "edges"
    if problem.kind == "Triple":
        raise UserError("explain is not for triples. `predict --pairs FILE` scores the facts that you list.")
    if isinstance(problem, ForecastProblem) and name is not None and to is None and row is None:
        return _of_forecast(problem, name, at)
    if at is not None:
        raise UserError("--at goes with --id, for nodes that were trained with --data.labels or --data.query.")
    if row is not None and name is None and to is None and not isinstance(problem, LinkProblem):
        return _of_row(problem, row)
    if row is not None or name is None or (to is not None) != pairs:
        usage = ("--id SOURCE --to TARGET" if pairs else "--id ID") + ", or else --row NUMBER" * problem.has_labels
        raise UserError(f"Say what to explain with {usage}.")
    if to is not None:
        return _of_pair(run, name, to)
    what, names = problem.level[:-1], problem.name_items(torch.arange(len(problem.prepared.keys)))
    ids = names["graph" if problem.level == "graphs" else "id"]
    return _of_row(problem, _only(_places(ids, name, "--id", what), f"the {what} '{name}'"))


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
    view, example, subject = find_item(run, config.id, config.to, config.row, config.at)
    with run.trainer.precision_plugin.forward_context():  # the prediction is predict's; its effects need 32 bits
        attribution = Attribution(run.model, run.data.batcher, view, example)
    explanation = Explanation(attribution, subject)
    explanation.write(path)
    run.say(*explanation.lines(), "", f"Wrote {path}.")
