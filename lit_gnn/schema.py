"""What data and models tell each other: the batch, the sizes of the one and the needs of the other."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from lit_gnn.sparse import Features, Pattern, Sparse
from lit_gnn.sparse.block import Block

ObjectiveName = Literal["binary", "multiclass", "multilabel", "regression"]
Wanted = Literal["outputs", "embeddings", "clusters"]


def derive_seed(*parts: int) -> int:
    """A seed that depends on its parts alone, so a resumed run draws what an unbroken one would."""
    return int(np.random.SeedSequence([part % 2**64 for part in parts]).generate_state(1)[0])


@dataclass
class Target:
    """What is predicted. Its statistics come from training labels only."""

    objective: str
    name: str
    classes: list[str] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)  # of each class, or each label's positives
    knee: float | None = None  # a skewed number is learnt as asinh(y / knee)
    mean: float = 0.0
    std: float = 1.0
    bounds: list[float] = field(default_factory=list)  # the scaled training range
    own_negatives: int = 0  # links: how many held-out negatives belong to each positive; 0 if all are shared
    ranked: bool = False  # links: training and the choice of epoch are for each source's ranking of the targets
    numbers: list["Target"] = field(default_factory=list)  # of several numbers, each one's own; `y` is then 2-D

    def __post_init__(self) -> None:
        self.numbers = [Target(**one) if isinstance(one, dict) else one for one in self.numbers]  # from a checkpoint

    def columns(self, y: Tensor) -> list[tuple["Target", Tensor]]:
        """Each number's target and labels, whether there is one or several."""
        return list(zip(self.numbers, y.unbind(-1), strict=True)) if self.numbers else [(self, y)]

    @property
    def positive(self) -> int:
        """The rarer of two classes."""
        return int(self.shares[1] <= self.shares[0])

    def reads_like(self, other: "Target") -> bool:
        """Whether a model's outputs mean the same under both."""
        names = ("objective", "name", "classes", "shares", "knee", "mean", "std")
        alike = all(getattr(self, name) == getattr(other, name) for name in names)
        return alike and all(map(Target.reads_like, self.numbers, other.numbers))

    def scale(self, y: Tensor) -> Tensor:
        if self.numbers:
            return torch.stack([one.scale(column) for one, column in self.columns(y)], -1)
        return (((y if self.knee is None else (y / self.knee).asinh()) - self.mean) / self.std).float()

    def unscale(self, scaled: Tensor) -> Tensor:
        if self.knee is None:
            return scaled.double() * self.std + self.mean
        # sinh turns a small overshoot into a huge one. Rounding lets a bound of 0 come back as 0.
        eased = scaled.double().clamp(*self.bounds) * self.std + self.mean
        slope = eased - eased.detach()  # zero, with the gradient that rounding loses and `explain` needs
        return (eased.round(decimals=12) + slope).sinh() * self.knee


@dataclass
class Sizes:
    """What a model must know of the data to build itself."""

    features: int
    target: Target
    sparse: bool = False  # the features are
    item_features: int = 0  # of a queried pair or graph
    edge_features: int = 0
    weighted: bool = False
    ordered: bool = False  # (u, v) is not (v, u)
    channels: int = 1  # the kinds of message that blocks tell apart: relations and directions
    typed: bool = False  # the graph has several node types or relations
    hops: int | None = None  # the encoder's, for a head that passes messages too
    mean_nodes: float = 0.0  # of a training graph
    own_features: int = 0  # the first features: the data's own, before any that are learned or derived
    attributes: dict[str, dict[str, Any]] = field(default_factory=dict)  # see Attributes.forms
    degrees: list[list[int]] = field(default_factory=lambda: [[1, 1]])  # each in-degree of training, and its count

    @staticmethod
    def from_state(state: dict[str, Any]) -> "Sizes":
        return replace(Sizes(**state), target=Target(**state["target"]))


@dataclass(frozen=True)
class Request:
    """What the data must know of a model before it is prepared."""

    objective: str | None = None  # where the target's own is not wanted
    reads_structure: bool = False  # `batch.item_x` must describe each pair's place in the graph
    reads_trees: bool = False  # scoring batches must have `columns`
    recall_depth: int = 0  # links: the largest K of recall@K
    watches_lists: bool | None = None  # links: the monitor is recall@K or ndcg@K; None leaves it to the target
    pretrained: dict[str, Any] | None = None  # the data's state in the checkpoint that the model starts from


@dataclass
class TreeRows:
    """Shuffled training items, for boosted trees."""

    x: Features
    y: Tensor
    signal: Tensor  # [rows, width] the labels as centred numbers
    redundant: bool = field(default=False, kw_only=True)  # many columns say nearly the same, as descriptors do
    dense: int = 0  # the last columns of `x` that the trees read in any case: history features, with NaN at gaps
    time: Tensor | None = None  # of each row, where it has history features
    along_paths: bool = False  # `x` ends with the means along a typed graph's paths


