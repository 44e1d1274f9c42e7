"""Seeded graphs that need no download."""

from typing import Any

import numpy as np
import torch

from lit_gnn.data.graph import NODES, Graph, Items, NodeType, Source
from lit_gnn.data.sources.pyg import numbered
from lit_gnn.errors import UserError


class Example(Source):
    """Communities whose nodes have noisy features, so that neighbours help to tell the class.

    Args:
        nodes: The number of nodes.
        classes: The number of communities.
        degree: The mean degree.
        features: The number of features.
        homophily: The share of edges that are placed inside a community.
        seed: Of the graph, apart from the run's.
    """

    def __init__(
        self,
        nodes: int = 1000,
        classes: int = 4,
        degree: int = 8,
        features: int = 16,
        homophily: float = 0.75,
        seed: int = 0,
    ) -> None:
        if not 2 <= classes <= nodes:
            raise UserError("The example graph needs at least 2 classes, and a node for each.")
        self.nodes, self.classes, self.degree = nodes, classes, degree
        self.features, self.homophily, self.seed = features, homophily, seed

    def read(self) -> Graph:
        rng, count = np.random.default_rng(self.seed), self.nodes * self.degree // 2
        y = np.arange(self.nodes) % self.classes
        source, anywhere = rng.integers(self.nodes, size=(2, count))
        # A step of whole rounds of the classes stays in the community; short steps make triangles.
        step = rng.geometric(min(1.0, 1 / max(self.degree, 1)), count) * self.classes
        nearby = (source + step) % (self.nodes - self.nodes % self.classes)
        index = np.stack([source, np.where(rng.random(count) < self.homophily, nearby, anywhere)])
        centres = rng.standard_normal((self.classes, self.features)) * 1.2 / max(self.features, 1) ** 0.5
        x = centres[y] + rng.standard_normal((self.nodes, self.features))
        types = [NodeType(NODES, self.nodes, Items(x=torch.from_numpy(x).float(), y=torch.from_numpy(y)))]
        return Graph(numbered(self.nodes), torch.from_numpy(index[:, index[0] != index[1]]), types=types)


class IsomorphicPairs(Source):
    """Pairs of small graphs, labelled 1 where the second is the first with its nodes permuted.

    Every other pair is proved different by VF2++. Half of those are rewirings that keep every degree.

    Args:
        pairs: The number of pairs.
        nodes: In each graph.
        regular: The share of pairs that are 3-regular, which no message passing can tell apart.
        seed: Of the graphs, apart from the run's.
    """

    def __init__(self, pairs: int = 1000, nodes: int = 12, regular: float = 0.1, seed: int = 0) -> None:
        if nodes < 8 or nodes % 2:
            raise UserError("--data.source.nodes must be even and at least 8, so that 3-regular graphs differ.")
        self.pairs, self.nodes, self.regular, self.seed = pairs, nodes, regular, seed

    def _pair(self, same: bool, rng: np.random.Generator) -> tuple[Any, Any]:
        import networkx as nx

        regular, rewired = rng.random(2) < (self.regular, 0.5)

        def draw() -> Any:
            seed = int(rng.integers(2**31))
            if regular:
                return nx.random_regular_graph(3, self.nodes, seed)
            return nx.gnm_random_graph(self.nodes, self.nodes * 3 // 2, seed)

        while True:
            first = draw()
            if same:
                return first, first
            seed = int(rng.integers(2**31))
            second = nx.double_edge_swap(first.copy(), 2, 1000, seed) if rewired else draw()
            if not nx.vf2pp_is_isomorphic(first, second):
                return first, second

    def read(self) -> Graph:
        rng, y = np.random.default_rng(self.seed), np.arange(self.pairs) % 2
        graphs = [graph for same in y for graph in self._pair(bool(same), rng)]
        edges = [rng.permutation(self.nodes)[np.array(g.edges)] + i * self.nodes for i, g in enumerate(graphs)]
        half = torch.arange(len(graphs)).repeat_interleave(self.nodes)
        return Graph(
            numbered(len(half)),
            torch.from_numpy(np.concatenate(edges).T.copy()),
            graphs=Items(y=torch.from_numpy(y)),
            graph_ids=numbered(self.pairs),
            graph_index=half // 2,
            side=half % 2,
        )
