"""All that the items of a timed problem read."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from lit_gnn.data.columns.number import LIMIT
from lit_gnn.data.graph import TRAIN, VAL
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.past.history import HistoryFeatures
from lit_gnn.data.past.known_labels import EdgeLabels, KnownLabels, NodeLabels
from lit_gnn.data.past.ways import Past
from lit_gnn.data.prepared import Prepared
from lit_gnn.data.problems.splitting.in_time import last_moment


class TimedInputs:
    """`delay` is how long after its item a label is known: None if that is not known, or labels are no inputs."""

    def __init__(self, data: Prepared, both_ways: bool, delay: float | None) -> None:
        self.data, self.past, self.delay = data, Past(data, both_ways), delay

    def read_from(self, copy: Prepared) -> None:
        """Goes on with the cache's copy of the same data, so that the edges need no second sorting."""
        self.data = self.past.data = copy
        self.past.layout = copy.layout

    def learn(self) -> None:
        """Adds its entries to `data.learnt`."""
        data = self.data
        data.learnt["part_ends"] = [last_moment(data.parts, code) for code in (TRAIN, VAL)]
        data.learnt["history"] = HistoryFeatures.fit(self.past, self._labels_of_history, data.parts.items("train"))

    @cached_property
    def labels(self) -> KnownLabels:
        return KnownLabels.of(self.data, self.delay)

    @property
    def _labels_of_history(self) -> KnownLabels | None:
        return None if self.delay is None else self.labels

    @cached_property
    def node_labels(self) -> NodeLabels:
        return NodeLabels(self.past, self.labels)

    @cached_property
    def edge_labels(self) -> EdgeLabels:
        return EdgeLabels(self.data, self.labels)

    def times_of(self, examples: Examples) -> Tensor:
        """Examples with no time of their own are asked about now: just after the latest row."""
        return (
            torch.full((len(examples),), self.past.now, dtype=torch.float64) if examples.time is None else examples.time
        )

    @cached_property
    def _history(self) -> HistoryFeatures | None:
        plan: dict[str, Any] | None = self.data.learnt["history"]
        return None if plan is None else HistoryFeatures(self.past, self._labels_of_history, plan)

    @cached_property
    def _history_of_items(self) -> Tensor:
        data = self.data
        assert self._history is not None and data.time is not None
        return self._history(data.query, data.time, data.amounts[-1][1])

    def history(self, examples: Examples) -> Tensor:
        """[examples, features], NaN where there is nothing to tell."""
        if self._history is None:
            return torch.zeros(len(examples), 0)
        edge_amounts = examples.amounts
        if examples.rows is not None:
            # One pass serves all items. A run that asks for a single one, as for sizes, needs no such pass.
            if len(examples) > 1 or "_history_of_items" in vars(self):
                return self._history_of_items[examples.rows].float()
            edge_amounts = self.data.amounts[-1][1][examples.rows] if examples.query.dim() == 2 else None
        return self._history(examples.query, self.times_of(examples), edge_amounts).float()

    def history_for_network(self, examples: Examples) -> Tensor:
        return self.history(examples).nan_to_num().clamp_(-LIMIT, LIMIT)

    @property
    def history_names(self) -> list[tuple[str, str]]:
        return [] if self._history is None else self._history.names
