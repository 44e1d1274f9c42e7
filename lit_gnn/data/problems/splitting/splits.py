"""Which items belong to each stage. `in_time.py` adds the rules of time."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from lit_gnn.data.graph import STAGES, TEST, TRAIN, UNUSED, VAL
from lit_gnn.data.keys import mix, order_of
from lit_gnn.errors import UserError
from lit_gnn.sparse import offsets

Kind = Literal["public", "full", "random", "inductive", "attach", "progressive", "time", "folds", "scaffold"]


@dataclass(frozen=True)
class Split:
    """How items are divided between training, validation and test.

    Args:
        kind: Unless set: the data's own split if it has one, else by time if it has times, else random.
        val_from: A split by time: the date, or the number, at which validation begins.
        test_from: And the one at which the test part begins.
        val: The validation share.
        test: The test share.
        seed: Follows the run's seed unless set.
        file: A run's split.parquet, or a JSON file of folds, to obey.
        folds: The number of folds, where no file gives them.
        fold: The fold that is the test set, or the column of a dataset's masks, from 0.
        supervision: Progressive and inductive links: the share of edges that are scored and carry no message.
        hide: The share of training items that one step supervises and hides from its inputs. Unless set, 0.2
            where the model could read the answer from them, else 0.
    """

    kind: Kind | None = None
    val: float | None = None
    test: float | None = None
    seed: int | None = None
    file: str | None = None
    folds: int = 10
    fold: int = 0
    supervision: float = 0.3
    hide: float | None = None
    val_from: float | str | None = None
    test_from: float | str | None = None

    def __post_init__(self) -> None:
        for name in ("val", "test", "supervision"):
            if (share := getattr(self, name)) is not None and not 0 < share < 1:
                raise UserError(f"--data.split.{name} must be between 0 and 1, not {share}: a part would be empty.")
        if not 0 <= (self.hide or 0) <= 0.5:
            raise UserError(f"--data.split.hide must be from 0 to 0.5, not {self.hide}.")

    @property
    def has_shares(self) -> bool:
        return self.val is not None or self.test is not None

    @property
    def has_dates(self) -> bool:
        return self.val_from is not None or self.test_from is not None

    @property
    def obeys_run(self) -> bool:
        return self.file is not None and not self.file.lower().endswith(".json")

    def shares(self, usual: tuple[float, float]) -> tuple[float, float]:
        val, test = self.val or usual[0], self.test or usual[1]
        if val + test >= 1:
            raise UserError(f"--data.split.val {val} and .test {test} leave nothing to train on. Lower them.")
        return val, test

    def resolve(self, kinds: tuple[str, ...], level: str, given: bool, timed: bool) -> str:
        """The kind of split to make, checked against the task and the data."""
        own = "time" if self.has_dates else "public" if given else "time" if timed else "random"
        kind = self.kind or ("folds" if self.file else own)
        if kind not in kinds:
            raise UserError(f"A {kind} split is not defined for {level}. Choose from: {', '.join(kinds)}.")
        if kind in ("public", "full") and not given:
            raise UserError(f"A {kind} split needs data with its own split, or a split column. Choose random.")
        if kind == "time" and not timed:
            raise UserError("A time split needs times. Name their column with --data.source.time.")
        if self.has_dates and (kind != "time" or self.file):
            raise UserError("--data.split.val_from and .test_from make a split by time. Drop .kind and .file.")
        if (self.val_from is not None and self.val) or (self.test_from is not None and self.test):
            raise UserError("A part begins at a date or takes a share, not both. Drop --data.split.val or .test.")
        if kind == "folds" and (self.test or (self.file and self.val)):
            raise UserError("The folds set the size of the parts. Drop --data.split.test and .val.")
        if kind != "folds" and (self.fold or self.file):
            raise UserError("--data.split.fold and a folds file need --data.split.kind folds, or masks with columns.")
        return kind

    def of_run(self, kind: Any) -> "Split":
        """The split of a run's file, which names this kind or none."""
        if self.has_shares or self.has_dates or (kind and self.kind not in (None, kind)):
            raise UserError(
                f"{self.file} fixes the split. Drop --data.split.kind, .val and .test, or set them to null."
            )
        return Split(kind or self.kind or "random")

    def fold_list(self) -> list[dict]:
        try:
            folds = json.loads(Path(str(self.file)).read_text(encoding="utf-8"))
            return [{"test": f["test"], **(f.get("model_selection") or [f])[0]} for f in folds]
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{self.file} is not a list of folds with train, validation and test: {error}") from error


