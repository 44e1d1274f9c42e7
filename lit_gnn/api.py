"""Train from DataFrames or PyG objects, and get predictions as DataFrames."""

import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypedDict, Unpack, cast

import pandas as pd
from torch import nn
from torch_geometric.data import Data, Dataset

from lit_gnn.data import FromPyG, Source, Tables
from lit_gnn.data.problems.forecast import GIVEN_LABELS, ForecastProblem
from lit_gnn.errors import UserError, suggest
from lit_gnn.inference.live import LiveGraph
from lit_gnn.inference.questions import Question
from lit_gnn.saving.checkpoints import checkpoint_file
from lit_gnn.saving.trust import needed
from lit_gnn.workflows import fit as fitting
from lit_gnn.workflows.flags import as_flags
from lit_gnn.workflows.isolation import isolated
from lit_gnn.workflows.program import Program, quieten
from lit_gnn.workflows.run import Run
from lit_gnn.workflows.wording import python_errors

TableOrPath: TypeAlias = pd.DataFrame | str | Path
Ids: TypeAlias = TableOrPath | Iterable[str | int]
Transform: TypeAlias = Callable[[Data], Data] | Sequence[Callable[[Data], Data]]
_DATA_OPTIONS = ("entity", "query", "horizon", "otherwise", "label_delay")  # which look like arguments
_PROCESS_STATE = threading.Lock()  # parsing a config and running a Trainer change it for a while


class TableInputs(TypedDict, total=False):
    """Tables, or as `data` a PyG Data object, a list of them or a dataset."""

    nodes: TableOrPath
    edges: TableOrPath
    graphs: TableOrPath
    target_nodes: TableOrPath
    data: Data | Dataset | Sequence[Data]


class GraphInputs(TableInputs, total=False):
    """Or as `path`, a table of molecules, or a database: its folder or file, or its tables by name."""

    path: TableOrPath | Mapping[str, TableOrPath]


def _source_flags(inputs: GraphInputs) -> list[str]:
    for name in inputs.keys() - GraphInputs.__annotations__.keys():
        if name in _DATA_OPTIONS:
            raise UserError(f"There is no argument '{name}'. Give it to `fit` in options={{'data.{name}': ...}}.")
        raise UserError(f"There is no argument '{name}'. {suggest(name, GraphInputs.__annotations__)}")
    if len(inputs) > 1 and (alone := inputs.keys() & {"data", "path"}):
        raise UserError(f"Give either tables or `{min(alone)}`, not both.")
    if "data" in inputs:
        return ["--data.source=lit_gnn.data.FromPyG"]
    # A DataFrame cannot stand in a config: `_source_with` hands it to the source.
    paths = {f"data.source.{k}": str(v) if isinstance(v, str | os.PathLike) else None for k, v in inputs.items()}
    kind = ["--data.source=lit_gnn.data.Tables"] if inputs and "path" not in inputs else []
    return [*kind, *as_flags(paths)]


def _source_with(source: Source, inputs: GraphInputs) -> Source:
    """A source like this one, with the inputs in place of its own."""
    _source_flags(inputs)
    if "data" in inputs:
        return FromPyG(inputs["data"], getattr(source, "transform_first", False))
    if "path" in inputs and not hasattr(source, "path"):
        raise UserError("`path` is for molecules and databases, and this model was trained on neither.")
    changed = copy(source) if isinstance(source, Tables) or not inputs or "path" in inputs else Tables()
    changed.forget()
    vars(changed).update({k: Path(v).expanduser().absolute() if isinstance(v, str) else v for k, v in inputs.items()})
    return changed


@dataclass
class _Objects:
    """What Python may give and a config cannot hold. The config names a stand-in for each."""

    encoder: nn.Module | None = None
    transform: Transform | None = None
    labels: TableOrPath | None = None

    def flags(self) -> list[str]:
        stand_ins = {
            "model.encoder": "lit_gnn.nn.GivenEncoder",
            "data.transform": "lit_gnn.data.GivenTransform",
            "data.labels": str(self.labels) if isinstance(self.labels, str | os.PathLike) else GIVEN_LABELS,
        }
        given = zip(stand_ins.items(), (self.encoder, self.transform, self.labels), strict=True)
        return as_flags({option: name for (option, name), value in given if value is not None})

    def put_into(self, run: Run, inputs: GraphInputs) -> Run:
        """Before the run has read or built anything."""
        run.problem.source = _source_with(run.problem.source, inputs)
        if (encoder := self.encoder) is not None:
            if not isinstance(encoder, nn.Module):
                raise UserError(f"`encoder` must be a torch.nn.Module object, not {encoder!r}.")
            run.model.use_encoder(encoder)
        if self.transform is not None:
            steps = tuple(self.transform) if isinstance(self.transform, Sequence) else (self.transform,)
            run.problem.features = replace(run.problem.features, transform=steps)
        if self.labels is not None:
            if not isinstance(run.problem, ForecastProblem):
                raise UserError("This run was not trained on `labels`. Drop them.")
            run.problem.use_labels(self.labels)
        return run


