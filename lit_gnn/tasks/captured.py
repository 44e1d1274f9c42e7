"""A fit's training and validation steps as CUDA graphs, on the fast GPU path."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from tqdm import tqdm

from lit_gnn import gpu
from lit_gnn.capture import CapturedStep
from lit_gnn.schema import Batch, Inputs

if TYPE_CHECKING:
    from lit_gnn.tasks.base import Task


class CapturedSteps:
    """Lives while training lasts, and so does TF32: final scores and predictions are at full precision."""

    def __init__(self, task: "Task") -> None:
        self.task, self.reasons = task, set[str]()
        self.head = task.validation_outputs
        self.train = CapturedStep(task.step_losses, task, partial(self._say, "Training"))
        # Apart, as many validation batches may share one pass of the encoder.
        self._encode = CapturedStep(lambda inputs: {"z": task.encoder(inputs)}, task, partial(self._say, "Validation"))
        self._decode = CapturedStep(lambda *given: {"out": self.head(*given)}, task, partial(self._say, "Validation"))
        self._host_objective = deepcopy(task.objective).cpu()  # its buffers change only after training
        self._allowed_tf32, torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_tf32, True
        task.encoder.saves_memory = False  # cutting pieces waits for the device, and training has held far more

    def close(self) -> None:
        del self.train, self._encode, self._decode  # they refer to this, so their memory would outlast final scoring
        self.task.encoder.saves_memory = True
        torch.backends.cuda.matmul.allow_tf32 = self._allowed_tf32

    def encode(self, inputs: Inputs) -> Tensor:
        return self._encode(inputs)["z"]

    def decode(self, z: Tensor, batch: Batch) -> Tensor:
        runs_on_host = self.task.network.trees is not None
        return self.head(z, batch) if runs_on_host else self._decode(z, batch)["out"]

    @contextmanager
    def on_host(self, *tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """An epoch's one wait. Its metrics then take the CPU's path, where reading a value costs nothing."""
        objective, self.task.objective = self.task.objective, self._host_objective
        try:
            yield tuple(gpu.fetch_later(*tensors)())
        finally:
            self.task.objective = objective

    def _say(self, what: str, reason: str) -> None:
        if reason not in self.reasons and self.task.trainer.is_global_zero:
            self.reasons.add(reason)
            tqdm.write(f"{what} runs eagerly, without a CUDA graph: {reason}.")
