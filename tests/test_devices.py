"""Several processes against one, and the cache that they share."""

import json
import os
import shlex
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from kit import NODES, TASKS, TESTS, cli, fails, fit, predict, prepared, process, same_weights, write_tables
from test_cli import callback

from lit_gnn.data import Tables
from lit_gnn.data.loading import memory
from lit_gnn.saving import cache

ENVIRONMENT = {"PYTHONPATH": str(TESTS)}
TWO = "--trainer.devices 2 --trainer.accelerator cpu"
EXACT = (
    f"--model.encoder.dropout 0 --model.head.dropout 0 --model.optimizer sgd {callback('own_classes.SaveGradients')}"
)
# Odd batches make uneven shards, and the graphs' last batch of one leaves a rank with nothing.
FLAGS = {
    "node": f"{TASKS['node']} --model.head.gcn_dropout 0 --data.batch_size 5",
    "link": f"{TASKS['link']} --data.train_negatives 2",
    "edge": f"{TASKS['edge']} --data.loader sampled --data.fanout [-1,-1] --data.batch_size 51",
    "graph": f"{TASKS['graph']} --model.head diffpool --data.batch_size 47",
}
IN_ONE_GROUP = (
    "import shlex, sys\nfrom lit_gnn.cli import main\nfor command in sys.argv[1:]:\n    main(shlex.split(command))\n"
)


def assert_same_run(first, second):
    torch.testing.assert_close(
        torch.load(f"gradients_{first}.pt"), torch.load(f"gradients_{second}.pt"), atol=1e-5, rtol=1e-5
    )
    one, two = (json.loads(Path(name, "results.json").read_text()) for name in (first, second))
    assert two["test"] == pytest.approx(one["test"], abs=1e-5) and two["val"] == pytest.approx(one["val"], abs=1e-5)
    pd.testing.assert_frame_equal(pd.read_csv(f"{first}/metrics.csv"), pd.read_csv(f"{second}/metrics.csv"), atol=1e-5)


def test_every_task_on_two_processes_equals_one():
    write_tables()
    Path("single.csv").write_text("id\nn3\n")
    Path("commands.py").write_text(IN_ONE_GROUP)
    commands, asked = [], {"link": "--top_k 4 --sources single.csv"}
    for task, flags in FLAGS.items():
        fit(f"{flags} {EXACT}", f"one_{task}", epochs=2)
        commands.append(f"fit {flags} {EXACT} {TWO} --trainer.max_epochs 2 --run_dir two_{task}")
        commands.append(f"test --ckpt_path two_{task}/best.ckpt {TWO}")
        commands.append(f"predict --ckpt_path two_{task}/best.ckpt {TWO} --output {task}.parquet {asked.get(task, '')}")
    run = subprocess.run(
        [sys.executable, "commands.py", *commands],
        capture_output=True,
        text=True,
        env=os.environ | ENVIRONMENT,
        timeout=400,
    )
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.count("Run folder") == 4 and "failed" not in run.stdout
    for task in FLAGS:
        assert_same_run(f"one_{task}", f"two_{task}")
        pd.testing.assert_frame_equal(
            pd.read_parquet(f"{task}.parquet"), predict(f"one_{task}", asked.get(task, "")), atol=1e-4
        )


@pytest.mark.parametrize("launcher", ["torchrun", "slurm"])
def test_two_machines_equal_one_process(launcher):
    write_tables()
    fit(f"{FLAGS['node']} {EXACT}", "one", epochs=2)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = f"-m lit_gnn fit {FLAGS['node']} {EXACT} --trainer.num_nodes 2 --trainer.accelerator cpu"
    command += " --trainer.max_epochs 2 --report false --run_dir two"

    def start(rank):
        if launcher == "torchrun":
            launch = (
                f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port} --node-rank {rank}"
            )
            return [sys.executable, *shlex.split(f"{launch} {command}")], {}
        slurm = {"NTASKS": 2, "NTASKS_PER_NODE": 1, "NNODES": 2, "JOB_NAME": "job", "JOB_ID": 1}
        slurm |= {"PROCID": rank, "NODEID": rank, "LOCALID": 0}
        variables = {f"SLURM_{name}": str(value) for name, value in slurm.items()}
        return [sys.executable, *shlex.split(command)], variables | {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(port),
        }

    nodes = [subprocess.Popen(words, env=os.environ | ENVIRONMENT | more) for words, more in map(start, range(2))]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert_same_run("one", "two")


