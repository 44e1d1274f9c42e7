"""Turns a problem's examples into one rank's batches."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from lit_gnn import gpu
from lit_gnn.data.loading.batches import Batches, Examples
from lit_gnn.data.loading.samplers import Sampler
from lit_gnn.data.problems.base import Job, Problem
from lit_gnn.data.view import View
from lit_gnn.schema import Batch, Inputs, Needs, derive_seed


@dataclass
class Batcher:
    problem: Problem
    sampler: Sampler
    needs: Needs
    batch_size: int | None = None
    rank: int = 0
    ranks: int = 1

    @property
    def step_size(self) -> int | None:
        """The items of one step over all ranks; None for all."""
        return self.batch_size or self.sampler.usual_batch_size

    def batch(self, view: View, examples: Examples, generator: torch.Generator | None = None) -> Batch:
        """This rank's share of the examples."""
        mine, size = examples.shard(self.rank, self.ranks)
        return self._finish(view, mine, size, *self.sampler.inputs(view, mine, generator))

    def _finish(self, view: View, mine: Examples, size: int, inputs: Inputs, query: Tensor) -> Batch:
        problem = self.problem
        if query.size(-1) > len(mine):  # the sampler has added a filler
            mine = mine.with_stand_in()
        y, weight = (None if values is None else gpu.send(values, problem.device) for values in (mine.y, mine.weight))
        assert mine.items is not None
        batch = Batch(inputs, query, mine.items, size, y, weight, problem.item_features(view, mine))
        # The trees know the training labels, so no training step sees them.
        if problem.request.reads_trees and weight is None and mine.query.dim() == problem.prepared.query.dim():
            batch.columns = problem.tree_features(mine)
        return batch

    # Training.

    @property
    def _epoch_size(self) -> int | None:
        """The items of one epoch; None for all."""
        return None if self.batch_size else self.sampler.most_trained

    def training(self, epoch: Callable[[], int]) -> Batches:
        """`epoch` tells the current one, from which all of its randomness follows."""
        problem = self.problem
        rounds = problem.training_rounds(problem.prepared.parts.items("train")[: self._epoch_size])
        length = sum(math.ceil(len(rows) / (self.step_size or len(rows))) for _, rows in rounds)
        if length == 1 and self._reads_whole_graph():
            problem.view("train").inputs.repeated = True
        same_each_epoch = problem.has_labels and not problem.hidden_share and not self.step_size
        return Batches(lambda: self._training_batches(epoch()), length, keep=same_each_epoch)

    def _reads_whole_graph(self) -> bool:
        """Whether training depends on most of the graph that validation reads, so that one pass can serve both."""
        problem, view = self.problem, self.problem.view("train")
        if not self.sampler.shares_inputs or self.sampler.draws or not self.needs.repeatable:
            return False
        if view is not problem.view("val"):
            return False
        examples = problem.examples("train")
        if self.needs.hops and examples.query.dim() == 1 and 2 * len(examples) > view.block.num_targets:
            return True
        blocks = self.sampler.inputs(view, examples, None)[0].blocks
        return bool(blocks) and blocks[0] is view.block

    def _training_batches(self, epoch: int) -> Iterator[Batch]:
        problem, rows = self.problem, self.problem.examples("train").rows
        assert rows is not None
        rng = np.random.default_rng(derive_seed(problem.seed, epoch))
        generator = self.sampler.generator(problem.device, problem.seed, self.rank, epoch)
        if problem.rounds > 1 or self.step_size:
            rows = rows[rng.permutation(len(rows))[: self._epoch_size]]
        for make_view, group in problem.training_rounds(rows):
            view = make_view()
            for step in group.split(self.step_size or len(group)):
                batch = self.batch(view, problem.supervise(step, rng), generator)
                batch.supervised = len(step)
                yield batch

    def watching(self) -> Batches:
        """Validation between epochs. A sampler draws the same sample each time, so that epochs compare fairly."""
        problem = self.problem
        if not self.sampler.draws:
            make_view, examples = self._stage("val")
            if (most := self.sampler.most_watched) is not None and len(examples) > most:
                examples = examples[problem.prepared.keys[examples.rows].argsort()[:most]]
            return self.jobs([(make_view, examples)], keep=self.sampler.keeps_validation)
        chunks = problem.examples("val").chunks(4 * (self.step_size or 1))

        def sampled() -> Iterator[Batch]:
            generator = self.sampler.generator(problem.device, problem.seed, self.rank)
            return (self.batch(problem.view("val"), chunk, generator) for chunk in chunks)

        return Batches(sampled, len(chunks))

    # Scoring and predicting, which are exact.

    def _stage(self, stage: str) -> Job:
        return partial(self.problem.view, stage), self.problem.examples(stage)

    def scoring(self, stage: str) -> Batches:
        return self.jobs([self._stage(stage)])

    def jobs(self, jobs: list[Job], keep: bool = False) -> Batches:
        jobs, size = [job for job in jobs if len(job[1])], self.sampler.scored_at_once(self.step_size, self.ranks)

        def batches() -> Iterator[Batch]:
            for make_view, examples in jobs:
                yield from self.exact_batches(make_view(), examples)

        return Batches(batches, sum(math.ceil(len(examples) / size) for _, examples in jobs), keep)

    def exact_batches(self, view: View, examples: Examples) -> Iterator[Batch]:
        chunks = examples.chunks(self.sampler.scored_at_once(self.step_size, self.ranks))
        if not self.sampler.shares_inputs:
            yield from (self.batch(view, chunk) for chunk in chunks)
            return
        shards = [chunk.shard(self.rank, self.ranks) for chunk in chunks]
        together = Examples(torch.cat([mine.query for mine, _ in shards], -1))
        inputs, query = self.sampler.inputs(view, together, None)
        for (mine, size), rows in zip(shards, query.split([len(mine) for mine, _ in shards], -1), strict=True):
            yield self._finish(view, mine, size, inputs, rows)
