"""What a CPU can prove of the GPU's steps: see docs/gpu.md. The kernels are in test_kernels.py."""

import json
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import NEEDS_GPU
from kit import EDGES, GRAPHS, LINKS, NODES, cli, fails, fit, prepared, weights, write_tables
from pretend_gpu import CARD, PretendCard, Recorded, overlap_densely
from shop import save, shop
from test_database import QUERY
from test_recommend import NEXT, SHOP, write_database, write_shop
from test_triples import TRIPLES, write_facts

from lit_gnn import gpu
from lit_gnn.capture import CapturedStep, step
from lit_gnn.capture.trial import Trial
from lit_gnn.data import BaseData
from lit_gnn.data.loading import triples
from lit_gnn.data.prepared import STORED_CLASSES
from lit_gnn.data.problems import recommend
from lit_gnn.data.problems.inputs.device_paths import DeviceDescriber
from lit_gnn.data.problems.labels.device_negatives import DeviceNegatives
from lit_gnn.saving import cache
from lit_gnn.sparse import Hosted, Pattern, Sparse, relational
from lit_gnn.sparse.block import Block

PLAIN = "--config node/example"
SAMPLED = "--data.loader sampled --data.batch_size 30 --data.fanout [3,2]"
JOBS = {
    "GCN": f"{PLAIN} --model.encoder.input_dropout 0.2",
    "GAT": f"{PLAIN} --model.encoder.layer GAT --model.encoder.heads 2 --model.encoder.layer_args '{{dropout: 0.3}}'",
    "consistency": f"{PLAIN} --model.consistency 1 --model.warmup 5 --model.encoder.norm batch",
    "label inputs": f"{NODES} --data.source.directed true --data.both_ways true",
    "bf16": f"{PLAIN} --trainer.precision bf16-mixed",
    "sampled": f"{NODES} {SAMPLED} --data.label_inputs false --model.head linear --model.encoder.layer SAGE",
    "links": f"{LINKS} --model.head dot",
    "sampled links": f"{LINKS} --model.head product --data.negatives shared {SAMPLED} --data.batch_size 300",
    "structural links": LINKS,
    "edges": EDGES,
    "DiffPool": f"{GRAPHS} --model.head diffpool --data.batch_size 16",
    "pooled graphs": f"{GRAPHS} --data.batch_size 16",
}
TIMED = "--data.source.time day --data.source.ignore []"
STACK = "--model.encoder Stack --model.encoder.layer Separate --model.encoder.hidden_channels [8]"
# These keep changing their shapes, or repeat a kind of step above. Each comes with what writes its data.
MORE_JOBS = {
    "propagation": ("--config node/pubmed_best --data.source Example --data.normalize null", list),
    "directed links by time": (f"{LINKS} {TIMED} --data.source.directed true", list),
    "edges as of a time": (f"{EDGES} {TIMED}", list),
    "database": (QUERY, lambda: save(shop(40, 200))),
    "recommending": (f"{SHOP} --model.monitor loss", write_shop),
    "recommending from a database": (f"{NEXT} --model.monitor loss", write_database),
    "triples": (TRIPLES, write_facts),
    "triples with messages": (f"--config link/triples --data.source.edges f.csv {STACK}", write_facts),
    "molecules": ("--config graph/molecules --data.source.path m.csv --data.target size", lambda: write_molecules()),
    "isomorphism": ("--config graph/isomorphism --data.source.pairs 40", list),
}


def write_molecules():
    smiles = [f"{'C' * length}{end}" for length in range(1, 11) for end in ("O", "N", "F", "=O")]
    pd.DataFrame({"smiles": smiles, "size": np.linspace(0, 1, 40)}).to_csv("m.csv", index=False)


@pytest.fixture(autouse=True)
def tables():
    write_tables()


def rehearse(monkeypatch):
    """The fast path on the CPU, with torch's own kernels, and recorded calls for CUDA graphs."""
    monkeypatch.setenv(gpu.SWITCH, "1")
    monkeypatch.setattr(gpu, "DEVICE_TYPE", "cpu")
    monkeypatch.setattr(gpu, "has_triton", lambda: False)
    monkeypatch.setattr(step, "CudaGraphs", Recorded)
    monkeypatch.setattr(Recorded, "replays", 0)
    overlap_densely(monkeypatch)


def assert_same_training(first, second, tolerance):
    torch.testing.assert_close(*(weights(f"{run}/last.ckpt") for run in (first, second)), atol=tolerance, rtol=1e-4)
    curves = (pd.read_csv(f"{run}/metrics.csv").filter(like="loss") for run in (first, second))
    pd.testing.assert_frame_equal(*curves, atol=tolerance, rtol=1e-4)


def train_an_epoch(run, batches):
    return [run.model.step_losses(batch) for batch in batches]


