"""Two ways to tell a pair of graphs apart with no training."""

from copy import deepcopy

import networkx as nx
import torch
from torch import Tensor

from lit_gnn.baselines.contenders import Scorer
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.loading.samplers import WholeGraphs
from lit_gnn.data.problems.graph import GraphProblem
from lit_gnn.sparse import Sparse
from lit_gnn.tasks import Task


def untrained_encoder(model: Task, problem: GraphProblem) -> Scorer:
    """How near the two graphs' summed embeddings are under fresh random weights."""
    encoder = deepcopy(model.encoder).cpu()
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        for module in encoder.modules():
            getattr(module, "reset_parameters", lambda: None)()
    encoder.to(problem.device).eval()
    sampler = WholeGraphs(problem.members, problem.prepared.layout.side)

    def scores(stage: str, query: Tensor) -> Tensor:
        gaps = []
        for some in query.split(1024):
            inputs = sampler.inputs(problem.view(stage), Examples(some), None)[0]
            assert inputs.graphs is not None and inputs.side is not None
            gaps.append((Sparse(inputs.graphs.pattern, 2.0 * inputs.side - 1) @ encoder(inputs)).norm(dim=1).cpu())
        return -(torch.cat(gaps) + 1e-9).log()

    return scores


def weisfeiler_lehman(problem: GraphProblem) -> Scorer:
    """1 where the two graphs have one hash, after enough rounds for the colours to settle."""
    layout, senders = problem.prepared.layout, Sparse(problem.prepared.senders).to_scipy()

    def colours(nodes: Tensor) -> str:
        graph = nx.from_scipy_sparse_array(senders[nodes.numpy()][:, nodes.numpy()])
        nx.set_node_attributes(graph, "", "colour")
        return nx.weisfeiler_lehman_graph_hash(graph, node_attr="colour", iterations=len(nodes))

    def same(pair: Tensor) -> bool:
        assert layout.side is not None
        nodes = problem.members.rows(pair)[1]
        return colours(nodes[layout.side[nodes] == 0]) == colours(nodes[layout.side[nodes] == 1])

    return lambda stage, query: torch.tensor([same(pair) for pair in query.split(1)])
