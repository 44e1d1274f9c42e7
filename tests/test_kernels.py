"""The Triton kernels against the CPU path: on a card if there is one, and else in Triton's interpreter."""

import json
import os
import subprocess
import sys

import pytest
import torch
from kit import TESTS
from scipy.sparse import csr_array

from lit_gnn import gpu
from lit_gnn.capture.trial import Trial
from lit_gnn.nn import Stack
from lit_gnn.nn.attention import attend
from lit_gnn.schema import Inputs, Sizes, Target
from lit_gnn.sparse import Pattern, Sparse, pair_dot
from lit_gnn.sparse.block import Block

pytest.importorskip("triton")
from lit_gnn.sparse import kernels, launch

pytestmark = pytest.mark.filterwarnings("ignore:overflow")  # the interpreter computes masked lanes too
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ROWS, COLUMNS = 5, 6
KERNELS = ["reduce", "join", "dots", "attend", "attend_backward", "overlap"]


def hubs(weighted=True, device="cpu"):
    """Row 1 and column 2 span several pieces, row 3 is empty, and no source is column 5."""
    draws = torch.Generator().manual_seed(0)
    row = torch.tensor([0, 1, 2, 4]).repeat_interleave(torch.tensor([3, 800, 1, 9]))
    col = torch.where(torch.rand(len(row), generator=draws) < 0.7, 2, torch.randint(5, row.shape, generator=draws))
    weights = torch.rand(len(row), generator=draws) if weighted else None
    return Sparse(Pattern.of(row, col, ROWS, COLUMNS)[0], weights).to(device)


def product(weighted):
    return lambda x: hubs(weighted, x.device) @ x


def learnt_weights(weights, x):
    return Sparse(hubs(device=x.device).pattern, weights) @ x


def attention(weighted, dropout, huge=False):
    def function(h, of_sources, of_targets):
        edges, keep = hubs(weighted, h.device), None
        if dropout:
            draws = torch.rand(h.size(1), len(edges.pattern.col), generator=torch.Generator().manual_seed(1))
            keep = 2.0 * (draws < 0.5).to(h.device)
        if huge:
            of_sources, of_targets = (scores + 100 * scores.detach() for scores in (of_sources, of_targets))
        return attend(h, of_sources, of_targets, edges, 0.2, keep)

    return function


def pairs(left, right=None):
    return pair_dot(left, left if right is None else right, hubs(device=left.device).pattern.col[:100].view(2, -1))


CASES = {
    "sum": (product(False), [(COLUMNS, 1)]),
    "wide product": (product(True), [(COLUMNS, 260)]),
    "learnt weights": (learnt_weights, [(813,), (COLUMNS, 7)]),
    "row sums": (lambda x: hubs(device=x.device).row_sums() * x, [(ROWS,)]),
    "pairs of one matrix": (pairs, [(COLUMNS, 300)]),
    "pairs of two": (pairs, [(COLUMNS, 3), (COLUMNS, 3)]),
    "attention with huge scores": (attention(False, False, True), [(COLUMNS, 1, 4), (COLUMNS, 1), (ROWS, 1)]),
    "attention": (attention(True, True), [(COLUMNS, 3, 3), (COLUMNS, 3), (ROWS, 3)]),
}


def results(case, device, mixed=False):
    function, shapes = CASES[case]
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(device).requires_grad_() for shape in shapes]
    with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=mixed):
        out = function(*inputs)
    grads = torch.autograd.grad(out, inputs, torch.randn(out.shape).to(device))
    return [tensor.detach().cpu() for tensor in (out, *grads)]


def switch_on(monkeypatch):
    """Returns the list that the launches go to, as compile_kernels.py reads them."""
    monkeypatch.setenv(gpu.SWITCH, "1")
    monkeypatch.setattr(gpu, "DEVICE_TYPE", DEVICE.type)
    launches = []
    for name in KERNELS:
        monkeypatch.setattr(kernels, name, Noted(name, launches))
    return launches


