"""Transforms see what their stage sees, and nothing more."""

import own_models
import pytest
import torch
from kit import LINKS, fails, fit, predict, write_tables
from test_own_models import QUICK, one_graph
from torch_geometric import transforms as T
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.utils import to_dense_adj

import lit_gnn
from lit_gnn.data import FromPyG, GraphData, LinkData, NodeData, Split
from lit_gnn.errors import UserError
from lit_gnn.tasks import LinkTask


def dataset(graphs, transform=None):
    made = InMemoryDataset(transform=transform)
    made.data, made.slices = made.collate(graphs)
    return made


def add_adjacency(data):
    data.x = torch.cat([data.x, to_dense_adj(data.edge_index, max_num_nodes=data.num_nodes)[0]], 1)
    return data


@pytest.mark.parametrize("own", [False, True])
def test_no_held_out_edge_reaches_a_transform(own):
    source = FromPyG(dataset([one_graph()], add_adjacency if own else None))
    problem = LinkData(source, transform=None if own else add_adjacency).problem
    for stage in ("train", "val", "test"):
        adjacency, examples = problem.view(stage).x[:, 5:], problem.examples(stage)
        found = adjacency[tuple(examples.query[:, examples.y == 1])]
        assert adjacency.shape == (60, 60) and (found == (stage == "train")).all()
    rows = problem.prepared.parts.items("train")[:10]
    assert not problem.view_without("train", rows).x[:, 5:][tuple(problem.prepared.query[:, rows])].any()


def test_no_held_out_node_or_label_reaches_a_transform():
    met = []
    problem = NodeData(FromPyG(one_graph()), Split("attach"), transform=lambda data: met.append(data) or data).problem
    problem.view("train")
    (data,) = met
    assert data.y is None and data.x.equal(one_graph().x[problem.prepared.parts.items("train")])


def test_an_attribute_goes_to_the_model_that_names_it_and_else_joins_the_features():
    data, spy = one_graph(), own_models.Spy()
    module, task = LinkData(FromPyG(data), transform=own_models.add_neighbour_sum), LinkTask(spy)
    task.build(module)
    view = module.problem.view("test")
    task.encoder(view.inputs)
    expected = own_models.add_neighbour_sum(Data(data.x, view.block.edge_index)).pe
    assert spy.got["x"].equal(data.x) and spy.got["pe"].allclose(expected) and view.x[:, 5:].allclose(expected)


def test_laplacian_encodings_are_the_same_each_time():
    def encoded():
        step = T.AddLaplacianEigenvectorPE(6, is_undirected=True)
        return LinkData(FromPyG(one_graph(150)), transform=step).problem.view("test").x[:, 5:]

    assert encoded().shape == (150, 6) and encoded().allclose(encoded(), atol=1e-5)


def test_many_graphs_get_what_pyg_gives_each():
    graphs = [one_graph(size, pos=torch.rand(size, 2)) for size in range(4, 24)]
    for data in graphs:
        data.x, data.y = None, torch.tensor([data.num_nodes % 2])
    steps = T.Compose([T.OneHotDegree(20), T.AddRandomWalkPE(3), T.AddRemainingSelfLoops(), T.Cartesian(norm=False)])
    view = GraphData(FromPyG(dataset(graphs, steps))).problem.view("train")
    last, first = steps(graphs[-1].clone()), view.block.num_targets - 23
    assert view.x[first:].allclose(torch.cat([last.x, last.random_walk_pe], 1))
    mine = view.block.edge_index[0] >= first
    ours = to_dense_adj(view.block.edge_index[:, mine] - first, edge_attr=view.block.edge_attr[mine])
    assert ours.allclose(to_dense_adj(last.edge_index, edge_attr=last.edge_attr))


def test_a_datasets_transform_still_makes_its_nodes_labels_and_masks():
    def halve(data):
        data.y = data.y % 2
        return data

    steps = T.Compose([T.VirtualNode(), halve, T.RandomNodeSplit(num_val=7, num_test=9), T.Constant()])
    problem = NodeData(FromPyG(dataset([one_graph()], steps))).problem
    assert problem.counts() == {"train": 45, "val": 7, "test": 9} and len(problem.prepared.target.classes) == 2
    assert problem.view("train").x.shape == (61, 6)


def test_a_pre_transform_that_may_have_read_test_edges_is_refused():
    made = dataset([one_graph()])
    made.pre_transform = T.AddRandomWalkPE(2)
    with pytest.raises(UserError, match="pre_transform AddRandomWalkPE"):
        LinkData(FromPyG(made)).problem.counts()


def test_a_typed_graphs_transform_that_may_have_read_test_edges_is_refused():
    made = dataset([one_graph().to_heterogeneous()])
    made.transform = T.ToUndirected()
    assert LinkData(FromPyG(made)).problem.counts()["test"]
    made.transform = T.AddSelfLoops()
    with pytest.raises(UserError, match="transform AddSelfLoops"):
        LinkData(FromPyG(made)).problem.counts()


def test_transforms_from_the_command_line_are_kept_with_the_run():
    write_tables()
    steps = "[{class_path: torch_geometric.transforms.AddRandomWalkPE, init_args: {walk_length: 3}}, own_models.add_neighbour_sum]"  # noqa: E501
    fit(f"{LINKS} --data.transform '{steps}'", epochs=1)
    assert "--trust own_models" in fails("predict --ckpt_path run --top_k 2 --output out.csv")
    assert len(predict(flags="--top_k 2 --trust own_models")) == 300
    assert "adds or removes nodes" in fails(f"fit {LINKS} --data.transform torch_geometric.transforms.VirtualNode")


def test_a_transform_from_python_is_asked_for_again():
    data = one_graph()
    model = lit_gnn.fit("link/cora_gcn", data=data, transform=[add_adjacency], options=QUICK)
    again = lit_gnn.load(model.folder, data=data, transform=add_adjacency)
    assert again.test() == pytest.approx(model.results["test"])
    with pytest.raises(UserError, match="transform=..."):
        lit_gnn.load(model.folder, data=data).test()
