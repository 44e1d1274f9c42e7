"""The dense products and dropout, against torch's own."""

import pytest
import torch
import torch.nn.functional as F
from kit import GRAPHS, prepared, write_tables

from lit_gnn.nn import Pool, dense, products


@pytest.mark.parametrize("rows", [1024, 1100])
@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize("shapes_last", [False, True])
def test_large_products_keep_float32s_precision(rows, adds, shapes_last, monkeypatch):
    if not products.onednn_is_faster():  # the same calls must then be right through MKL
        monkeypatch.setattr(products, "onednn_is_faster", lambda: True)
        monkeypatch.setattr(products, "_add_product", lambda out, left, right, beta: out.addmm_(left, right, beta=beta))
    torch.manual_seed(0)
    shapes = [(rows, 70), (90, 70), (rows, 90) if adds else (90,)]
    x, weight, other = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    with products.lasting_shapes(shapes_last):
        ours = dense.add_linear(other.clone(), x, weight) if adds else dense.linear(x, weight, other)
    assert "OneDnn" in ours.grad_fn.name()
    exact, grad = F.linear(x.double(), weight.double()) + other, torch.randn(rows, 90)
    got = [ours, *torch.autograd.grad(ours, inputs, grad)]
    for a, b in zip(got, [exact, *torch.autograd.grad(exact, inputs, grad.double())], strict=True):
        assert (a - b).norm() < 1e-6 * b.norm()
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"


@pytest.mark.parametrize("shape", [(500, 30), (5001, 65)])
@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_each_value_by_its_own_chance(shape, p):
    torch.manual_seed(0)
    dropout = dense.Dropout(p)
    first, second = dropout(torch.ones(shape)), dropout(torch.ones(shape))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - p)], rel=1e-4)
    assert first.mean() == pytest.approx(1, abs=0.03)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert torch.corrcoef(torch.stack([a.flatten(), b.flatten()]))[0, 1].abs() < 0.03


@pytest.mark.parametrize("training", [True, False])
def test_fused_relu_and_dropout_equal_the_two_apart(training):
    dropout, found = dense.Dropout(0.3).train(training), []
    x, grad = torch.randn(3000, 50, requires_grad=True), torch.randn(3000, 50)
    for function in (lambda: dropout.after_relu_(x.clone()), lambda: dropout(x.relu())):
        torch.manual_seed(0)
        out = function()
        found.append([out, *torch.autograd.grad(out, x, grad)])
    torch.testing.assert_close(*found)


def test_gins_last_map_after_pooling_gives_the_same_outputs_and_gradients(monkeypatch):
    write_tables()
    flags = f"{GRAPHS} --model.encoder.layer GIN --model.encoder.jump false --model.encoder.residual false"
    found = []
    for moved in (True, False):
        run = prepared(f"{flags} --model.head.reductions [sum,mean]")
        assert run.model.encoder.layers[-1].leaves_last_map == moved
        out = run.model.eval()(next(iter(run.data.batcher.scoring("test"))))
        found.append([out, *torch.autograd.grad(out.square().sum(), list(run.model.parameters()))])
        monkeypatch.setattr(Pool, "take_last_map", lambda head, encoder: None)
    torch.testing.assert_close(*found)