@dataclass
class Parts:
    """`part` is each item's stage. Only `scored` items are supervised; the rest may carry messages."""

    kind: str
    part: Tensor
    scored: Tensor
    fresh: Tensor | None = None  # items that the checkpoint's run never met
    time: Tensor | None = None  # of each item, where it sees its own past only

    def items(self, stage: str) -> Tensor:
        return ((self.part == STAGES[stage]) & self.scored).nonzero().squeeze(1)


def _shuffled_ranks(keys: Tensor, strata: Tensor | None, seed: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each item's place in its shuffled stratum, that stratum's size, and the items of earlier strata."""
    order = order_of(mix(keys, seed))
    strata = torch.zeros_like(keys) if strata is None else strata - strata.min()
    order = order[strata[order].argsort(stable=True)]
    sizes = torch.bincount(strata)
    before = offsets(sizes)[strata]
    rank = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)))
    return rank - before, sizes[strata], before


def _parts(is_val: Tensor, is_test: Tensor) -> Tensor:
    return torch.full(is_val.shape, TRAIN, dtype=torch.int8).masked_fill_(is_val, VAL).masked_fill_(is_test, TEST)


def at_random(keys: Tensor, strata: Tensor | None, val: float, test: float, seed: int) -> Tensor:
    """Items with one key stay together. A stratum of three or more reaches every part."""
    distinct, group = (torch.from_numpy(array) for array in np.unique(keys.numpy(), return_inverse=True))
    if strata is not None:
        strata = torch.zeros_like(distinct).scatter_reduce(0, group, strata, "amax", include_self=False)
    rank, size, _ = _shuffled_ranks(distinct, strata, seed)

    def count(share: float) -> Tensor:
        rounded = (size.double() * share + 1e-9).long()
        return rounded if strata is None or not share else rounded.maximum((size >= 3).long())

    tests, vals = count(test), count(val)
    return _parts(rank < tests + vals, rank < tests)[group]


def like_given(keys: Tensor, strata: Tensor, given: Tensor, seed: int) -> Tensor:
    """A new draw with the given split's sizes, class by class in training: Planetoid's random split."""
    strata = strata - strata.min()
    quota = torch.bincount(strata[given == TRAIN], minlength=int(strata.max()) + 1)
    trains = _shuffled_ranks(keys, strata, seed)[0] < quota[strata]
    rank = _shuffled_ranks(mix(keys, 1), trains.long(), seed)[0]
    vals, tests = (int((given == part).sum()) for part in (VAL, TEST))
    part = _parts(rank < vals + tests, rank < tests).masked_fill_(rank >= vals + tests, UNUSED)
    return part.masked_fill_(trains, TRAIN)


def latest_share(time: Tensor, count: float) -> float:
    """The moment from which the latest `count` items begin. Items of one moment stay together."""
    if not count or not len(time):
        return torch.inf
    return float(time.kthvalue(min(max(int(len(time) - count + 1e-9), 0), len(time) - 1) + 1).values)


def by_time(
    time: Tensor,
    counted: Tensor,
    val: float,
    test: float,
    delay: float = 0.0,
    val_from: float | None = None,
    test_from: float | None = None,
) -> Tensor:
    """The latest items are held out. Validation's share is of those whose labels are known when testing begins."""
    times = time[counted]
    test_from = latest_share(times, test * len(times)) if test_from is None else test_from
    if val_from is None:
        val_from = latest_share(times[(times < test_from) & (times + delay <= test_from)], val * len(times))
    return _parts(time >= val_from, time >= test_from)


def by_scaffold(scaffolds: Tensor, counted: Tensor, val: float, test: float, seed: int | None) -> Tensor:
    """MoleculeNet's split: from the most common scaffold to the rarest, each joins the first part that has room.

    Among equally common ones, those that the table lists later come first; with a `seed`, they are shuffled.
    """
    distinct, first, group, sizes = np.unique(
        scaffolds[counted].numpy(), return_index=True, return_inverse=True, return_counts=True
    )
    ties = first if seed is None else mix(torch.from_numpy(distinct), seed).numpy()
    total, trained, validated = sizes.sum(), 0, 0
    of_group = np.full(len(sizes), TEST, np.int8)
    for place in np.lexsort((ties, sizes))[::-1]:
        if trained + sizes[place] <= (1 - val - test) * total + 1e-9:
            of_group[place], trained = TRAIN, trained + sizes[place]
        elif trained + validated + sizes[place] <= (1 - test) * total + 1e-9:
            of_group[place], validated = VAL, validated + sizes[place]
    return torch.full(counted.shape, UNUSED, dtype=torch.int8).masked_scatter(
        counted, torch.from_numpy(of_group[group])
    )


def by_folds(split: Split, keys: Tensor, strata: Tensor | None, seed: int) -> Tensor:
    folds = split.fold_list() if split.file else None
    count = split.folds if folds is None else len(folds)
    if not 0 <= split.fold < count or (folds is None and count < 2):
        raise UserError(f"--data.split.fold {split.fold} is not one of {count} folds, counted from 0.")
    if folds is None:
        rank, _, before = _shuffled_ranks(keys, strata, seed)
        rest = (rank + before) % count != split.fold
        part = torch.full(keys.shape, TEST, dtype=torch.int8)
        inner = None if strata is None else strata[rest]
        part[rest] = at_random(keys[rest], inner, split.val or 0.1, 0, seed + 1)
        return part
    part = torch.full(keys.shape, UNUSED, dtype=torch.int8)
    for name, code in (("train", TRAIN), ("validation", VAL), ("test", TEST)):
        index = torch.tensor(folds[split.fold].get(name, []), dtype=torch.int64)
        if ((index < 0) | (index >= len(keys))).any() or (part[index] != UNUSED).any():
            raise UserError(f"{split.file}: fold {split.fold} repeats an item, or names one beyond these {len(keys)}.")
        part[index] = code
    return part


def assign(
    split: Split,
    kind: str,
    usual: tuple[float, float],
    keys: Tensor,
    labelled: Tensor,
    strata: Tensor | None,
    given: Tensor | None,
    time: Tensor | None,
    seed: int,
) -> Tensor:
    """Each item's part. `usual` holds the task's validation and test shares."""
    if kind == "folds":
        return by_folds(split, keys, strata, seed)
    if given is None or (kind == "random" and split.has_shares):
        return at_random(keys, strata, *split.shares(usual), seed)
    lacks_val, lacks_test = (not (labelled & (given == part)).any() for part in (VAL, TEST))
    if (split.val and not lacks_val) or (split.test and not lacks_test):
        if kind in ("public", "full"):
            raise UserError(
                "The data has its own split, which fixes the parts. Drop --data.split.val and .test or, to put "
                "that split aside, add --data.split.kind random."
            )
        return at_random(keys, strata, *split.shares(usual), seed)
    if (lacks_val or lacks_test) and (trains := given == TRAIN).any():  # training gives up the part that is lacking
        val, test = split.shares(usual)
        val, test = val * lacks_val, test * lacks_test
        if time is None:
            drawn = at_random(keys[trains], None if strata is None else strata[trains], val, test, seed)
        else:
            drawn = by_time(time[trains], labelled[trains], val, test)
        given = given.masked_scatter(trains, drawn)
    if kind == "random":
        return like_given(keys, torch.zeros_like(keys) if strata is None else strata, given, seed)
    return given.masked_fill(given == UNUSED, TRAIN) if kind == "full" else given


def supervised_share(split: Split, keys: Tensor, part: Tensor, scorable: Tensor, seed: int) -> Tensor:
    """The edges of each part that are scored and carry no message. A pair's rows stay together."""
    distinct, group = keys.unique(return_inverse=True)
    strata = torch.zeros_like(distinct).scatter_reduce(0, group, (part.long() + 2) * scorable, "amax")
    rank, size, _ = _shuffled_ranks(mix(distinct, 2), strata, seed)
    return (rank < size * split.supervision)[group] & scorable


def cut_nodes(
    split: Split, usual: tuple[float, float], node_keys: Tensor, graph_index: Tensor | None, index: Tensor, seed: int
) -> Tensor:
    """Each edge's part when whole graphs, or else nodes, are dealt out. Edges between parts are unused."""
    val, test = split.shares(usual)
    if graph_index is None:
        # An edge survives only if both ends fall in one part, so nodes are dealt by the roots of the shares.
        total = val**0.5 + test**0.5 + (1 - val - test) ** 0.5
        of_node = at_random(node_keys, None, val**0.5 / total, test**0.5 / total, seed)
    else:
        least_key = torch.zeros_like(node_keys).scatter_reduce(0, graph_index, node_keys, "amin", include_self=False)
        of_node = at_random(least_key[graph_index], torch.zeros_like(graph_index), val, test, seed)
    first, second = of_node[index]
    return first.masked_fill(first != second, UNUSED)


def first_in_time(pair: Tensor, time: Tensor) -> Tensor:
    """The rows whose pair has no earlier row. The rest are no new link, and are not scored."""
    distinct, group = pair.unique(return_inverse=True)
    earliest = time.new_zeros(len(distinct)).scatter_reduce(0, group, time, "amin", include_self=False)
    return time == earliest[group]
