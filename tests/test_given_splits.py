"""Splits, pairs and negatives that come with the data, and PyG objects of the wrong shape."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from kit import LINKS, cli, prepared, write_tables
from test_own_models import QUICK, one_graph
from torch_geometric.data import HeteroData, InMemoryDataset
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

import lit_gnn
from lit_gnn.data import EdgeData, FromPyG, GraphData, LinkData, NodeData, Split
from lit_gnn.errors import UserError


class Columns(InMemoryDataset):
    """Three splits as the columns of its masks, with one test mask for all, as WikiCS has."""

    def __init__(self):
        super().__init__()
        place = torch.arange(60).unsqueeze(1)
        val_mask, test_mask = (place // 10 == torch.arange(3)), place[:, 0] >= 45
        train_mask = ~val_mask & ~test_mask.unsqueeze(1)
        self.data, self.slices = self.collate(
            [one_graph(train_mask=train_mask, val_mask=val_mask, test_mask=test_mask)]
        )


class Benchmark(list):
    """Has the methods of OGB's datasets that it is given."""

    def __init__(self, graphs, **splits):
        super().__init__(graphs)
        vars(self).update({name: lambda split=split: split for name, split in splits.items()})


def pairs_of(index):
    return {tuple(sorted(pair)) for pair in index.t().tolist()}


