"""Layers, models, transforms and losses that a researcher might write."""

import torch
from torch import nn
from torch_geometric.nn import GraphNorm, MessagePassing, SAGEConv, global_add_pool


class MaxDifference(MessagePassing):
    def __init__(self, in_channels, out_channels, scale=1.0):
        super().__init__(aggr="max")
        self.lin, self.scale = nn.Linear(2 * in_channels, out_channels), scale

    def forward(self, x, edge_index):
        return self.lin(torch.cat([x, self.propagate(edge_index, x=x)], 1))

    def message(self, x_i, x_j):
        return self.scale * (x_j - x_i)


class Normed(nn.Module):
    """Mixes the graphs of a batch unless it is told which node is whose."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm = SAGEConv(-1, 8), GraphNorm(8)

    def forward(self, h, adj, batch=None):
        return self.norm(self.conv(h, adj), batch)


class PoolsItself(Normed):
    def forward(self, data):
        return global_add_pool(self.norm(self.conv(data.x, data.edge_index), data.batch), data.batch)


class Spy(nn.Module):
    """Keeps the arguments of its last call."""

    def __init__(self):
        super().__init__()
        self.lin = nn.LazyLinear(4)

    def forward(self, x, edge_index, edge_attr=None, edge_weight=None, edge_type=None, pos=None, pe=None, y=None):
        self.got = {name: value for name, value in locals().items() if name != "self"}
        return self.lin(x.float())


class Embeds(nn.Module):
    def __init__(self):
        super().__init__()
        self.atoms, self.conv = nn.Embedding(5, 8), SAGEConv(8, 8)

    def forward(self, x, edge_index):
        return self.conv(self.atoms(x[:, 0]), edge_index)


class Penalised(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.spare = SAGEConv(-1, 8), nn.Parameter(torch.ones(()))

    def forward(self, x, edge_index):
        return self.conv(x, edge_index), {"penalty": self.spare.square()}


def add_neighbour_sum(data):
    data.pe = torch.zeros_like(data.x).index_add_(0, data.edge_index[1], data.x[data.edge_index[0]])
    return data


def pinball(out, y):
    """Its least lies at the 0.9 quantile."""
    return torch.maximum(0.9 * (y - out), 0.1 * (out - y))
