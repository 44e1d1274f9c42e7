"""A function of a module's weights that is tried, captured and then replayed, once for each layout of arguments.

Every call does the step's work exactly once, so the first calls are both real steps and the trials.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from lit_gnn.capture.arguments import Arguments
from lit_gnn.capture.trial import Trial

MAX_LAYOUTS = 32  # calls with any further one run eagerly
MAX_TRIALS = 6  # for each layout
LONG_RUN = 16  # replays

Outputs = dict[str, Tensor]
Result = tuple[Outputs, dict[nn.Parameter, Tensor]]  # the outputs, and the gradients of the first


class CudaGraphs:
    """All that capture asks of CUDA. The graphs share their memory, so use a result before the next replay."""

    def __init__(self, device: torch.device) -> None:
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self.latest: torch.cuda.CUDAGraph | None = None  # a pool ends with its last graph

    @contextmanager
    def on_own_stream(self) -> Iterator[None]:
        """Libraries set up their workspaces for each stream, which they may not do during capture."""
        main = torch.cuda.current_stream()
        self.stream.wait_stream(main)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            main.wait_stream(self.stream)

    def record(self, function: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """A way to run the function's kernels, and the tensors that each run fills."""
        graph = torch.cuda.CUDAGraph()
        try:
            with self._capturing(graph, self.pool):
                result = function()
        except RuntimeError:
            # In torch 2.11 a failed capture leaves the random generator unusable, until another capture ends.
            with self._capturing(torch.cuda.CUDAGraph(), None):
                torch.zeros(1, device=self.stream.device)
            raise
        self.latest = graph
        return graph.replay, result

    @contextmanager
    def _capturing(self, graph: torch.cuda.CUDAGraph, pool: Any) -> Iterator[None]:
        collects = gc.isenabled()
        gc.disable()  # freeing an earlier run's graph would spoil this capture
        try:
            # Other threads, such as the one that watches DDP, may go on using the card.
            with self.on_own_stream(), torch.cuda.graph(graph, pool, self.stream, capture_error_mode="thread_local"):
                yield
        finally:
            if collects:
                gc.enable()


@dataclass
class _Graph:
    replay: Callable[[], None]
    result: Result
    constants: dict[int, Any]  # by place among the arguments' parts
    slots: dict[int, Tensor]
    replays: int = 0

    def fits(self, arguments: Arguments) -> bool:
        return all(arguments.parts[place] is part for place, part in self.constants.items())

    def run(self, arguments: Arguments) -> Result:
        for place, slot in self.slots.items():
            slot.copy_(arguments.parts[place])
        self.replay()
        self.replays += 1
        return self.result


@dataclass
class _Layout:
    """How far the capture of one layout has come."""

    last: Arguments
    last_calls: list[tuple] | None = None
    steady: bool = False  # the last two trials made the same calls, and none waited
    trials: int = 0
    graph: _Graph | None = None