UNEQUAL_MEMORY = """
import os
from lit_gnn.data.loading import memory
memory.free_bytes = lambda device: 100_000 if os.environ.get("LOCAL_RANK") == "1" else 2**40
"""


def test_ranks_with_unequal_memory_share_one_loader_and_one_drawn_seed():
    write_tables()
    Path("commands.py").write_text(UNEQUAL_MEMORY + IN_ONE_GROUP)
    command = f"fit {NODES} {TWO} --seed_everything true --trainer.max_epochs 2 --report false --run_dir run"
    run = subprocess.run([sys.executable, "commands.py", command], capture_output=True, text=True, timeout=200)
    assert (run.returncode, run.stderr) == (0, "") and "Loader: sampled" in run.stdout


def test_a_slurm_job_that_lightning_cannot_place_is_refused(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "2")
    monkeypatch.setenv("SLURM_JOB_NAME", "job")
    assert "--ntasks-per-node" in fails("fit --config node/example")


def test_a_dead_rank_ends_the_run_which_can_go_on():
    dying = f"{callback('own_classes.SlowEpoch')} {callback('own_classes.SendSignal', epoch=2, rank=1)}"
    command = f"fit --config node/example {TWO} {dying} --trainer.max_epochs 5 --report false --run_dir run"
    run = process(command, env=os.environ | ENVIRONMENT | {"SEND": "SIGKILL"})
    assert run.returncode != 0 and "Traceback" not in run.stderr and not Path("run/results.json").exists()
    assert process("fit --ckpt_path run/last.ckpt --trust own_classes", env=os.environ | ENVIRONMENT).returncode == 0
    assert list(pd.read_csv("run/metrics.csv").epoch) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("task", ["node", "link", "edge"])
def test_unlimited_fanout_gives_the_full_batch_result(task):
    write_tables()
    flags = f"{TASKS[task]} {EXACT}" + " --model.head.gcn_dropout 0" * (task == "node")
    fit(f"{flags} --data.loader full", "full", epochs=2)
    fit(f"{flags} --data.loader sampled --data.fanout [-1,-1] --data.batch_size 9999", "sampled", epochs=2)
    assert_same_run("full", "sampled")


def test_the_loader_follows_the_memory(monkeypatch):
    write_tables()
    monkeypatch.setattr(memory, "free_bytes", lambda device: 100_000)
    assert "--data.loader sampled" in fails(f"fit {NODES} --data.loader full")
    assert "Loader: sampled" in cli(f"fit {NODES} --trainer.max_epochs 1 --report false --run_dir run")
    assert yaml.safe_load(Path("run/config.yaml").read_text())["data"]["init_args"]["loader"] == "sampled"


@pytest.mark.parametrize("task", TASKS)
def test_the_cache_serves_the_same_result_and_never_a_stale_one(task, monkeypatch):
    write_tables()
    plain = fit(TASKS[task], "plain")["test"]
    monkeypatch.setattr(cache, "LARGE_BYTES", 0)
    reads, read = [], Tables.read
    monkeypatch.setattr(Tables, "read", lambda source: reads.append(1) or read(source))
    assert fit(TASKS[task], "cold")["test"] == fit(TASKS[task], "warm")["test"] == plain
    cli("test --ckpt_path warm/best.ckpt")
    assert len(reads) == 1
    prepared(f"{TASKS[task]} --data.split.seed 5")
    file = Path("gn.csv" if task == "graph" else "n.csv")
    stamp = file.stat()
    file.write_text(file.read_text().replace(",0.", ",1."))
    os.utime(file, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    fit(TASKS[task], "changed")
    assert not same_weights("changed/last.ckpt", "plain/last.ckpt") and len(reads) == 3


def test_two_preparing_at_once_build_one_entry_and_damage_is_repaired():
    builds = []

    def fetch(_):
        return cache.fetch("abc", lambda: builds.append(1) or torch.arange(10**6), [])

    with ThreadPoolExecutor(4) as pool:
        assert all(found.equal(torch.arange(10**6)) for found in pool.map(fetch, range(4))) and len(builds) == 1
    (cache.folder() / "abc.pt").unlink()
    (cache.folder() / "abc.pt").write_bytes(b"PK broken")
    assert fetch(0)[-1] == 10**6 - 1 and len(builds) == 2
