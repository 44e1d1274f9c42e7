"""Batches of questions about a knowledge graph: an anchor and a relation, whose answers are nodes."""

import math
from collections.abc import Callable, Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.keys import mix, order_of
from lit_gnn.data.loading.batcher import Batcher
from lit_gnn.data.loading.batches import Batches, Examples
from lit_gnn.data.problems.base import USUAL_HIDE
from lit_gnn.data.problems.inputs.known_facts import Answers
from lit_gnn.data.problems.triple import TripleProblem
from lit_gnn.data.view import View
from lit_gnn.schema import Batch, Facts, derive_seed
from lit_gnn.sparse import Pattern

QUESTIONS_A_STEP = 1024
DRAWN = 2048  # rivals of a step; a graph with at most twice as many nodes uses them all
SCORES_AT_ONCE = 2**23


def _batch(batcher: Batcher, view: View, examples: Examples, answers: Answers | None, **options: object) -> Batch:
    """This rank's share of the examples, whose first row of `query` holds the anchors and whose `y` the relations."""
    device, (mine, size) = batcher.problem.device, examples.shard(batcher.rank, batcher.ranks)
    assert mine.y is not None and mine.items is not None
    known = None if answers is None else answers.of(mine.query[0], mine.y).to(device)
    weight = None if mine.weight is None else gpu.send(mine.weight, device)
    facts = Facts(known, **options)  # type: ignore[arg-type]
    query, y = gpu.send(mine.query, device), gpu.send(mine.y, device)
    return Batch(view.inputs, query, mine.items, size, y, weight, facts=facts)


def _rivals(answers: Pattern, by_key: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The nodes in a step's softmax, ascending, and how many each stands for: its answers, and a draw of the rest."""
    stands_for = torch.zeros(len(by_key))
    stands_for[by_key[rng.choice(len(by_key), DRAWN, replace=False)]] = len(by_key) / DRAWN
    stands_for[answers.col] = 1
    nodes = stands_for.nonzero().squeeze(1)
    return nodes, stands_for[nodes]


def _keep_to_rivals(
    batcher: Batcher, view: View, batch: Batch, anchors: Tensor, nodes: Tensor, stands_for: Tensor
) -> None:
    """Cuts the batch's inputs down to these nodes and its anchors, and makes its numbers rows of their embeddings."""
    facts, device = batch.facts, batcher.problem.device
    assert facts is not None and facts.answers is not None
    needed = torch.cat([nodes, anchors[batch.items]])
    batch.inputs, rows = batcher.sampler.inputs(view, Examples(needed, weight=torch.ones(len(needed))), None)
    batch.query = rows[None, len(nodes) : len(nodes) + batch.query.size(1)]
    facts.rivals = rows[: len(nodes)], gpu.send(stands_for, device)
    places = torch.searchsorted(gpu.send(nodes, device), facts.answers.col)
    facts.answers = Pattern(facts.answers.rowptr, places, len(nodes))


def training(batcher: Batcher, epoch: Callable[[], int]) -> Batches:
    """Each question comes once with all of its answers, which costs a fraction of asking once for each fact.

    An encoder that passes messages would read the answers from them, so it is trained on hidden facts, in rounds.
    """
    problem = cast(TripleProblem, batcher.problem)
    layout, rows = problem.prepared.layout, problem.prepared.parts.items("train")
    rows, by_key = rows[order_of(problem.prepared.keys[rows])], order_of(layout.node_keys)
    hides = batcher.needs.hops != 0
    rounds = min(round(1 / (problem.split.hide or USUAL_HIDE)), len(rows)) if hides else 1
    every = problem.answers(rows)
    # A round holds fewer questions than all facts do, and its number of steps must be known now.
    steps = math.ceil(len(every) / (batcher.batch_size or QUESTIONS_A_STEP) / math.sqrt(rounds))
    steps = min(steps, len(rows) // rounds) if hides else steps

    def batches() -> Iterator[Batch]:
        rng = np.random.default_rng(derive_seed(problem.seed, epoch()))
        for group in rows[rng.permutation(len(rows))].tensor_split(rounds):
            view = problem.view_without("train", group) if hides else problem.view("train")
            answers = problem.answers(group) if hides else every
            order = order_of(mix(layout.node_keys[answers.anchor], answers.relation))[rng.permutation(len(answers))]
            for step in order.repeat(math.ceil(steps / len(order))).tensor_split(steps):
                anchor, relation = answers.anchor[step], answers.relation[step]
                wanted = answers.of(anchor, relation)
                batch = _batch(
                    batcher, view, Examples(anchor[None], relation, wanted.counts / len(wanted.col)), answers
                )
                if layout.num_nodes > 2 * DRAWN:
                    _keep_to_rivals(batcher, view, batch, anchor, *_rivals(wanted, by_key, rng))
                batch.supervised = len(wanted.col)
                yield batch

    return Batches(batches, rounds * steps)


def asking(batcher: Batcher, stage: str, examples: Examples, known: Answers | None, **options: object) -> Batches:
    """Batches that score every node for each example. The `known` answers are left out of ranks and lists."""
    problem = cast(TripleProblem, batcher.problem)
    options.setdefault("shortlist", problem.shortlister(problem.view(stage)))
    chunks = examples.chunks(max(1, SCORES_AT_ONCE // problem.prepared.layout.num_nodes) * batcher.ranks)
    return Batches(lambda: (_batch(batcher, problem.view(stage), one, known, **options) for one in chunks), len(chunks))


def validating(batcher: Batcher, **options: object) -> Batches:
    """For all that validation chooses. The usual filter knows the test facts, and these must choose nothing."""
    problem = cast(TripleProblem, batcher.problem)
    return asking(batcher, "val", problem.examples("val"), problem.answers_before_test(), **options)
