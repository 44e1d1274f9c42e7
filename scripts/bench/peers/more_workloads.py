"""Further workloads in plain PyG and DGL, timed by the loop of plain_pyg.py.

`--dataset` carries each workload's settings, separated by commas.
"""

import os
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import pandas as pd
import plain_pyg
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import nn as pyg
from torch_geometric import transforms
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid, TUDataset
from torch_geometric.loader import DataLoader, LinkNeighborLoader
from torch_geometric.utils import negative_sampling, subgraph, to_undirected
from torchmetrics.functional.classification import binary_auroc

Job = tuple[nn.Module, torch.optim.Optimizer, Callable[[], Iterator[Tensor]], Callable[[str], float]]


def two_layers(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs))


def layer(name: str, inputs: int, outputs: int, heads: int) -> nn.Module:
    if os.environ.get("PEER") == "DGL":
        from dgl import nn as dgl
        from plain_dgl import DGLLayer

        makers = {
            "GCN": lambda: dgl.GraphConv(inputs, outputs),
            "SAGE": lambda: dgl.SAGEConv(inputs, outputs, "mean"),
            "GIN": lambda: dgl.GINConv(two_layers(inputs, outputs, outputs)),
            "GAT": lambda: dgl.GATConv(inputs, outputs // heads, heads),
        }
        return DGLLayer(makers[name]())
    if name == "GIN":
        return pyg.GINConv(two_layers(inputs, outputs, outputs))
    return (
        pyg.GATConv(inputs, outputs // heads, heads) if name == "GAT" else getattr(pyg, f"{name}Conv")(inputs, outputs)
    )


class Encoder(nn.Module):
    def __init__(self, name: str, widths: list[int], heads: int = 1) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layer(name, a, b, heads) for a, b in zip(widths, widths[1:], strict=False))

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        for depth, conv in enumerate(self.layers):
            x = conv(x.relu() if depth else x, edges)
        return x


def read_tables(root: str) -> Data:
    suffix, read = ("parquet", pd.read_parquet) if os.path.exists(f"{root}/nodes.parquet") else ("csv", pd.read_csv)
    nodes, edges = (read(f"{root}/{name}.{suffix}") for name in ("nodes", "edges"))
    if "words" in nodes:
        from sklearn.feature_extraction.text import TfidfVectorizer

        x = TfidfVectorizer(min_df=2, dtype="float32").fit_transform(nodes.words.fillna("")).toarray()
    else:
        x = nodes.filter(regex=r"^f\d").to_numpy("float32")
    y = torch.tensor(pd.factorize(nodes.iloc[:, 1])[0])
    return Data(
        x=torch.tensor(x).contiguous(), y=y, edge_index=to_undirected(torch.tensor(edges.iloc[:, :2].to_numpy().T))
    )


class NodeModel(nn.Module):
    def __init__(self, encoder: Encoder, classes: int) -> None:
        super().__init__()
        self.encoder, self.out = encoder, nn.Linear(64, classes)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.out(self.encoder(x, edges).relu())


def nodes(args: Any) -> Job:
    """LAYER,DEPTH,HEADS: layers of 64 and a linear head, with 60% of the nodes labelled."""
    name, depth, heads = args.dataset.split(",")
    data = transforms.RandomNodeSplit(num_val=0.2, num_test=0.2)(read_tables(args.root))
    encoder = Encoder(name, [data.num_features] + [64] * int(depth), int(heads))
    return plain_pyg.node_job(args, NodeModel(encoder, int(data.y.max()) + 1), data)


def gin(args: Any) -> Job:
    graphs = TUDataset(args.root, args.dataset).shuffle()
    held = len(graphs) // 10
    parts = {"val": graphs[:held], "test": graphs[held : 2 * held]}
    encoder, out = Encoder("GIN", [graphs.num_features, 64, 64, 64]), nn.Linear(64, graphs.num_classes)
    model = nn.ModuleList([encoder, out])

    def outputs(part: Any, shuffle: bool = False) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in DataLoader(part, 64, shuffle=shuffle):
            yield out(pyg.global_add_pool(encoder(batch.x, batch.edge_index), batch.batch)), batch.y

    def score(part: str) -> float:
        return sum(float((logits.argmax(1) == y).sum()) for logits, y in outputs(parts[part])) / held

    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    return model, optimizer, lambda: (F.cross_entropy(*pair) for pair in outputs(graphs[2 * held :], True)), score


class PairModel(nn.Module):
    def __init__(self, features: int, head: str, symmetric: bool) -> None:
        super().__init__()
        self.encoder, self.head, self.symmetric = Encoder("GCN", [features, 128, 64]), head, symmetric
        self.matrix, self.mlp = nn.Parameter(torch.eye(64)), two_layers(128 if head == "concat" else 64, 64, 1)

    def forward(self, x: Tensor, edges: Tensor, pairs: Tensor) -> Tensor:
        z = self.encoder(x, edges)
        u, v = (z @ self.matrix if self.head == "bilinear" else z)[pairs[0]], z[pairs[1]]
        if self.head == "concat":
            out = self.mlp(torch.cat([u, v], 1))
            return ((out + self.mlp(torch.cat([v, u], 1))) / 2 if self.symmetric else out).squeeze(1)
        return self.mlp(u * v).squeeze(1) if self.head == "product" else (u * v).sum(1)


def links(args: Any) -> Job:
    """HEAD,SPLIT on PubMed."""
    head, kind = args.dataset.split(",")
    data = Planetoid(args.root, "PubMed", transform=transforms.NormalizeFeatures())[0]
    options = {"is_undirected": True, "add_negative_train_samples": False}
    if kind == "inductive":
        chosen = torch.randperm(data.num_nodes).tensor_split([int(data.num_nodes * share) for share in (0.63, 0.783)])
        cut = [Data(x=data.x[c], edge_index=subgraph(c, data.edge_index, relabel_nodes=True)[0]) for c in chosen]
        train = transforms.RandomLinkSplit(0, 0, disjoint_train_ratio=0.3, **options)(cut[0])[0]
        val, test = (transforms.RandomLinkSplit(0.3, 0, **options)(part)[1] for part in cut[1:])
    else:
        share = 0.3 if kind == "progressive" else 0
        train, val, test = transforms.RandomLinkSplit(0.05, 0.1, disjoint_train_ratio=share, **options)(data)
    model, positives = PairModel(data.num_features, head, True), train.edge_label_index

    def losses() -> Iterator[Tensor]:
        negatives = negative_sampling(train.edge_index, train.num_nodes, positives.size(1))
        logits = model(train.x, train.edge_index, torch.cat([positives, negatives], 1))
        yield F.binary_cross_entropy_with_logits(logits, (torch.arange(len(logits)) < positives.size(1)).float())

    def score(name: str) -> float:
        part = val if name == "val" else test
        logits = model(part.x, (train if kind == "random" else part).edge_index, part.edge_label_index)
        return float(binary_auroc(logits.double(), part.edge_label.long()))

    return model, torch.optim.Adam(model.parameters(), lr=0.01), losses, score


def ratings(args: Any) -> Job:
    """HEAD,random on MovieLens, with a learned embedding for each node. The score is 1 / RMSE."""
    head, _ = args.dataset.split(",")
    table = pd.read_csv(f"{args.root}/ratings.csv").sample(frac=1, random_state=args.seed)
    users, movies = (torch.tensor(pd.factorize(table[column])[0]) for column in ("userId", "movieId"))
    pairs, y = torch.stack([users, movies + users.max() + 1]), torch.tensor(table.rating.to_numpy("float32"))
    rows = dict(
        zip(
            ("train", "val", "test"),
            torch.arange(len(y)).tensor_split([len(y) * 8 // 10, len(y) * 9 // 10]),
            strict=True,
        )
    )
    y = y - y[rows["train"]].mean()
    edges = to_undirected(pairs[:, rows["train"]])
    model, ids = PairModel(128, head, False), nn.Embedding(int(pairs.max()) + 1, 128)
    model.encoder.layers[0].lin = nn.Identity()  # the embedding is the first layer's weight
    nn.init.xavier_uniform_(ids.weight)
    model.ids = ids

    def error(part: str) -> Tensor:
        return F.mse_loss(model(ids.weight, edges, pairs[:, rows[part]]), y[rows[part]])

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    return model, optimizer, lambda: iter([error("train")]), lambda part: float(error(part).rsqrt())


def sampled_links(args: Any) -> Job:
    """Two SAGE layers, fan-out 15 then 10, 100 steps of 1024 positives and as many negatives."""
    split = transforms.RandomLinkSplit(0.0025, 0.01, is_undirected=True, add_negative_train_samples=False)
    parts = dict(zip(("train", "val", "test"), split(read_tables(args.root)), strict=True))
    graph = Data(x=parts["train"].x, edge_index=parts["train"].edge_index)
    model = pyg.GraphSAGE(graph.num_features, 128, 2, 64)
    loaders = {
        "train": LinkNeighborLoader(
            graph, [15, 10], parts["train"].edge_label_index, batch_size=1024, shuffle=True, neg_sampling="binary"
        )
    }
    for name in ("val", "test"):
        some = torch.randperm(len(parts[name].edge_label))[:10_000]
        loaders[name] = LinkNeighborLoader(
            graph, [15, 10], parts[name].edge_label_index[:, some], parts[name].edge_label[some], batch_size=4096
        )

    def outputs(part: str) -> Iterator[tuple[Tensor, Tensor]]:
        for batch in loaders[part]:
            hops = {
                "num_sampled_nodes_per_hop": batch.num_sampled_nodes,
                "num_sampled_edges_per_hop": batch.num_sampled_edges,
            }
            u, v = model(batch.x, batch.edge_index, **hops)[batch.edge_label_index]
            yield (u * v).sum(1), batch.edge_label.float()

    def score(part: str) -> float:
        logits, y = map(torch.cat, zip(*outputs(part), strict=True))
        return float(binary_auroc(logits.double(), y.long()))

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    return (
        model,
        optimizer,
        lambda: (F.binary_cross_entropy_with_logits(*pair) for pair in islice(outputs("train"), 100)),
        score,
    )


if __name__ == "__main__":
    for build in (nodes, gin, links, ratings, sampled_links):
        plain_pyg.WORKLOADS[f"own-{build.__name__}"] = build, "", 1
    plain_pyg.main()
