"""Finds each source's best partners among all candidates."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_gnn.errors import UserError
from lit_gnn.index import Index
from lit_gnn.nn import PairHead
from lit_gnn.schema import Batch, Search
from lit_gnn.sparse import Pattern, places_in_runs

TILE, PAIRS_AT_ONCE = 2048, 2**16
RETRIEVED = 50
MAX_ROWS = 10**8
# Pairs that one job may score, by what the head does for each: about an hour on two cores.
MAX_PAIRS = {"a dot product": 5 * 10**12, "an MLP": 10**10, "paths": 3 * 10**8}


def _score_pairs(head: PairHead, z: Tensor, batch: Batch, pairs: Tensor) -> Tensor:
    describe = batch.search.describe if batch.search else None
    scores = [z.new_zeros(0).float()]
    for piece in pairs.split(PAIRS_AT_ONCE, 1) if pairs.numel() else ():
        nodes, local = piece.unique(return_inverse=True)
        scores.append(
            head(z[nodes], Batch.of(batch.inputs, local, describe(piece) if describe else None)).flatten().float()
        )
    return torch.cat(scores)


def candidates_of(search: Search, device: torch.device) -> Tensor:
    nodes = torch.arange(search.candidates.start, search.candidates.stop, device=device)
    return nodes if search.allowed is None else nodes[search.allowed[search.candidates]]


def ruled_out(search: Search, sources: Tensor) -> Tensor:
    """[2, n] places in `sources`, and nodes: each source itself, and its known partners."""
    itself = torch.stack([torch.arange(len(sources), device=sources.device), sources])
    if search.known is None:
        return itself
    known = search.known[sources].pattern
    return torch.cat([itself, torch.stack([known.row, known.col])], 1)


def _among(pairs: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """The pairs that end in these ascending candidates, with each end as its place among them."""
    place = torch.searchsorted(candidates, pairs[1].contiguous()).clamp(max=len(candidates) - 1)
    inside = candidates[place] == pairs[1]
    return pairs[0, inside], place[inside]


def rule_out(scores: Tensor, search: Search, sources: Tensor, candidates: Tensor, pairs: Tensor) -> Tensor:
    """Puts -inf in these [sources, candidates] scores where a pair may not be offered. `pairs` is `ruled_out`'s."""
    scores[_among(pairs, candidates)] = -torch.inf
    if search.group is not None:
        scores.masked_fill_(search.group[sources].unsqueeze(1) != search.group[candidates], -torch.inf)
    if search.once:
        scores.masked_fill_(sources.unsqueeze(1) > candidates, -torch.inf)
    return scores


def _tiles(head: PairHead, z: Tensor, batch: Batch, factored: bool) -> Iterator[tuple[Tensor, Tensor]]:
    """The candidates and the [sources, candidates] scores of each tile."""
    search, sources = batch.search, batch.query
    assert search is not None
    if factored and search.factors is None:
        search.factors = head.factors(z)
    skipped = ruled_out(search, sources)
    for candidates in candidates_of(search, z.device).split(TILE):
        if factored and search.factors is not None:
            left, right = search.factors
            scores = (left[sources] @ right[candidates].t()).float()
        else:
            pairs = torch.cartesian_prod(sources, candidates).t()
            scores = _score_pairs(head, z, batch, pairs).view(len(sources), -1)
        yield candidates, rule_out(scores, search, sources, candidates, skipped)


def _best_of_tiles(tiles: Iterator[tuple[Tensor, Tensor]], count: int) -> tuple[Tensor, Tensor]:
    partners, best = [], []
    for candidates, scores in tiles:
        values, places = scores.topk(min(count, scores.size(1)))
        partners.append(candidates[places])
        best.append(values)
    values, order = torch.cat(best, 1).topk(min(count, sum(one.size(1) for one in best)))
    return torch.cat(partners, 1).gather(1, order), values


@dataclass
class _Indexed:
    candidates: Tensor
    index: Index


def _retrieve(head: PairHead, z: Tensor, batch: Batch, count: int) -> tuple[Tensor, Tensor]:
    """The best partners by the head's factors or, where it has none, by the head itself."""
    search, sources = batch.search, batch.query
    assert search is not None
    search.factors = search.factors or head.factors(z)
    if search.factors is None or search.group is not None:
        return _best_of_tiles(_tiles(head, z, batch, True), count)
    left, right = search.factors
    if search.index is None:
        candidates = candidates_of(search, z.device)
        other_side = torch.cat([left[: search.candidates.start], left[search.candidates.stop :]])
        search.index = _Indexed(candidates, Index(other_side if len(other_side) else left, right[candidates], count))
    candidates = search.index.candidates
    skipped = Pattern.of(*_among(ruled_out(search, sources), candidates), len(sources), len(candidates))[0]
    scores, places = search.index.index.search(left[sources], skipped)
    return candidates[places], scores


