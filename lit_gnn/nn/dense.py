"""Linear maps and dropout that take sparse or dense features."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lit_gnn.errors import UserError
from lit_gnn.nn.products import OneDnnLinear, suits_onednn
from lit_gnn.sparse import Features, Joined, Sparse

# A large dropout mask is put together from runs of this length, picked at random from a fresh stock of so many.
# The length is prime, so that each column of a matrix draws on the whole stock.
RUN, STOCK = 67, 1024


def linear(x: Features, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if isinstance(x, Tensor):
        return OneDnnLinear.apply(None, x, weight, bias) if suits_onednn(x, weight) else F.linear(x, weight, bias)
    out = x @ weight.t()
    return out if bias is None else out.add_(bias)


def add_linear(out: Tensor, x: Features, weight: Tensor) -> Tensor:
    """out + x @ weight.T, in `out`'s memory."""
    if isinstance(x, Tensor) and out.dtype == x.dtype == weight.dtype and not torch.is_autocast_enabled(x.device.type):
        return OneDnnLinear.apply(out, x, weight, None) if suits_onednn(x, weight) else out.addmm_(x, weight.t())
    return out.add_(linear(x, weight))


def store_by_feature(model: nn.Module, features: int) -> None:
    """Lays out the weights that read sparse features as a row for each, which spares two copies a step."""
    for weight in model.parameters():
        if weight.dim() == 2 and weight.size(1) == features:
            weight.data = weight.data.t().contiguous().t()


class Dense(nn.Linear):
    def forward(self, input: Features) -> Tensor:
        return linear(input, self.weight, self.bias)


class Dropout(nn.Module):
    """Touches the non-zeros of sparse features only."""

    def __init__(self, p: float) -> None:
        super().__init__()
        if not 0 <= p < 1:
            raise UserError(f"A dropout rate must be at least 0 and below 1, not {p}.")
        self.p = p

    def forward(self, x: Features) -> Features:
        if not self.training or self.p == 0:
            return x
        if isinstance(x, Joined):
            return Joined([self(part) for part in x.parts])
        if isinstance(x, Sparse):
            return Sparse(x.pattern, self(x.weights))
        if x.device.type != "cpu":
            return F.dropout(x, self.p)
        return x * _mask(x, self.p)

    def after_relu_(self, x: Tensor) -> Tensor:
        """ReLU and then dropout, in `x`'s memory, which no gradient may need."""
        if self.training and self.p and x.is_cpu:
            return _ReluDropout.apply(x, self.p)
        return self(x.relu_())


def _dropped_draws(p: float) -> int:
    return min(round(p * 2**16), 2**16 - 1)


def _kept_factor(p: float) -> float:
    return 2**16 / (2**16 - _dropped_draws(p))


def _independent_mask(count: int, p: float, dtype: torch.dtype) -> Tensor:
    """Four 16-bit draws from each random word: torch's CPU dropout spends a word on every value."""
    words = torch.empty((count + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = words.view(torch.int16)[:count].float()
    return draws.ge_(_dropped_draws(p) - 2**15).mul_(_kept_factor(p)).to(dtype)


def _mask(x: Tensor, p: float) -> Tensor:
    """Dropout's factors. Each has the exact chance, and two runs are alike once in STOCK times."""
    count = x.numel()
    if count <= 2 * STOCK * RUN:
        return _independent_mask(count, p, x.dtype).view(x.shape)
    stock = _independent_mask(STOCK * RUN, p, x.dtype).view(STOCK, RUN)
    picks = torch.randint(STOCK, (-(-count // RUN),))
    return stock.index_select(0, picks).view(-1)[:count].view(x.shape)


class _ReluDropout(torch.autograd.Function):
    """Keeps no mask: the output is positive exactly where both let a value through."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, p: float) -> Tensor:
        ctx.mark_dirty(x.relu_().mul_(_mask(x, p)))
        ctx.save_for_backward(x)
        ctx.factor = _kept_factor(p)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.ops.aten.threshold_backward(grad, ctx.saved_tensors[0], 0).mul_(ctx.factor), None


def mlp(widths: list[int], dropout: float = 0.0) -> nn.Sequential:
    """Linear layers from the first width to the last, with ReLU and dropout between them."""
    layers: list[nn.Module] = []
    for inputs, outputs in zip(widths, widths[1:], strict=False):
        layers += [nn.ReLU(inplace=True), Dropout(dropout), Dense(inputs, outputs)]
    return nn.Sequential(*layers[2:])
