"""What a checkpoint may choose without the user's say."""

import shutil
from pathlib import Path

import pytest
import torch
from kit import cli, fails, fit
from test_cli import EXAMPLE, callback

from lit_gnn.saving import trust


def spec(class_path, **init_args):
    return {"class_path": class_path, "init_args": init_args}


def logger(kind, **options):
    return {"trainer": {"logger": spec(f"pytorch_lightning.loggers.{kind}", **options)}}


def test_a_dataset_that_unpickles_its_files_needs_the_users_say(real):
    shutil.copytree(real / "Cora", "own/Cora")
    dataset = "--data.source.dataset torch_geometric.datasets.Planetoid --data.source.dataset.name Cora"
    fit(f"--config node/example --data.source FromPyG {dataset} --data.source.dataset.root own", epochs=1)
    shutil.rmtree("own/Cora/processed")
    assert "--trust torch_geometric.datasets" in fails("test --ckpt_path run")
    assert not Path("own/Cora/processed").exists()
    assert "accuracy" in cli("test --ckpt_path run --trust torch_geometric.datasets")


@pytest.mark.parametrize(
    "flags, word",
    [
        (callback("ModelCheckpoint", dirpath="elsewhere"), "pytorch_lightning.callbacks"),
        ("--trainer.logger CSVLogger --trainer.logger.save_dir elsewhere", "trainer.logger.save_dir"),
    ],
)
def test_going_on_writes_outside_the_folder_only_with_the_users_say(flags, word):
    fit(f"{EXAMPLE} {flags}", epochs=1)
    shutil.rmtree("elsewhere")
    assert f"--trust {word}." in fails("fit --ckpt_path run --trainer.max_epochs 2")
    cli("test --ckpt_path run")
    assert not Path("elsewhere").exists()
    cli(f"fit --ckpt_path run --trainer.max_epochs 2 --trust {word}")
    assert Path("elsewhere").exists()


def test_a_method_of_an_allowed_class_is_not_allowed():
    fit(EXAMPLE, epochs=1)
    checkpoint = torch.load("run/best.ckpt")
    checkpoint["lit_gnn"]["config"]["model"]["class_path"] = "lit_gnn.tasks.NodeTask.load_from_checkpoint"
    torch.save(checkpoint, "edited.ckpt")
    assert "load_from_checkpoint" in fails("test --ckpt_path edited.ckpt")


@pytest.mark.parametrize(
    "config, words",
    [
        ({"model": spec("lit_gnn.tasks.NodeTask", encoder=spec("lit_gnn.nn.Stack", layer="GCN"))}, []),
        ({"model": {"encoder": {"layer": "torch_geometric.nn.GATv2Conv"}, "optimizer": "torch.optim.RMSprop"}}, []),
        ({"model": {"encoder": {"layer": "mine.Layer"}}}, ["mine"]),
        ({"model": {"encoder": spec("torch_geometric.nn.Sequential", input_args="x=f()")}}, ["Sequential"]),
        ({"data": {"transform": [spec("torch_geometric.transforms.AddSelfLoops"), "mine.parts.cut"]}}, ["mine.parts"]),
        ({"data": {"source": {"path": "shop.sqlite"}, "query": "select a::int from t"}}, []),
        ({"data": {"source": {"nodes": "s3://bucket/n.csv"}}}, ["data.source.nodes"]),
        ({"trainer": {"default_root_dir": "/elsewhere"}}, ["trainer.default_root_dir"]),
        (logger("WandbLogger", save_dir=".", project="mine", id="lr=0.01"), []),
        (logger("CSVLogger", save_dir=".", name="../up"), ["trainer.logger.name"]),
        (
            {"trainer": {"logger": {"dict_kwargs": {"group": "a", "entity": "b"}}}},
            ["trainer.logger.dict_kwargs.entity"],
        ),
    ],
)
def test_what_needs_the_users_say(config, words):
    assert trust.needed(config) == words
