"""Batches that ask for each source's best partners among all candidates."""

from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor

from lit_gnn.data.loading.batches import Batches, Examples
from lit_gnn.data.problems.link import LinkProblem
from lit_gnn.schema import Batch, Search

SOURCES_AT_ONCE = 512


def searching(problem: LinkProblem, stage: str, sources: Tensor, search: Search, rank: int, ranks: int) -> Batches:
    chunks = Examples(sources).chunks(SOURCES_AT_ONCE * ranks)

    def batches() -> Iterator[Batch]:
        view, asked = problem.view(stage), replace(search, sources=sources)
        if problem.request.reads_structure:
            asked.describe, asked.nearby = problem.describer(view), problem.describer(view).nearby
        for mine, size in (chunk.shard(rank, ranks) for chunk in chunks):
            assert mine.items is not None
            yield Batch(view.inputs, mine.query.to(problem.device), mine.items, size, search=asked)

    return Batches(batches, len(chunks))
