"""Tables of SMILES."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kit import cli, fails, predict, prepared
from rdkit import Chem
from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

import lit_gnn
from lit_gnn.data import Molecules
from lit_gnn.data.sources import chemistry

ESOL = "--config graph/molecules --data.source.path esol.csv --data.target logs"


@pytest.fixture
def esol(real):
    table = pd.read_csv(real / "molecules/esol.csv.gz").iloc[:300, [1, 8, 9]]
    table.columns = ["estimate", "logs", "SMILES"]
    table.to_csv("esol.csv", index=False)
    return table


def test_a_model_learns_and_predicts_each_row_however_it_is_spelt(esol):
    esol.loc[[3, 7], "SMILES"] = ["C1CC(", None]
    esol.to_csv("esol.csv", index=False)
    printed = cli(f"fit {ESOL} --trainer.max_epochs 4 --run_dir run")
    assert "2 SMILES do not parse" in printed and "row 5: 'C1CC('" in printed and "trees" in printed
    found, split = predict(), pd.read_parquet("run/split.parquet")
    assert list(found.columns) == ["row", "smiles", "prediction"] and list(found.row) == list(range(300))
    assert list(np.flatnonzero(found.prediction.isna())) == list(np.flatnonzero(split.split == "unused")) == [3, 7]
    assert np.sqrt(((found.prediction - esol.logs)[split.split == "test"] ** 2).mean()) < 1.1

    molecules = [Chem.MolFromSmiles(text) for text in esol.SMILES[10:40]]
    respelt = [Chem.MolToRandomSmilesVect(molecule, 1, randomSeed=1)[0] for molecule in molecules]
    pd.DataFrame({"smiles": [*respelt, "[U]", "C"]}).to_csv("new.csv", index=False)
    new = predict(flags="--data.source.path new.csv")
    assert new.prediction[:30].to_numpy() == pytest.approx(found.prediction[10:40].to_numpy(), abs=0.03)
    assert new.prediction.notna().all()


def test_only_the_structure_is_an_input_unless_a_column_is_named(esol):
    plain, named = (prepared(f"{ESOL} {flags}").problem for flags in ("", "--data.source.columns [estimate]"))
    assert plain.prepared.graph_x is None and ("estimate", "estimate") not in plain.tree_feature_names()
    assert named.prepared.graph_x.shape == (300, 1) and ("estimate", "estimate") in named.tree_feature_names()
    declared = prepared(f"{ESOL} --data.source.columns [estimate] --data.source.types '{{estimate: category}}'")
    assert declared.problem.prepared.graph_x.size(1) > 100
    assert "Did you mean 'estimate'" in fails(f"fit {ESOL} --data.source.columns [estimat]")


def test_a_scaffold_split_keeps_scaffolds_apart_and_the_common_ones_in_training(esol):
    split = prepared(f"{ESOL} --data.split.kind scaffold --model.trees false").problem.split_table().to_pandas()
    by_scaffold = split.split.groupby([MurckoScaffoldSmiles(text) for text in esol.SMILES])
    assert (by_scaffold.nunique() == 1).all() and set(by_scaffold.first()[by_scaffold.size() > 2]) == {"train"}
    assert split.split.value_counts().to_dict() == {"train": 240, "val": 30, "test": 30}


def test_a_molecules_rows_share_a_part(esol):
    kekulised = [Chem.MolToSmiles(Chem.MolFromSmiles(text), kekuleSmiles=True) for text in esol.SMILES[:100]]
    twice = pd.concat([esol[:100].assign(split="train"), esol[:100].assign(SMILES=kekulised, split="test")])
    twice.drop(columns="split").to_csv("esol.csv", index=False)
    part = prepared(f"{ESOL} --model.trees false").problem.prepared.parts.part
    assert part[:100].equal(part[100:]) and len(part.unique()) == 3
    twice.to_csv("esol.csv", index=False)
    assert "in two parts" in fails(f"fit {ESOL}")


def test_several_assays_with_gaps_from_python(real):
    table, assays = pd.read_csv(real / "molecules/tox21.csv.gz")[:400], ["SR-MMP", "SR-ARE", "NR-AhR"]
    model = lit_gnn.fit(
        "graph/molecules", path=table, target=assays, options={"trainer.max_epochs": 2, "report": False}
    )
    assert model.results["test"]["auroc"] > 0.6
    found = model.predict(path=pd.DataFrame({"smiles": ["CCO", "no"]}))
    assert found[[f"p_{name}" for name in assays]].notna().sum(axis=1).tolist() == [3, 0]


def test_the_parts_in_a_folder_count_as_inputs():
    Path("parts").mkdir()
    Path("parts/a.csv").write_text("smiles,y\nCC,1\n")
    assert Molecules("parts").files() == [Path("parts/a.csv")]


def test_a_long_table_is_parsed_once_and_a_cache_that_cannot_be_written_is_no_obstacle(esol, monkeypatch):
    def read():
        graph = Molecules("esol.csv").read()
        atoms = {name: column.values.to_pylist() for name, column in graph.types[0].items.columns.items()}
        return atoms, graph.edge_index.tolist(), graph.compounds.descriptors.nan_to_num().tolist(), graph.notes

    esol.loc[3, "SMILES"] = "C1CC("
    esol[:30].to_csv("esol.csv", index=False)
    plain, parse, calls = read(), chemistry._parse, []
    monkeypatch.setattr(chemistry, "CACHED_FROM", 10)
    monkeypatch.setattr(chemistry, "_parse", lambda smiles: calls.append(len(smiles)) or parse(smiles))
    assert read() == read() == plain and calls == [30]
    esol[1:31].to_csv("esol.csv", index=False)
    assert read() != plain and calls == [30, 30]
    monkeypatch.setenv("LIT_GNN_CACHE", "esol.csv/cache")
    esol[:30].to_csv("esol.csv", index=False)
    assert read() == plain
