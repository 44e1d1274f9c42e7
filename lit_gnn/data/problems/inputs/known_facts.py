"""The facts of a knowledge graph, looked up by question."""

from torch import Tensor

from lit_gnn.data.keys import find_sorted
from lit_gnn.sparse import Pattern


class Answers:
    """Facts grouped by question: an anchor and a relation."""

    def __init__(self, pairs: Tensor, relation: Tensor, num_nodes: int) -> None:
        self.num_nodes = num_nodes
        self.codes, question = (relation * num_nodes + pairs[0]).unique(return_inverse=True)
        self.anchor, self.relation = self.codes % num_nodes, self.codes // num_nodes
        # One more row, which is empty, stands for any other question.
        self.pattern = Pattern.of(question, pairs[1], len(self.codes) + 1, num_nodes)[0]

    def __len__(self) -> int:
        return len(self.codes)

    def _rows(self, anchor: Tensor, relation: Tensor) -> Tensor:
        place = find_sorted(relation * self.num_nodes + anchor, self.codes)
        return place.masked_fill_(place < 0, len(self))

    def of(self, anchor: Tensor, relation: Tensor) -> Pattern:
        """[questions, nodes]"""
        return self.pattern.rows(self._rows(anchor, relation))[0]

    def counts(self, anchor: Tensor, relation: Tensor) -> Tensor:
        return self.pattern.counts[self._rows(anchor, relation)]
