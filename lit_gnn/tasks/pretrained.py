"""Starts a network from another run's weights."""

from typing import Any

from torch import Tensor, nn

from lit_gnn.errors import UserError
from lit_gnn.nn.network import Network
from lit_gnn.schema import Sizes


def start_from(network: Network, checkpoint: dict[str, Any], path: str) -> str:
    """Takes the encoder, and the head too if it is alike and predicts the same. Returns a sentence that says which."""
    encoder, head = (_weights_of(checkpoint, part) for part in ("encoder", "head"))
    if difference := _difference(encoder, network.encoder):
        raise UserError(
            f"The encoder in {path} differs from this one: {difference}. Give both runs the same --model.encoder and "
            "feature options. A Conv head is part of the encoder."
        )
    network.encoder.load_state_dict(encoder)
    stored_sizes = checkpoint["lit_gnn"]["network"]["sizes"]
    if stored_sizes is None or not Sizes.from_state(stored_sizes).target.reads_like(network.sizes.target):
        return f"The encoder starts from {path}. The head starts afresh, since the target or its classes differ."
    if difference := _difference(head, network.head):
        return f"The encoder starts from {path}. The head starts afresh, since its {difference}."
    network.head.load_state_dict(head)
    return f"The whole model starts from {path}."


def _weights_of(checkpoint: dict[str, Any], part: str) -> dict[str, Tensor]:
    prefix, weights = f"network.{part}.", checkpoint["state_dict"]
    return {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}


def _difference(theirs: dict[str, Tensor], module: nn.Module) -> str | None:
    ours = module.state_dict()
    for name in sorted(ours.keys() | theirs.keys()):
        there, here = (list(side[name].shape) if name in side else "absent" for side in (theirs, ours))
        if there != here:
            return f"{name} is {there} there and {here} here"
    return None
