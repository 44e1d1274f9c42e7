"""The fast path against PyG's own layers."""

import copy

import pytest
import torch
from torch_geometric import nn as pyg
from torch_geometric.utils import scatter, softmax

from lit_gnn.data.edges import adjacency
from lit_gnn.data.loading.neighbours import receptive_field, sample_rows
from lit_gnn.data.view import View
from lit_gnn.nn import DeepResidual, Propagation, Stack, encoders, layers
from lit_gnn.nn.attention import attend
from lit_gnn.nn.dense import Dropout, mlp
from lit_gnn.schema import Sizes, Target
from lit_gnn.sparse import Joined, Pattern, Sparse, pair_dot
from lit_gnn.sparse.block import Block

NODES, FEATURES = 120, 10
SIZES = Sizes(FEATURES, Target("regression", "y"))


def graph(directed, weighted=False, device="cpu"):
    """Has isolated nodes, self-loops and a hub."""
    torch.manual_seed(0)
    index = torch.cat(
        [
            torch.randint(100, (2, 90)),
            torch.tensor([[3, 7], [3, 7]]),
            torch.stack([torch.arange(8, 20), torch.zeros(12).long()]),
        ],
        1,
    )
    index = (index if directed else index.sort(0).values).unique(dim=1)
    pattern, entries = adjacency(index, NODES, not directed, True)
    values = (torch.rand(index.size(1)) + 0.1)[entries % index.size(1)] if weighted else None
    x = torch.randn(NODES, FEATURES) * (torch.rand(NODES, FEATURES) < 0.4)
    return Block(Sparse(pattern, values, not directed)).to(device), x.to(device)


def as_form(x, form):
    if form == "dense":
        return x
    if form == "joined":
        return Joined([as_form(x[:, :6], "sparse"), x[:, 6:]])
    row, col = x.nonzero(as_tuple=True)
    return Sparse(Pattern.of(row, col, *x.shape)[0], x[row, col])


def gradients(out, tensors):
    return torch.autograd.grad(
        (out * torch.linspace(-1, 1, out.numel(), device=out.device).view_as(out)).sum(), tensors
    )


def assert_same(ours, theirs, our_inputs, their_inputs):
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(gradients(ours, our_inputs), gradients(theirs, their_inputs), atol=2e-4, rtol=1e-3)


CASES = [
    ("GCNConv", {}),
    ("GCNConv", {"bias": False}),
    ("SAGEConv", {}),
    ("SAGEConv", {"normalize": True, "root_weight": False}),
    ("GATConv", {}),
    ("GATConv", {"heads": 3, "residual": True}),
    ("GATConv", {"heads": 2, "concat": False, "add_self_loops": False, "negative_slope": 0.1}),
    ("GINConv", {"eps": 0.3, "train_eps": True}),
]


@pytest.mark.parametrize("name, options", CASES)
@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("form, width", [("dense", 4), ("dense", 24), ("sparse", 4), ("joined", 4)])
def test_outputs_and_gradients_equal_pygs(name, options, directed, form, width, device):
    block, x = graph(directed, device=device)
    shape = [mlp([FEATURES, width, width])] if name == "GINConv" else [FEATURES, width]
    ours, theirs = (getattr(module, name)(*copy.deepcopy(shape), **options).to(device) for module in (layers, pyg))
    for parameter in ours.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    theirs.load_state_dict(ours.state_dict())
    x.requires_grad_(form == "dense")
    inputs = [x] * (form == "dense")
    out, expected = ours(as_form(x, form), block), theirs(x, block.edge_index)
    assert_same(out, expected, [*inputs, *ours.parameters()], [*inputs, *theirs.parameters()])


@pytest.mark.parametrize("directed, form", [(False, "dense"), (True, "sparse")])
def test_gine_equals_pygs(directed, form, device):
    block, x = graph(directed, device=device)
    block.edge_attr = torch.randn(block.edge_index.size(1), 3, device=device)
    options = {"eps": 0.3, "train_eps": True, "edge_dim": 3}
    ours, theirs = (module.GINEConv(mlp([FEATURES, 6, 6]), **options).to(device) for module in (layers, pyg))
    theirs.load_state_dict(ours.state_dict())
    inputs = [x.requires_grad_()] if form == "dense" else []
    out, expected = ours(as_form(x, form), block), theirs(x, block.edge_index, block.edge_attr)
    assert_same(out, expected, [*inputs, *ours.parameters()], [*inputs, *theirs.parameters()])


@pytest.mark.parametrize("size", [1, 100])
def test_attention_with_weights_dropout_and_huge_scores_equals_a_softmax(size):
    edges = graph(True, weighted=True)[0].looped
    row, col = edges.pattern.row, edges.pattern.col
    inputs = h, s, t = [torch.randn(NODES, 2, *width, requires_grad=True) for width in ([3], [], [])]
    keep = torch.randint(2, (2, len(col))) * 2.0
    logits = torch.nn.functional.leaky_relu(size * (s[col] + t[row]), 0.2) + edges.values.log()[:, None]
    expected = scatter((softmax(logits, row) * keep.T)[..., None] * h[col], row)
    assert_same(attend(h, size * s, size * t, edges, 0.2, keep), expected, inputs, inputs)


