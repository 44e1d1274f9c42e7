"""Facts of a knowledge graph: which tail completes a head and a relation, and which head a relation and a tail."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.graph import TEST, TRAIN, Graph
from lit_gnn.data.keys import mix, order_of, pair_keys, text_keys
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems.inputs import fact_paths
from lit_gnn.data.problems.inputs.fact_paths import FactPaths
from lit_gnn.data.problems.inputs.known_facts import Answers
from lit_gnn.data.problems.pairs import PairProblem
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.problems.splitting import visible
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.data.view import View
from lit_gnn.errors import UserError
from lit_gnn.schema import Shortlist, Sizes, Target
from lit_gnn.sparse import spans

INVERSE_SHARE = 0.8  # of a relation's facts that stand reversed in another, or in itself


def relations_of(layout: Layout) -> Tensor:
    edges = layout.edges
    return torch.zeros(layout.num_edges, dtype=torch.int64) if edges.relation is None else edges.relation.long()


def inverse_pairs(layout: Layout) -> Tensor:
    """[2, n] a fact and its exact inverse: its reverse, in a relation that mirrors most of this one."""
    (head, tail), relation, count = layout.edges.index, relations_of(layout), len(layout.relations)
    codes, order = (head * layout.num_nodes + tail).sort()
    reverse = tail * layout.num_nodes + head
    first, last = (torch.searchsorted(codes, reverse, right=right) for right in (False, True))
    places, _ = spans(first, last - first)
    fact, other = torch.repeat_interleave(last - first), order[places]
    kinds, kind, counts = (relation[fact] * count + relation[other]).unique(return_inverse=True, return_counts=True)
    mirrors = counts >= INVERSE_SHARE * torch.bincount(relation, minlength=count)[kinds // count]
    return torch.stack([fact, other])[:, (mirrors[kind] | (relation[fact] == relation[other])) & (fact != other)]


@dataclass(eq=False)
class TripleProblem(PairProblem):
    """An example is a fact read one way: an anchor, its answer, and in `y` the relation.

    Of R relations, number R + r is r read backwards.
    """

    kind = "Triple"
    split_kinds = ("random", "public")
    usual_shares = (0.05, 0.1)
    has_labels = False

    path_steps: int = 0

    def subject(self, graph: Graph, layout: Layout, split_kind: str) -> Subject:
        if len(layout.types) > 1 or layout.graph_index is not None or not layout.directed:
            raise UserError(
                "Triples are one directed graph with one kind of node. Keep --data.source.directed true, with no "
                "target_nodes, bipartite or graph column."
            )
        names = [relation.name for relation in layout.relations]
        if self.restored is not None and (changed := set(names) ^ set(self.restored["target"]["classes"])):
            raise UserError(f"The relation '{min(changed)}' is in only one of this data and the model's. Train again.")
        edges, relation = layout.edges, relations_of(layout)
        keys = _fact_keys(layout.node_keys[edges.index], text_keys(pa.array(names))[relation])
        target = Target("ranks", "fact", names)
        return Subject(edges.index, keys, relation, target, torch.ones(len(keys), dtype=torch.bool), edges.split, None)

    def is_timed(self, graph: Graph) -> bool:
        return False

    def assign(self, subject: Subject, layout: Layout, split_kind: str) -> Parts:
        """A fact and its inverse go to one part: either would give the other away."""
        twins = inverse_pairs(layout).flatten()
        keys = subject.keys.clone()
        head, tail = layout.node_keys[layout.edges.index[:, twins]]
        keys[twins] = pair_keys(head, tail, ordered=False)
        return super().assign(replace(subject, keys=keys), layout, split_kind)

    def learn(self, data: Prepared) -> dict[str, Any]:
        fact, inverse = inverse_pairs(data.layout)
        part, tested = data.parts.part, len(data.parts.items("test"))
        if given_away := len(fact[(part[fact] == TEST) & (part[inverse] == TRAIN)].unique()):
            data.notes.append(
                f"{given_away:,} of the {tested:,} test facts have their exact inverse in training, and so are easy. "
                "--data.split.kind random keeps a fact and its inverse in one part."
            )
        elif len(fact) and data.parts.kind == "random":
            data.notes.append(f"{len(fact.unique()):,} facts have an exact inverse, and share their part with it.")
        if not self.path_steps:
            return {}
        paths = _paths(data, data.parts.items("train"), self.path_steps)
        return {"path_steps": self.path_steps, "rules": paths.count_rules(data.layout.node_keys)}

    def sizes(self) -> Sizes:
        return replace(super().sizes(), item_features=fact_paths.WIDTH if "rules" in self.prepared.learnt else 0)

    def shortlister(self, view: View) -> Callable[[Tensor, Tensor, Tensor], Shortlist] | None:
        """`FactPaths.shortlist` on the view's facts."""
        data = self.prepared
        if "rules" not in data.learnt:
            return None
        if view.describer is None:
            rows = slice(None) if view.edge_mask is None else view.edge_mask
            view.describer = _paths(data, rows, data.learnt["path_steps"])
        return partial(view.describer.shortlist, data.learnt["rules"])

    def file_keys(self, layout: Layout, split_kind: str) -> tuple[pa.Table, Tensor]:
        table, ends = self._read_split_file(layout)
        if "relation" not in table.column_names:
            raise UserError(f"{self.split.file} has no column 'relation', so it is not a split of triples.")
        return table, _fact_keys(ends, text_keys(table["relation"].cast(pa.string())))

    def edges_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        return None if stage == "predict" else visible.edges_seen(parts, stage)

    # Examples.

    @property
    def relation_count(self) -> int:
        return len(self.prepared.layout.relations)

    def both_ways(self, rows: Tensor) -> Examples:
        return Examples(*_both_ways(self.prepared, rows))

    def held_out(self, stage: str) -> Examples:
        rows = self.prepared.parts.items(stage)
        return self.both_ways(rows[order_of(self.prepared.keys[rows])])

    def answers(self, rows: Tensor) -> Answers:
        return Answers(*_both_ways(self.prepared, rows), self.prepared.layout.num_nodes)

    @cached_property
    def every_answer(self) -> Answers:
        return self.answers(torch.arange(len(self.prepared.keys)))

    def answers_before_test(self) -> Answers:
        return self.answers((self.prepared.parts.part != TEST).nonzero().squeeze(1))

    # Telling the user.

    def name_facts(self, pairs: Tensor, relation: Tensor) -> dict[str, pa.Array]:
        ends = self.prepared.layout.name_pairs(pairs)
        names = pa.array(self.prepared.target.classes).take(relation.numpy())
        return {"source": ends["source"], "relation": names, "target": ends["target"]}

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        return self.name_facts(self.prepared.query[:, rows], self.prepared.y[rows])


def _both_ways(data: Prepared, rows: Tensor | slice) -> tuple[Tensor, Tensor]:
    """The ends and the relations of these facts as they stand, and then backwards."""
    pairs, relation = data.query[:, rows], data.y[rows]
    return torch.cat([pairs, pairs.flip(0)], 1), torch.cat([relation, relation + len(data.layout.relations)])


def _paths(data: Prepared, rows: Tensor | slice, steps: int) -> FactPaths:
    return FactPaths(Answers(*_both_ways(data, rows), data.layout.num_nodes), 2 * len(data.layout.relations), steps)


def _fact_keys(end_keys: Tensor, relation_keys: Tensor) -> Tensor:
    return mix(pair_keys(end_keys[0], end_keys[1], ordered=True), relation_keys)
