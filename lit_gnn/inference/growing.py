"""A graph with rows added beside it, so that adding a few, or cutting out a few nodes, never copies the whole."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.edges import adjacency
from lit_gnn.data.graph import UNUSED, Column, Graph, Items, NodeType
from lit_gnn.data.id_index import IdIndex
from lit_gnn.data.tables.cells import stacked, subset
from lit_gnn.inference.rows import Rows
from lit_gnn.sparse import Pattern


@dataclass
class _Picks:
    """For each wanted row, its place in the base table or among the added rows; -1 in both for a blank row."""

    base: Tensor
    added: Tensor

    def tensor(self, base: Tensor | None, added: Tensor | None = None, blank: float = 0) -> Tensor | None:
        if base is None:
            return None
        values = base.new_full((len(self.base), *base.shape[1:]), blank)
        for table, rows in ((base, self.base), (added, self.added)):
            if table is not None:
                values[rows >= 0] = table[rows[rows >= 0]].to(values.dtype)
        return values

    @cached_property
    def _pieces(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows to take from each table, and each wanted row's place when the two pieces are stacked."""
        is_added = self.added.numpy() >= 0
        place = np.where(is_added, (~is_added).sum() + is_added.cumsum(), (~is_added).cumsum()) - 1
        return self.base.numpy()[~is_added], self.added.numpy()[is_added], place

    def column(self, base: Column | None, added: Column | None) -> Column:
        from_base, from_added, place = self._pieces
        if base is not None and (added is None or not len(from_added)):
            return subset(base, self.base.numpy())
        assert added is not None
        first = len(from_base) if base is None else subset(base, from_base)
        return subset(stacked([first, subset(added, from_added)]), place)

    def items(self, base: Items, added: Items) -> Items:
        names = dict.fromkeys([*base.columns, *added.columns])
        labelled = None if base.y is None else torch.ones(len(base.y), dtype=torch.bool)
        return replace(
            base,
            columns={name: self.column(base.columns.get(name), added.columns.get(name)) for name in names},
            spare={name: self.column(column, None) for name, column in base.spare.items()},
            x=self.tensor(base.x),
            y=self.tensor(base.y),
            y_rows=self.tensor(labelled if base.y_rows is None else base.y_rows),
            split=self.tensor(base.split, blank=UNUSED),
            time=self.tensor(base.time, added.time, torch.nan),
        )


def _appended(items: Items, count: int, rows: Rows) -> Items:
    columns = {}
    for name in dict.fromkeys([*items.columns, *rows.items.columns]):
        stack = stacked([items.columns.get(name, count), rows.items.columns.get(name, rows.count)])
        columns[name] = replace(stack, locate="the added rows, row {}".format)  # no chain of earlier updates
    times = [time for time in (items.time, rows.items.time) if time is not None]
    return _in_one_piece(Items(columns, time=torch.cat(times) if times else None))


def _in_one_piece(items: Items) -> Items:
    """Arrow joins a column's chunks for every `take`."""
    whole = {name: pa.table({name: one.values}).combine_chunks()[name] for name, one in items.columns.items()}
    return replace(items, columns={name: replace(one, values=whole[name]) for name, one in items.columns.items()})


