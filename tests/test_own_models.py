"""Layers and models from elsewhere: PyG's and the user's."""

import own_models
import pytest
import torch
from kit import GRAPHS, NODES, fails, fit, predict, weights, write_tables
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

import lit_gnn
from lit_gnn.data import FromPyG, NodeData
from lit_gnn.data.edges import adjacency
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.problems.inputs.sizes import degree_counts
from lit_gnn.data.view import View
from lit_gnn.errors import UserError
from lit_gnn.nn import Stack
from lit_gnn.schema import Sizes, Target
from lit_gnn.sparse import Sparse
from lit_gnn.sparse.attributes import Attributes
from lit_gnn.sparse.block import Block
from lit_gnn.tasks import NodeTask

QUICK = {"trainer.max_epochs": 2, "report": False}
# Each of PyG's layers that cannot train here, and a word of the reason that it must give.
REFUSED = {
    **dict.fromkeys(["CuGraphGATConv", "CuGraphRGCNConv", "CuGraphSAGEConv", "FusedGATConv"], "CUDA"),
    **dict.fromkeys(["HANConv", "HEATConv", "HeteroConv", "HGTConv"], "node type"),
    **dict.fromkeys(["DynamicEdgeConv", "GravNetConv"], "k in --model.encoder.layer_args"),
    "HypergraphConv": "needs hyperedge_index",
    "MeshCNNConv": "mesh",
    "PANConv": "torch-sparse",
    "SignedConv": "needs pos_edge_index",
    "SplineConv": "pyg-lib",
    "WLConv": "colours",
    "XConv": "dim in --model.encoder.layer_args",
    "DNAConv": "layer",
}


def one_graph(count=60, **attributes):
    torch.manual_seed(0)
    index = to_undirected(torch.randint(count, (2, 3 * count)), num_nodes=count)
    return Data(torch.randn(count, 5), index, y=torch.arange(count) % 3, **attributes)


@pytest.mark.parametrize("name", sorted(set(pyg.conv.__all__) - {"MessagePassing"}))
def test_each_of_pygs_layers_trains_or_says_why_not(name):
    data = one_graph(30)
    block = Block(Sparse(adjacency(data.edge_index, 30, False, False)[0]), edge_attr=torch.rand(data.num_edges, 2))
    block.attributes = Attributes({"pos": torch.randn(30, 3), "normal": torch.randn(30, 3)})
    sizes = Sizes(5, Target("regression", "y"), edge_features=2, attributes=block.attributes.forms())
    sizes.degrees = degree_counts(block, None)
    encoder = Stack(name, [8, 16], residual=True)
    if name in REFUSED:
        with pytest.raises(UserError, match=REFUSED[name]):
            encoder.build(sizes, None)
        return
    assert encoder.build(sizes, None) == 16
    optimizer, inputs, losses = torch.optim.Adam(encoder.parameters(), 0.01), View(block, data.x).inputs, []
    for _ in range(6):
        losses.append(loss := torch.nn.functional.cross_entropy(encoder(inputs), data.y))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert losses[-1] < losses[0]
    assert all(any(weight.grad is not None for weight in layer.parameters()) for layer in encoder.layers)


def test_a_layer_by_class_path_trains_on_samples_and_needs_trust():
    write_tables()
    flags = "--model.encoder.layer own_models.MaxDifference --model.encoder.layer_args '{scale: 2}' --model.head linear"
    results = fit(f"{NODES} {flags} --data.loader sampled --data.fanout '[5,5]' --data.batch_size 32", epochs=15)
    assert results["test"]["accuracy"] > 0.7
    assert "--trust own_models" in fails("predict --ckpt_path run --output out.csv")
    assert len(predict(flags="--trust own_models")) == 150
    assert "cannot find 'own_models.Absent'" in fails(f"fit {NODES} --model.encoder.layer own_models.Absent")


