"""The DataModules: options in, and a problem's batches out to the Trainer."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import Any, Literal

import torch
from pytorch_lightning import LightningDataModule
from torch_geometric.transforms import BaseTransform

from lit_gnn.data.graph import Source
from lit_gnn.data.loading import memory, triples
from lit_gnn.data.loading.as_of import usual_as_of_fanout
from lit_gnn.data.loading.batcher import Batcher
from lit_gnn.data.loading.batches import Batches
from lit_gnn.data.loading.samplers import Exact, Sampled, Sampler, Subgraphs, WholeGraphs, usual_fanout
from lit_gnn.data.loading.searching import searching, slates
from lit_gnn.data.preprocessor import FeatureOptions
from lit_gnn.data.problems.base import Problem
from lit_gnn.data.problems.edge import EdgeProblem
from lit_gnn.data.problems.forecast import ForecastProblem
from lit_gnn.data.problems.graph import GraphProblem
from lit_gnn.data.problems.link import LinkProblem
from lit_gnn.data.problems.node import NodeProblem
from lit_gnn.data.problems.partners import PartnerProblem
from lit_gnn.data.problems.preparing import state
from lit_gnn.data.problems.recommend import RecommendProblem
from lit_gnn.data.problems.splitting.splits import Split
from lit_gnn.data.problems.triple import TripleProblem
from lit_gnn.data.sources import Database
from lit_gnn.data.tables.reading import files_of
from lit_gnn.errors import UserError
from lit_gnn.schema import Needs, Request, Sizes, TreeRows

MAX_PATH_STEPS = 10
SAY_WHICH_LINKS = "Say which links to predict: --top_k K, --pairs FILE or --threshold P."


def _names(target: str | list[str] | None) -> list[str]:
    return [target] if isinstance(target, str) else list(target or [])


class BaseData(LightningDataModule):
    problem: Problem
    batcher: Batcher  # once `serve` has run

    def __init__(
        self,
        source: Source,
        split: Split = Split(),  # noqa: B008
        normalize: Literal["sum", "l2", "standard"] | None = None,
        structure: bool | None = None,
        embed_ids: bool | None = None,
        both_ways: bool = False,
        loader: Literal["full", "sampled", "auto"] = "full",
        fanout: list[int] | None = None,
        batch_size: int | None = None,
        text_model: str | None = None,
        transform: list[BaseTransform | Callable] | BaseTransform | Callable | None = None,
    ) -> None:
        """
        Args:
            source: Where the graph comes from.
            split: How items are divided between training, validation and test.
            normalize: For a dataset's own features: rows that sum to 1, unit rows, or standard columns.
            structure: Adds degree features. Unless set, where nodes have no features.
            embed_ids: Learns an embedding for each node. Unless set, where nodes have no features or the
                graph is bipartite, up to 200,000 nodes.
            both_ways: On a directed graph, messages also run against the edges.
            loader: Every neighbour, a sample of them, or whichever suits the graph's size and the memory.
            fanout: Neighbours to sample at each hop, nearest first; -1 takes all. Unless set, 15 then 10s.
            batch_size: Supervised items in a step, over all devices. Unless set: all of them, 1024 when
                sampling, and 64 graphs.
            transform: A callable from Data to Data, or a list of them. It runs on what each stage may see.
            text_model: A sentence-transformers model for text columns, by its name on the hub or its folder.
        """
        super().__init__()
        if (batch_size is not None and batch_size < 1) or 0 in (fanout or []):
            raise UserError("--data.batch_size and each --data.fanout must be at least 1.")
        steps = transform if isinstance(transform, list) else [transform] if transform is not None else []
        features = FeatureOptions(normalize, structure, embed_ids, both_ways, text_model, tuple(steps))
        self.common = source, split, features  # the first fields of every kind of problem
        self.loader, self.fanout, self.batch_size = loader, fanout, batch_size
        self.asked: Batches | None = None  # what predict runs, in place of every item
        self.trains = True  # unless it will only score, a graph too large for full batches is refused

    # What the task asks: see schema.TaskData.

    @property
    def kind(self) -> str:
        return self.problem.kind

    @property
    def seed(self) -> int:
        return self.problem.seed

    def describe(self, request: Request) -> Sizes:
        self.problem.request = request
        return self.problem.sizes()

    def tree_rows(self) -> TreeRows:
        return self.problem.tree_rows()

    def serve(self, needs: Needs, device: torch.device) -> None:
        self.problem.move_to(device)
        ranks = (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)
        self.batcher = Batcher(self.problem, self.make_sampler(needs), needs, self.batch_size, *ranks)

    def make_sampler(self, needs: Needs) -> Sampler:
        """Settles `loader` too, so that the run's config holds the choice."""
        if self.problem.timed is not None:
            self._check_fanout(needs.hops)
            return self.problem.as_of(needs.hops, self.fanout or usual_as_of_fanout(needs.hops or needs.sampled_hops))
        chosen = memory.choose_loader(self.loader, self.problem.prepared, needs, self.problem.device, self.trains)
        if self.loader == "auto" and self.trainer is not None:
            # Ranks differ in free memory, and would wait for each other for ever if their steps differed.
            any_samples = self.trainer.strategy.reduce_boolean_decision(chosen == "sampled", all=False)
            chosen = "sampled" if any_samples else "full"
        self.loader = chosen
        if self.loader == "full":
            return Exact(needs)
        if needs.hops is None and not needs.takes_blocks:
            fits = memory.can_score_whole(self.problem.prepared, needs, self.problem.device)
            return Subgraphs(self.fanout or usual_fanout(needs.sampled_hops), fits)
        is_local = needs.hops is not None
        needs = needs if is_local else replace(needs, hops=needs.sampled_hops)
        self._check_fanout(needs.hops)
        return Sampled(needs, self.fanout, may_pad=is_local)

    def _check_fanout(self, hops: int | None) -> None:
        if self.fanout is not None and hops not in (None, len(self.fanout)):
            raise UserError(f"--data.fanout has {len(self.fanout)} entries, and the encoder {hops} hops.")

    def is_small(self, needs: Needs) -> bool:
        """Whether a step is too small to gain from a GPU."""
        return memory.is_small(self.problem.prepared, needs)

    # What the Trainer asks.

    def _epoch(self) -> int:
        return self.trainer.current_epoch if self.trainer else 0

    @property
    def _is_fitting(self) -> bool:
        return self.trainer is not None and self.trainer.state.fn == "fit"

    def train_dataloader(self) -> Batches:
        return self.batcher.training(self._epoch)

    def val_dataloader(self) -> Batches:
        return self.batcher.watching() if self._is_fitting else self.scoring_loader("val")

    def test_dataloader(self) -> Batches:
        return self.scoring_loader("test")

    def scoring_loader(self, stage: str) -> Batches:
        return self.batcher.scoring(stage)

    def predict_dataloader(self) -> Batches:
        return self.every_prediction() if self.asked is None else self.asked

    def every_prediction(self) -> Batches:
        return self.batcher.jobs(self.problem.prediction_jobs(self.problem.every_item()))

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # made there

    def state_dict(self) -> dict[str, Any]:
        return self.problem.state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        problem = self.problem
        if not problem.is_prepared:
            problem.restored = state_dict
        elif problem.restored is None and not state.splits_alike(state_dict, problem.prepared):
            # A plain Trainer sets the data up before it opens the checkpoint.
            raise UserError(
                "This DataModule does not split as the checkpoint's did, so it could score items that were "
                "trained on. Give it the same data and split seed, or open the checkpoint with lit_gnn.load."
            )

    def check_unchanged(self) -> None:
        restored = self.problem.restored
        if restored is not None and not state.is_unchanged(restored, self.problem.prepared):
            raise UserError(
                "The data has changed since this run began, so it cannot go on. Start a new run, from these weights "
                "if you like, with --model.pretrained."
            )