@pytest.mark.parametrize("job", [job for job in (*JOBS, *MORE_JOBS) if job != "bf16"])
def test_an_epoch_waits_for_the_card_once_and_no_step_mixes_devices(job, monkeypatch):
    flags, write = MORE_JOBS.get(job) or (JOBS[job], list)
    write()
    monkeypatch.setattr(recommend, "STEPS", 2)
    monkeypatch.setattr(triples, "DRAWN", 8)
    monkeypatch.setattr(relational, "FEW_CHANNELS", 4)
    run = prepared(f"{flags} --trainer.accelerator cpu")
    for switch, epochs in (("0", 1), ("1", 2)):
        monkeypatch.setenv(gpu.SWITCH, switch)
        run.data.serve(run.model.needs, torch.device("cpu"))
        with PretendCard(monkeypatch) as card:
            waits = card.fit(run, epochs)
            run.score("test")
    assert waits == ["an event in gpu.py"]


def test_the_checks_see_every_kind_of_wait(monkeypatch):
    host = torch.arange(4)
    waiting = [
        *(lambda x: x[0].item(), lambda x: bool(x[0]), lambda x: x.nonzero(), lambda x: x.unique()),
        *(lambda x: x[x > 1], lambda x: x.bincount(), lambda x: x.repeat_interleave(x), lambda x: x.equal(x)),
    ]
    for function in waiting:
        with Trial() as trial:
            function(host)
        assert trial.waits
    across = [lambda x: x.cpu(), lambda x: x[host], lambda x: host.to(CARD), lambda x: x.tolist()]
    with PretendCard(monkeypatch) as card:
        x = host.to(CARD)
        for function in waiting + across:
            card.waits.clear()
            function(x)
            assert card.waits
        for mistake in (lambda: x + host, lambda: host[x], lambda: x.numpy()):
            with pytest.raises(AssertionError):
                mistake()


@pytest.mark.parametrize("job", JOBS)
def test_replayed_steps_train_as_eager_ones_do(job, monkeypatch):
    rehearse(monkeypatch)
    command = f"fit {JOBS[job]} --trainer.max_epochs 7 --trainer.gradient_clip_val 0.5 --average 0.9 --report false"
    assert "eagerly" not in cli(f"{command} --run_dir replayed")
    steps = torch.load("replayed/last.ckpt")["global_step"]
    assert Recorded.replays >= steps / 2
    monkeypatch.setattr(CapturedStep, "__call__", lambda self, *values: self.step(*values))
    cli(f"{command} --run_dir eager")
    assert_same_training("replayed", "eager", 1e-6)


@pytest.mark.parametrize(
    "flags",
    [
        f"{JOBS['label inputs']} --model.head.gcn_dropout 0 --model.head.dropout 0",
        f"{NODES} --model.head linear --data.loader sampled --data.fanout [25,25] --data.batch_size 30",
        f"{NODES} --model.head conv --model.encoder.jump false --model.encoder.layer GCN --data.loader sampled"
        " --data.fanout [25,25] --model.encoder.hidden_channels [8] --data.source.weight day",
        f"{JOBS['DiffPool']} --model.encoder.layer GAT --model.head.dropout 0",
        f"{EDGES} --model.head.dropout 0",
        f"{PLAIN} --model.encoder.norm batch {SAMPLED}",
    ],
    ids=["label inputs", "trees of every neighbour", "weighted trees", "padded graphs", "hidden edges", "batch norm"],
)
def test_fixed_shapes_give_the_cpu_paths_result(flags, monkeypatch):
    edges = pd.read_csv("e.csv")
    pd.concat([edges, edges[:9].assign(target=edges.source)]).to_csv("e.csv", index=False)  # self-loops
    flags += " --model.encoder.dropout 0 --model.optimizer sgd"
    fit(flags, "usual", epochs=2)
    rehearse(monkeypatch)
    fit(flags, "fixed", epochs=2)
    assert_same_training("usual", "fixed", 1e-5)


@pytest.mark.parametrize(("name", "reason"), [("Waits", "waits for the device in nonzero"), ("Ages", "keep changing")])
def test_a_module_that_cannot_be_captured_runs_eagerly_and_says_so(name, reason, monkeypatch):
    flags = f"{PLAIN} --model.encoder test_fast_gpu.{name}"
    fit(flags, "usual", epochs=9)
    rehearse(monkeypatch)
    assert cli(f"fit {flags} --trainer.max_epochs 9 --report false --run_dir fast").count(reason) == 1
    assert_same_training("usual", "fast", 1e-6)


class Waits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.LazyLinear(8)

    def forward(self, x, edge_index):
        return self.linear(x) * len(edge_index.nonzero()) / edge_index.numel()


class Ages(Waits):
    steps = 0

    def forward(self, x, edge_index):
        self.steps += 1
        return self.linear(x) / self.steps


