"""Batches about each source's best partners: to learn to rank them, and to search for them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.loading.batcher import Batcher
from lit_gnn.data.loading.batches import Batches, Examples
from lit_gnn.data.problems.link import LinkProblem
from lit_gnn.data.problems.recommend import RecommendProblem
from lit_gnn.schema import Batch, Search, Slates, derive_seed

SOURCES_AT_ONCE = 1024


def slates(batcher: Batcher, epoch: Callable[[], int]) -> Batches:
    """Training batches for a ranking: each holds some sources, with a slate of partners for each."""
    problem, alone = cast(RecommendProblem, batcher.problem), replace(batcher, rank=0, ranks=1)

    def batches() -> Iterator[Batch]:
        rng = np.random.default_rng(derive_seed(problem.seed, epoch()))
        generator = batcher.sampler.generator(problem.device, problem.seed, batcher.rank, epoch())
        for view, examples, slated in problem.training_slates(batcher.batch_size, rng):
            # A slate stays on one rank. A rank with none gets the first, at no weight.
            rows = (slated.slate % batcher.ranks == batcher.rank % slated.count).nonzero().squeeze(1)
            mine = examples[rows]
            assert mine.weight is not None
            mine.weight = mine.weight * (batcher.rank < slated.count)
            batch = alone.batch(view, mine, generator)
            filler = (0, batch.query.size(1) - len(rows))  # where the sampler has added one
            padded = [gpu.send(F.pad(one[rows], filler), problem.device) for one in (slated.slate, slated.stands_for)]
            batch.slates, batch.supervised = Slates(padded[0], padded[1], slated.count), slated.count
            yield batch

    views, steps, _ = problem.step_plan(batcher.batch_size)
    return Batches(batches, views * steps)


def searching(problem: LinkProblem, stage: str, sources: Tensor, search: Search, rank: int, ranks: int) -> Batches:
    chunks = Examples(sources).chunks(SOURCES_AT_ONCE * ranks)

    def batches() -> Iterator[Batch]:
        view, asked = problem.view(stage), replace(search, sources=sources)
        if problem.request.reads_structure:
            asked.describe, asked.nearby = problem.describer(view), problem.describer(view).nearby
        for mine, size in (chunk.shard(rank, ranks) for chunk in chunks):
            assert mine.items is not None
            yield Batch(view.inputs, gpu.send(mine.query, problem.device), mine.items, size, search=asked)

    return Batches(batches, len(chunks))
