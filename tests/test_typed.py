"""Graphs with several node types and relations."""

import numpy as np
import pandas as pd
import pytest
import torch
from kit import cli, prepared
from test_layers import as_form, assert_same
from torch_geometric import nn as pyg
from torch_geometric.data import HeteroData
from torch_geometric.transforms import ToUndirected

import lit_gnn
from lit_gnn.data import FromPyG, NodeData
from lit_gnn.data.problems.inputs.sizes import feature_names
from lit_gnn.nn import Stack, layers
from lit_gnn.nn.dense import mlp
from lit_gnn.sparse import Pattern, Sparse
from lit_gnn.sparse.block import Block
from lit_gnn.tasks import NodeTask

QUICK = {"trainer.max_epochs": 30, "report": False}


def typed_block(nodes=200, edges=900, channels=5):
    """The last channel has no edge."""
    torch.manual_seed(0)
    (source, target), channel = torch.randint(nodes - 9, (2, edges)), torch.randint(channels - 1, (edges,))
    pattern, order = Pattern.of(target, source, nodes, nodes)
    return Block(Sparse(pattern), channel=channel[order], channels=channels)


@pytest.mark.parametrize("form", ["dense", "sparse", "joined"])
def test_rgcn_equals_pygs(form):
    block, x = typed_block(), torch.randn(200, 10) * (torch.rand(200, 10) < 0.4)
    ours, theirs = layers.RGCNConv(10, 6, 5), pyg.RGCNConv(10, 6, 5)
    theirs.load_state_dict(ours.state_dict())
    inputs = [x.requires_grad_()] if form == "dense" else []
    out, expected = ours(as_form(x, form), block), theirs(x, block.edge_index, block.channel)
    assert_same(out, expected, [*inputs, *ours.parameters()], [*inputs, *theirs.parameters()])


def test_typed_gcn_and_gin_with_one_weight_for_all_relations_are_the_plain_layers():
    block, x = typed_block(), torch.randn(200, 10)
    block = block.take(*block.edges.pattern.where(block.edges.pattern.row != block.edges.pattern.col))
    gcn, plain = layers.TypedGCNConv(10, 6, 5), pyg.GCNConv(10, 6)
    gcn.root.data, gcn.weight.data = plain.lin.weight.t(), plain.lin.weight.t().repeat(5, 1, 1)
    torch.testing.assert_close(gcn(x, block), plain(x, block.edge_index))
    plain = pyg.GINConv(mlp([10, 6, 6]))
    gin = layers.TypedGINConv(plain.nn, 5)
    torch.testing.assert_close(gin(x, block), plain(x, block.edge_index), atol=1e-5, rtol=1e-4)


def shop(users=300, seed=0):
    """A user's class is the kind of item that they like. They dislike the other kind, so only the relation tells."""
    rng, data = np.random.default_rng(seed), HeteroData()
    y, user = rng.integers(2, size=users), np.arange(users).repeat(3)
    data["user"].x, data["user"].y = torch.randn(users, 3), torch.from_numpy(y)
    data["item"].x = torch.eye(2).repeat(20, 1)
    for name, kind in (("likes", y), ("dislikes", 1 - y)):
        item = 2 * rng.integers(20, size=len(user)) + kind[user]
        data["user", name, "item"].edge_index = torch.from_numpy(np.stack([user, item])).unique(dim=1)
    return data


def test_sage_on_hetero_data_equals_pygs_hetero_conv():
    graph = ToUndirected()(shop())
    graph["item"].x = torch.randn(40, 3)
    task, data = NodeTask(encoder=Stack("SAGE", [4])), NodeData(FromPyG(graph))
    task.build(data)
    layer, view = task.encoder.layers[0], data.problem.view("train")
    columns = {"item": slice(0, 3), "user": slice(3, 6)}
    order = [("user", "dislikes", "item"), ("item", "rev_dislikes", "user")]
    order += [("user", "likes", "item"), ("item", "rev_likes", "user")]
    convs = {key: pyg.SAGEConv(3, 4, root_weight=False, bias=False) for key in order}
    for weight, key in zip(layer.weight, order, strict=True):
        convs[key].lin_l.weight.data = weight[columns[key[0]]].t()
    x = view.x.clone()
    x[:, 6:] = 0  # the type's own feature
    messages = pyg.HeteroConv(convs)(graph.x_dict, graph.edge_index_dict)
    expected = torch.cat([messages["item"], messages["user"]]) + x @ layer.root + layer.bias
    torch.testing.assert_close(layer(x, view.block), expected)


@pytest.mark.parametrize("layer", ["Separate", "SAGE", "GCN", "GIN", "RGCN"])
@pytest.mark.parametrize("loader", ["full", "sampled"])
def test_only_the_relation_tells_and_the_model_learns_it(layer, loader):
    options = QUICK | {"data.loader": loader, "model.encoder.layer": layer, "data.both_ways": True}
    model = lit_gnn.fit("node/example", data=shop(), options=options)
    assert model.results["test"]["accuracy"] > 0.95
    assert list(model.predict().columns[:2]) == ["id", "prediction"] and len(model.predict()) == 300


def test_the_entity_is_named_where_several_types_have_labels():
    data = shop()
    data["item"].y = torch.arange(40) % 2
    with pytest.raises(lit_gnn.UserError, match="Several node types have labels: item, user"):
        lit_gnn.fit("node/tables", data=data)
    with pytest.raises(lit_gnn.UserError, match="Did you mean 'user'"):
        lit_gnn.fit("node/tables", data=data, options={"data.entity": "users"})
    with pytest.raises(lit_gnn.UserError, match="predicts one relation"):
        lit_gnn.fit("link/tables", data=data)
    model = lit_gnn.fit("node/tables", data=data, options={"data.entity": "user", "trainer.max_epochs": 10})
    assert sum(model.results["counts"].values()) == 300 and model.results["test"]["accuracy"] > 0.95
    assert not [remark for remark in model.results["remarks"] if "report lacks" in remark]


def test_each_side_scales_its_own_column_of_one_name():
    rng = np.random.default_rng(0)
    pd.DataFrame({"id": range(50), "age": rng.integers(18, 80, 50)}).to_csv("users.csv", index=False)
    pd.DataFrame({"id": range(400), "age": rng.integers(10**6, size=400)}).to_csv("items.csv", index=False)
    pd.DataFrame({"source": np.arange(400) % 50, "target": range(400)}).to_csv("e.csv", index=False)
    flags = "--config link/tables --data.source.nodes users.csv --data.source.target_nodes items.csv"
    problem = prepared(f"{flags} --data.source.edges e.csv").problem
    x = problem.prepared.x.to_dense()
    assert [name for name, _ in feature_names(problem)[:2]] == ["source.age", "target.age"]
    assert x[:50, 0].std() == pytest.approx(1, abs=0.05) and x[50:, 1].std() == pytest.approx(1, abs=0.05)
    assert "Node types: source (50), target (400)" in cli(f"inspect {flags} --data.source.edges e.csv")
