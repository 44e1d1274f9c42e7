"""Large float32 products through oneDNN. On AMD's Zen 4 and later, torch's default, MKL, runs at half the speed."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch import Tensor

MIN_MULTIPLICATIONS = 2**22  # below this, the extra calls cost more than oneDNN saves
# oneDNN takes a millisecond to build its kernel for a shape. So where shapes vary, it gets a multiple of this many
# rows, which batches of unequal sizes have in common, and MKL gets the rest.
ROW_STEP = 128
WORTH_A_KERNEL = 2**31  # multiplications, which take ten times as long as that

_shapes_last = ContextVar("shapes_last", default=False)


@contextmanager
def lasting_shapes(they_last: bool) -> Iterator[None]:
    """Tells the products made inside whether their shapes will come again in later steps."""
    token = _shapes_last.set(they_last)
    try:
        yield
    finally:
        _shapes_last.reset(token)


def _add_product(out: Tensor, left: Tensor, right: Tensor, beta: int) -> Tensor:
    """torch sends a float32 product to oneDNN only where bf16 is allowed. Only CPUs with AMX take up that offer."""
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        return out.addmm_(left, right, beta=beta)
    finally:
        matmul.fp32_precision = before


@cache
def onednn_is_faster() -> bool:
    """Whether this is such a CPU, and its products really keep every bit of float32."""
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    if not (torch.backends.mkldnn.is_available() and features.get("sse4a") and features.get("avx512_bf16")):
        return False  # only AMD has SSE4a
    exact = torch.full((ROW_STEP, ROW_STEP), 1 + 2**-20, dtype=torch.float32, device="cpu")
    identity = torch.eye(ROW_STEP, dtype=torch.float32, device="cpu")
    return _add_product(torch.empty_like(exact), exact, identity, beta=0).equal(exact)


def suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        (multiplications := x.numel() * weight.size(0)) >= MIN_MULTIPLICATIONS
        and x.dim() == 2
        and (x.size(0) >= 4 * ROW_STEP or multiplications >= WORTH_A_KERNEL)
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")  # bf16 products are oneDNN's already
        and onednn_is_faster()
    )


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor | None, rest: int) -> Tensor:
    """x @ weight.T + bias, added to `out` if that is given. MKL multiplies the last `rest` rows."""
    if out is None and not rest:  # this kernel adds the bias as it writes
        return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    beta = int(out is not None)
    matrix = weight.t().contiguous() if 8 * weight.size(0) <= x.size(0) else weight.t()  # a small copy pays
    out = x.new_empty(x.size(0), weight.size(0)) if out is None else out
    if rest:
        _add_product(out[:-rest], x[:-rest], matrix, beta)
        out[-rest:].addmm_(x[-rest:], matrix, beta=beta)
    else:
        _add_product(out, x, matrix, beta)
    return out if bias is None else out.add_(bias)


def _weight_gradient(grad: Tensor, x: Tensor, rest: int) -> Tensor:
    out = x.new_empty(grad.size(1), x.size(1))
    if not rest:
        return _add_product(out, grad.t(), x, beta=0)
    return _add_product(out, grad[:-rest].t(), x[:-rest], beta=0).addmm_(grad[-rest:].t(), x[-rest:])


def _column_sums(x: Tensor) -> Tensor:
    """Each thread sums the rows that it holds in its cache already. A plain sum would give each some columns of all."""
    parts = math.gcd(x.size(0), torch.get_num_threads())
    return x.view(parts, -1, x.size(1)).sum(1).sum(0)


class OneDnnLinear(torch.autograd.Function):
    """x @ weight.T + bias, added in place to `out` if that is given."""

    @staticmethod
    def forward(ctx: Any, out: Tensor | None, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        takes_all_rows = _shapes_last.get() or x.numel() * weight.size(0) >= WORTH_A_KERNEL
        ctx.rest = 0 if takes_all_rows else x.size(0) % ROW_STEP
        if out is not None:
            ctx.mark_dirty(out)
        return _linear(x, weight, bias, out, ctx.rest)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_out, needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        grad = grad.contiguous()
        for_bias = _column_sums(grad) if needs_bias else None
        for_weight = _weight_gradient(grad, x, ctx.rest) if needs_weight else None
        for_x = _linear(grad, weight.t(), None, None, ctx.rest) if needs_x else None
        return grad if needs_out else None, for_x, for_weight, for_bias
