"""Finds the one item that `explain` is asked about, on the view that the predictor scores it on."""

from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.problems.base import Problem
from lit_gnn.data.problems.edge import EdgeProblem
from lit_gnn.data.problems.forecast import ForecastProblem
from lit_gnn.data.problems.link import LinkProblem
from lit_gnn.data.problems.pairs import PairProblem
from lit_gnn.data.view import View
from lit_gnn.errors import UserError
from lit_gnn.inference.predictor import Predictor

Say = Callable[[str], None]  # takes a note for the user


def _places(ids: pa.Array, name: str, flag: str, what: str) -> Tensor:
    places = torch.tensor(pc.indices_nonzero(pc.equal(ids, name)).to_pylist(), dtype=torch.int64)
    if not len(places):
        raise UserError(f"{flag}: there is no {what} '{name}'. Give an id as predict writes it, such as '{ids[0]}'.")
    return places


def _only(rows: Tensor, subject: str) -> int:
    if len(rows) > 1:
        listed = ", ".join(map(str, rows[:8].tolist())) + (", ..." if len(rows) > 8 else "")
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


def _of_pair(predictor: Predictor, source: str, target: str, say: Say) -> tuple[View, Examples, str]:
    problem, layout = predictor.problem, predictor.problem.prepared.layout
    subject = f"the pair from '{source}' to '{target}'"
    ids, index, alike = layout.ids.array, layout.edges.index, layout.sources == layout.targets
    first = _places(ids[layout.sources], source, "--id", "node" if alike else "source") + layout.sources.start
    second = _places(ids[layout.targets], target, "--to", "node" if alike else "target") + layout.targets.start
    if isinstance(problem, EdgeProblem):
        ways = [(first, second)] if layout.directed else [(first, second), (second, first)]
        found = (torch.isin(index[0], a) & torch.isin(index[1], b) for a, b in ways)
        if len(rows := torch.stack(list(found)).any(0).nonzero().squeeze(1)):
            return _of_row(problem, _only(rows, subject))
    if len(first) > 1 or len(second) > 1:
        raise UserError("Several graphs hold these ids, so they name no one pair. Give each node an id of its own.")
    assert isinstance(problem, PairProblem)
    table = pa.table({"source": [source], "target": [target]}).to_pandas()
    example, missing = problem.asked_examples(torch.stack([first, second]), table)
    if missing:
        say(f"The pair is no edge and has no {', '.join(missing)}, so it takes a usual training edge's columns.")
    return problem.view("predict"), example, subject


def _of_forecast(problem: ForecastProblem, name: str, at: str | None) -> tuple[View, Examples, str]:
    data, nodes = problem.prepared, problem.entity_nodes
    node = _places(data.layout.ids.array[nodes], name, "--id", "row") + nodes.start
    if at is not None:
        time, shown = problem.read_at(at)
        example = Examples(node, time=torch.tensor([time], dtype=torch.float64))[:]
        return problem.view("predict"), example, f"'{name}' at {shown}"
    if not len(rows := (data.query == node).nonzero().squeeze(1)):
        raise UserError(f"'{name}' has no label, so say when to predict it with --at.")
    assert data.time is not None
    return _of_row(problem, int(rows[data.time[rows].argmax()]))


def find_item(
    predictor: Predictor, name: str | None, to: str | None, row: int | None, at: str | None, say: Say
) -> tuple[View, Examples, str]:
    """The view that predict scores the item on, the item, and words for it."""
    problem, pairs = predictor.problem, predictor.problem.level == "edges"
    if problem.kind == "Triple":
        raise UserError("explain is not for triples. `predict --pairs FILE` scores the facts that you list.")
    if isinstance(problem, ForecastProblem) and name is not None and to is None and row is None:
        return _of_forecast(problem, name, at)
    if at is not None:
        raise UserError("--at goes with --id, for nodes that were trained with --data.labels or --data.query.")
    if row is not None and name is None and to is None and not isinstance(problem, LinkProblem):
        return _of_row(problem, row)
    if row is not None or name is None or (to is not None) != pairs:
        by_id = "--id SOURCE --to TARGET" if pairs else "--id ID"
        by_row = ", or else --row NUMBER" if problem.has_labels else ""
        raise UserError(f"Say what to explain with {by_id}{by_row}.")
    if to is not None:
        return _of_pair(predictor, name, to, say)
    what, names = problem.level[:-1], problem.name_items(problem.every_item())
    ids = names["graph" if problem.level == "graphs" else "id"]
    return _of_row(problem, _only(_places(ids, name, "--id", what), f"the {what} '{name}'"))
