"""The graph of a loaded model: read on first use, and then held in memory."""

from copy import copy
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
import torch

from lit_gnn.data import BaseData, Source
from lit_gnn.inference.predictor import Predictor
from lit_gnn.inference.questions import Question
from lit_gnn.tasks import Task


class LiveGraph:
    """`data` holds the checkpoint's settings and state, and is never read itself. One thread at a time."""

    def __init__(self, task: Task, data: BaseData, source: Source, device: torch.device, keeps: bool = True) -> None:
        self.task, self.data, self.source, self.device, self.keeps = task, data, source, device, keeps

    @cached_property
    def predictor(self) -> Predictor:
        data = copy(self.data)
        data.problem = replace(data.problem, source=self.source)
        self.task.build(data)
        data.serve(self.task.needs, self.device)
        _say(data.problem.prepared.notes)
        return Predictor(self.task, data, self.keeps)

    def table(self, question: Question) -> pa.Table:
        table, notes = self.predictor.table(question)
        _say(notes)
        return table


def _say(notes: list[str]) -> None:
    for note in notes:
        print(note, flush=True)
