"""Answers about a knowledge graph: the best tails of (head, relation, ?), and the scores of given facts."""

from typing import Any, cast

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.graph import Column
from lit_gnn.data.id_index import UNKNOWN_ID, IdIndex
from lit_gnn.data.loading.batcher import Batcher
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.triples import asking
from lit_gnn.data.problems.triple import TripleProblem
from lit_gnn.data.tables.cells import reject
from lit_gnn.data.tables.reading import read_table
from lit_gnn.data.tables.relations import NAMES
from lit_gnn.errors import UserError
from lit_gnn.inference.answers import Answer, Found
from lit_gnn.inference.questions import Question

HEADS, TAILS = ("source", "head", "subject", "id"), ("target", "tail", "object")
MAX_SCORES, MAX_ROWS = 10**11, 10**8


def answer_about_facts(batcher: Batcher, question: Question) -> Answer:
    problem = cast(TripleProblem, batcher.problem)
    if question.threshold is not None:
        raise UserError("--threshold is not for triples. Use --top_k K or --pairs FILE.")
    if question.part is not None:
        return _part(batcher, question.part)
    if question.pairs is not None:
        head, relation, tail = _read(problem, question.pairs, "pairs")
        if head is None or relation is None or tail is None:
            raise UserError("For triples, --pairs needs the columns source, relation and target.")
        facts = Examples(torch.stack([head, tail]), relation)
        return Answer(asking(batcher, "predict", facts, None), lambda found: _scored(problem, facts, found))
    if question.top_k is None:
        raise UserError("Say which facts to predict: --top_k K, perhaps with --sources FILE, or --pairs FILE.")
    return _lists(batcher, question, question.top_k)


def _name(problem: TripleProblem, anchor: Tensor, relation: Tensor, answer: Tensor) -> dict[str, Any]:
    """The facts as the data would write them, whichever end was asked for."""
    backwards, pairs = relation >= problem.relation_count, torch.stack([anchor, answer])
    return problem.name_facts(torch.where(backwards, pairs.flip(0), pairs), relation % problem.relation_count)


def _scored(problem: TripleProblem, facts: Examples, found: Found) -> dict[str, Any]:
    some = facts[found["items"]]
    assert some.y is not None
    return _name(problem, some.query[0], some.y, some.query[1]) | {"score": found["scores"].numpy()}


def _part(batcher: Batcher, stage: str) -> Answer:
    """Each fact twice: with the rank of its tail, and with that of its head."""
    problem = cast(TripleProblem, batcher.problem)
    facts = problem.examples(stage)

    def columns(found: Found) -> dict[str, Any]:
        asked = np.where(2 * found["items"].numpy() < len(facts), "target", "source")
        return _scored(problem, facts, found) | {"rank": found["ranks"].numpy(), "asked": pa.array(asked, pa.string())}

    return Answer(asking(batcher, stage, facts, problem.every_answer), columns)


def _lists(batcher: Batcher, question: Question, count: int) -> Answer:
    problem = cast(TripleProblem, batcher.problem)
    nodes, listed = problem.prepared.layout.num_nodes, question.sources if question.ids is None else question.ids
    head, relation, tail = (torch.arange(nodes), None, None) if listed is None else _read(problem, listed, "sources")
    anchor = head if head is not None else tail
    if anchor is None:
        raise UserError("For triples, --sources needs the column source or target, and may have the column relation.")
    asked = len(anchor) * (problem.relation_count if relation is None else 1)
    if asked * nodes > MAX_SCORES or asked * min(count, nodes) > MAX_ROWS:
        raise UserError(
            f"This would rank {nodes:,} nodes for each of {asked:,} questions. List fewer with --sources FILE, in the "
            "columns source and relation."
        )
    if relation is None:
        anchor, relation = torch.cartesian_prod(anchor, torch.arange(problem.relation_count)).t()
    if head is None:  # the tails are given, so the relations are read backwards
        relation = relation + problem.relation_count
    allowed = None
    if question.candidates is not None:
        allowed = torch.zeros(nodes, dtype=torch.bool, device=problem.device)
        allowed[problem.find_nodes(question.candidates, ["target"])[0]] = True

    def columns(found: Found) -> dict[str, Any]:
        names = _name(problem, anchor[found["questions"]], relation[found["questions"]], found["nodes"])
        return names | {"score": found["scores"].numpy(), "rank": found["ranks"].numpy()}

    questions = Examples(anchor.unsqueeze(0), relation)
    return Answer(asking(batcher, "predict", questions, problem.every_answer, top_k=count, allowed=allowed), columns)


def _read(problem: TripleProblem, table: Any, option: str) -> list[Tensor | None]:
    """The heads, relations and tails of a table, where it has them. Unnamed columns stand in that order."""
    if not (hasattr(table, "columns") or hasattr(table, "__fspath__") or isinstance(table, str)):
        return [problem.find_nodes(table, ["id"])[0], None, None]
    ids, relations = problem.prepared.layout.ids.array.cast(pa.string()), pa.array(problem.prepared.target.classes)
    trained = [*problem.prepared.preprocessor.id_columns.get("edges", []), "", ""]
    names = [[*HEADS, trained[0]], [*NAMES, getattr(problem.source, "relation", "")], [*TAILS, trained[1]]]
    encoding, known = problem.source.encoding, [pa.chunked_array([ids, relations])]
    read = read_table(table, encoding, names=sum(names, []), ids=known, title=f"the {option} DataFrame")
    if not read.count:
        raise UserError(f"{read.name} has no rows, so there is nothing to predict.")
    columns: list[Column | None] = [read.find(*filter(None, some)) for some in names]
    if not any(columns) or next(iter(read.columns)) == "column1":
        columns = [*read.columns.values(), None, None][:3]
    found: list[Tensor | None] = [None] * 3
    for place, column in enumerate(columns):
        if column is not None:
            is_relation = place == 1
            places = IdIndex(relations).first_places(column) if is_relation else problem.place_ids(column, False)
            reject(column, (places < 0).numpy(), "is not a relation of the graph." if is_relation else UNKNOWN_ID)
            found[place] = places
    return found