class GrowingGraph:
    """New nodes are numbered on from the base graph's, whatever their type, and so are new edges."""

    def __init__(self, base: Graph) -> None:
        types = [replace(one, items=_in_one_piece(one.items)) for one in base.types]
        self.base = replace(base, types=types, edges=_in_one_piece(base.edges))
        starts = base.starts
        self._indexes = [IdIndex(base.ids[start:stop]) for start, stop in zip(starts, starts[1:], strict=False)]
        self._new: dict[tuple[int, str], int] = {}  # by type and id
        self._new_ids = pa.array([], base.ids.type)
        self._type = torch.repeat_interleave(torch.tensor([one.count for one in types])).short()
        self._added_row = torch.full((base.num_nodes,), -1, dtype=torch.int32)  # of each node, in its type's table
        self._nodes, self._node_counts = [Items() for _ in types], [0 for _ in types]
        self._edges, self._edge_index, self._weight = Items(), base.edge_index[:, :0], torch.zeros(0)
        self._relation = torch.zeros(0, dtype=torch.int64)

    @property
    def num_nodes(self) -> int:
        return len(self._type)

    def find(self, place: int, ids: Column) -> Tensor:
        """The node of this type with each of these text ids, or -1."""
        nodes = self._indexes[place].first_places(ids)
        lacking = nodes < 0
        nodes += self.base.starts[place]
        others = ids.values.filter(lacking.numpy()).to_pylist()
        nodes[lacking] = torch.tensor([self._new.get((place, one), -1) for one in others], dtype=torch.int64)
        return nodes

    def find_or_add(self, place: int, ids: Column) -> Tensor:
        """Unknown ids become nodes with blank columns."""
        nodes = self.find(place, ids)
        if not len(new := ids.values.filter((nodes < 0).numpy()).unique()):
            return nodes
        self._new |= {(place, one): self.num_nodes + number for number, one in enumerate(new.to_pylist())}
        self._new_ids = pa.concat_arrays([self._new_ids, new.cast(self._new_ids.type)])
        self._type = torch.cat([self._type, self._type.new_full((len(new),), place)])
        self._added_row = torch.cat([self._added_row, self._added_row.new_full((len(new),), -1)])
        return self.find(place, ids)

    def add_nodes(self, place: int, rows: Rows) -> Tensor:
        """Returns the nodes, which are new or replaced."""
        count = self._node_counts[place]
        items, nodes = _appended(self._nodes[place], count, rows), self.find_or_add(place, rows.ids[0])
        self._nodes[place], self._node_counts[place] = items, count + rows.count
        self._added_row[nodes] = torch.arange(count, count + rows.count, dtype=torch.int32)
        return nodes

    def add_edges(self, rows: Rows) -> Tensor:
        """Returns their ends."""
        relation = self.base.relations[0]
        self._edges = _appended(self._edges, self._edge_index.size(1), rows)
        ends = torch.stack(list(map(self.find_or_add, (relation.source, relation.target), rows.ids)))
        self._edge_index = torch.cat([self._edge_index, ends], 1)
        self._weight = self._weight if rows.weight is None else torch.cat([self._weight, rows.weight])
        self._relation = self._relation if rows.relation is None else torch.cat([self._relation, rows.relation])
        return ends.flatten()

    @cached_property
    def _incidence(self) -> tuple[Pattern, Tensor]:
        """Each base node's neighbours either way, and each entry's edge."""
        pattern, entries = adjacency(self.base.edge_index, self.base.num_nodes, True, True)
        assert entries is not None
        return pattern, entries % max(self.base.edge_index.size(1), 1)

    def around(self, seeds: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """The nodes up to `steps` away, and every edge of those that are nearer, both ascending."""
        (pattern, edge_of_entry), base_edges = self._incidence, self.base.edge_index.size(1)
        reached, frontier = np.zeros(self.num_nodes, bool), seeds.unique().numpy()
        reached[frontier], edges = True, [np.zeros(0, np.int64)]
        for _ in range(steps):
            near, entries = pattern.rows(torch.from_numpy(frontier[frontier < self.base.num_nodes]))
            added = np.flatnonzero(reached[self._edge_index.numpy()].any(0))
            edges += [edge_of_entry[entries].numpy(), base_edges + added]
            found = np.r_[near.col.numpy(), self._edge_index.numpy()[:, added].flatten()]
            frontier = _distinct(found[~reached[found]])
            reached[frontier] = True
        return torch.from_numpy(np.flatnonzero(reached)), torch.from_numpy(_distinct(np.concatenate(edges)))

    def whole(self) -> Graph:
        edges = self.base.edge_index.size(1) + self._edge_index.size(1)
        return self.cut(torch.arange(self.num_nodes), torch.arange(edges))

    def cut(self, nodes: Tensor, edges: Tensor) -> Graph:
        """A graph of these nodes and edges, as a source would read it from tables that held the added rows."""
        base, base_edges = self.base, self.base.edge_index.size(1)
        groups = [nodes[self._type[nodes] == place] for place in range(len(base.types))]
        types = []
        for one, start, added, members in zip(base.types, base.starts, self._nodes, groups, strict=False):
            row = self._added_row[members].long()
            picks = _Picks((members - start).masked_fill((members >= base.num_nodes) | (row >= 0), -1), row)
            types.append(NodeType(one.name, len(members), picks.items(one.items, added)))
        nodes = torch.cat(groups)
        of_nodes, of_edges = _numbered_on(nodes, base.num_nodes), _numbered_on(edges, base_edges)
        ids = of_nodes.column(*(Column("id", pa.chunked_array([one]), str) for one in (base.ids, self._new_ids)))
        number = torch.empty(self.num_nodes, dtype=torch.int64).index_copy_(0, nodes, torch.arange(len(nodes)))
        index = torch.cat(
            [base.edge_index[:, edges[edges < base_edges]], self._edge_index[:, of_edges.added[edges >= base_edges]]], 1
        )
        named = {
            level: {name: picks.tensor(values) for name, values in getattr(base.attributes, level).items()}
            for level, picks in (("nodes", of_nodes), ("edges", of_edges))
        }
        is_whole = len(nodes) == self.num_nodes
        return replace(
            base,
            ids=ids.values.combine_chunks(),
            edge_index=number[index],
            types=types,
            edges=of_edges.items(base.edges, self._edges),
            weight=of_edges.tensor(base.weight, self._weight),
            relation=of_edges.tensor(base.relation, self._relation),
            silent=of_edges.tensor(base.silent),
            attributes=replace(base.attributes, **named),  # type: ignore[arg-type]
            pairs=replace(base.pairs, index=number[base.pairs.index]) if base.pairs and is_whole else None,
            notes=[],
            compared=True,
        )


def _numbered_on(numbers: Tensor, in_base: int) -> _Picks:
    return _Picks(numbers.masked_fill(numbers >= in_base, -1), (numbers - in_base).clamp(min=-1))


def _distinct(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)  # np.unique would hash, which is slower
    return ordered[np.diff(ordered, prepend=-1) > 0]
