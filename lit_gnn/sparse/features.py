"""Feature matrices: dense, sparse, or both side by side."""

from dataclasses import dataclass
from typing import Any, TypeGuard

import scipy.sparse as sp
import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.sparse.matrix import Sparse

SENT_AT_ONCE = 2**26  # values


@dataclass(eq=False)
class Joined:
    """Sparse and dense matrices side by side, so that neither is copied into the other's form."""

    parts: list[Tensor | Sparse]

    @property
    def shape(self) -> tuple[int, int]:
        return self.parts[0].shape[0], sum(part.shape[1] for part in self.parts)

    def to_dense(self) -> Tensor:
        return torch.cat([part.to_dense() for part in self.parts], 1)

    def to(self, device: torch.device) -> "Joined":
        return Joined([send(part, device) for part in self.parts])

    def __getitem__(self, index: Tensor) -> "Joined":
        return Joined([part[index] for part in self.parts])

    def __matmul__(self, dense: Tensor) -> Tensor:
        slices = dense.split([part.shape[1] for part in self.parts])
        first, *rest = (self._product(part, rows) for part, rows in zip(self.parts, slices, strict=True))
        return sum(rest, first)

    def _product(self, part: Tensor | Sparse, dense: Tensor) -> Tensor:
        return part @ dense


@dataclass(eq=False)
class Hosted(Joined):
    """Features of a model on `device`, whose large dense parts stay on the host."""

    device: torch.device

    def to_dense(self) -> Tensor:
        return self.to(self.device).to_dense()

    def rows(self, index: Tensor, index_on_host: Tensor) -> Tensor:
        found = [
            gpu.send_rows(part, index_on_host, self.device) if _is_on_host(part) else part[index].to_dense()
            for part in self.parts
        ]
        return found[0] if len(found) == 1 else torch.cat(found, 1)

    def __getitem__(self, index: Tensor) -> Tensor:  # type: ignore[override]
        return self.rows(index, index.cpu())

    def _product(self, part: Tensor | Sparse, dense: Tensor) -> Tensor:
        if not _is_on_host(part):
            return part @ dense
        pieces = part.split(SENT_AT_ONCE // part.size(1) + 1)
        return torch.cat([piece.to(self.device) @ dense for piece in pieces])


def _is_on_host(part: Tensor | Sparse) -> TypeGuard[Tensor]:
    return isinstance(part, Tensor) and part.is_cpu


Features = Tensor | Sparse | Joined


def send(x: Any, device: torch.device) -> Any:
    """`gpu.send` for features of any form."""
    return gpu.send(x, device) if isinstance(x, Tensor) else x.to(device)


def parts_of(x: Features) -> list[Tensor | Sparse]:
    return x.parts if isinstance(x, Joined) else [x]


def join(*matrices: Features) -> Features:
    """The matrices side by side, in the simplest form that holds them."""
    parts = [part for matrix in matrices for part in parts_of(matrix)]
    if isinstance(matrices[0], Hosted):
        return Hosted(parts, matrices[0].device)
    merged: list[Tensor | Sparse] = []
    for part in [part for part in parts if part.shape[1]] or parts[:1]:
        if merged and isinstance(part, Tensor) and isinstance(merged[-1], Tensor):
            merged[-1] = torch.cat([merged[-1], part], 1)
        else:
            merged.append(part)
    return merged[0] if len(merged) == 1 else Joined(merged)


def first_columns(x: Features, width: int) -> Features:
    if x.shape[1] == width:
        return x
    return x[:, :width] if isinstance(x, Tensor) else Sparse.from_scipy(as_matrix(x)[:, :width])


def as_matrix(x: Features) -> Any:
    """A CSR array with 32-bit indices, which scikit-learn's trees insist on."""
    parts = parts_of(x)
    blocks = [part.to_scipy() if isinstance(part, Sparse) else sp.csr_array(part.cpu().numpy()) for part in parts]
    matrix = sp.hstack(blocks, "csr")
    matrix.indices, matrix.indptr = sp.safely_cast_index_arrays(matrix)
    return matrix