@pytest.mark.parametrize("directed", [False, True])
def test_weighted_gcn_equals_pygs(directed):
    block, x = graph(directed, weighted=True)
    ours, theirs = layers.GCNConv(FEATURES, 5), pyg.GCNConv(FEATURES, 5)
    theirs.load_state_dict(ours.state_dict())
    expected = theirs(x, block.edge_index, block.edges.values)
    assert_same(ours(x, block), expected, list(ours.parameters()), list(theirs.parameters()))


ENCODERS = {
    **{name: lambda name=name: Stack(name, [8, 6], residual=True, norm="layer") for name in ("GCN", "SAGE", "GIN")},
    "GAT": lambda: Stack("GAT", [8, 6, 4], heads=2),
    "Separate": lambda: Stack("Separate", [8, 8], embed_channels=[8], jump=True),
    "Propagation": lambda: Propagation(3, [8, 4], drop_node=0, gates=True),
    "DeepResidual": lambda: DeepResidual(3, 8, dropout=0),
}


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize("directed, weighted", [(False, False), (True, True)])
@pytest.mark.parametrize("fanout", [None, [-1] * 3, [1000] * 3])
def test_a_receptive_field_gives_the_whole_graphs_result(name, form, directed, weighted, fanout, device):
    block, x = graph(directed, weighted, device)
    view, encoder = View(block, as_form(x, form)), ENCODERS[name]()
    encoder.build(SIZES, None)
    encoder.to(device)
    query = torch.tensor([110, 0, 7, 42], device=device)
    inputs, rows = receptive_field(view, query, encoder.needs, fanout, torch.Generator(device))
    assert inputs.blocks[-1].num_targets == 4
    parameters = list(encoder.parameters())
    assert_same(encoder(inputs)[rows], encoder(view.inputs)[query], parameters, parameters)


@pytest.mark.parametrize("name", ["GCN", "GAT", "GIN", "Separate"])
def test_inference_in_pieces_is_exact(name, monkeypatch):
    view, encoder = View(*graph(True, True)), ENCODERS[name]()
    encoder.build(SIZES, None)
    whole = encoder(view.inputs)
    monkeypatch.setattr(encoders, "INFERENCE_ROWS", 7)
    with torch.no_grad():
        torch.testing.assert_close(encoder(view.inputs), whole, atol=1e-5, rtol=1e-4)


def test_deep_residual_equals_pygs_gcn2():
    block, x = graph(False)
    encoder = DeepResidual(3, 8, alpha=0.2, theta=0.7, dropout=0)
    encoder.build(SIZES, None)
    first = h = encoder.first(x).relu()
    for depth, layer in enumerate(encoder.maps, 1):
        conv = pyg.GCN2Conv(8, 0.2, 0.7, depth)
        conv.weight1.data = layer.weight.t()
        h = conv(h, first, block.edge_index).relu()
    torch.testing.assert_close(encoder(View(block, x).inputs), h)


def test_an_option_off_the_fast_path_uses_pygs_layer():
    view, encoder = View(*graph(False)), Stack("SAGE", [4], layer_args={"aggr": "max"})
    encoder.build(SIZES, None)
    expected = pyg.SAGEConv(FEATURES, 4, aggr="max")
    expected.load_state_dict(encoder.layers[0].module.state_dict())
    assert encoder.needs.hops is None
    torch.testing.assert_close(encoder(view.inputs), expected(view.x, view.block.edge_index))


@pytest.mark.parametrize("degree, fanout", [(7, 3), (10, 5), (11, 10), (100, 15), (2, 5)])
def test_every_neighbour_is_equally_likely(degree, fanout):
    star = torch.stack([torch.arange(1, degree + 1), torch.zeros(degree).long()])
    whole, draws = Block(Sparse(adjacency(star, degree + 1, False, False)[0])), 20_000
    block = sample_rows(whole, torch.zeros(draws).long(), fanout, torch.Generator().manual_seed(0))
    drawn, chance = block.edges.pattern.col.view(draws, -1), min(fanout / degree, 1)
    assert drawn.size(1) == min(degree, fanout) and (drawn.diff(dim=1) > 0).all()
    shares = drawn.flatten().bincount()[1:] / draws
    assert (shares - chance).abs().max() <= 4.5 * (chance * (1 - chance) / draws) ** 0.5
    torch.testing.assert_close(block.summed.row_sums(), torch.full((draws,), float(degree)))


@pytest.mark.parametrize("nodes, count", [(30, 200), (3, 40)])
def test_pair_dot_equals_a_gather(nodes, count, device):
    left, right = (torch.randn(nodes, 5, device=device, requires_grad=True) for _ in range(2))
    pairs = torch.randint(nodes, (2, count), device=device)
    assert_same(pair_dot(left, right, pairs), (left[pairs[0]] * right[pairs[1]]).sum(1), [left, right], [left, right])


def test_a_tall_sparse_matrix_gives_the_dense_gradient():
    torch.manual_seed(0)
    x = torch.randn(4500, 6) * (torch.rand(4500, 6) < 0.3)
    matrix, weight = as_form(x, "sparse"), torch.randn(6, 3, requires_grad=True)
    assert matrix.pattern.slabs is not None
    assert_same(matrix @ weight, x @ weight, [weight], [weight])


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    out = Dropout(rate)(torch.ones(100_001, 4))
    assert ((out == 0).float().mean(0) - rate).abs().max() < 0.01
    assert out.mean() == pytest.approx(1, abs=0.02)