@dataclass
class Needs:
    """What the data must know of a model to make its batches."""

    hops: int | None  # None: the model is not local, and gets the whole graph
    reads_in_place: bool = False  # its first hop can aggregate straight from all nodes' features
    repeatable: bool = False  # training and scoring compute the same embeddings
    floats_per_node: int = 0  # the activations of a training step, for memory estimates
    floats_per_edge: int = 0
    sampled_hops: int = 0  # with no `hops`: how many a sampled batch gives it; 0 if it cannot be sampled
    takes_blocks: bool = False  # sampled, it takes a block for each hop, and not one subgraph


@dataclass(eq=False)
class Inputs:
    """All that an encoder sees. `blocks` has one entry per hop, or the one whole graph."""

    x: Features
    blocks: list[Block]
    graphs: Sparse | None = None  # [graphs, nodes] membership, where a batch holds several graphs
    side: Tensor | None = None  # [nodes] 0 or 1, where each item is two graphs to compare
    repeated: bool = False  # every training step and every validation reads these very inputs


@dataclass
class Search:
    """Asks for the best partners of the query's nodes."""

    candidates: slice  # the nodes that may be partners
    group: Tensor | None  # [nodes]; partners come from a node's own group
    allowed: Tensor | None = None  # [nodes] a mask of those candidates that may be offered; None for all
    ranks_all: bool = False  # they are few, so the whole head scores each
    known: Sparse | None = None  # [nodes, nodes] pairs to leave out
    top_k: int | None = None
    threshold: float | None = None  # a logit
    once: bool = False  # list (u, v) but not (v, u)
    truth: Sparse | None = None  # [nodes, nodes] held-out edges, to measure recall
    describe: Callable[[Tensor], Tensor] | None = None  # pairs to their `item_x`
    nearby: Callable[[Tensor, int, Tensor | None], Tensor] | None = None  # see PairDescriber.nearby
    sources: Tensor | None = None  # of the whole job, whose size is checked before it starts
    factors: tuple[Tensor, Tensor] | None = None  # the head's, kept between batches
    index: Any = None  # of those factors, kept likewise


@dataclass
class Slates:
    """Groups a training batch's pairs by source, so that each edge competes with that source's negatives."""

    slate: Tensor  # [items] below `count`
    stands_for: Tensor  # [items] how many pairs a drawn negative represents
    count: int


class Shortlist(NamedTuple):
    """Each question's likeliest new answers."""

    nodes: Tensor  # [questions, listed]
    real: Tensor  # [questions, listed] false where a question has too few to fill its list
    described: Tensor  # [questions, listed, item features]


@dataclass
class Facts:
    """Makes a batch's items questions about a knowledge graph: `query[0]` holds the anchors, and `y` the relations."""

    answers: Pattern | None  # [items, nodes] to learn or, outside training, to leave out of ranks and lists
    rivals: tuple[Tensor, Tensor] | None = None  # the rows that `answers` counts among, and how many each stands for
    top_k: int | None = None  # to list; unless set, `query[1]` holds the answers to score
    allowed: Tensor | None = None  # [nodes] a mask of those that may be listed
    shortlist: Callable[[Tensor, Tensor, Tensor], Shortlist] | None = None  # see FactPaths.shortlist


@dataclass(eq=False)
class Batch:
    """Full-batch, sampled and multi-device loaders all make this.

    A rank with nothing to do gets one stand-in item and a `size` of 0, so no layer meets an empty tensor.
    """

    inputs: Inputs
    query: Tensor  # rows of the encoder's output: [items] nodes or graphs, or [2, items] pairs
    items: Tensor  # each item's place in its stage
    size: int
    y: Tensor | None = None
    weight: Tensor | None = None  # of each item's loss; sums to 1 over all ranks
    item_x: Tensor | None = None
    columns: Features | None = None  # the items' own, for the trees; training batches have none
    of_trees: Tensor | None = None  # their outputs, once the network has computed them
    wanted: Wanted = "outputs"  # by predict
    search: Search | None = None
    slates: Slates | None = None
    facts: Facts | None = None
    supervised: int = 0  # the items of this step over all ranks

    @staticmethod
    def of(inputs: Inputs, query: Tensor, item_x: Tensor | None = None) -> "Batch":
        size = query.size(-1)
        return Batch(inputs, query, torch.arange(size, device=query.device), size, item_x=item_x)


@runtime_checkable
class TaskData(Protocol):
    """All that a task asks of its DataModule."""

    @property
    def kind(self) -> str:
        """Node, Link, Edge or Graph."""

    @property
    def seed(self) -> int: ...

    def describe(self, request: Request) -> Sizes:
        """Prepares the data, on the first call."""

    def tree_rows(self) -> TreeRows: ...

    def serve(self, needs: Needs, device: torch.device) -> None:
        """Makes later batches for this model on this device."""

    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state_dict: dict[str, Any]) -> None: ...