def test_evaluate_runs_each_column_of_the_masks():
    source = "--data.source FromPyG --data.source.dataset test_given_splits.Columns"
    cli(f"evaluate --config node/cora_gcn {source} --trainer.max_epochs 1 --run_dir study")
    runs = json.loads(Path("study/summary.json").read_text())["each_run"]
    assert [run["fold"] for run in runs] == [0, 1, 2]
    for run in runs:
        split = pd.read_parquet(Path("study", run["folder"], "split.parquet")).split
        assert list(np.flatnonzero(split == "val") // 10) == [run["fold"]] * 10 and (split[45:] == "test").all()
    with pytest.raises(UserError, match="masks' 3 columns"):
        NodeData(FromPyG(Columns()), Split(fold=3)).problem.counts()


def test_get_idx_split_is_obeyed_for_nodes_and_graphs():
    split = {"train": torch.arange(10, 30), "valid": np.arange(5), "test": torch.arange(5, 10)}
    graphs = [one_graph(5) for _ in range(40)]
    for number, data in enumerate(graphs):
        data.y = torch.tensor([[number % 2]])
    for module, objects in (NodeData, [one_graph()]), (GraphData, graphs):
        parts = module(FromPyG(Benchmark(objects, get_idx_split=split))).problem.prepared.parts
        assert [parts.items(stage).tolist() for stage in ("train", "val", "test")] == [
            v.tolist() for v in split.values()
        ]


@pytest.mark.parametrize("module", [LinkData, EdgeData])
def test_the_three_objects_of_random_link_split_are_one_split(module):
    data = one_graph()
    data.edge_index = data.edge_index[:, data.edge_index[0] != data.edge_index[1]]
    train, val, test = RandomLinkSplit(is_undirected=True)(data)
    problem = module(FromPyG([train, val, test])).problem
    for stage, given in ("val", val), ("test", test):
        examples = problem.examples(stage)
        for label in (0, 1):
            expected = pairs_of(given.edge_label_index[:, given.edge_label == label])
            if module is EdgeData and stage == "val":
                expected -= pairs_of(test.edge_label_index)
            assert pairs_of(examples.query[:, examples.y == label]) == expected
        assert pairs_of(problem.view(stage).block.edge_index) == pairs_of(train.edge_index)


def test_edge_labels_follow_edge_label_index_even_where_the_lengths_agree():
    data = one_graph()
    data.edge_label_index = torch.randint(60, (2, data.num_edges))
    data.edge_label = data.edge_label_index.sum(0) % 2
    problem = EdgeData(FromPyG(data)).problem
    for stage in ("train", "test"):
        assert problem.examples(stage).y.equal(problem.examples(stage).query.sum(0) % 2)
    assert pairs_of(problem.view("predict").block.edge_index) <= pairs_of(data.edge_index)


def test_a_typed_graphs_link_split_is_obeyed():
    torch.manual_seed(0)
    data, rates = HeteroData(), ("user", "rates", "film")
    data["user"].x, data["film"].x = torch.randn(30, 3), torch.randn(20, 3)
    data[rates].edge_index = (torch.rand(30, 20) < 0.3).nonzero().t()
    parts = RandomLinkSplit(edge_types=rates, rev_edge_types=("film", "rev_rates", "user"))(ToUndirected()(data))
    examples, test = LinkData(FromPyG(list(parts))).problem.examples("test"), parts[2][rates]
    for label in (0, 1):
        expected = test.edge_label_index[:, test.edge_label == label] + torch.tensor([[20], [0]])  # films come first
        assert pairs_of(examples.query[:, examples.y == label]) == pairs_of(expected)


@pytest.mark.parametrize("has_split", [False, True])
def test_rows_with_a_label_of_0_are_negatives_and_no_edges(has_split):
    edges = write_tables()[1][["source", "target"]]
    edges["label"] = np.arange(len(edges)) % 2
    if has_split:
        edges["split"] = np.array(["train", "train", "train", "val", "test"])[np.arange(len(edges)) % 5]
    edges.to_csv("e.csv", index=False)
    problem = prepared(LINKS).problem
    ends = torch.tensor(edges[["source", "target"]].map(lambda name: int(name[1:])).to_numpy().T)
    negative, examples = torch.tensor((edges.label == 0).to_numpy()), problem.examples("test")
    assert pairs_of(problem.view("predict").block.edge_index) == pairs_of(ends[:, ~negative])
    scored = pairs_of(examples.query[:, examples.y == 0])
    assert scored and scored <= pairs_of(ends[:, negative]) - pairs_of(problem.examples("val").query)
    if has_split:
        assert scored == pairs_of(ends[:, negative & torch.tensor((edges.split == "test").to_numpy())])


@pytest.mark.parametrize(
    "name, change, message",
    [
        ("edge_attr", lambda data: torch.ones(7, 2), "edge_attr has 7 rows"),
        ("edge_weight", lambda data: torch.ones(7), "edge_weight has 7 rows"),
        ("edge_weight", lambda data: torch.ones(data.num_edges, 2), "one number for each edge"),
        ("edge_index", lambda data: data.edge_index.t(), r"Transpose it with \.t\(\)"),
        ("y", lambda data: data.y[:50], "y has 50 rows for 60 nodes"),
    ],
)
def test_a_wrong_shape_is_named(name, change, message):
    data = one_graph()
    data[name] = change(data)
    with pytest.raises(UserError, match=message):
        NodeData(FromPyG(data)).problem.counts()


def test_a_column_vector_is_read_as_a_vector():
    flat = one_graph(time=torch.arange(60), val_mask=torch.arange(60) < 9, test_mask=torch.arange(60) > 50)
    flat.edge_weight, flat.edge_time = (flat.edge_index.sum(0).float() for _ in range(2))
    tall = flat.clone().apply(lambda values: values.unsqueeze(1) if values.dim() == 1 else values)
    first, second = (NodeData(FromPyG(data)).problem for data in (flat, tall))
    assert first.prepared.y.equal(second.prepared.y) and first.prepared.parts.part.equal(second.prepared.parts.part)
    assert first.view("test").block.edges.values.equal(second.view("test").block.edges.values)


@pytest.mark.parametrize("own_negatives", [False, True])
def test_get_edge_split_is_scored_as_ogb_scores_it(own_negatives):
    data, parts = one_graph(), {}
    for name in ("valid", "test"):  # with repeats, and a pair that training has too
        edges = torch.cat([torch.randint(60, (30, 2)).repeat(2, 1), data.edge_index[:, -1:].t()])
        parts[name] = {"edge": edges, "edge_neg": torch.randint(60, (200, 2))}
        if own_negatives:
            others = torch.randint(60, (61, 7))
            parts[name] = {"source_node": edges[:, 0], "target_node": edges[:, 1], "target_node_neg": others}
    model = lit_gnn.fit("link/cora_gcn", data=Benchmark([data], get_edge_split=parts), options=QUICK)
    table = model.predict(part="test")
    positive, negative = table.score.to_numpy()[:61], table.score.to_numpy()[61:]
    assert table[["source", "target"]][:61].astype(int).to_numpy().tolist() == edges.tolist()
    if own_negatives:
        negative, positive = negative.reshape(61, 7), positive[:, None]
        ranks = 1 + ((negative > positive).sum(1) + (negative >= positive).sum(1)) / 2
        assert model.results["test"]["mrr"] == pytest.approx((1 / ranks).mean())
    else:
        assert len(negative) == 200
        assert model.results["test"]["hits@50"] == pytest.approx((positive > np.sort(negative)[-50]).mean())
    view = LinkData(FromPyG(Benchmark([data], get_edge_split=parts))).problem.view("test")
    assert pairs_of(view.block.edge_index) == pairs_of(data.edge_index)


def test_errors_in_python_name_arguments_and_not_flags():
    nodes, edges = write_tables()
    for arguments, wording in [
        ({}, "Name the column to predict with target="),
        ({"target": "kind", "options": {"data.split.val": 2}}, r'options\["data.split.val"\] must be'),
    ]:
        with pytest.raises(UserError, match=wording) as caught:
            lit_gnn.fit("node/tables", nodes=nodes, edges=edges, **arguments)
        assert "--" not in str(caught.value)
