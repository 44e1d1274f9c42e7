"""No run loses work or ends with the wrong weights: signals, SLURM, damage, full disks and foreign folders."""

import json
import logging
import os
import random
import shlex
import shutil
import signal
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from kit import NODES, cli, fails, fit, predict, same_weights, write_tables
from test_cli import EXAMPLE, callback
from test_studies import QUICK, records, summary

import lit_gnn
from lit_gnn.data.tables.writing import TableWriter
from lit_gnn.saving import cache
from lit_gnn.workflows.program import Program
from lit_gnn.workflows.run import Run

SIGNAL_IN_EPOCH_2 = callback("own_classes.SendSignal", epoch=2)


def stopped(command, capsys):
    """Runs a command that a signal must end, and returns what it said."""
    with pytest.raises(SystemExit, match="130"):
        cli(command)
    return capsys.readouterr().err.strip()


def contents(folder, *names):
    return [Path(folder, name).read_bytes() for name in names]


def zero_a_stretch(path, tensor):
    raw, values = Path(path).read_bytes(), tensor.numpy().tobytes("A")[64:128]
    assert values in raw
    Path(path).write_bytes(raw.replace(values, bytes(len(values))))


@pytest.fixture
def slurm(monkeypatch, tmp_path):
    """One task of a batch job, and an scontrol that notes its arguments."""
    for name, value in {"NTASKS": "1", "JOB_NAME": "job", "JOB_ID": "77", "PROCID": "0", "LOCALID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    (tmp_path / "scontrol").write_text('#!/bin/sh\necho "$@" >> asked.txt\n')
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


@pytest.mark.parametrize("place", ["", "--run_dir runs/named"])
def test_a_requeued_job_goes_on_from_its_own_folder(place, slurm, monkeypatch, capsys):
    command = f"fit {QUICK} --report false {SIGNAL_IN_EPOCH_2} --seed_everything true {place}"
    with monkeypatch.context() as patch:
        patch.setenv("SEND", "SIGUSR1")
        assert "after 3 epochs" in stopped(command, capsys)
    assert Path("asked.txt").read_text() == "requeue 77\n" and not list(Path().rglob("hpc*"))
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    monkeypatch.setenv("SEND", "SIGUSR1")  # a run that began again would meet epoch 2, and stop
    cli(command)
    (folder,) = Path("runs").iterdir()
    monkeypatch.delenv("SEND")
    fit(f"--config {folder}/config.yaml", "whole", epochs=None)
    assert same_weights(folder / "last.ckpt", "whole/last.ckpt")
    monkeypatch.setenv("SLURM_JOB_ID", "78")
    assert "already holds a run" in fails(f"{command} --run_dir {folder}")


def test_lightnings_own_requeue_file_is_never_loaded(slurm):
    results = fit(EXAMPLE)
    fit(f"{EXAMPLE} --seed_everything 1", "other", epochs=1)
    Path("again").mkdir()
    for folder in (".", "again"):
        shutil.copy("other/last.ckpt", f"{folder}/hpc_ckpt_1.ckpt")
    assert lit_gnn.load("run").test() == results["test"] == fit(EXAMPLE, "again")["test"]


def test_best_and_results_change_together_and_the_printed_command_goes_on(monkeypatch, capsys):
    folder = "my run's"
    cli(f"fit {EXAMPLE} {SIGNAL_IN_EPOCH_2} --trainer.max_epochs 2 --report false --run_dir {shlex.quote(folder)}")
    before = contents(folder, "best.ckpt", "results.json")
    monkeypatch.setenv("SEND", "SIGTERM")
    said = stopped(f"fit --ckpt_path {shlex.quote(folder)} --trust own_classes --trainer.max_epochs 9", capsys)
    assert contents(folder, "best.ckpt", "results.json") == before
    cli(said.partition("To go on: lit-gnn")[2])
    model = lit_gnn.load(folder)
    assert model.results["epochs"] == 9 and model.test() == model.results["test"]
    stopped(f"fit {EXAMPLE} {SIGNAL_IN_EPOCH_2} --run_dir unfinished", capsys)
    assert "has not finished" in fails("predict --ckpt_path unfinished")
    cli("test --ckpt_path unfinished/last.ckpt")
    assert "no temperature, threshold or blend" in capsys.readouterr().err
    cli("fit --ckpt_path unfinished --trust own_classes --trainer.max_epochs 3 --report false")
    assert lit_gnn.load("unfinished").results["epochs"] == 3


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_stops_tune_and_predict(name, monkeypatch, capsys):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    fit(EXAMPLE)
    monkeypatch.setenv("SEND", name)
    assert "--run_dir study" in stopped(f"tune {QUICK} {SIGNAL_IN_EPOCH_2} --trials 2 --run_dir study", capsys)
    monkeypatch.setattr(TableWriter, "write", lambda *args: signal.raise_signal(getattr(signal, name)))
    stopped("predict --ckpt_path run --output out/late.csv", capsys)
    assert not os.listdir("out")
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


def test_evaluate_takes_no_foreign_run_and_deletes_nothing(monkeypatch, capsys):
    command = f"evaluate {QUICK} {SIGNAL_IN_EPOCH_2} --run_dir study --seeds"
    fit(f"{EXAMPLE} --model.lr 0.5", "study/seed0")
    assert "already holds a run" in fails(f"{command} 2")
    shutil.move("study/seed0", "study/seed2")
    Path("study/seed1").mkdir()
    Path("study/seed1/notes.txt").write_text("mine")
    with monkeypatch.context() as patch:
        patch.setenv("SEND", "SIGTERM")
        for _ in range(2):  # each turn goes on past the epoch that stopped the one before
            stopped(f"{command} 2", capsys)
        cli(f"{command} 2")
    assert summary()["test"]["auroc"]["values"][0] == fit(QUICK, epochs=None)["test"]["auroc"]
    assert Path("study/seed1/notes.txt").read_text() == "mine"
    assert "not this study's: --seed_everything is 0 there" in fails(f"{command} 3")


def test_predict_never_replaces_what_the_run_was_trained_on():
    write_tables()
    fit(NODES)
    shutil.copy("n.csv", "new.csv")
    for output in ("n.csv", "new.csv"):
        assert "one of the inputs" in fails(f"predict --ckpt_path run --data.source.nodes new.csv --output {output}")


def test_damage_inside_a_checkpoint_or_a_cache_entry_is_found():
    fit(EXAMPLE)
    zero_a_stretch("run/best.ckpt", max(torch.load("run/best.ckpt")["state_dict"].values(), key=torch.numel))
    assert "damaged" in fails("predict --ckpt_path run")
    assert "No further epoch ran" in cli("fit --ckpt_path run/last.ckpt") and len(predict()) == 200
    values = torch.arange(1000.0)
    cache.fetch("abc", lambda: values, [])
    zero_a_stretch(cache.folder() / "abc.pt", values)
    assert cache.fetch("abc", lambda: values, []).equal(values)


def test_a_run_that_stopped_early_says_so_and_goes_on_with_more_patience():
    epochs = fit(f"{EXAMPLE} --patience 1", epochs=100)["epochs"]
    assert "stopped early" in cli("fit --ckpt_path run --trainer.max_epochs 200")
    assert len(pd.read_csv("run/metrics.csv")) == epochs
    cli("fit --ckpt_path run --patience 4")
    assert fit(f"{EXAMPLE} --patience 4", "whole", epochs=200)["epochs"] > epochs
    assert same_weights("run/last.ckpt", "whole/last.ckpt")


def test_a_run_killed_before_its_first_save_starts_again():
    fit(EXAMPLE, "whole")
    Path("run").mkdir()
    shutil.copy("whole/config.yaml", "run")
    assert "already holds a run" in fails(f"fit {EXAMPLE} --run_dir run")  # a user's own config.yaml
    for left_by_a_kill in (".lock", ".123.last.ckpt"):
        Path("run", left_by_a_kill).touch()
    cli(fails("fit --ckpt_path run").partition("start it again: lit-gnn")[2])
    assert same_weights("run/best.ckpt", "whole/best.ckpt") and not list(Path("run").glob(".*"))


def test_a_full_disk_gives_one_line_and_keeps_the_earlier_files():
    resource = pytest.importorskip("resource")
    fit(EXAMPLE)
    before = {name: contents("run", name) for name in os.listdir("run") if name != "config.yaml"}
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (Path("run/last.ckpt").stat().st_size // 2, limits[1]))
    try:
        said = fails("fit --ckpt_path run --trainer.max_epochs 5")
        uncached = cache.fetch("abc", lambda: torch.ones(10**6), [])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write run/last.ckpt" in said and "To go on" in said and uncached.sum() == 10**6
    assert before == {name: contents("run", name) for name in os.listdir("run") if name != "config.yaml"}


def test_seed_true_draws_a_seed_that_the_config_repeats():
    seeds = set()
    for folder in "ab":
        fit(f"{EXAMPLE} --seed_everything true", folder, epochs=1)
        seeds.add(yaml.safe_load(Path(folder, "config.yaml").read_text())["seed_everything"])
    fit("--config b/config.yaml", "c", epochs=1)
    assert len(seeds) == 2 and same_weights("b/best.ckpt", "c/best.ckpt")


def test_python_calls_leave_the_callers_process_as_it_was(monkeypatch):
    def state():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        level, determinism = logging.getLogger("pytorch_lightning").level, torch.are_deterministic_algorithms_enabled()
        return generators, dict(os.environ), list(warnings.filters), handlers, level, determinism

    monkeypatch.delenv("PL_GLOBAL_SEED")
    options = {"trainer.max_epochs": 2, "report": False, "seed_everything": 5}
    lit_gnn.fit("node/example", options=options)  # libraries change the environment as they are imported
    logging.getLogger("pytorch_lightning").setLevel(logging.INFO)
    random.random(), np.random.rand(), torch.rand(1)
    before = state()
    model = lit_gnn.load(lit_gnn.fit("node/example", options=options).folder)
    model.predict(), model.test(), model.embeddings()
    with pytest.raises(lit_gnn.UserError):
        lit_gnn.fit("node/example", options=options | {"model.lr": 1e30})
    assert state() == before


def test_wandb_runs_are_kept(monkeypatch, tmp_path):
    import wandb

    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))

    def ids(folder):
        return [next(r.run.run_id for r in records(f) if r.HasField("run")) for f in Path(folder).rglob("run-*.wandb")]

    fit(f"{EXAMPLE} --config wandb --model.encoder.norm=None --patience=None", epochs=1)
    cli("fit --ckpt_path run --trainer.max_epochs 2")
    assert len(set(ids("run"))) == 1 and ids("run")[0] not in Path("run/config.yaml").read_text()
    assert json.loads(Path("run/results.json").read_text())["epochs"] == 2
    fit(f"{EXAMPLE} --config wandb --trainer.logger.id lr=0.01", "named", epochs=1)
    assert ids("named") == ["lr=0.01"]
    with wandb.init() as callers:
        lit_gnn.fit("node/example", options={"config": "wandb", "trainer.max_epochs": 1, "report": False})
        assert wandb.run is callers and callers.summary["epochs"] == 1


@pytest.mark.parametrize("file, column", [("n.csv", "kind"), ("n.csv", "size"), ("e.csv", "target")])
def test_going_on_refuses_edited_data(file, column):
    write_tables()
    fit(NODES, epochs=1)
    table = pd.read_csv(file)
    table.loc[0, column] = table.loc[1, column]
    table.to_csv(file, index=False)
    assert "has changed" in fails("fit --ckpt_path run --trainer.max_epochs 2")


def test_the_cache_tells_sources_apart_by_their_class_and_its_code(monkeypatch, tmp_path):
    write_tables()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(cache, "LARGE_BYTES", 0)
    code = "from lit_gnn.data import Tables\nclass One(Tables): pass\nclass Two(Tables): pass\n"
    keys = set()
    for name, edit in (("One", ""), ("Two", ""), ("Two", "# edited"), ("Two", "# edited")):
        Path("own_sources.py").write_text(code + edit)
        keys.add(Run(Program("fit", [*NODES.split(), f"--data.source=own_sources.{name}"])).problem.cache_key)
    assert len(keys) == 3
