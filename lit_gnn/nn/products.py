"""Large float32 products through oneDNN. On AMD's Zen 4 and later, torch's default, MKL, runs at half the speed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

MIN_MULTIPLICATIONS = 2**22  # below this, the extra calls cost more than oneDNN saves
# oneDNN takes a quarter of a millisecond to build its kernel for a shape. So it gets a multiple of this many rows,
# which batches of unequal sizes have in common, and MKL gets the rest.
ROW_STEP = 128


@contextmanager
def _through_onednn() -> Iterator[None]:
    """torch sends a float32 product to oneDNN only where bf16 is allowed. Only CPUs with AMX take up that offer."""
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@cache
def onednn_is_faster() -> bool:
    """Whether this is such a CPU, and its products really keep every bit of float32."""
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    if not (torch.backends.mkldnn.is_available() and features.get("sse4a") and features.get("avx512_bf16")):
        return False  # only AMD has SSE4a
    exact = torch.full((ROW_STEP, ROW_STEP), 1 + 2**-20, dtype=torch.float32, device="cpu")
    with _through_onednn():
        return (exact @ torch.eye(ROW_STEP, dtype=torch.float32, device="cpu")).equal(exact)


def suits_onednn(x: Tensor, weight: Tensor) -> bool:
    return (
        x.numel() * len(weight) >= MIN_MULTIPLICATIONS
        and x.dim() == 2
        and len(x) >= 4 * ROW_STEP
        and x.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")  # bf16 products are oneDNN's already
        and onednn_is_faster()
    )


def _multiply_into(out: Tensor, x: Tensor, matrix: Tensor, beta: int) -> Tensor:
    """out = beta * out + x @ matrix"""
    cut = len(x) - len(x) % ROW_STEP
    with _through_onednn():
        out[:cut].addmm_(x[:cut], matrix, beta=beta)
    out[cut:].addmm_(x[cut:], matrix, beta=beta)
    return out


class OneDnnLinear(torch.autograd.Function):
    """x @ weight.T + bias, added in place to `out` if that is given."""

    @staticmethod
    def forward(ctx: Any, out: Tensor | None, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        if out is None:
            out = _multiply_into(x.new_empty(len(x), len(weight)), x, weight.t(), beta=0)
        else:
            ctx.mark_dirty(_multiply_into(out, x, weight.t(), beta=1))
        return out if bias is None else out.add_(bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_out, needs_x, needs_weight, needs_bias = ctx.needs_input_grad
        grad = grad.contiguous()
        for_x = for_weight = None
        if needs_x:
            for_x = _multiply_into(x.new_empty(x.shape), grad, weight, beta=0)
        if needs_weight:
            cut = len(x) - len(x) % ROW_STEP
            with _through_onednn():
                for_weight = grad[:cut].t() @ x[:cut]
            for_weight.addmm_(grad[cut:].t(), x[cut:])
        return grad if needs_out else None, for_x, for_weight, grad.sum(0) if needs_bias else None
