"""Lightning's own options and callbacks each work, or are refused in one line."""

import logging
from pathlib import Path

import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from kit import NODES, TASKS, fails, fit, weights, write_tables
from own_classes import OwnEncoder
from test_cli import EXAMPLE, callback

import lit_gnn
from lit_gnn import tasks
from lit_gnn.data import Example, NodeData, Split, Tables
from lit_gnn.nn import MLP, Stack
from lit_gnn.tasks import LinkTask, NodeTask

pytestmark = pytest.mark.filterwarnings("ignore")


def trainer(**options):
    return pl.Trainer(devices=1, logger=False, enable_progress_bar=False, enable_model_summary=False, **options)


class Logging(NodeTask):
    def training_step(self, batch, index):
        self.log("train/items", float(batch.size), on_step=False, on_epoch=True)
        return super().training_step(batch, index)

    def validation_step(self, batch, index):
        self.log("val/countdown", -float(min(self.current_epoch, 3)))
        super().validation_step(batch, index)


class Forgetful(NodeTask):
    def on_validation_epoch_end(self):
        self.log("val/one", 1.0)


@pytest.mark.parametrize("task", TASKS)
def test_a_task_loads_from_a_runs_checkpoint_with_no_data(task):
    write_tables()
    fit(TASKS[task], epochs=1)
    for table in Path().glob("*.csv"):
        table.unlink()
    loaded = getattr(tasks, f"{task.title()}Task").load_from_checkpoint("run/best.ckpt", lr=0.5)
    torch.testing.assert_close(dict(loaded.state_dict()), dict(weights("run/best.ckpt")))
    assert loaded.lr == 0.5


def test_a_loaded_task_brings_its_split_and_encoders_to_a_new_datamodule():
    write_tables()
    results = fit(f"{NODES} --seed_everything 5")
    data = NodeData(Tables("n.csv", "e.csv"), Split(seed=9), None, True, None, True, target="kind", label_inputs=True)
    data.problem.source.directed = "directed: true" in Path("run/config.yaml").read_text()
    (scores,) = trainer().test(NodeTask.load_from_checkpoint("run/best.ckpt"), data, verbose=False)
    assert scores["test/auroc"] == pytest.approx(results["test"]["auroc"])
    with pytest.raises(lit_gnn.UserError, match="not a LinkTask's"):
        LinkTask.load_from_checkpoint("run/best.ckpt")


def test_a_plain_trainers_checkpoint_loads_and_asks_for_what_it_could_not_keep():
    for name, encoder in {"ours": Stack("SAGE", [8, 4], dropout=0.1), "own": OwnEncoder()}.items():
        task, fitting = Logging(encoder, head=MLP(), weight_decay=0.1), trainer(max_epochs=2)
        fitting.fit(task, NodeData(Example(100)))
        fitting.save_checkpoint(f"{name}.ckpt")
        if name == "own":
            with pytest.raises(lit_gnn.UserError, match="Give `encoder=` again"):
                Logging.load_from_checkpoint("own.ckpt")
        loaded = Logging.load_from_checkpoint(f"{name}.ckpt", **({"encoder": OwnEncoder()} if name == "own" else {}))
        assert type(loaded) is Logging and loaded.weight_decay == 0.1
        torch.testing.assert_close(loaded.state_dict(), task.state_dict())
    fit(f"{EXAMPLE} --model.head own_classes.OwnHead", epochs=1)
    with pytest.raises(lit_gnn.UserError, match="trust own_classes"):
        NodeTask.load_from_checkpoint("run/best.ckpt")
    assert type(NodeTask.load_from_checkpoint("run", trust=["own_classes"]).head).__name__ == "OwnHead"


def test_what_a_subclass_logs_reaches_the_curves_and_the_callbacks():
    stopping = callback("EarlyStopping", monitor="val/countdown", patience=2)
    results = fit(f"{EXAMPLE} --model test_lightning.Logging --data.batch_size 7 {stopping}", epochs=20)
    curves, count = pd.read_csv("run/metrics.csv"), results["counts"]["train"]
    assert curves["val/countdown"].tolist() == [0, -1, -2, -3, -3, -3]
    assert curves["train/items"].tolist() == pytest.approx([(count // 7 * 49 + (count % 7) ** 2) / count] * 6)
    assert "must call super().on_validation_epoch_end" in fails(f"fit {EXAMPLE} --model test_lightning.Forgetful")


@pytest.mark.parametrize(
    "column, more",
    [("train/loss", ""), ("train/loss", "--trainer.check_val_every_n_epoch 2"), ("val/f1", ""), ("epoch", "")],
)
def test_early_stopping_on_any_column(column, more):
    stopping = callback("EarlyStopping", monitor=column, min_delta=100, patience=1)
    assert fit(f"{EXAMPLE} {stopping} {more}", epochs=20)["epochs"] == (4 if more else 2)
    assert pd.read_csv("run/metrics.csv")[column].notna().all()


def test_the_learning_rate_monitor_a_loggers_folder_and_a_profiler(caplog, monkeypatch):
    halving = "--model.lr 0.08 --model.lr_scheduler ExponentialLR --model.lr_scheduler.gamma 0.5"
    fit(f"{EXAMPLE} {halving} {callback('LearningRateMonitor')}")
    assert pd.read_csv("run/metrics.csv").filter(like="lr-").squeeze().tolist() == pytest.approx([0.08, 0.04, 0.02])
    monkeypatch.setattr(logging.getLogger("pytorch_lightning"), "propagate", True)
    fit(f"{EXAMPLE} --trainer.logger CSVLogger --trainer.logger.save_dir logs --trainer.profiler simple", "logged")
    assert sum("Profiler Report" in message for message in set(caplog.messages)) == 1
    logged = pd.read_csv("logs/lightning_logs/version_0/metrics.csv")
    assert logged["train/loss"].dropna().tolist() == pd.read_csv("logged/metrics.csv")["train/loss"].tolist()


def test_limit_train_batches():
    fit(f"{EXAMPLE} --data.batch_size 5 --trainer.limit_train_batches 2")
    assert torch.load("run/last.ckpt")["global_step"] == 6


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--trainer.fast_dev_run true", "saves nothing"),
        ("--trainer.overfit_batches 1", "cuts validation short"),
        ("--trainer.limit_predict_batches 1", "whole part"),
        ("--trainer.limit_train_batches 0.1", "limit_train_batches"),
        ("--trainer.val_check_interval 99", "number of the training batches"),
        ("--trainer.devices 2 --trainer.strategy ddp_spawn", "--trainer.strategy ddp."),
        (callback("StochasticWeightAveraging", swa_lrs=0.01), "--average"),
        (callback("BackboneFinetuning"), "--model.freeze"),
        (callback("LearningRateFinder"), "lit-gnn tune"),
        (callback("EarlyStopping", monitor="val/nothing"), "train/loss"),
    ],
)
def test_what_cannot_work_is_refused(flags, cause):
    assert cause in fails(f"fit {EXAMPLE} {flags} --run_dir run")
    assert not Path("run").exists()