class Model:
    """A trained model in memory, and from its first use its graph too. Threads may share it.

    Each method also takes a graph for that call alone, as `fit` does.
    """

    def __init__(
        self,
        checkpoint: Path,
        trust: Sequence[str] = (),
        inputs: GraphInputs | None = None,
        objects: _Objects | None = None,
    ) -> None:
        self.checkpoint, self.folder = checkpoint, checkpoint.parent
        with _PROCESS_STATE, isolated():
            program = Program("test", [f"--ckpt_path={checkpoint}", *(f"--trust={module}" for module in trust)])
            self._run = (objects or _Objects()).put_into(Run(program), inputs or {})
            assert program.checkpoint is not None
            self._run.model.restore(program.checkpoint)
        self._device, self._lock = self._run.trainer.strategy.root_device, threading.Lock()
        self._run.model.to(self._device).eval()
        self._source = self._run.problem.source
        self._graph = LiveGraph(self._run.model, self._run.data, self._source, self._device)

    @property
    def results(self) -> dict[str, Any]:
        """The run's results.json."""
        return json.loads((self.folder / "results.json").read_text(encoding="utf-8"))

    def _graph_for(self, inputs: GraphInputs) -> LiveGraph:
        if not inputs:
            return self._graph
        return LiveGraph(self._run.model, self._run.data, _source_with(self._source, inputs), self._device, keeps=False)

    def _frame(self, question: Question, inputs: GraphInputs) -> pd.DataFrame:
        with python_errors(), self._lock, self._run.trainer.precision_plugin.forward_context():
            return self._graph_for(inputs).table(question).to_pandas()

    def predict(
        self,
        *,
        ids: Ids | None = None,
        part: Literal["val", "test"] | None = None,
        at: str | float | date | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        pairs: TableOrPath | None = None,
        sources: Ids | None = None,
        candidates: Ids | None = None,
        **inputs: Unpack[GraphInputs],
    ) -> pd.DataFrame:
        """The table that `lit-gnn predict` writes, with the same options."""
        question = Question(
            ids=ids,
            part=part,
            at=at,
            top_k=top_k,
            threshold=threshold,
            pairs=pairs,
            sources=sources,
            candidates=candidates,
        )
        return self._frame(question, inputs)

    def embeddings(self, *, ids: Ids | None = None, **inputs: Unpack[GraphInputs]) -> pd.DataFrame:
        """id, z0, z1... for each node, or each graph."""
        return self._frame(Question("embeddings", ids), inputs)

    def update(self, **tables: TableOrPath | None) -> None:
        """Adds rows to the graph in memory. A row with a known id replaces the old one; no file changes.

        The names are nodes, edges and target_nodes, or those of a database's tables.
        """
        given = {name: table for name, table in tables.items() if table is not None}
        with python_errors(), self._lock:
            if isinstance(self._source, Tables) and self._source.edges is None:  # it was trained on DataFrames
                self._source = _source_with(self._source, cast(GraphInputs, given))
                self._graph = LiveGraph(self._run.model, self._run.data, self._source, self._device)
            elif given:
                self._graph.update(given)

    def test(self, **inputs: Unpack[GraphInputs]) -> dict[str, float]:
        """Scores the test part, and any labelled items that training never met."""
        with python_errors(), self._lock, _PROCESS_STATE, isolated():
            quieten()
            run = copy(self._run)
            run.data = self._graph_for(inputs).predictor.data
            try:
                return run.score("test")
            finally:
                run.model.to(self._device).eval()


@python_errors()
@isolated()
def fit(
    config: str | Path,
    *,
    target: str | list[str] | None = None,
    labels: TableOrPath | None = None,
    run_dir: str | Path | None = None,
    options: dict[str, Any] | None = None,
    encoder: nn.Module | None = None,
    transform: Transform | None = None,
    **inputs: Unpack[GraphInputs],
) -> Model:
    """Runs `lit-gnn fit`. `options` are its flags by name, as in {"trainer.max_epochs": 20}.

    `encoder` is trained in place, and the model that is returned holds a copy of it.
    """
    for name, value in (options or {}).items():
        if isinstance(value, pd.DataFrame):
            raise UserError(f"options['{name}'] holds a DataFrame. Give it as an argument, such as labels=.")
    objects, for_model = _Objects(encoder, transform, labels), _Objects(deepcopy(encoder), transform, labels)
    named = {"data.target": target, "run_dir": run_dir and str(run_dir)}
    flags = as_flags({name: value for name, value in named.items() if value is not None} | (options or {}))
    program = Program("fit", [f"--config={config}", *_source_flags(inputs), *flags, *objects.flags()])
    run = objects.put_into(fitting.start(program), inputs)
    if run.trainer.world_size > 1:
        raise UserError("Several devices start several processes, so use the command line for them.")
    fitting.fit(run, program.config.ckpt_path)
    assert run.folder is not None
    return Model(run.folder / "best.ckpt", needed(run.settings), inputs, for_model)


@python_errors()
def load(
    path: str | Path,
    trust: Sequence[str] = (),
    *,
    encoder: nn.Module | None = None,
    transform: Transform | None = None,
    labels: TableOrPath | None = None,
    **inputs: Unpack[TableInputs],
) -> Model:
    """Opens a checkpoint or a run's folder. `trust` lists your own modules that it may import.

    Tables, `labels` or `data` stand in place of those that it was trained on. A run that got its `encoder` or
    `transform` as an object needs one like it again.
    """
    return Model(Path(checkpoint_file(path)), trust, GraphInputs(**inputs), _Objects(encoder, transform, labels))