@pytest.mark.parametrize(
    "make",
    [
        lambda: pyg.GraphSAGE(5, 8, 2, aggr="max"),
        lambda: Stack("GINE", [8, 8], norm="batch"),
        lambda: Stack("Transformer", [8, 8]),
    ],
)
def test_a_sample_of_every_neighbour_gives_the_whole_graphs_result(make):
    data = one_graph(300)
    data.edge_attr = data.edge_index.sum(0, keepdim=True).t() / 300
    module, task = NodeData(FromPyG(data), loader="sampled", fanout=[-1, -1]), NodeTask(make())
    task.build(module)
    module.serve(task.needs, torch.device("cpu"))
    view, query = module.problem.view("train"), torch.tensor([7, 3, 250])
    inputs, rows = module.batcher.sampler.inputs(view, Examples(query), torch.Generator())
    assert len(inputs.x) < 200
    encoder = task.encoder.eval()
    torch.testing.assert_close(encoder(inputs)[rows], encoder(view.inputs)[query], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "encoder",
    [
        "--model.encoder own_models.Normed",
        "--model.encoder own_models.PoolsItself --model.head mean",
        "--model.encoder.layer GPS",
        "--model.encoder '{class_path: torch_geometric.nn.GIN, init_args: {in_channels: 4, hidden_channels: 8, "
        "num_layers: 2, norm: graph_norm}}'",
    ],
)
def test_a_graphs_prediction_does_not_depend_on_its_batch(encoder):
    write_tables()
    fit(f"{GRAPHS} {encoder}", epochs=1)
    alone, together = (predict(flags=f"--trust own_models --data.batch_size {size}").p_ring for size in (1, 64))
    assert alone.std() > 1e-4 and alone.to_numpy() == pytest.approx(together.to_numpy(), abs=1e-5)


def test_every_named_argument_is_filled_and_lines_up_but_never_the_labels():
    data = one_graph(pos=torch.arange(60.0).unsqueeze(1).repeat(1, 3))
    source, target = data.edge_index
    data.x, data.edge_attr = torch.arange(60).unsqueeze(1), (source + target).unsqueeze(1)
    data.edge_weight, data.edge_type = (source * target).float().unsqueeze(1), (source + target) % 4
    spy = own_models.Spy()
    module, task = NodeData(FromPyG(data), loader="sampled", fanout=[2, 2]), NodeTask(spy)
    task.build(module)
    module.serve(task.needs, torch.device("cpu"))
    examples = Examples(torch.tensor([9, 4]))
    task.encoder(module.batcher.sampler.inputs(module.problem.view("train"), examples, torch.Generator())[0])
    nodes = spy.got["x"].squeeze(1)
    source, target = nodes[spy.got["edge_index"]]
    assert nodes.dtype == spy.got["edge_attr"].dtype == torch.int64 and 2 < len(nodes) <= 14
    assert spy.got["pos"][:, 2].equal(nodes.float()) and spy.got["edge_attr"][:, 0].equal(source + target)
    assert spy.got["edge_weight"].equal((source * target).float()) and spy.got["edge_type"].equal((source + target) % 4)
    assert spy.got["y"] is None and spy.got["pe"] is None


def test_a_required_argument_that_the_data_lacks_is_named():
    write_tables()
    assert "PointNetConv needs pos" in fails(f"fit {NODES} --model.encoder.layer PointNet")


def test_an_encoders_own_loss_is_trained_with_any_optimizer_and_a_schedule_by_step():
    write_tables()
    flags = (
        "--model.encoder own_models.Penalised --model.head linear --model.optimizer torch.optim.SGD --model.lr 0.1 "
        "--model.lr_scheduler ExponentialLR --model.lr_scheduler.gamma 0.5 --model.lr_interval step "
        "--data.batch_size 40 --data.label_inputs false --model.weight_decay 0"
    )
    fit(f"{NODES} {flags}", epochs=1)
    (spare,) = (value for name, value in weights("run/last.ckpt").items() if name.endswith("spare"))
    assert float(spare) == pytest.approx((1 - 0.2) * (1 - 0.1) * (1 - 0.05))


@pytest.mark.parametrize("make", [own_models.Embeds, lambda: pyg.GIN(1, 8, 2)])
def test_a_module_instance_gets_integers_if_it_embeds_them(make):
    graphs = [one_graph(6) for _ in range(30)]
    for number, data in enumerate(graphs):
        data.x, data.y = torch.full((6, 1), number % 5), torch.tensor([int(number % 5 > 2)])
    options = QUICK | {"trainer.max_epochs": 25, "model.lr": 0.02, "model.monitor": "loss"}
    model = lit_gnn.fit("graph/tables", data=graphs, encoder=make(), options=options)
    found = model.predict()
    assert (found.prediction.astype(int) == [int(data.y) for data in graphs]).all()
    assert lit_gnn.load(model.folder, encoder=make()).predict(data=graphs).equals(found)
    with pytest.raises(UserError, match="encoder="):
        lit_gnn.load(model.folder).predict(data=graphs)
