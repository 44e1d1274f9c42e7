"""Text columns through a pretrained model. It is downloaded once, which CI must be able to do."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from kit import NODES, fails, fit, predict, prepared, write_tables

from lit_gnn.data.columns.text_model import TextModel
from lit_gnn.errors import UserError

NAME = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = {
    "ant": "apple pear plum cherry grape melon peach lemon mango banana",
    "bee": "violin piano cello flute trumpet guitar drum oboe harp banjo",
    "cat": "truck bus tram bicycle train van scooter taxi tractor ferry",
}


@pytest.fixture(scope="module")
def model():
    sentence_transformers = pytest.importorskip("sentence_transformers")
    try:
        TextModel.find(NAME)
    except UserError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    return sentence_transformers.SentenceTransformer(NAME, device="cpu")


@pytest.fixture
def nodes():
    nodes = write_tables(60)[0][["id", "kind"]]
    rng = np.random.default_rng(0)
    nodes["about"] = [" and ".join(rng.choice(WORDS[kind].split(), 2)) for kind in nodes.kind]
    nodes.loc[5, "about"] = None
    nodes.to_csv("n.csv", index=False)
    return nodes


def forget_texts():
    shutil.rmtree(Path(os.environ["LIT_GNN_CACHE"], "texts"))


def test_features_are_the_models_vectors_and_each_text_is_encoded_once(model, nodes, monkeypatch):
    x = prepared(f"{NODES} --data.text_model {NAME}").problem.prepared.x.numpy()
    known = nodes.about.notna().to_numpy()
    ours, theirs = x[known, :384], model.encode(nodes.about[known].tolist())
    ours, theirs = ours - ours[0], theirs - theirs[0]
    np.testing.assert_allclose(ours / ours.std(), theirs / theirs.std(), atol=1e-3)
    assert not x[5, :384].any()
    monkeypatch.setattr(type(model), "encode", None)
    assert np.array_equal(prepared(f"{NODES} --data.text_model {NAME}").problem.prepared.x.numpy(), x)


def test_a_checkpoint_names_the_model_and_never_downloads_it(model, nodes, monkeypatch):
    fit(f"{NODES} --data.text_model {NAME}", epochs=2)
    (column,) = torch.load("run/best.ckpt")["lit_gnn"]["data"]["preprocessor"]["nodes"][0]["table"]["columns"]
    assert column["model"] == NAME and len(column["revision"]) == 40
    before = predict()
    forget_texts()
    monkeypatch.setenv("SENTENCE_TRANSFORMERS_HOME", str(Path("empty").absolute()))
    assert f"hf download {NAME} --revision {column['revision']}" in fails("predict --ckpt_path run --output p.csv")
    assert not list(Path("empty").rglob("*.safetensors"))
    model.save("mine")
    pd.testing.assert_frame_equal(predict(flags="--data.text_model mine"), before, atol=1e-4)


def test_a_folder_must_be_the_same_model_and_its_code_is_not_run(model, nodes):
    model.save("mine")
    fit(f"{NODES} --data.text_model mine", epochs=1)
    forget_texts()
    modules = json.loads(Path("mine/modules.json").read_text())
    Path("mine/modules.json").write_text(json.dumps(modules[:-1]))
    assert "not the text model of training" in fails("predict --ckpt_path run --output p.csv")
    Path("mine/own.py").write_text("open('ran', 'w')\nclass Own: ...")
    Path("mine/modules.json").write_text(json.dumps([*modules[:-1], modules[-1] | {"type": "own.Own"}]))
    assert "no code of its own" in fails("predict --ckpt_path run --output p.csv") and not Path("ran").exists()


def test_without_the_extra_one_line_says_what_to_install(nodes, monkeypatch):
    monkeypatch.setattr("lit_gnn.data.columns.text_model.find_spec", lambda name: None)
    assert "pip install sentence-transformers" in fails(f"inspect {NODES} --data.text_model {NAME}")
