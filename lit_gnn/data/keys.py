"""64-bit keys for ids and pairs, so that items are recognised whatever their row or file."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.sparse import places_in_runs

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_HASHED_AT_ONCE = 2**18


def mix(keys: Tensor, salt: Tensor | int) -> Tensor:
    """A new key from a key and a number, by SplitMix64's finaliser. Checkpoints store these keys."""
    other = np.atleast_1d(np.asarray(salt)).astype(np.int64, copy=False).view(np.uint64)
    z = keys.numpy().view(np.uint64) * _GOLDEN
    z += other
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z ^= z >> np.uint64(shift)
        z *= np.uint64(factor)
    z ^= z >> np.uint64(31)
    return torch.from_numpy(z.view(np.int64))


def text_keys(texts: pa.Array | pa.ChunkedArray) -> Tensor:
    from pandas.util import hash_array

    keys = np.empty(len(texts), np.uint64)
    for start in range(0, len(texts), _HASHED_AT_ONCE):  # each text becomes a Python object for a moment
        part = texts[start : start + _HASHED_AT_ONCE].to_numpy(zero_copy_only=False)
        keys[start : start + len(part)] = hash_array(part, categorize=False)
    return torch.from_numpy(keys.view(np.int64))


def node_keys(ids: pa.Array, types: Tensor | None = None, graph_keys: Tensor | None = None) -> Tensor:
    """`types` holds each node's type by its place, so that user 1 and item 1 differ."""
    keys = text_keys(ids)
    if types is not None:
        keys = torch.where(types > 0, mix(keys, types), keys)
    return keys if graph_keys is None else mix(keys, graph_keys)


def pair_keys(first: Tensor, second: Tensor, ordered: bool) -> Tensor:
    return mix(first, second) if ordered else mix(first.minimum(second), first.maximum(second))


def order_of(keys: Tensor) -> Tensor:
    return torch.from_numpy(keys.numpy().argsort())


def find_sorted(keys: Tensor, ascending: Tensor) -> Tensor:
    """The place of each key among these, or -1."""
    if not len(ascending):
        return torch.full_like(keys, -1)
    place = torch.searchsorted(ascending, keys).clamp_(max=len(ascending) - 1)
    return torch.where(ascending[place] == keys, place, -1)


def find(keys: Tensor, among: Tensor) -> Tensor:
    """The place of each key in `among`, or -1."""
    if len(keys) == len(among) and keys.equal(among):
        return torch.arange(len(keys))
    if 16 * len(keys) < len(among):  # sorting is the cost, so first drop what no key's last bits match
        mask = 2 ** (16 * len(keys)).bit_length() - 1
        wanted = np.zeros(mask + 1, bool)
        wanted[keys.numpy() & mask] = True
        order = torch.from_numpy(np.flatnonzero(wanted[among.numpy() & mask]))
        order = order[order_of(among[order])]
    else:
        order = order_of(among)
    place = find_sorted(keys, among[order])
    return torch.where(place < 0, place, order[place]) if len(order) else place


def occurrence(keys: Tensor) -> Tensor:
    """How many earlier items have the same key."""
    ordered, order = keys.sort(stable=True)
    return torch.empty_like(order).scatter_(0, order, places_in_runs(ordered))


@dataclass
class Texts:
    """An Arrow text array as tensors, which can be saved and memory-mapped."""

    offsets: Tensor
    data: Tensor

    @staticmethod
    def of(texts: pa.Array) -> "Texts":
        _, offsets, data = pa.concat_arrays([texts.cast(pa.large_string())]).buffers()
        return Texts(
            torch.from_numpy(np.frombuffer(offsets, np.int64)[: len(texts) + 1].copy()),
            torch.from_numpy(np.frombuffer(data or b"", np.uint8).copy()),
        )

    @property
    def array(self) -> pa.Array:
        buffers = (pa.py_buffer(tensor.numpy()) for tensor in (self.offsets, self.data))
        return pa.LargeStringArray.from_buffers(len(self.offsets) - 1, *buffers)

    def __getitem__(self, index: Tensor) -> pa.Array:
        return self.array.take(index.cpu().numpy()).cast(pa.string())