@pytest.mark.parametrize("shared", [False, True])
def test_the_devices_negatives_are_never_edges_and_cover_the_other_pairs_evenly(shared):
    problem = prepared(LINKS).problem
    sampler, edges = problem._training_sampler, problem.examples("train").query
    pairs, is_negative = DeviceNegatives(sampler, torch.device("cpu")).draw(
        edges, 400, shared, np.random.default_rng(0)
    )
    assert is_negative.float().mean() > 0.999
    assert not shared or (pairs[0].view(-1, 400) == edges.unsqueeze(2)).any(0).all()
    codes, times = problem.prepared.layout.codes(pairs[:, is_negative]).unique(return_counts=True)
    assert not torch.isin(codes, problem.prepared.layout.codes(edges)).any() and len(codes) > 0.999 * sampler.free
    assert shared or 0.9 < times.float().var() / times.float().mean() < 1.1  # as Poisson counts


@pytest.mark.parametrize("width", [3, 1024])
@pytest.mark.parametrize("flags", ["", "directed true", "directed true --data.both_ways false", "bipartite true"])
def test_the_devices_pair_features_are_the_hosts(flags, width, monkeypatch):
    edges = pd.read_csv("e.csv")
    more = [edges[:9].assign(target=edges.source), edges[9:99].assign(day=0)]  # self-loops and repeats
    more.append(edges[99:199].rename(columns={"source": "target", "target": "source"}))
    pd.concat([edges, *more]).to_csv("e.csv", index=False)
    flags = f"--config link/tables --data.source.edges e.csv {TIMED} {flags and f'--data.source.{flags}'}"
    problem = prepared(f"{flags} --data.recommend false --trainer.accelerator cpu").problem
    layout, view = problem.prepared.layout, problem.view("train")
    problem.prepared.learnt["walk_width"], view.describer = width, None
    problem._profiles = torch.nn.functional.normalize(torch.randn(layout.num_nodes, 5))
    pairs = torch.cat([layout.edges.index, problem.examples("val").query], 1)
    wanted = problem.describer(view)(pairs)
    rehearse(monkeypatch)
    found = DeviceDescriber(layout, problem._profiles, width, torch.device("cpu"))(view.block, pairs)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_many_relations_tiles_of_a_known_bound_give_the_same_sums(monkeypatch):
    torch.manual_seed(0)
    (row, col), channel = torch.randint(30, (2, 300)), torch.randint(25, (300,)) ** 2 // 30
    x, weights = torch.randn(30, 4), torch.randn(21, 4, 3)
    wanted = torch.zeros(30, 3).index_add(0, row, torch.einsum("ei,eio->eo", x[col], weights[channel]))
    rehearse(monkeypatch)
    pattern, order = Pattern.of(row, col, 30, 30)
    with Trial() as trial:
        found = relational.Relational(Sparse(pattern), channel[order], 21)(x, weights)
    assert trial.waits == []
    torch.testing.assert_close(found, wanted)


def test_features_too_large_for_the_card_stay_on_the_host(monkeypatch):
    monkeypatch.setenv(gpu.SWITCH, "1")
    run, found = prepared(f"{NODES} {SAMPLED} --trainer.accelerator cpu"), []
    run.model.eval()
    for free_bytes in (2**34, 1000):
        run.data.serve(run.model.needs, torch.device("cpu"))
        with PretendCard(monkeypatch, free_bytes) as card:
            card.take(run.model)
            run.data.serve(run.model.needs, CARD)
            batches = run.data.batcher.training(lambda: 0)
            train_an_epoch(run, batches)
            card.waits.clear()
            losses = train_an_epoch(run, batches)
            assert set(card.waits) <= {"an event in gpu.py"}  # for the rows' numbers, which left a step earlier
            found.append([losses, [run.model.outputs(batch) for batch in run.data.batcher.scoring("test")]])
            x = run.problem.view("train").x
    assert isinstance(x, Hosted) and x.parts[0].data_ptr() == run.problem.prepared.x.data_ptr()
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("flags", ["--config node/sampled", "--config link/tables"])
def test_a_large_graph_is_prepared_on_the_card_and_cached_behind_the_run(flags, monkeypatch):
    edges = pd.read_csv("e.csv")
    pd.concat([edges, edges[:9].assign(target=edges.source), edges[:9]]).to_csv("e.csv", index=False)
    flags += " --data.source.nodes n.csv --data.source.edges e.csv" + " --data.target kind" * ("node" in flags)
    usual = prepared(f"{flags} --trainer.accelerator cpu").problem
    monkeypatch.setenv(gpu.SWITCH, "1")
    monkeypatch.setattr(gpu, "MIN_SORTED", 0)
    monkeypatch.setattr(cache, "LARGE_BYTES", 0)
    meeting, save = threading.Barrier(2, timeout=60), cache.save_tensors
    monkeypatch.setattr(cache, "save_tensors", lambda *given: (meeting.wait(), save(*given)))
    with PretendCard(monkeypatch) as card:
        problem = replace(usual)
        problem.move_to(CARD)
        there = problem.prepared
    assert "a copy between devices in edges.py" in card.waits and not list(cache.folder().glob("*.pt"))
    there.notes.append("later")
    meeting.wait()
    cached = cache.fetch(problem.cache_key, pytest.fail, STORED_CLASSES)

    def edges_of(data):
        return data.layout.edges.index, data.senders.rowptr, data.senders.col, data.edge_of_entry

    torch.testing.assert_close([edges_of(there), edges_of(cached)], [edges_of(usual.prepared)] * 2)
    assert cached.notes == usual.prepared.notes


