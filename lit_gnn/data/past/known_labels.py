"""Labels as inputs, each from the time at which it became known."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_gnn.data.columns.number import LIMIT
from lit_gnn.data.graph import TRAIN, UNUSED
from lit_gnn.data.keys import find_sorted
from lit_gnn.data.past.timeline import Totals
from lit_gnn.data.past.ways import Past, Way
from lit_gnn.data.prepared import Prepared
from lit_gnn.data.problems.inputs.biases import SHRINKAGE
from lit_gnn.data.problems.labels import targets


@dataclass
class KnownLabels:
    times: np.ndarray  # [items] when each label became known; inf for never
    centred: np.ndarray  # [items, width + 1] as the model reads them, and then a 1 that counts them

    @staticmethod
    def of(data: Prepared, delay: float | None) -> "KnownLabels":
        """With no `delay`, nothing says when a label was known, and so none ever is."""
        assert data.time is not None
        usable = targets.labelled(data.y) & (data.parts.part != UNUSED)
        # Where parts are not in the order of time, a held-out label must still not reach an earlier part.
        earliest = torch.tensor([-np.inf, *data.learnt["part_ends"]], dtype=torch.float64)
        times = (data.time + (np.inf if delay is None else delay)).maximum(
            earliest[data.parts.part.long().clamp(min=TRAIN)]
        )
        centred = torch.cat([targets.as_inputs(data.target, data.y, usable), usable.unsqueeze(1)], 1)
        centred = centred.clamp(-LIMIT, LIMIT)  # a later label may lie far outside training's range
        return KnownLabels(times.masked_fill(~usable, np.inf).numpy(), centred.float().numpy())

    def along(self, way: Way, items: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The owners, times and items of a way's labels. `items` holds each place's item, or -1."""
        times = np.where(items < 0, np.inf, np.maximum(way.line.times(), self.times[items]))
        known = np.flatnonzero(times < np.inf)
        return way.line.owners(known), times[known], items[known]


def item_of_node(data: Prepared) -> np.ndarray | None:
    """Each node's item, or -1. None where an item is not a node, but a question about one."""
    if not data.items_are_nodes:
        return None
    return torch.full((data.layout.num_nodes,), -1).index_put_((data.query,), torch.arange(len(data.query))).numpy()


class NodeLabels:
    """Sums of each node's neighbours' labels by channel, and then of its own earlier ones."""

    def __init__(self, past: Past, labels: KnownLabels) -> None:
        self.past, data = past, past.data
        known = np.flatnonzero(labels.times < np.inf)
        self._own = Totals.of(
            data.query.numpy()[known], labels.times[known], data.layout.num_nodes, labels.centred[known]
        )
        self._near: list[tuple[Way, Totals]] = []
        items = item_of_node(data)
        for way in past.ways:
            if items is not None and way.channel is not None:
                owners, times, rows = labels.along(way, items[way.others])
                if len(rows):
                    self._near.append(
                        (way, Totals.of(owners + way.first_owner, times, len(items), labels.centred[rows]))
                    )
        self._channels = 0 if items is None else past.channels

    def __call__(self, nodes: np.ndarray, times: np.ndarray) -> Tensor:
        """[nodes, channels + 1, width + 1]"""
        sums = np.zeros((len(nodes), self._channels + 1, self._own.width), np.float32)
        for way, totals in self._near:
            sums[:, way.channel] += totals.before(nodes, times)
        sums[:, -1] = self._own.before(nodes, times)
        return torch.from_numpy(sums)


class EdgeLabels:
    """The bias model as of a time: each label, less the other end's mean label before that one was known."""

    def __init__(self, data: Prepared, labels: KnownLabels) -> None:
        layout, known = data.layout, np.flatnonzero(labels.times < np.inf)
        self.layout, ends, times, centred = (
            layout,
            data.query.numpy()[:, known],
            labels.times[known],
            labels.centred[known],
        )
        self._pairs, pair = np.unique(layout.codes().numpy()[known], return_inverse=True)
        self._of_pairs = Totals.of(pair, times, len(self._pairs) + 1, centred)
        if not layout.ordered:  # a node has one bias for both ends
            ends, times, centred = np.c_[ends, ends[::-1]], np.r_[times, times], np.r_[centred, centred]
        plain = [Totals.of(end, times, layout.num_nodes, centred).before(end, times) for end in ends]
        means = [sums[:, :-1] / (sums[:, -1:] + SHRINKAGE) for sums in plain]
        self._of_ends = []
        for end in (0, 1):
            residual = centred[:, :-1] - means[1 - end]
            error = np.abs(residual - means[end]).mean(1)
            values = np.column_stack([residual, error, centred[:, -1]])
            self._of_ends.append(Totals.of(ends[end], times, layout.num_nodes, values))

    def of_end(self, end: int, nodes: np.ndarray, times: np.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """The nodes' biases as sources (0) or targets (1), their summed errors, and their counts of labels."""
        sums = torch.from_numpy(self._of_ends[end].before(nodes, times))
        return sums[:, :-2] / (sums[:, -1:] + SHRINKAGE), sums[:, -2:-1], sums[:, -1:]

    def of_pairs(self, pairs: Tensor, times: np.ndarray) -> Tensor:
        """The mean known label of each pair's rows, and whether there are any."""
        place = find_sorted(self.layout.codes(pairs), torch.from_numpy(self._pairs)).numpy()
        place[place < 0] = len(self._pairs)  # an owner with no labels
        sums = torch.from_numpy(self._of_pairs.before(place, times))
        return sums / sums[:, -1:].clamp(min=1)
