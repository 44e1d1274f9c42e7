"""Spares a task the encoder's pass where it has just made the same one."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_gnn.schema import Inputs


@dataclass
class _Pass:
    inputs: Inputs
    z: Tensor
    versions: list[int] | None = None  # of the weights that it has gradients for


class LastEmbeddings:
    """Scoring batches often share their inputs. Without dropout, the next training step may share them too."""

    def __init__(self) -> None:
        self._scored: _Pass | None = None
        self._for_training: _Pass | None = None
        self._weights: list[Tensor] = []  # the encoder's, listed once for each fit

    def _versions(self, encoder: nn.Module) -> list[int]:
        """These move when a callback swaps the weights, as averaging does."""
        self._weights = self._weights or list(encoder.parameters())
        return [weight._version for weight in self._weights]

    def for_scoring(self, inputs: Inputs, encode: Callable[[Inputs], Tensor], trained: nn.Module | None) -> Tensor:
        """Without gradients. If `trained` is given, the pass keeps them for that encoder's next training step."""
        if self._scored is None or self._scored.inputs is not inputs:
            self._scored = None  # frees its memory first
            # Not in inference mode: blocks cache what they derive.
            with torch.inference_mode(False), torch.set_grad_enabled(trained is not None):
                z = encode(inputs)
            self._scored = _Pass(inputs, z.detach())
            self._for_training = None if trained is None else _Pass(inputs, z, self._versions(trained))
        return self._scored.z

    def for_training(self, inputs: Inputs, encoder: nn.Module) -> Tensor:
        """With gradients: validation's, if it has just computed them from the same weights."""
        kept, self._for_training = self._for_training, None
        if kept is not None and kept.inputs is inputs and kept.versions == self._versions(encoder):
            return kept.z
        return encoder(inputs)

    def end_scoring(self) -> None:
        self._scored = None

    def end_training(self) -> None:
        self._for_training, self._weights = None, []