def top_k(head: PairHead, z: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """[sources, k] partners and logits, best first; -inf where a source has fewer candidates."""
    search, sources = batch.search, batch.query
    assert search is not None and search.top_k is not None
    if search.nearby is None:
        return _retrieve(head, z, batch, search.top_k)
    if search.ranks_all:
        return _best_of_tiles(_tiles(head, z, batch, False), search.top_k)
    # Retrieve by embedding and by the graph, then rank those by the whole head.
    count = max(RETRIEVED, 2 * search.top_k)
    partners, scores = _retrieve(head, z, batch, count)
    row, place = scores.isfinite().nonzero(as_tuple=True)
    near_row, near = search.nearby(sources, count, search.allowed)
    codes = torch.cat([row * len(z) + partners[row, place], near_row * len(z) + near]).unique()
    skipped_row, skipped = ruled_out(search, sources)
    codes = codes[~torch.isin(codes, skipped_row * len(z) + skipped)]
    row, col = codes // len(z), codes % len(z)
    place = places_in_runs(row)
    logits = scores.new_full((len(sources), max(search.top_k, int(row.bincount(minlength=1).max()))), -torch.inf)
    logits[row, place] = _score_pairs(head, z, batch, torch.stack([sources[row], col]))
    partners = torch.zeros_like(logits, dtype=torch.int64).index_put_((row, place), col)
    best, order = logits.topk(search.top_k)
    return partners.gather(1, order), best


def above(head: PairHead, z: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """[2, n] pairs whose logit passes the threshold, source by source, and those logits."""
    assert batch.search is not None and batch.search.threshold is not None
    found = []
    for candidates, scores in _tiles(head, z, batch, not head.reads_structure):
        row, col = (scores > batch.search.threshold).nonzero(as_tuple=True)
        found.append((row, candidates[col], scores[row, col]))
    row, col, logits = (torch.cat(column) for column in zip(*found, strict=True))
    order = row.argsort(stable=True)
    return torch.stack([batch.query[row], col])[:, order], logits[order]


def list_scores(found: tuple[Tensor, Tensor], sources: Tensor, search: Search, names: list[str]) -> Tensor:
    """[sources, names]: recall@K or ndcg@K of each source's list, against its held-out neighbours."""
    assert search.truth is not None
    (partners, logits), truth = found, search.truth[sources].pattern
    wanted = (truth.row * truth.num_cols + truth.col).unique()
    row = torch.arange(len(sources), device=sources.device).unsqueeze(1)
    hits = (torch.isin(row * truth.num_cols + partners, wanted) & logits.isfinite()).double()
    counts = torch.bincount(wanted // truth.num_cols, minlength=len(sources))

    def score(kind: str, depth: int) -> Tensor:
        if kind == "recall":
            return hits[:, :depth].sum(1) / counts
        gains = 1 / torch.arange(2, depth + 2, device=sources.device).double().log2()
        return hits[:, :depth] @ gains[: hits.size(1)] / gains.cumsum(0)[counts.clamp(max=depth) - 1]

    return torch.stack([score(kind, int(depth)) for kind, depth in (name.split("@") for name in names)], 1)


def check_size(head: PairHead, z: Tensor, batch: Batch) -> None:
    """Refuses a job that would run for hours or write more rows than anyone could use."""
    search = batch.search
    assert search is not None and search.sources is not None
    sources, candidates = search.sources, candidates_of(search, z.device).cpu()
    pairs = len(sources) * len(candidates)
    work = "an MLP" if head.factors(z[:1]) is None else "a dot product"
    work = "paths" if head.reads_structure and (search.top_k is None or search.ranks_all) else work
    if pairs > MAX_PAIRS[work]:
        raise UserError(
            f"This would compute {work} for {pairs:.1e} pairs, and the limit is {MAX_PAIRS[work]:.0e}. Narrow it "
            f"with --sources FILE{', or use --top_k' if work == 'paths' and not search.top_k else ''}."
        )
    rows = min(pairs, len(sources) * (search.top_k or pairs))
    if search.top_k is None and search.threshold is not None and rows > MAX_ROWS:
        generator = torch.Generator().manual_seed(0)
        first = sources[torch.randint(len(sources), (50_000,), generator=generator)]
        second = candidates[torch.randint(len(candidates), (50_000,), generator=generator)]
        logits = _score_pairs(head, z, batch, torch.stack([first, second]).to(z.device))
        rows = int(pairs * float((logits > search.threshold).float().mean()) / (1 + search.once))
    if rows > MAX_ROWS:
        raise UserError(
            f"This would write about {rows:.1e} pairs, and the limit is {MAX_ROWS:.0e}. Raise --threshold, use a "
            "small --top_k, or narrow it with --sources FILE."
        )
