"""A trained network and one graph, which answer questions."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor
from tqdm import tqdm

from lit_gnn.data import BaseData, Source
from lit_gnn.data.graph import Column, Graph
from lit_gnn.data.id_index import UNKNOWN_ID, IdIndex, id_columns
from lit_gnn.data.loading.batches import Batches, Examples
from lit_gnn.data.loading.searching import searching
from lit_gnn.data.modules import SAY_WHICH_LINKS
from lit_gnn.data.problems.base import Job, Problem
from lit_gnn.data.problems.forecast import ForecastProblem
from lit_gnn.data.problems.link import LinkProblem
from lit_gnn.data.problems.pairs import PairProblem
from lit_gnn.data.problems.partners import PartnerProblem
from lit_gnn.data.problems.triple import TripleProblem
from lit_gnn.data.tables.cells import reject
from lit_gnn.errors import UserError
from lit_gnn.inference.answers import Answer, Found
from lit_gnn.inference.columns import blanked, label_columns, logit_of, prediction_columns, vector_columns
from lit_gnn.inference.growing import GrowingGraph
from lit_gnn.inference.questions import Question
from lit_gnn.inference.triples import answer_about_facts
from lit_gnn.nn import DiffPool
from lit_gnn.process.waiting import QUIET_S
from lit_gnn.schema import Batch, Inputs, Search, Wanted
from lit_gnn.tasks import Task

KEPT_SEARCHES = 3
SPARE_IDS = ("(a new source)", "(a new target)")


def asked_ids(problem: Problem, ids: Any, known: pa.Array) -> Column:
    """The column of a list or a table of ids. The `known` ones tell a file's first row from a header."""
    assert problem.restored is not None
    table = "graphs" if problem.level == "graphs" else "nodes"
    trained = [problem.restored["preprocessor"]["id_columns"].get(table, []), [table[:-1]]]
    return id_columns(ids, ["id"], problem.source.encoding, known, trained)[0]


