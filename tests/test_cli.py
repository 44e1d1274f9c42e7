"""fit, test, checkpoints and bad input, through the command line."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from kit import LINKS, NODES, TASKS, TESTS, cli, fails, fit, predict, process, same_weights, write_tables

import lit_gnn
from lit_gnn.nn import Stack
from lit_gnn.saving.migration import FORMAT
from lit_gnn.tasks import Task
from lit_gnn.tasks.optimizers import make_optimizer

EXAMPLE = "--config node/example --data.source.nodes 200"


def callback(name, **arguments):
    return f"--trainer.callbacks+='{json.dumps({'class_path': name, 'init_args': arguments})}'"


@pytest.mark.parametrize("task", TASKS)
def test_the_checkpoint_alone_gives_fits_figures_from_any_folder(task, monkeypatch, device):
    write_tables()
    results = fit(f"{TASKS[task]} --seed_everything 7 --data.split.test 0.3 --trainer.accelerator {device.type}")
    files = {"config.yaml", "best.ckpt", "last.ckpt", "metrics.csv", "split.parquet", "results.json"}
    assert set(os.listdir("run")) == files and len(pd.read_csv("run/metrics.csv")) == results["epochs"] == 3
    monkeypatch.chdir("run")
    for command, stage in (("test", "test"), ("validate", "val")):
        printed = " ".join(cli(f"{command} --ckpt_path best.ckpt --seed_everything 1").split())
        assert all(f"{name} {value:.4f}" in printed for name, value in results[stage].items())


@pytest.mark.parametrize("task", TASKS)
def test_the_saved_config_repeats_the_run_and_another_seed_does_not(task):
    write_tables()
    fit(TASKS[task], "a")
    fit("--config a/config.yaml", "b")
    fit("--config a/config.yaml --seed_everything 1", "c")
    assert same_weights("a/best.ckpt", "b/best.ckpt") and not same_weights("a/best.ckpt", "c/best.ckpt")


@pytest.mark.parametrize(
    "flags, name",
    [
        (NODES, "SIGINT"),
        (f"{LINKS} --data.loader sampled", "SIGTERM"),
        (TASKS["graph"], "SIGTERM"),
        (EXAMPLE, "SIGINT"),
    ],
)
def test_a_stopped_run_goes_on_to_the_unbroken_result(flags, name, monkeypatch):
    write_tables()
    plateau = {
        "class_path": "torch.optim.lr_scheduler.ReduceLROnPlateau",
        "init_args": {"patience": 0, "threshold": 0.5},
    }
    flags += f" --model.lr_scheduler '{json.dumps(plateau)}' --patience 50 --average 0.9 "
    flags += f"{callback('own_classes.SendSignal', epoch=2)}"
    unbroken = fit(flags, "whole", epochs=6)
    monkeypatch.setenv("SEND", name)
    with pytest.raises(SystemExit, match="130"):
        fit(flags, "broken", epochs=6)
    assert len(pd.read_csv("broken/metrics.csv")) == 3
    cli("fit --ckpt_path broken/last.ckpt --trust own_classes")
    assert same_weights("whole/last.ckpt", "broken/last.ckpt") and same_weights("whole/best.ckpt", "broken/best.ckpt")
    assert json.loads(Path("broken/results.json").read_text())["test"] == unbroken["test"]
    assert Path("broken/metrics.csv").read_text() == Path("whole/metrics.csv").read_text()


def test_a_killed_run_goes_on_from_its_last_save():
    flags = f"{EXAMPLE} {callback('own_classes.SlowEpoch')} {callback('own_classes.SendSignal', epoch=3)}"
    fit(flags, "whole", epochs=6)
    environment = os.environ | {"SEND": "SIGKILL", "PYTHONPATH": str(TESTS)}
    assert process(f"fit {flags} --trainer.max_epochs 6 --run_dir killed", env=environment).returncode == -9
    cli("fit --ckpt_path killed/last.ckpt --trust own_classes --report false")
    assert same_weights("whole/best.ckpt", "killed/best.ckpt")


@pytest.mark.parametrize("extra", ["", "--average 0.9"])
def test_sharing_validations_pass_with_the_next_step_changes_nothing(extra, monkeypatch):
    flags, passes, forward = f"--config link/cora_gcn --data.source Example {extra}", [], Stack.forward
    monkeypatch.setattr(Stack, "forward", lambda *args: passes.append(1) or forward(*args))
    fit(flags, "shared", epochs=5)
    assert len(passes) == 2 + (10 if extra else 6)
    monkeypatch.setattr(Task, "_works_ahead", lambda *args: False)
    fit(flags, "apart", epochs=5)
    assert same_weights("shared/last.ckpt", "apart/last.ckpt")


@pytest.mark.parametrize("name, theirs", [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_the_optimizer_equals_torchs_on_transposed_weights(name, theirs, device):
    ours, plain = (torch.arange(12.0, device=device).view(3, 4) for _ in range(2))
    ours, plain = ours.t().contiguous().t().requires_grad_(), plain.requires_grad_()
    options = {"lr": 0.1, "weight_decay": 0.1}
    for weight, optimizer in (
        (ours, make_optimizer(name, [ours], fused=True, **options)),
        (plain, theirs([plain], **options)),
    ):
        for _ in range(3):
            weight.sin().sum().backward()
            optimizer.step()
    torch.testing.assert_close(ours, plain)


def test_a_null_flag_unsets_a_text_option():
    write_tables()
    assert "Split: random" in cli(f"inspect {LINKS} --data.source.time day --data.source.time null")


def test_early_stopping_schedulers_and_resuming_a_finished_run():
    results = fit(f"{EXAMPLE} --patience 3", epochs=500)
    assert results["epochs"] == results["best_epoch"] + 4
    cli(f"fit {EXAMPLE} --patience 3 --ckpt_path run/last.ckpt")
    assert json.loads(Path("run/results.json").read_text())["epochs"] == results["epochs"]
    fit(f"{EXAMPLE} --model.lr_scheduler StepLR --model.lr_scheduler.step_size 2", "stepped", epochs=5)
    assert torch.load("stepped/last.ckpt")["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(1e-4)
    assert fit(f"{EXAMPLE} --model.lr_scheduler ReduceLROnPlateau", "plateau")["epochs"] == 3
    stopping = callback("EarlyStopping", monitor="val/accuracy", mode="max", stopping_threshold=0.5)
    assert fit(f"{EXAMPLE} {stopping}", "own", epochs=500)["epochs"] < 20


def test_among_perfect_epochs_the_least_loss_is_best():
    best = fit(f"{EXAMPLE} --data.source.homophily 1", epochs=40)["best_epoch"]
    perfect = pd.read_csv("run/metrics.csv").query("`val/accuracy` == 1")
    assert best == perfect["val/loss"].idxmin() > perfect.index[0]


def test_a_normal_run_is_quiet_and_imports_only_what_it_uses():
    run = process(f"fit {EXAMPLE} --report false", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    lines = run.stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert run.returncode == 0 and all(line.startswith("import time:") for line in lines)
    unused = {"wandb", "optuna", "matplotlib", "sklearn", "pyarrow.csv", "transformers.utils"}
    assert "torch" in imported and not imported & unused
    assert len(run.stdout.splitlines()) < 22
    version = process("--version", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert version.stdout == f"lit-gnn {lit_gnn.__version__}\n" and "torch" not in version.stderr


@pytest.mark.parametrize(
    "layer",
    [
        "GATv2Conv --model.encoder.heads 4",
        "TransformerConv --model.encoder.heads 2",
        "ChebConv",
        "graphconv",
        "SG",
        "APPNP",
        "GIN --model.encoder.norm batch",
        "SAGEConv --model.encoder.residual true",
        "GAT --model.encoder.heads 8 --model.head conv",
    ],
)
def test_layers_by_name_learn(layer):
    assert fit(f"{EXAMPLE} --model.encoder.layer {layer}", epochs=40)["test"]["accuracy"] > 0.6


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize(
    "flags", [*TASKS.values(), f"{EXAMPLE} --model.encoder.layer GAT", f"{TASKS['graph']} --model.head diffpool"]
)
@pytest.mark.filterwarnings("ignore:You passed `Trainer")
def test_mixed_precision_stays_near_full(flags, precision, device):
    write_tables()
    flags += f" --trainer.accelerator {device.type}"
    fit(flags, "full", epochs=1)
    fit(f"{flags} --trainer.precision {precision}", "mixed", epochs=1)
    full, mixed = (pd.read_csv(f"{name}/metrics.csv")["train/loss"][0] for name in ("full", "mixed"))
    assert mixed == pytest.approx(full, rel=0.05) and mixed != full


def test_a_pyg_sequential_by_class_path():
    modules = [
        [
            {"class_path": "torch_geometric.nn.GCNConv", "init_args": {"in_channels": -1, "out_channels": 16}},
            "x, edge_index -> x",
        ],
        {"class_path": "torch.nn.ReLU"},
    ]
    encoder = {
        "class_path": "torch_geometric.nn.Sequential",
        "init_args": {"input_args": "x, edge_index", "modules": modules},
    }
    Path("own.yaml").write_text(yaml.safe_dump({"model": {"init_args": {"encoder": encoder}}}))
    accuracy = fit(f"{EXAMPLE} --config own.yaml", epochs=40)["test"]["accuracy"]
    assert accuracy > 0.7 and f"{accuracy:.4f}" in cli("test --ckpt_path run/best.ckpt")


@pytest.mark.parametrize(
    "flag",
    [
        "--model.encoder own_classes.OwnEncoder",
        "--model.head own_classes.OwnHead",
        "--data.source own_classes.OwnSource",
    ],
)
def test_a_users_class_trains_and_its_checkpoint_needs_their_say(flag):
    fit(f"--config node/example {flag}")
    assert "--trust own_classes" in fails("test --ckpt_path run/best.ckpt")
    assert len(predict(flags="--trust own_classes")) in (60, 1000)


def test_bad_checkpoints():
    fit(EXAMPLE)
    Path("cut.ckpt").write_bytes(Path("run/best.ckpt").read_bytes()[:3000])
    torch.save({"state_dict": {}}, "foreign.ckpt")
    torch.save({"lit_gnn": Path("x")}, "pickled.ckpt")
    torch.save({"lit_gnn": {"format": FORMAT + 1}}, "newer.ckpt")
    causes = {
        "cut": "cut off",
        "foreign": "not written by",
        "pickled": "plain data",
        "newer": "Upgrade",
        "absent": "no checkpoint",
    }
    for name, cause in causes.items():
        assert cause in fails(f"test --ckpt_path {name}.ckpt")
    assert "last.ckpt" in fails("fit --ckpt_path run/best.ckpt")
    assert "keeps its split" in fails("test --ckpt_path run/best.ckpt --data.split.seed 3")
    assert "keeps its objective" in fails("test --ckpt_path run --model.objective regression")
    for flag in ("--model.lr 0.5", "--model.monitor loss", "--seed_everything 4"):
        assert "that it began with" in fails(f"fit --ckpt_path run {flag}")
    assert "do not fit" in fails("test --ckpt_path run/best.ckpt --model.encoder.hidden_channels [5]")
    assert "already holds a run" in fails(f"fit {EXAMPLE} --run_dir run")
    assert "has changed" in fails("fit --ckpt_path run/last.ckpt --data.source.nodes 300")


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--config node/cora_gcn --data.source.name Corra", "Did you mean 'Cora'"),
        ("--config node/exmple", "Did you mean 'node/example'"),
        ("", "--config node/example"),
        (f"{EXAMPLE} --model.encoder.layer GATT", "Did you mean 'GAT'"),
        (f"{EXAMPLE} --model.encoder.layr GAT", "Did you mean 'model.encoder.layer'"),
        (f"{EXAMPLE} --epochs 5", "Did you mean 'trainer.max_epochs'"),
        ("--config node/tables --data.source.ignore a,b", "--data.source.ignore: Expected a list, such as"),
        (f"{EXAMPLE} --model.head mpl", "Linear, MLP"),
        (f"{EXAMPLE} --model.lr fast", "model.lr"),
        (f"{EXAMPLE} --model.encoder.heads 2", "no attention heads"),
        (f"{EXAMPLE} --model.encoder.dropout 1", "below 1"),
        (f"{EXAMPLE} --model.monitor acuracy", "Did you mean 'accuracy'"),
        (f"{EXAMPLE} --data.split.val 0.9", "nothing to train on"),
        (f"{EXAMPLE} --data.split.val 0", "empty"),
        (f"{EXAMPLE} --model.lr 1e30", "Lower --model.lr"),
        (f"{EXAMPLE} --trainer.max_epochs 0", "No epoch"),
        (f"{EXAMPLE} --trainer.accelerator tpu", "torch_xla"),
        (
            "--config link/cora_gcn --data.source Example --data.source.nodes 12 "
            "--data.source.degree 400 --data.source.homophily 0",
            "too dense",
        ),
        ("--config link/cora_gcn --data.source Example --data.source.nodes 8 --data.source.degree 2", "part empty"),
        ("--config node/cora_gcn", "Could not download"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(flags, cause):
    assert cause in fails(f"fit {flags} --run_dir run")
    assert not Path("run").exists()
