"""Facts of a knowledge graph: which tail completes a head and a relation, and which head a relation and a tail."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from lit_gnn.data.graph import TEST, TRAIN, Graph
from lit_gnn.data.keys import mix, order_of, pair_keys, text_keys
from lit_gnn.data.loading.batches import Examples
from lit_gnn.data.prepared import Layout, Prepared
from lit_gnn.data.problems.pairs import PairProblem
from lit_gnn.data.problems.preparing.steps import Subject
from lit_gnn.data.problems.splitting import splits
from lit_gnn.data.problems.splitting.splits import Parts
from lit_gnn.errors import UserError
from lit_gnn.schema import Target
from lit_gnn.sparse import Pattern, spans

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
        return {}

    def file_keys(self, layout: Layout, split_kind: str) -> tuple[pa.Table, Tensor]:
        table, ends = self._read_split_file(layout)
        if "relation" not in table.column_names:
            raise UserError(f"{self.split.file} has no column 'relation', so it is not a split of triples.")
        return table, _fact_keys(ends, text_keys(table["relation"].cast(pa.string())))

    def edges_seen(self, layout: Layout, query: Tensor, parts: Parts, stage: str) -> Tensor | None:
        return None if stage == "predict" else splits.edges_seen(parts, stage)

    # Examples.

    @property
    def relation_count(self) -> int:
        return len(self.prepared.layout.relations)

    def both_ways(self, rows: Tensor) -> Examples:
        """These facts as they stand, and then backwards."""
        pairs, relation = self.prepared.query[:, rows], self.prepared.y[rows]
        return Examples(torch.cat([pairs, pairs.flip(0)], 1), torch.cat([relation, relation + self.relation_count]))

    def held_out(self, stage: str) -> Examples:
        rows = self.prepared.parts.items(stage)
        return self.both_ways(rows[order_of(self.prepared.keys[rows])])

    def answers(self, rows: Tensor) -> "Answers":
        examples, layout = self.both_ways(rows), self.prepared.layout
        assert examples.y is not None
        return Answers(examples.query, examples.y, layout.num_nodes)

    @cached_property
    def every_answer(self) -> "Answers":
        return self.answers(torch.arange(len(self.prepared.keys)))

    def answers_before_test(self) -> "Answers":
        return self.answers((self.prepared.parts.part != TEST).nonzero().squeeze(1))

    # Telling the user.

    def name_facts(self, pairs: Tensor, relation: Tensor) -> dict[str, pa.Array]:
        ends = self.prepared.layout.name_pairs(pairs)
        names = pa.array(self.prepared.target.classes).take(relation.numpy())
        return {"source": ends["source"], "relation": names, "target": ends["target"]}

    def name_items(self, rows: Tensor) -> dict[str, pa.Array]:
        return self.name_facts(self.prepared.query[:, rows], self.prepared.y[rows])


def _fact_keys(end_keys: Tensor, relation_keys: Tensor) -> Tensor:
    return mix(pair_keys(end_keys[0], end_keys[1], ordered=True), relation_keys)


class Answers:
    """Facts grouped by question: an anchor and a relation."""

    def __init__(self, pairs: Tensor, relation: Tensor, num_nodes: int) -> None:
        self.num_nodes = num_nodes
        self.codes, question = (relation * num_nodes + pairs[0]).unique(return_inverse=True)
        self.anchor, self.relation = self.codes % num_nodes, self.codes // num_nodes
        # One more row, which is empty, stands for any other question.
        self.pattern = Pattern.of(question, pairs[1], len(self.codes) + 1, num_nodes)[0]

    def __len__(self) -> int:
        return len(self.codes)

    def of(self, anchor: Tensor, relation: Tensor) -> Pattern:
        """[questions, nodes]"""
        wanted = relation * self.num_nodes + anchor
        place = torch.searchsorted(self.codes, wanted).clamp(max=len(self) - 1)
        return self.pattern.rows(torch.where(self.codes[place] == wanted, place, len(self)))[0]