class Noted:
    TYPES = {torch.float32: "*fp32", torch.bfloat16: "*bf16", torch.int32: "*i32", torch.int64: "*i64"}
    TYPES |= {int: "i32", float: "fp32"}

    def __init__(self, name, launches):
        self.name, self.kernel, self.launches = name, getattr(kernels, name), launches

    def __getitem__(self, grid):
        def noting(*args, num_warps, **named):
            values = dict(zip(self.kernel.arg_names, args, strict=False)) | named
            is_constant = {k: v is None or (k.isupper() and not torch.is_tensor(v)) for k, v in values.items()}
            constants = {k: v for k, v in values.items() if is_constant[k]}
            types = {
                k: "constexpr" if is_constant[k] else self.TYPES[getattr(v, "dtype", type(v))]
                for k, v in values.items()
            }
            self.launches.append([self.name, types, constants, num_warps])
            self.kernel[grid](*args, num_warps=num_warps, **named)

        return noting


def assert_near(got, wanted, tolerance):
    for ours, theirs in zip(got, wanted, strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm().clamp(min=1)


@pytest.mark.parametrize("case", CASES)
def test_kernels_give_the_cpu_paths_outputs_and_gradients(case, monkeypatch):
    wanted = results(case, "cpu")
    launches = switch_on(monkeypatch)
    assert_near(results(case, DEVICE), wanted, 1e-4)
    assert launches


def assert_overlaps_are_right():
    """Rows of 0, 1, 9 and 150 entries, each against each."""
    torch.manual_seed(0)
    values = torch.rand(2, 4, 200) * (torch.rand(2, 4, 200).argsort() < torch.tensor([[0], [1], [9], [150]]))
    first, second = (Sparse.from_scipy(csr_array(one.numpy())).to(DEVICE) for one in values)
    (a, b), weights = torch.cartesian_prod(torch.arange(4), torch.arange(4)).t(), torch.rand(200, 3)
    dots = launch.overlap(first, a.to(DEVICE), second, b.to(DEVICE), None)
    torch.testing.assert_close(dots.cpu(), (values[0, a] * values[1, b]).sum(1))
    shared = launch.overlap(
        Sparse(first.pattern), a.to(DEVICE), Sparse(second.pattern), b.to(DEVICE), weights.to(DEVICE)
    )
    torch.testing.assert_close(shared.cpu(), (values[0, a] * values[1, b] > 0).float() @ weights)


def test_kernels_read_bf16_and_build_for_an_h100(monkeypatch, tmp_path):
    cases = ["learnt weights", "attention"]
    wanted = [results(case, "cpu") for case in cases]
    launches = switch_on(monkeypatch)
    for case, exact in zip(cases, wanted, strict=True):
        assert_near(results(case, DEVICE, mixed=True), exact, 3e-2)
    reading_bf16 = {name for name, types, _, _ in launches if "*bf16" in types.values()}
    assert reading_bf16 == set(KERNELS) - {"join", "overlap"}
    assert_overlaps_are_right()

    def branches(noted):
        name, _, constants, _ = noted
        return name, *((key, value) for key, value in constants.items() if value is None or value is True)

    distinct = list({branches(noted): noted for noted in launches}.values())
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, TESTS / "compile_kernels.py", kernels.__file__, json.dumps(distinct)]
    built = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert set(built.stdout.split()) == set(KERNELS)


@pytest.mark.parametrize("layer", ["GCN", "SAGE", "GIN", "GAT"])
def test_whole_encoders_run_on_the_kernels_without_a_wait(layer, monkeypatch):
    torch.manual_seed(0)
    encoder, x = Stack(layer, [6, 2], residual=True), torch.randn(5, 3)
    encoder.build(Sizes(3, Target("regression", "y")), None)
    edges = Sparse(Pattern.of(*torch.randint(5, (2, 12)), 5, 5)[0])

    def step(inputs):
        out = encoder(inputs)
        return [out, *torch.autograd.grad(out.square().sum(), list(encoder.parameters()))]

    wanted = step(Inputs(x, [Block(edges)]))
    launches, inputs = switch_on(monkeypatch), Inputs(x.to(DEVICE), [Block(edges.to(DEVICE))])
    encoder.to(DEVICE)
    with Trial() as trial:
        got = step(inputs)
    assert launches and trial.waits == []
    assert_near([tensor.cpu() for tensor in got], wanted, 1e-4)


def test_nothing_runs_on_triton_without_the_switch(monkeypatch):
    launches = switch_on(monkeypatch)
    monkeypatch.delenv(gpu.SWITCH)
    results("attention", DEVICE)
    assert not launches