class CapturedStep:
    """Calls `step`, which returns tensors by name. Where gradients are on, the first is the loss, and has them.

    The optimizer stays outside the graph, so clipping, accumulation, schedulers and DDP work as ever. A step
    that cannot be captured runs as it is from then on, and `on_refusal` is told why.
    """

    def __init__(self, step: Callable[..., Outputs], module: nn.Module, on_refusal: Callable[[str], None]) -> None:
        self.step, self.module, self.on_refusal = step, _AsForward(module, step), on_refusal
        self.device = next(module.parameters()).device
        self.graphs = CudaGraphs(self.device)
        self.layouts: dict[Any, _Layout] = {}
        self.refused = False
        self.replays = 0

    def __call__(self, *values: Any) -> Outputs:
        if self.refused:
            return self.step(*values)
        arguments = Arguments(values)
        key = arguments.layout, _state_of(self.module)
        layout = self.layouts.get(key)
        if layout is None:
            if len(self.layouts) < MAX_LAYOUTS:
                self.layouts[key] = _Layout(arguments)
            else:
                self._refuse_new_layouts()
            return self.step(*values)  # builds what the graph and the features cache
        outputs, grads = self._advance(layout, arguments)
        outputs = {name: value.clone() for name, value in outputs.items()}
        if grads:
            loss = next(iter(outputs))
            outputs[loss] = _WithGradients.apply(outputs[loss], list(grads.values()), *grads)
        return outputs

    def _advance(self, layout: _Layout, arguments: Arguments) -> Result:
        if layout.graph is not None and not layout.graph.fits(arguments):
            # What had seemed constant has changed. If that is rare, a new capture costs less than copying it each step.
            if layout.graph.replays >= LONG_RUN:
                layout.last, layout.trials = arguments, 0
            layout.graph, layout.steady = None, False
        if layout.graph is None:
            own, layout.last = arguments.copy_unshared(layout.last), arguments
            if not layout.steady:
                return self._try(layout, own)
            try:
                layout.graph = self._capture(own, arguments)
            except RuntimeError as error:
                self._refuse(f"CUDA refused it: {str(error).splitlines()[0]}")
                return self._run(arguments)
        self.replays += 1
        return layout.graph.run(arguments)

    def _try(self, layout: _Layout, arguments: Arguments) -> Result:
        before = _state_of(self.module)
        with self.graphs.on_own_stream(), Trial() as trial:
            result = self._run(arguments)
        layout.steady = not trial.waits and trial.calls == layout.last_calls and _state_of(self.module) == before
        layout.last_calls, layout.trials = trial.calls, layout.trials + 1
        if not layout.steady and layout.trials >= MAX_TRIALS:
            self._refuse(f"it waits for the device in {trial.waits[0]}" if trial.waits else "its calls keep changing")
        return result

    def _capture(self, own: Arguments, given: Arguments) -> _Graph:
        constants = {place: part for place, part in enumerate(own.parts) if part is given.parts[place]}
        tensors = {place: part for place, part in enumerate(own.parts) if isinstance(part, Tensor)}
        slots = {place: tensor for place, tensor in tensors.items() if place not in constants}

        def run_as_tried() -> Result:
            with Trial():  # under a dispatch mode, torch picks formulas for some gradients that do not wait
                return self._run(own)

        return _Graph(*self.graphs.record(run_as_tried), constants, slots)

    def _run(self, arguments: Arguments) -> Result:
        kind = self.device.type
        weights = {name: weight for name, weight in self.module.named_parameters() if weight.requires_grad}
        # New leaves over the same memory: the weights' own gradient nodes belong to another stream, and DDP hooks them.
        leaves = {name: weight.detach().requires_grad_() for name, weight in weights.items()}
        # Autocast's cached copies of the weights would be made once, and never replayed.
        with torch.autocast(kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind), cache_enabled=False):
            outputs = functional_call(self.module, leaves, arguments.values)
        loss, grads = next(iter(outputs.values())), {}
        if torch.is_grad_enabled() and loss.requires_grad:
            with torch.autocast(kind, enabled=False):
                found = torch.autograd.grad(loss, list(leaves.values()), allow_unused=True)
            grads = {weight: grad for weight, grad in zip(weights.values(), found, strict=True) if grad is not None}
        return {name: value.detach() for name, value in outputs.items()}, grads

    def _refuse(self, reason: str) -> None:
        self.refused = True
        self.layouts.clear()
        self.on_refusal(reason)

    def _refuse_new_layouts(self) -> None:
        if not self.replays:
            self._refuse("the shapes of its batches keep changing")


def _state_of(module: nn.Module) -> tuple:
    """What Python may change behind a graph's back: the modes, what is frozen, and where the tensors lie."""
    parts = list(module.modules())
    tensors = [
        one for part in parts for one in (*part._parameters.values(), *part._buffers.values()) if one is not None
    ]
    return *(part.training for part in parts), *((one.data_ptr(), one.requires_grad) for one in tensors)


class _AsForward(nn.Module):
    """`functional_call` calls a module, not a method."""

    def __init__(self, module: nn.Module, forward: Callable[..., Outputs]) -> None:
        super().__init__()
        self.module, self.forward = module, forward


class _WithGradients(torch.autograd.Function):
    """A loss whose gradients are already known."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, grads: list[Tensor], *weights: Tensor) -> Tensor:
        ctx.grads = grads
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *torch._foreach_mul(ctx.grads, scale)