class NodeData(BaseData):
    """Nodes to classify or to put a number on.

    Args:
        target: The column to predict, or several yes/no columns.
        entity: The node type, or the table, whose rows are predicted.
        statistic: Predicts this property of the edges, in place of a column.
        label_inputs: Training labels are inputs too, except those that a step supervises.
        label_delay: How long after an item's time its label becomes known, such as 7d.
        labels: A table of id, time, the target and perhaps split. An id may come many times.
        query: For a database: SQL that gives id and the target from one window's rows.
        horizon: The length of the query's window, such as 30d.
        otherwise: The label of a row that exists and is not in the query's answer. Unless set, it is left out.
    """

    problem: NodeProblem

    def __init__(
        self,
        *args: Any,
        target: str | list[str] | None = None,
        entity: str | None = None,
        statistic: Literal["clustering", "pagerank"] | None = None,
        label_inputs: bool = False,
        label_delay: float | str | None = None,
        labels: str | None = None,
        query: str | None = None,
        horizon: float | str | None = None,
        otherwise: float | str | bool | None = None,  # str first, or `no` would be read as False
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if statistic and (target or label_inputs):
            raise UserError("--data.statistic is the target and is never an input. Drop target and label_inputs.")
        if query is not None and horizon is None:
            raise UserError("--data.query needs --data.horizon, which says how far ahead to look, such as 30d.")
        if query is None and (horizon is not None or otherwise is not None):
            raise UserError("--data.horizon and --data.otherwise are for --data.query. Add one, or drop them.")
        if labels is None and query is None:
            self.problem = NodeProblem(
                *self.common, _names(target), label_inputs, label_delay, entity=entity, statistic=statistic
            )
            return
        if statistic:
            raise UserError("--data.statistic is the target. Drop --data.labels and --data.query.")
        self.common[0].other_files = files_of(labels)
        # Only the delay tells when an earlier label was known.
        common = *self.common, _names(target), label_inputs and label_delay is not None, label_delay
        self.problem = ForecastProblem(
            *common, entity=entity, labels=labels, query=query, horizon=horizon, otherwise=otherwise
        )


class EdgeData(BaseData):
    """Edges to classify or to put a number on. Every row is kept.

    Args:
        target: The column to predict, or several yes/no columns.
        label_inputs: Labels of other training edges are inputs, except those that a step supervises.
        label_delay: How long after an item's time its label becomes known, such as 7d.
    """

    problem: EdgeProblem

    def __init__(
        self,
        *args: Any,
        target: str | list[str] | None = None,
        label_inputs: bool = True,
        label_delay: float | str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.problem = EdgeProblem(*self.common, _names(target), label_inputs, label_delay)


class LinkData(BaseData):
    """Edges to tell from pairs that are not edges.

    Args:
        negatives: Any two nodes, or one end of a positive and any other node.
        train_negatives: Drawn afresh each epoch for each training edge. The two classes weigh the same.
        held_out_negatives: Fixed for each validation and test edge.
        recommend: On a bipartite graph, trains each source's ranking of the targets by a softmax, with negatives
            of its own, and picks the epoch by recall@K.
        entity: For a database: the table whose rows get recommendations.
        query: SQL that gives id and a partner's id from one window's rows. A pair may come in many windows.
        horizon: The length of the query's window, such as 30d.
        partner: The table of the partners, where the query's column does not tell.
    """

    problem: LinkProblem

    def __init__(
        self,
        *args: Any,
        negatives: Literal["uniform", "shared"] = "uniform",
        train_negatives: int = 1,
        held_out_negatives: int = 1,
        recommend: bool = False,
        entity: str | None = None,
        query: str | None = None,
        horizon: float | str | None = None,
        partner: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if min(train_negatives, held_out_negatives) < 1:
            raise UserError("--data.train_negatives and --data.held_out_negatives must be at least 1.")
        options: dict[str, Any] = {"train_negatives": train_negatives, "held_out_negatives": held_out_negatives}
        windows: dict[str, Any] = {"entity": entity, "query": query, "horizon": horizon, "partner": partner}
        if isinstance(self.common[0], Database) or any(windows.values()):
            self.problem = PartnerProblem(*self.common, negatives=negatives, **options | windows)  # type: ignore[misc]
        else:
            kind = RecommendProblem if recommend else LinkProblem
            self.problem = kind(*self.common, negatives=negatives, **options)

    def train_dataloader(self) -> Batches:
        if not self.problem.prepared.target.ranked:
            return super().train_dataloader()
        return slates(self.batcher, self._epoch)

    def val_dataloader(self) -> Batches:
        pairs, request = super().val_dataloader(), self.problem.request
        watches = self.problem.prepared.target.ranked if request.watches_lists is None else request.watches_lists
        return self._with_searches(pairs, "val") if self._is_fitting and watches else pairs

    def scoring_loader(self, stage: str) -> Batches:
        return self._with_searches(super().scoring_loader(stage), stage)

    def _with_searches(self, pairs: Batches, stage: str) -> Batches:
        batcher = self.batcher
        if not self.problem.request.recall_depth:
            return pairs
        searches = searching(self.problem, stage, *self.problem.recall_search(stage), batcher.rank, batcher.ranks)
        return Batches(lambda: chain(pairs, searches), len(pairs) + len(searches))

    def every_prediction(self) -> Batches:
        raise UserError(SAY_WHICH_LINKS)


class TripleData(BaseData):
    """The facts of a knowledge graph. A step's items are questions: a node and a relation, with all their answers.

    Args:
        path_steps: The longest paths of facts that help to rerank the likeliest answers; 0 leaves the head alone.
    """

    problem: TripleProblem

    def __init__(self, *args: Any, path_steps: int = 3, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if not 0 <= path_steps <= MAX_PATH_STEPS:
            raise UserError(f"--data.path_steps must be from 0 to {MAX_PATH_STEPS}, not {path_steps}.")
        if self.loader == "sampled" or self.fanout:
            raise UserError("A fact is ranked against all nodes, so triples take the whole graph, not samples.")
        self.loader, self.problem = "full", TripleProblem(*self.common, path_steps=path_steps)

    def train_dataloader(self) -> Batches:
        return triples.training(self.batcher, self._epoch)

    def val_dataloader(self) -> Batches:
        if not self._is_fitting:
            return self.scoring_loader("val")
        return triples.validating(self.batcher, shortlist=None)

    def scoring_loader(self, stage: str) -> Batches:
        return triples.asking(self.batcher, stage, self.problem.examples(stage), self.problem.every_answer)


class GraphData(BaseData):
    """Whole graphs to classify or to put a number on.

    Args:
        target: The column of the graph table to predict, or several yes/no columns.
    """

    problem: GraphProblem

    def __init__(self, *args: Any, target: str | list[str] | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.loader == "sampled" or self.fanout:
            raise UserError("A graph task takes whole graphs, not samples. Use --data.batch_size to save memory.")
        self.loader, self.problem = "full", GraphProblem(*self.common, _names(target))

    def make_sampler(self, needs: Needs) -> Sampler:
        return WholeGraphs(self.problem.members, self.problem.prepared.layout.side, needs.hops is not None)

    def is_small(self, needs: Needs) -> bool:
        return memory.is_small(self.problem.prepared, needs, self.batch_size or WholeGraphs.usual_batch_size)