def test_a_captured_step_keeps_the_degrees_that_a_sampler_has_set(monkeypatch):
    rehearse(monkeypatch)
    model, edges = torch.nn.Linear(1, 1), Sparse(Pattern(torch.arange(3), torch.tensor([1, 0]), 2))
    captured = CapturedStep(lambda block: {"sums": block.gcn.row_sums()}, model, pytest.fail)
    for scale in range(1, 7):
        block = Block(edges)
        block.gcn_scale = torch.full((2,), float(scale))
        assert captured(block)["sums"].tolist() == [2 * scale**2] * 2
    assert Recorded.replays >= 2


def test_a_number_from_the_host_that_changes_is_no_steady_call():
    def calls(number):
        with Trial() as trial:
            torch.ones(2, device="meta") * torch.tensor(number)
        return trial.calls

    assert calls(1.0) == calls(1.0) != calls(2.0)


def test_a_replay_never_misses_a_change_of_mode_or_of_a_buffer(monkeypatch):
    rehearse(monkeypatch)
    model, x = torch.nn.Sequential(torch.nn.Linear(1, 1), torch.nn.Dropout(1.0)), torch.ones(1)
    captured = CapturedStep(lambda x: {"out": model(x).sum()}, model, pytest.fail)
    assert [captured(x)["out"] for _ in range(5)] == [0] * 5 and Recorded.replays
    model.eval()
    assert captured(x)["out"] == model(x)

    def count():
        model.count = model.count + 1
        return {"count": model.count}

    model.register_buffer("count", torch.zeros(()))
    captured = CapturedStep(count, model, list)
    assert [int(captured()["count"]) for _ in range(40)] == list(range(1, 41))


def test_a_run_that_diverges_leaves_tf32_off(monkeypatch):
    rehearse(monkeypatch)
    assert "became" in fails(f"fit {PLAIN} --model.lr 1e30 --model.optimizer sgd")
    assert not torch.backends.cuda.matmul.allow_tf32


def test_auto_leaves_only_a_small_job_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(BaseData, "serve", lambda *args: None)

    def device(flags):
        return prepared(flags).trainer.strategy.root_device.type

    assert device(NODES) == device(GRAPHS) == "cpu"
    assert device(f"{NODES} --trainer.accelerator gpu") == "cuda"
    assert device(f"{PLAIN} --model.encoder.hidden_channels [60000,8]") == "cuda"


class Synchronizes(Waits):
    """No trial can see this wait, so the capture itself fails."""

    def forward(self, x, edge_index):
        torch.cuda.synchronize()
        return torch.nn.functional.dropout(self.linear(x), 0.5, self.training)


@NEEDS_GPU
def test_on_a_card_a_run_goes_on_after_a_failed_capture(monkeypatch):
    monkeypatch.setenv(gpu.SWITCH, "1")
    flags = f"{PLAIN} --model.encoder test_fast_gpu.Synchronizes --trainer.accelerator gpu --trainer.max_epochs 9"
    assert "CUDA refused it" in cli(f"fit {flags} --report false --run_dir run")


@NEEDS_GPU
@pytest.mark.parametrize("job", JOBS)
def test_on_a_card_steps_are_captured_and_a_seed_repeats(job, monkeypatch):
    monkeypatch.setenv(gpu.SWITCH, "1")
    command = f"fit {JOBS[job]} --trainer.accelerator gpu --trainer.max_epochs 7 --report false"
    assert "eagerly" not in cli(f"{command} --run_dir first") + cli(f"{command} --run_dir second")
    assert_same_training("first", "second", 1e-6)
    monkeypatch.setattr(CapturedStep, "__call__", lambda self, *values: self.step(*values))
    cli(f"{command} --run_dir eager")
    first, eager = (json.loads(Path(run, "results.json").read_text())["val"] for run in ("first", "eager"))
    assert first == pytest.approx(eager, abs=0.05)
