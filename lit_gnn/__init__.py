"""Fast, leak-proof graph neural networks. `fit` and `load` are the Python API; see lit_gnn.api."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lit_gnn.api import Model, fit, load
    from lit_gnn.errors import UserError

__version__ = "0.2.0"
__all__ = ["Model", "UserError", "fit", "load"]


def __getattr__(name: str) -> Any:
    # On first use, so that `lit-gnn --help` does not wait for torch.
    if name in __all__:
        return getattr(import_module("lit_gnn.api"), name)
    raise AttributeError(f"module 'lit_gnn' has no attribute '{name}'")
