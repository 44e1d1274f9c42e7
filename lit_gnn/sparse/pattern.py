"""Where a sparse matrix's entries are."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn import gpu

if TYPE_CHECKING:
    from lit_gnn.sparse.launch import Pieces

SLAB = 1024  # rows whose gradients stay in the cache together


def offsets(counts: Tensor) -> Tensor:
    return F.pad(counts.cumsum(0), (1, 0))


def places_in_runs(ascending: Tensor) -> Tensor:
    """Numbers the entries of each run of equal values from 0."""
    return torch.arange(len(ascending), device=ascending.device) - torch.searchsorted(ascending, ascending)


def spans(starts: Tensor, counts: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """The ranges [start, start + count) end to end, and the offset of each. A known `total` spares a GPU a wait."""
    ptr = offsets(counts)
    total = int(ptr[-1]) if total is None else total
    shift = (starts - ptr[:-1]).repeat_interleave(counts, output_size=total)
    return shift.add_(torch.arange(total, device=starts.device)), ptr


@dataclass(eq=False)
class Pattern:
    """Where the entries are. Matrices that differ in values alone share one, and so its transpose."""

    rowptr: Tensor
    col: Tensor
    num_cols: int
    _per_head: dict[int, "Pattern"] = field(default_factory=dict, init=False)

    @staticmethod
    def of(row: Tensor, col: Tensor, num_rows: int, num_cols: int) -> tuple["Pattern", Tensor]:
        """The pattern of the given entries, and the entry that each place holds."""
        if not row.is_cpu or gpu.is_fast(row.device):
            ascending, order = row.sort(stable=True)
            rowptr = torch.searchsorted(ascending, torch.arange(num_rows + 1, device=row.device))
            return Pattern(rowptr, col.index_select(0, order), num_cols), order
        # With a column for each entry, SciPy's transpose is a counting sort: several times faster than an argsort.
        entries = sp.csc_array((col.numpy(), row.numpy(), np.arange(len(row) + 1)), (num_rows, len(row))).tocsr()
        rowptr, col, order = (torch.from_numpy(a).long() for a in (entries.indptr, entries.data, entries.indices))
        return Pattern(rowptr, col, num_cols), order

    @property
    def num_rows(self) -> int:
        return len(self.rowptr) - 1

    @cached_property
    def counts(self) -> Tensor:
        return self.rowptr.diff()

    @cached_property
    def row(self) -> Tensor:
        return torch.repeat_interleave(self.counts, output_size=len(self.col))

    @cached_property
    def transposed(self) -> tuple["Pattern", Tensor]:
        return Pattern.of(self.col, self.row, self.num_cols, self.num_rows)

    @cached_property
    def slabs(self) -> tuple["Pattern", Tensor] | None:
        """The transposes of runs of rows, one below another; None unless they are crowded enough to gain."""
        count = -(-self.num_rows // SLAB)
        if count < 4 or len(self.col) < 16 * count * self.num_cols:
            return None
        return Pattern.of(self.row // SLAB * self.num_cols + self.col, self.row, count * self.num_cols, self.num_rows)

    @cached_property
    def pieces(self) -> "Pieces":
        from lit_gnn.sparse.launch import Pieces

        return Pieces(self.rowptr, self.col)

    def rows(self, index: Tensor, total: int | None = None) -> tuple["Pattern", Tensor]:
        """The given rows, and the entries that they hold. Knowing their `total` spares a GPU a wait."""
        entries, rowptr = spans(self.rowptr.index_select(0, index), self.counts.index_select(0, index), total)
        return Pattern(rowptr, self.col.index_select(0, entries), self.num_cols), entries

    def where(self, keep: Tensor, total: int | None = None) -> tuple["Pattern", Tensor]:
        """The entries that the mask keeps, and their places. Knowing their `total` spares a GPU a wait."""
        entries = (keep.nonzero() if total is None else keep.nonzero_static(size=total)).squeeze(1)
        rowptr = torch.searchsorted(entries, self.rowptr)
        return Pattern(rowptr, self.col.index_select(0, entries), self.num_cols), entries

    def per_head(self, heads: int) -> "Pattern":
        """One copy of the rows for each attention head, over columns laid out as [column, head]."""
        if heads == 1:
            return self
        if heads not in self._per_head:
            head = torch.arange(heads, device=self.col.device).unsqueeze(1)
            rowptr = F.pad((self.rowptr[1:] + head * len(self.col)).flatten(), (1, 0))
            self._per_head[heads] = Pattern(rowptr, (self.col * heads + head).flatten(), self.num_cols * heads)
        return self._per_head[heads]

    def runs_on_triton(self, dense: Tensor) -> bool:
        return gpu.uses_triton(dense.device) and len(self.col) > 0 and dense.dtype != torch.float64

    def gather_sum(self, values: Tensor | None, dense: Tensor) -> Tensor:
        """This pattern's matrix of `values`, times `dense`, without gradients."""
        if dense.size(1) == 0:
            return dense.new_zeros(self.num_rows, 0)
        if self.runs_on_triton(dense):
            return self.pieces.reduce(values, dense)
        weights = None if values is None else values.detach().to(dense.dtype).contiguous()
        table = dense.detach().contiguous()
        return torch.embedding_bag(table, self.col, self.rowptr, False, 0, False, weights, True)[0]

    def sum_entries(self, values: Tensor) -> Tensor:
        """Each row's sum of [entries, width] values."""
        if self.runs_on_triton(values) and values.size(1) and not values.requires_grad:
            # On a GPU, index_add_ sums in an order that changes from run to run.
            return self.pieces.reduce(None, values, by_entry=True)
        return values.new_zeros(self.num_rows, values.size(1)).index_add_(0, self.row, values)

    def to(self, device: torch.device) -> "Pattern":
        return Pattern(gpu.send(self.rowptr, device), gpu.send(self.col, device), self.num_cols)