class Predictor:
    """`answer` plans the work, for a Trainer to run on its devices or `table` to run here. One thread at a time.

    Args:
        task: Built, and with its trained weights.
        data: Prepared and served.
        keeps: Whether to keep what takes a pass over the whole graph, for later questions.
    """

    def __init__(self, task: Task, data: BaseData, keeps: bool = False) -> None:
        self.task, self.data, self.problem = task, data, data.problem
        self.keeps = keeps and data.batcher.sampler.shares_inputs
        if self.keeps and isinstance(self.problem, PairProblem):
            self.problem.view("predict").inputs.repeated = True  # so every batch reads the whole graph's embeddings
        self._holders: dict[Inputs, Task] = {}
        self._searches: dict[int | None, Search] = {}  # by top_k, with the index that each has built

    @staticmethod
    def on(
        task: Task, like: BaseData, source: Source, graph: Graph | None, device: torch.device, keeps: bool
    ) -> "Predictor":
        """With the settings and the state of `like`, on the source's graph or on this one in its place."""
        assert task.request is not None
        data = copy(like)
        source = source if graph is None else source.holding(graph)
        data.problem = replace(like.problem, source=source, request=task.request, keeps_source=True)
        if graph is None:
            task.build(data)  # checks that the data fits the network
        data.serve(task.needs, device)
        return Predictor(task, data, keeps)

    # Running.

    def table(self, question: Question) -> tuple[pa.Table, list[str]]:
        """The whole answer, and its notes."""
        of_nodes = self.problem.level == "nodes" and question.wanted == "outputs" and question.given in ([], ["ids"])
        if self.keeps and of_nodes:
            rows = self._rows(question.ids)
            return pa.table(self._item_columns(rows, self._all_outputs[rows])), self._item_notes()
        answer = self.answer(question)
        return pa.concat_tables([answer.rows([found]) for found in self._run(answer.batches)]), answer.notes

    def _task_for(self, inputs: Inputs) -> Task:
        """A task holds on to its last inputs' embeddings, so a whole graph gets its own, with the same weights."""
        if inputs.repeated and inputs not in self._holders:
            self._holders[inputs] = self.task.twin()
        return self._holders.get(inputs, self.task)

    def _run(self, batches: Batches) -> list[Found]:
        # A bar, on a terminal only and once the work has taken a while.
        shown = tqdm(batches, "Predicting", leave=False, disable=None, delay=QUIET_S) if len(batches) > 1 else batches
        with torch.no_grad():
            found = [self._task_for(batch.inputs).predict_step(batch, index) for index, batch in enumerate(shown)]
        self.task.forget_embeddings()
        return found

    @cached_property
    def _all_outputs(self) -> Tensor:
        found = self._run(self.answer(Question()).batches)
        items, outputs = (torch.cat([one[name].cpu() for one in found]) for name in ("items", "outputs"))
        return outputs[items.argsort()]

    # Planning.

    def answer(self, question: Question) -> Answer:
        problem = self.problem
        if question.wanted == "clusters":
            return self._clusters(question)
        if question.wanted == "embeddings":
            return self._embeddings(question)
        if isinstance(problem, TripleProblem):
            return answer_about_facts(self.data.batcher, question)
        if question.part is not None:
            return self._part(question.part)
        if question.at is not None:
            return self._at(question)
        if isinstance(problem, LinkProblem) and question.pairs is None:
            return self._search(problem, question)
        if others := [name for name in question.given if name not in ("ids", "pairs")]:
            raise UserError(f"--{others[0]} is for links.")
        if question.pairs is not None:
            return self._pairs(question.pairs)
        if question.ids is not None and isinstance(problem, PairProblem):
            raise UserError("An edge has no id. List its two ends with --pairs.")
        rows = self._rows(question.ids)
        return Answer(
            self._batches(problem.prediction_jobs(rows)),
            lambda found: self._item_columns(rows[found["items"]], found["outputs"]),
            self._item_notes(),
        )

    def _item_notes(self) -> list[str]:
        return self.problem.only_the_past() if isinstance(self.problem, ForecastProblem) else []

    def _batches(self, jobs: list[Job], wanted: Wanted = "outputs") -> Batches:
        batches = self.data.batcher.jobs(jobs)
        return Batches(lambda: (replace(batch, wanted=wanted) for batch in batches), len(batches))

    @cached_property
    def _item_ids(self) -> IdIndex:
        names = self.problem.name_items(self.problem.every_item())
        return IdIndex(names["id" if "id" in names else "graph"])

    def _rows(self, ids: Any) -> Tensor:
        """The problem's items that have these ids, in that order; all of them for None."""
        if ids is None:
            return self.problem.every_item()
        return self._find(ids, self._item_ids)

    def _find(self, ids: Any, index: IdIndex) -> Tensor:
        return index.all_places(asked_ids(self.problem, ids, index.ids))

    def _item_columns(self, rows: Tensor, outputs: Tensor) -> dict[str, Any]:
        columns = blanked(prediction_columns(self.task.objective, outputs), self.problem.unreadable(rows))
        return self.problem.name_predicted(rows) | columns

    def _part(self, stage: str) -> Answer:
        """The examples that the part's metrics came from, on the view that scored them."""
        problem, examples, objective = self.problem, self.problem.examples(stage), self.task.objective

        def columns(found: Found) -> dict[str, Any]:
            some = examples[found["items"]]
            assert some.y is not None
            if some.rows is None:
                names = problem.prepared.layout.name_pairs(some.query)
                return names | prediction_columns(objective, found["outputs"]) | {"label": some.y.numpy()}
            return self._item_columns(some.rows, found["outputs"]) | label_columns(objective, some.y)

        return Answer(self.data.batcher.scoring(stage), columns)

    @cached_property
    def _entity_ids(self) -> IdIndex:
        assert isinstance(self.problem, ForecastProblem)
        return IdIndex(self.problem.prepared.layout.ids.array[self.problem.entity_nodes])

    def _at(self, question: Question) -> Answer:
        problem = self.problem
        if isinstance(problem, PartnerProblem):  # its history is the windows that end then
            like = copy(self.data)
            like.problem = replace(problem, at=problem.read_at(question.at))
            then = Predictor.on(self.task, like, problem.source, problem.source.graph, problem.device, keeps=False)
            return then.answer(replace(question, at=None))
        if not isinstance(problem, ForecastProblem) or set(question.given) - {"at", "ids"}:
            raise UserError("--at is for models that were trained with --data.labels or --data.query.")
        time, shown = problem.read_at(question.at)
        if question.ids is not None:
            nodes = self._find(question.ids, self._entity_ids) + problem.entity_nodes.start
        elif not len(nodes := problem.existing_at(time)):
            raise UserError(f"Nothing exists yet at {shown}. Choose a later time for --at.")
        examples = Examples(nodes, time=torch.full(nodes.shape, time, dtype=torch.float64))[:]

        def columns(found: Found) -> dict[str, Any]:
            names = {"id": problem.prepared.layout.ids[nodes[found["items"]]]}
            names["time"] = pa.repeat(shown, len(found["items"]))
            return names | prediction_columns(self.task.objective, found["outputs"])

        return Answer(self._batches([(partial(problem.view, "predict"), examples)]), columns, problem.staleness(time))

    @cached_property
    def _with_spare_nodes(self) -> "Predictor":
        """On this graph with a blank source and a blank target, each last of its type. They stand for unknown ids."""
        problem, layout = self.problem, self.problem.prepared.layout
        growing = GrowingGraph(problem.source.graph_as_in(problem.prepared.preprocessor.id_columns))
        for nodes, name in zip((layout.sources, layout.targets), SPARE_IDS, strict=True):
            growing.find_or_add(int(layout.type_of(torch.tensor(nodes.start))), _id_column(name))
        return Predictor.on(self.task, self.data, problem.source, growing.whole(), problem.device, self.keeps)

    def _pairs(self, table: Any, spares: bool = False) -> Answer:
        problem, notes = self.problem, []
        if not isinstance(problem, PairProblem):
            raise UserError("--pairs is for links and edges.")
        ends = problem.read_ids(table, ["source", "target"])
        pairs = torch.stack([problem.place_ids(column, bool(end)) for end, column in enumerate(ends)])
        new, layout = pairs < 0, problem.prepared.layout
        if new.any() and not spares:
            for column, unknown in zip(ends, new.numpy(), strict=True):
                reject(column, unknown & (layout.graph_index is not None), UNKNOWN_ID)  # it would be in no graph
            return self._with_spare_nodes._pairs(table, spares=True)
        if spares:
            found = [problem.place_ids(_id_column(name), bool(end)) for end, name in enumerate(SPARE_IDS)]
            pairs = torch.where(new, torch.stack(found), pairs)
            notes.append(f"{int(new.any(0).sum()):,} pairs hold an unknown id, which is scored as a new node.")
        asked, missing = problem.asked_examples(pairs, table)
        if missing:
            notes.append(f"The pairs have no {', '.join(missing)}, so each takes a usual training edge's columns.")

        def columns(found: Found) -> dict[str, Any]:
            rows = found["items"].numpy()
            names = ({"row": rows} if problem.has_labels else {}) | layout.name_pairs(pairs[:, rows])
            scores = prediction_columns(self.task.objective, found["outputs"])
            if not spares:
                return names | scores
            for end, name in enumerate(("source", "target")):
                names[name] = pc.if_else(new[end, rows].numpy(), ends[end].values.take(rows), names[name])
            return names | scores | {"new": new[:, rows].any(0).numpy()}

        return Answer(self._batches(problem.asked_jobs(asked)), columns, notes)

    def _search(self, problem: LinkProblem, question: Question) -> Answer:
        if question.top_k is None and question.threshold is None:
            raise UserError(SAY_WHICH_LINKS)
        sources = question.sources if question.ids is None else question.ids
        logit, batcher = None if question.threshold is None else logit_of(question.threshold), self.data.batcher
        nodes, search = problem.asked_search(question.top_k, logit, sources, question.candidates)
        reuses = self.keeps and question.candidates is None
        if reuses and (earlier := self._searches.get(question.top_k)):
            search.factors, search.index = earlier.factors, earlier.index
        batches = searching(problem, "predict", nodes, search, batcher.rank, batcher.ranks)

        def remembered() -> Iterator[Batch]:
            for batch in batches:
                if reuses and batch.search is not None:
                    others = [one for one in self._searches.items() if one[0] != question.top_k]
                    self._searches = dict([*others[1 - KEPT_SEARCHES :], (question.top_k, batch.search)])
                yield batch

        def columns(found: Found) -> dict[str, Any]:
            ranks = {"rank": found["ranks"].numpy()} if "ranks" in found else {}
            names = problem.prepared.layout.name_pairs(found["pairs"].t())
            return names | prediction_columns(self.task.objective, found["logits"]) | ranks

        return Answer(Batches(remembered, len(batches)), columns)

    @cached_property
    def _node_ids(self) -> IdIndex:
        return IdIndex(self.problem.prepared.layout.ids.array)

    def _embeddings(self, question: Question) -> Answer:
        problem, layout = self.problem, self.problem.prepared.layout
        name: Callable[[Tensor], dict[str, Any]]
        if problem.level == "graphs":
            rows = self._rows(question.ids)
            jobs, name = problem.prediction_jobs(rows), problem.name_items
        else:
            rows = torch.arange(layout.num_nodes) if question.ids is None else self._find(question.ids, self._node_ids)
            jobs, name = [(partial(problem.view, "predict"), Examples(rows))], layout.name_nodes
        batches = self._batches(jobs, "embeddings")
        return Answer(batches, lambda found: vector_columns(name(rows[found["items"]]), found["embeddings"]))

    def _clusters(self, question: Question) -> Answer:
        if not isinstance(self.task.head, DiffPool):
            raise UserError("--clusters needs a model with the DiffPool head.")
        if question.ids is not None:
            raise UserError("--clusters lists every node. Drop --ids.")

        def columns(found: Found) -> dict[str, Any]:
            names = self.problem.prepared.layout.name_nodes(found["items"])
            return {"graph": names["graph"], "id": names["id"], "cluster": found["clusters"].numpy()}

        return Answer(self._batches(self.problem.prediction_jobs(self.problem.every_item()), "clusters"), columns)


def _id_column(text: str) -> Column:
    return Column("id", pa.chunked_array([[text]]), str)
