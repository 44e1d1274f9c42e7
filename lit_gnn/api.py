"""Train from DataFrames or PyG objects, and get predictions as DataFrames."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias, TypedDict, Unpack

import pandas as pd
import pyarrow as pa
from torch_geometric.data import Data, Dataset

from lit_gnn.checkpoints import checkpoint_file
from lit_gnn.data import FromPyG, Tables
from lit_gnn.errors import UserError, suggest
from lit_gnn.schema import Wanted
from lit_gnn.trust import needed
from lit_gnn.workflows import fit as fitting
from lit_gnn.workflows import predict as predicting
from lit_gnn.workflows.isolation import isolated
from lit_gnn.workflows.program import Program, as_flags
from lit_gnn.workflows.run import Run

Table: TypeAlias = pd.DataFrame | str | Path


class GraphInputs(TypedDict, total=False):
    """Tables, or as `data` a PyG Data object, a list of them or a dataset."""

    nodes: Table
    edges: Table
    graphs: Table
    target_nodes: Table
    data: Data | Dataset | Sequence[Data]


def _source_flags(inputs: GraphInputs) -> list[str]:
    for name in inputs.keys() - GraphInputs.__annotations__.keys():
        raise UserError(f"There is no argument '{name}'. {suggest(name, GraphInputs.__annotations__)}")
    if "data" in inputs:
        if len(inputs) > 1:
            raise UserError("Give either tables or `data`, not both.")
        return ["--data.source=lit_gnn.data.FromPyG"]
    # A DataFrame cannot stand in a config: `_attach` hands it to the source.
    paths = {f"data.source.{k}": str(v) if isinstance(v, str | os.PathLike) else None for k, v in inputs.items()}
    return ["--data.source=lit_gnn.data.Tables", *as_flags(paths)] if inputs else []


def _attach(run: Run, inputs: GraphInputs) -> Run:
    if run.trainer.world_size > 1:
        raise UserError("Several devices start several processes, so use the command line for them.")
    if isinstance(run.problem.source, FromPyG) and "data" in inputs:
        run.problem.source.dataset = inputs["data"]
    elif isinstance(run.problem.source, Tables):
        vars(run.problem.source).update(inputs)
    return run


class Model:
    """A trained model. Each method takes a newer graph in place of the one that it was trained on."""

    def __init__(self, checkpoint: Path, trust: Sequence[str] = (), inputs: GraphInputs | None = None) -> None:
        self.checkpoint, self.folder = checkpoint, checkpoint.parent
        self._flags = [f"--ckpt_path={checkpoint}", *(f"--trust={module}" for module in trust)]
        self._inputs = inputs or {}

    @property
    def results(self) -> dict[str, Any]:
        """The run's results.json."""
        return json.loads((self.folder / "results.json").read_text(encoding="utf-8"))

    def _run(self, inputs: GraphInputs) -> Run:
        if ("data" in inputs) == ("data" in self._inputs) or not inputs:
            inputs = self._inputs | inputs
        run = _attach(Run(Program("test", [*self._flags, *_source_flags(inputs)])), inputs).prepare()
        run.say(*run.problem.prepared.notes)
        return run

    @staticmethod
    def _frame(run: Run, wanted: Wanted) -> pd.DataFrame:
        pieces: list[pa.Table] = []
        predicting.stream(run, wanted, pieces.append)
        return pa.concat_tables(pieces).to_pandas()

    @isolated()
    def predict(
        self,
        *,
        top_k: int | None = None,
        threshold: float | None = None,
        pairs: Table | None = None,
        sources: Table | None = None,
        **inputs: Unpack[GraphInputs],
    ) -> pd.DataFrame:
        """The table that `lit-gnn predict` writes, with the same options."""
        run = self._run(inputs)
        predicting.ask(run, top_k, threshold, pairs, sources)
        return self._frame(run, "outputs")

    @isolated()
    def embeddings(self, **inputs: Unpack[GraphInputs]) -> pd.DataFrame:
        """id, z0, z1... for each node, or each graph."""
        return self._frame(self._run(inputs), "embeddings")

    @isolated()
    def test(self, **inputs: Unpack[GraphInputs]) -> dict[str, float]:
        """Scores the test part, and any labelled items that training never met."""
        return self._run(inputs).score("test")


@isolated()
def fit(
    config: str | Path,
    *,
    target: str | list[str] | None = None,
    run_dir: str | Path | None = None,
    options: dict[str, Any] | None = None,
    **inputs: Unpack[GraphInputs],
) -> Model:
    """Runs `lit-gnn fit`. `options` are its flags by name, as in {"trainer.max_epochs": 20}."""
    named = {"data.target": target, "run_dir": run_dir and str(run_dir)}
    flags = as_flags({name: value for name, value in named.items() if value is not None} | (options or {}))
    program = Program("fit", [f"--config={config}", *_source_flags(inputs), *flags])
    run = _attach(fitting.start(program), inputs)
    fitting.fit(run, program.config.ckpt_path)
    assert run.folder is not None
    return Model(run.folder / "best.ckpt", needed(run.settings), inputs)


@isolated()
def load(path: str | Path, trust: Sequence[str] = ()) -> Model:
    """Opens a checkpoint or a run's folder. `trust` lists your own modules that it may import."""
    model = Model(Path(checkpoint_file(path)), trust)
    Program("test", model._flags)  # a bad checkpoint fails here, not at its first use
    return model
