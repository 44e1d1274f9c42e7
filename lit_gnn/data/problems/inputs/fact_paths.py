"""What the known facts say about a question's likeliest answers: the paths that reach them, and their other facts.

A rule is a relation and a kind of path, as in "a parent's parent is a grandparent". Its confidence is counted on the
training facts. A path never meets a node twice, so a fact's edge is on no path between its ends but itself, and that
one is left out.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lit_gnn.data.keys import find_sorted, mix, order_of
from lit_gnn.data.problems.inputs.known_facts import Answers
from lit_gnn.index import largest
from lit_gnn.schema import Shortlist
from lit_gnn.sparse import Pattern

WIDEST = 8000  # a path goes on while a random walk takes it once in this many times, so no step has more
QUESTIONS_AT_ONCE = 128
MAX_WALKS = 30_000_000  # that the rules are counted on
DOUBT = 5  # misses that every rule starts with
LISTED = 64
BONUS = 4  # on the score of a node that paths point to, in choosing the shortlist
WIDTH = 11  # of a listed node's description


class Walks(NamedTuple):
    question: Tensor
    end: Tensor
    rule: Tensor  # a hash of the question's relation and of the path's
    share: Tensor  # 1 over the number of ways that it could branch after its first step
    steps: Tensor
    starts_alike: Tensor  # its first step is an answer to the question


class FactPaths:
    """Knows these facts only. Each stands both ways."""

    def __init__(self, facts: Answers, relations: int, steps: int) -> None:
        self.facts, self.steps, self.relations = facts, steps, relations
        self.relations_at, self.question_of = Pattern.of(facts.anchor, facts.relation, facts.num_nodes, relations)
        self.degree = torch.bincount(facts.pattern.col, minlength=facts.num_nodes)

    def walks(self, anchor: Tensor, relation: Tensor) -> Walks:
        """The likely paths from each anchor, for a walk that picks one of a node's relations and then an answer."""
        question, visited, rule = torch.arange(len(anchor)), anchor.unsqueeze(0), mix(relation, 1)
        chance, share = torch.ones(2, len(anchor))
        found: list[Walks] = []
        for step in range(self.steps):
            turns, places = self.relations_at.rows(visited[-1])
            asked = self.question_of[places]
            branches = self.facts.pattern.counts[asked]
            chance = (chance / turns.counts)[turns.row] / branches
            likely = (chance >= 1 / WIDEST).nonzero().squeeze(1)
            onward = self.facts.pattern.rows(asked[likely])[0]
            turn = likely[onward.row]
            fresh = (visited.index_select(1, turns.row[turn]) != onward.col).all(0).nonzero().squeeze(1)
            turn, end = turn[fresh], onward.col[fresh]
            walk, taken = turns.row[turn], turns.col[turn]
            visited = torch.cat([visited.index_select(1, walk), end.unsqueeze(0)])
            question, rule, chance = question[walk], mix(rule[walk], taken), chance[turn]
            # The first step's branches would count the very fact that is asked for.
            share = share[walk] / branches[turn] if step else share[walk]
            starts_alike = found[-1].starts_alike[walk] if step else taken == relation[question]
            found.append(Walks(question, end, rule, share, torch.full_like(end, step + 1), starts_alike))
        return Walks(*map(torch.cat, zip(*found, strict=True)))

    def count_rules(self, node_keys: Tensor) -> dict[str, Tensor]:
        """The rules that ever lead to an answer, ascending, and their confidences: by path, and by share."""
        facts, tallies, walked = self.facts, [], 0
        for some in order_of(mix(node_keys[facts.anchor], facts.relation)).split(QUESTIONS_AT_ONCE):
            walks, answers = self.walks(facts.anchor[some], facts.relation[some]), facts.pattern.rows(some)[0]
            known = self._codes(answers.row, answers.col).sort().values
            is_answer = find_sorted(self._codes(walks.question, walks.end), known) >= 0
            hits = is_answer & ~(walks.starts_alike & (walks.steps == 1))
            # Each answer is hidden in turn. A wrong path is a miss each time, unless it starts with the hidden fact.
            misses = ~is_answer * (answers.counts[walks.question] - walks.starts_alike.long())
            tallies.append(_sum_by(walks.rule, torch.stack([hits, hits + misses, (hits + misses) * walks.share], 1)))
            if (walked := walked + len(walks.end)) > MAX_WALKS:
                break
        rules, counts = _sum_by(*map(torch.cat, zip(*tallies, strict=True)))
        rules, counts = rules[counts[:, 0] > 0], counts[counts[:, 0] > 0]
        return {"rules": rules, "confidence": counts[:, :1] / (counts[:, 1:] + DOUBT)}

    def _codes(self, question: Tensor, node: Tensor) -> Tensor:
        return question * self.facts.num_nodes + node

    def _reached(self, rules: dict[str, Tensor], anchor: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        """The ascending codes of the questions and nodes that paths join, and a row about each one's paths."""
        walks = self.walks(anchor, relation)
        by_path, by_share = _rows_or_zeros(rules["confidence"], find_sorted(walks.rule, rules["rules"])).t()
        codes, place = self._codes(walks.question, walks.end).unique(return_inverse=True)
        columns = [(by_share * walks.share, "sum"), (by_path, "sum"), (walks.share, "sum")]
        columns += [(by_path, "amax"), (0.1 ** (walks.steps - 1), "amax")]
        totals = [torch.zeros(len(codes)).scatter_reduce_(0, place, values, how) for values, how in columns]
        return codes, (1000 * torch.stack(totals, 1)).log1p() / 3

    def shortlist(self, rules: dict[str, Tensor], scores: Tensor, anchor: Tensor, relation: Tensor) -> Shortlist:
        """Of each question's nodes that are no known answers, the best by these scores and by the paths."""
        pieces = zip(*(rows.split(QUESTIONS_AT_ONCE) for rows in (scores, anchor.cpu(), relation.cpu())), strict=True)
        return Shortlist(*map(torch.cat, zip(*(self._shortlist(rules, *piece) for piece in pieces), strict=True)))

    def _shortlist(self, rules: dict[str, Tensor], scores: Tensor, anchor: Tensor, relation: Tensor) -> Shortlist:
        device, known = scores.device, self.facts.of(anchor, relation)
        codes, paths = self._reached(rules, anchor, relation)
        merit = scores.flatten().index_add(0, codes.to(device), BONUS * paths[:, 0].to(device))
        merit.index_fill_(0, self._codes(known.row, known.col).to(device), -torch.inf)
        merit, nodes = largest(merit.view_as(scores), LISTED)
        listed, question = nodes.cpu(), torch.arange(len(anchor)).unsqueeze(1)
        backwards = (relation.unsqueeze(1) + self.relations // 2) % self.relations
        taken = self.facts.counts(listed, backwards)  # a node with a parent seldom has a second one
        columns = [taken.log1p(), taken > 0, self.degree[listed].log1p() / 2, listed == anchor.unsqueeze(1)]
        columns += [known.counts[question].log1p(), self.degree[anchor[question]].log1p() / 2]
        paths = _rows_or_zeros(paths, find_sorted(self._codes(question, listed), codes))
        described = torch.cat([paths, torch.stack(torch.broadcast_tensors(*columns), 2)], 2)
        return Shortlist(nodes, merit.isfinite(), described.to(device))


def _rows_or_zeros(table: Tensor, places: Tensor) -> Tensor:
    return torch.cat([table, table.new_zeros(1, table.size(1))])[places]


def _sum_by(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    distinct, place = keys.unique(return_inverse=True)
    return distinct, torch.stack([torch.bincount(place, column, len(distinct)) for column in values.t()], 1)
