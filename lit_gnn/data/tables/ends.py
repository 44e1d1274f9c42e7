"""Which two columns of an edge table are its ends: those whose names say so, or whose values are one set of ids."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_gnn.data.graph import Column
from lit_gnn.data.tables.cells import as_text, is_list, is_text, matches, name_words, subset
from lit_gnn.data.tables.dates import looks_dated
from lit_gnn.data.tables.ids import distinct_ids, lookup, narrowed
from lit_gnn.data.tables.table import INDEX, Table
from lit_gnn.errors import UserError

END_NAMES = [("source", "target"), ("src", "dst"), ("from", "to"), ("source_id", "target_id"), ("sender", "receiver")]
# Two names are a pair if they differ in these words alone, as from_user and to_user or nameOrig and nameDest do.
_ROLES = [
    ("source|src|from|start|origin|orig|sender", "target|tgt|trg|dst|dest|destination|to|end|receiver|recipient"),
    ("head|subject", "tail|object"),
    ("payer", "payee"),
    ("follower", "followee|followed|following"),
    ("citing", "cited"),
    ("caller", "callee"),
    ("parent", "child"),
    ("winner", "loser"),
    ("home", "away"),
]
# These pair two features as often as two ends.
_NUMBERINGS = [("0", "1"), ("1", "2"), ("a", "b"), ("u", "v"), ("i", "j"), ("x", "y"), ("left", "right")]
_NEVER_ENDS = "type|relation|rel|predicate|weight|rating|score|amount|count|year|date|time|timestamp|ts|lat|lon|lng"
_SAME_KIND = "friend|neighbou?r|follower|followee|follows|parent|manager|contact|other|partner|peer|related|similar"
_PARTIES = "account|user|customer|node"
_FRACTION = r"[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?"
_CLOCK = r"(19|20)\d\d[01]\d[0-3]\d|1\d{9}(\d{3})?"  # 20240131, or Unix time
_SAMPLED = 100_000  # rows of text ids that are compared
_WEIGHED = 8  # columns that are compared by their values


def named_ends(table: Table) -> list[Column]:
    """The ends that the file, a checkpoint or two usual names give. A lone `target` may well be a label."""
    usual = filter(None, map(table.find_all, END_NAMES))
    # Beside other columns, `from` and `to` may be the dates of a term.
    undated = (ends for ends in usual if len(table.columns) < 4 or not looks_dated(_Ids(ends[0]).first))
    return table.find_all(table.id_names) or next(undated, [])


def find_ends(table: Table, node_ids: list[pa.ChunkedArray], bipartite: bool | None) -> list[Column]:
    """Asks where it is unclear.

    Args:
        table: The edge table, less the columns that have another use.
        node_ids: The ids of the node tables.
        bipartite: Whether the ends are two kinds of node, if the user has said.
    """
    leading = table.leading(2)
    spare = [_Ids(column) for column in table.columns.values() if column.name != INDEX or column is leading[0]]
    pair = _paired_by_role(spare, node_ids) or _paired_by_values(table, spare, node_ids, bipartite)
    ends = [ids.keys for ids in pair]
    if len(spare) > 2:
        run = f"edges run from column '{ends[0].name}' to '{ends[1].name}'"
        table.notes.append(f"{table.name}: {run}; --data.source.ends names others.")
    return ends


@dataclass(eq=False)
class _Ids:
    """A column that may hold one end. What takes a pass over all rows is worked out only if needed."""

    column: Column

    @cached_property
    def words(self) -> list[str]:
        return name_words(self.column.name)

    @cached_property
    def keys(self) -> Column:
        return narrowed(self.column)

    @cached_property
    def compared(self) -> Column:
        """Every row of integers, and a sample of text, which is slow to compare."""
        count = len(self.keys.values)
        if count <= _SAMPLED or not is_text(self.keys.values):
            return self.keys
        return subset(self.keys, np.sort(np.random.default_rng(0).choice(count, _SAMPLED, replace=False)))

    @cached_property
    def distinct(self) -> pa.ChunkedArray:
        return distinct_ids(self.compared)

    @cached_property
    def first(self) -> Column:
        return replace(self.column, values=self.column.values[:200])

    def are_numbers(self) -> bool:
        return bool(matches(as_text(self.first).drop_null(), r"\d+").all())

    def is_measure(self) -> bool:
        """Dates, fractions, booleans and lists."""
        if is_list(self.column.values) or pa.types.is_boolean(self.column.values.type) or looks_dated(self.first):
            return True
        text = as_text(self.first).drop_null()
        return bool(not len(text) or matches(text, _FRACTION).mean() > 0.3 or matches(text, _CLOCK).all())

    def could_be_ids(self) -> bool:
        named_otherwise = self.words and re.fullmatch(_NEVER_ENDS, self.words[-1])
        if named_otherwise or self.is_measure():
            return False
        is_flag = len(self.first.values) > 20 and len(self.first.values.unique()) <= 2 and len(self.distinct) <= 2
        return not is_flag

    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.compared.values) > 10

    def counts_rows(self) -> bool:
        text = as_text(self.first)
        if len(text) <= 10 or not matches(text, r"\d{1,18}").all():
            return False
        return bool((np.diff(text.cast(pa.int64()).to_numpy()) == 1).all()) and self.is_unique()

    def shared_with(self, ids: pa.ChunkedArray) -> int:
        return int((lookup(self.distinct, ids) >= 0).sum())

    def is_among(self, node_ids: list[pa.ChunkedArray]) -> bool:
        return any(2 * self.shared_with(ids) >= len(self.distinct) for ids in node_ids)


def _differ_in(first: _Ids, second: _Ids, pairs: list[tuple[str, str]]) -> bool:
    """Whether the two names are the same but for one of these pairs of words."""
    if len(first.words) != len(second.words):
        return False
    others = [(one, other) for one, other in zip(first.words, second.words, strict=True) if one != other]
    return len(others) == 1 and any(re.fullmatch(a, others[0][0]) and re.fullmatch(b, others[0][1]) for a, b in pairs)


def _paired_by_role(spare: list[_Ids], node_ids: list[pa.ChunkedArray]) -> tuple[_Ids, _Ids] | None:
    named = [ids for ids in spare if any(re.fullmatch("|".join(role), word) for role in _ROLES for word in ids.words)]
    pairs = [(first, second) for first in named for second in named if _differ_in(first, second, _ROLES)]
    pairs = [pair for pair in pairs if len(spare) == 2 or all(ids.could_be_ids() for ids in pair)]
    if len(spare) == 2 and pairs:
        return pairs[0]
    pairs = [pair for pair in pairs if not node_ids or all(ids.is_among(node_ids) for ids in pair)]
    if not pairs:
        return None
    # start_station_id comes before start_station_name, and src_ip before src_port.
    pair = min(pairs, key=lambda pair: ("id" not in pair[0].words, pair[0].are_numbers()))
    # Beside from_bank and to_bank, two columns of accounts leave it open.
    stems = [[word for word in ids.words if not word.isdecimal()] for ids in spare if ids not in named]
    keyed = sum(stem[-1:] == ["id"] for stem in stems) > 1
    twins = any(stems.count(stem) > 1 and re.search(_PARTIES, " ".join(stem)) for stem in stems)
    return None if "id" not in pair[0].words and (keyed or twins) else pair


def _paired_by_values(
    table: Table, spare: list[_Ids], node_ids: list[pa.ChunkedArray], bipartite: bool | None
) -> tuple[_Ids, _Ids]:
    if len(spare) == 2:
        # Ids may look like fractions, as arXiv's do, but then both ends' do.
        likely = spare if spare[0].is_measure() == spare[1].is_measure() or bipartite is not None else []
    else:
        likely = list(islice((ids for ids in spare if ids.could_be_ids()), _WEIGHED))
        # A column that counts the rows may yet be an end, as in a table of each node's parent.
        if len(likely) > 2 and likely[0].counts_rows() and not _numbered(*likely[:2]):
            rest = None if bipartite else _one_set(likely[1:], node_ids)
            is_own_id = likely[0].words in (["id"], ["index"], ["row"], ["no"])
            if not (bipartite and is_own_id or rest and _overlap(*rest)[1] >= 0.5):
                raise _unclear(table, likely[1:], f"column '{likely[0].column.name}' may just count the rows")
            del likely[0]
    if len(likely) < 2:
        raise _unclear(table, spare, "no two columns look like ids")
    leading = likely[0], likely[1]
    if bipartite:
        if len(likely) > 2 and likely[0].is_unique() and likely[2].words[-1:] == ["id"]:
            raise _unclear(table, likely[1:], f"column '{likely[0].column.name}' looks like each row's own id")
        if len(likely) > 2 and not likely[2].are_numbers() and _is_relation(likely[1], likely[2]):
            raise _unclear(table, likely[::2], f"column '{likely[1].column.name}' may name a relation")
        return leading
    pair = leading if len(spare) == 2 else _one_set(likely, node_ids)
    if pair is None and bipartite is False and not likely[0].is_unique():
        return leading
    if pair is None:
        starts_with_own_id = len(likely) > 2 and likely[0].is_unique()
        raise _unclear(table, likely[1:] if starts_with_own_id else likely, "no two columns hold one set of ids")
    if bipartite is None and (reason := _two_kinds(*pair, node_ids, table.titled)):
        names = [ids.column.name for ids in pair]
        raise UserError(
            f"{table.name}: columns '{names[0]}' and '{names[1]}' {reason}. If they are two kinds of node, as users "
            "and films are, add --data.source.bipartite true; if an id means the same node in both, add "
            f"--data.source.ends '[{names[0]},{names[1]}]'."
        )
    return pair


def _is_relation(middle: _Ids, last: _Ids) -> bool:
    """As in `ann, bought, lamp`. A name that ends in id speaks against it."""
    few = len(middle.distinct) <= 30 and 5 * len(middle.distinct) < len(last.distinct)
    return few and not middle.are_numbers() and middle.words[-1:] != ["id"] and not last.is_unique()


def _numbered(first: _Ids, second: _Ids) -> bool:
    """Whether the user named them as a pair, like node1 and node2."""
    return first.words[:1] != ["column"] and _differ_in(first, second, _NUMBERINGS)


def _overlap(first: _Ids, second: _Ids) -> tuple[int, float]:
    """The number of ids that are in both columns, and their share of those in either."""
    shared = first.shared_with(second.distinct)
    return shared, shared / (len(first.distinct) + len(second.distinct) - shared)


def _one_set(likely: list[_Ids], node_ids: list[pa.ChunkedArray]) -> tuple[_Ids, _Ids] | None:
    """The two columns that have most ids in common, if that is beyond doubt."""
    likely = [ids for ids in likely if not node_ids or ids.is_among(node_ids)]
    if len(likely) < 2:
        return None
    if _numbered(*likely[:2]) or len(likely) == 2 and node_ids:
        return likely[0], likely[1]
    shared, share = _overlap(*likely[:2])
    if shared > 1000 and share > 0.5:  # no need to go through the other columns of a large table
        return likely[0], likely[1]
    pairs = list(combinations(likely, 2))
    overlaps = [_overlap(*pair) for pair in pairs]
    scores = [shared * share for shared, share in overlaps]
    best = int(np.argmax(scores))
    if 2 * scores[0] >= scores[best]:
        return pairs[0] if scores[0] or node_ids else None
    # Small numbers overlap by chance, as a rating does with ids, and two columns of features may share their values.
    pair = pairs[best]
    by_chance = not is_text(pair[0].distinct) and (overlaps[best][1] < 0.5 or 20 * scores[0] > scores[best])
    passed = [ids for ids in likely[: likely.index(pair[1])] if ids not in pair and not ids.is_unique()]
    richer = any(len(ids.distinct) > len(pair[0].distinct) + len(pair[1].distinct) for ids in passed)
    return None if by_chance or richer else pair


def _two_kinds(first: _Ids, second: _Ids, node_ids: list[pa.ChunkedArray], titled: bool) -> str | None:
    """Why the columns may be two kinds of node, if they may."""
    things = [{word for word in ids.words if word != "id" and len(word) > 1} for ids in (first, second)]
    either = things[0] | things[1]
    if _numbered(first, second) or any(re.fullmatch(_SAME_KIND, word) for word in either):
        return None
    if not titled or not all(things):
        return "each count from the start, but to different ends" if _counted_apart(first, second) else None
    if things[0] <= things[1] or things[1] <= things[0]:
        return None
    shared = first.shared_with(second.distinct)
    # Names that recur in both columns are one set. Whole numbers recur by chance.
    enough = min(len(first.distinct) / 5, len(second.distinct) / 5, 200)
    if shared >= enough and not (first.are_numbers() and second.are_numbers()):
        return None
    keyed = "id" in first.words and "id" in second.words
    if first.is_among(node_ids) and second.is_among(node_ids) and not (shared and keyed):
        return None
    return "name different things"


def _counted_apart(first: _Ids, second: _Ids) -> bool:
    """Users 1 to 943 and films 1 to 1,682: each column has every number, and one stops well short of the other."""
    if not (first.are_numbers() and second.are_numbers()):
        return False
    fewer, more = sorted((first.distinct, second.distinct), key=len)
    if is_text(fewer) or is_text(more) or len(fewer) < 20 or len(first.column.values) < 3 * len(more):
        return False
    last, other_last = pc.max(fewer).as_py(), pc.max(more).as_py()
    return last <= len(fewer) and other_last < 1.1 * len(more) and last < 0.75 * other_last


def _unclear(table: Table, likely: list[_Ids], cause: str) -> UserError:
    example = ",".join(ids.column.name for ids in likely[:2])
    return UserError(
        f"{table.name}: cannot tell which columns are an edge's ends, as {cause}. It has "
        f"{', '.join(list(table.columns)[:10])}. Name two, as in --data.source.ends '[{example}]', and add "
        "--data.source.bipartite true if they are two kinds of node."
    )
