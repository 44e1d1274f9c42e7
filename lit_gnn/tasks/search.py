"""Finds each source's best partners among all nodes, a tile at a time."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn.errors import UserError
from lit_gnn.nn import PairHead
from lit_gnn.schema import Batch, Search
from lit_gnn.sparse import places_in_runs

TILE, PAIRS_AT_ONCE = 2048, 2**17
RETRIEVED = 50
MOST_ROWS = 10**8
# Pairs that one job may score, by what the head does for each: about an hour on two cores.
MOST_PAIRS = {"a dot product": 5 * 10**12, "an MLP": 10**10, "paths": 3 * 10**8}


def _score_pairs(head: PairHead, z: Tensor, batch: Batch, pairs: Tensor) -> Tensor:
    describe = batch.search.describe if batch.search else None
    scores = [z.new_zeros(0).float()]
    for piece in pairs.split(PAIRS_AT_ONCE, 1) if pairs.numel() else ():
        nodes, local = piece.unique(return_inverse=True)
        scores.append(
            head(z[nodes], Batch.of(batch.inputs, local, describe(piece) if describe else None)).flatten().float()
        )
    return torch.cat(scores)


def _tiles(head: PairHead, z: Tensor, batch: Batch, factored: bool) -> Iterator[tuple[int, Tensor]]:
    """The first candidate and the [sources, candidates] scores of each tile; -inf where a pair is ruled out."""
    search, sources = batch.search, batch.query
    assert search is not None
    if factored and search.factors is None:
        search.factors = head.factors(z)
    known = None if search.known is None else search.known[sources].pattern
    for start in range(search.candidates.start, search.candidates.stop, TILE):
        stop = min(start + TILE, search.candidates.stop)
        candidates = torch.arange(start, stop, device=z.device)
        if factored and search.factors is not None:
            left, right = search.factors
            scores = (left[sources] @ right[start:stop].t()).float()
        else:
            pairs = torch.cartesian_prod(sources, candidates).t()
            scores = _score_pairs(head, z, batch, pairs).view(len(sources), -1)
        row, col = torch.arange(len(sources), device=z.device), sources
        if known is not None:
            row, col = torch.cat([row, known.row]), torch.cat([col, known.col])
        inside = (col >= start) & (col < stop)
        scores[row[inside], col[inside] - start] = -torch.inf
        if search.group is not None:
            scores.masked_fill_(search.group[sources].unsqueeze(1) != search.group[candidates], -torch.inf)
        if search.once:
            scores.masked_fill_(sources.unsqueeze(1) > candidates, -torch.inf)
        yield start, scores


def _best(tiles: Iterator[tuple[int, Tensor]], count: int) -> tuple[Tensor, Tensor]:
    start, scores = next(tiles)
    best, partners = scores.topk(min(count, scores.size(1)))
    partners = partners + start
    for start, scores in tiles:
        # Comparing is far cheaper than a top-k, and after the first tiles few scores can enter a list.
        least = best[:, -1] if best.size(1) == count else best.new_full((len(best),), -torch.inf)
        rows = (scores.amax(1) > least).nonzero().squeeze(1)
        if not len(rows):
            continue
        row, col = (scores.index_select(0, rows) > least[rows].unsqueeze(1)).nonzero(as_tuple=True)
        row, place = rows[row], best.size(1) + places_in_runs(row)
        room = (0, int(place.max()) + 1 - best.size(1))
        best, partners = F.pad(best, room, value=-torch.inf), F.pad(partners, room)
        best[row, place], partners[row, place] = scores[row, col], col + start
        best, order = best.topk(min(count, best.size(1)))
        partners = partners.gather(1, order)
    return partners, best


def top_k(head: PairHead, z: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """[sources, k] partners and logits, best first; -inf where a source has fewer candidates."""
    search, sources = batch.search, batch.query
    assert search is not None and search.top_k is not None
    if search.nearby is None:
        return _best(_tiles(head, z, batch, True), search.top_k)
    # Retrieve by embedding and by short paths, then rank those by the whole head.
    count = max(RETRIEVED, 2 * search.top_k)
    partners, scores = _best(_tiles(head, z, batch, True), count)
    row, place = scores.isfinite().nonzero(as_tuple=True)
    near_row, near = search.nearby(sources, count)
    codes = torch.cat([row * len(z) + partners[row, place], near_row * len(z) + near]).unique()
    if search.known is not None:
        known = search.known[sources].pattern
        codes = codes[~torch.isin(codes, known.row * len(z) + known.col)]
    codes = codes[sources[codes // len(z)] != codes % len(z)]
    row, col = codes // len(z), codes % len(z)
    place = places_in_runs(row)
    logits = scores.new_full((len(sources), 2 * count), -torch.inf)
    logits[row, place] = _score_pairs(head, z, batch, torch.stack([sources[row], col]))
    partners = torch.zeros_like(logits, dtype=torch.int64).index_put_((row, place), col)
    best, order = logits.topk(search.top_k)
    return partners.gather(1, order), best


def above(head: PairHead, z: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """[2, n] pairs whose logit passes the threshold, source by source, and those logits."""
    assert batch.search is not None and batch.search.threshold is not None
    found = []
    for start, scores in _tiles(head, z, batch, not head.reads_structure):
        row, col = (scores > batch.search.threshold).nonzero(as_tuple=True)
        found.append((row, col + start, scores[row, col]))
    row, col, logits = (torch.cat(column) for column in zip(*found, strict=True))
    order = row.argsort(stable=True)
    return torch.stack([batch.query[row], col])[:, order], logits[order]


def recall(found: tuple[Tensor, Tensor], sources: Tensor, search: Search, depths: list[int]) -> Tensor:
    """[sources, depths]: the share of each source's held-out neighbours among its first partners."""
    assert search.truth is not None
    (partners, logits), truth = found, search.truth[sources].pattern
    wanted = (truth.row * truth.num_cols + truth.col).unique()
    row = torch.arange(len(sources), device=sources.device).unsqueeze(1)
    hits = torch.isin(row * truth.num_cols + partners, wanted) & logits.isfinite()
    counts = torch.bincount(wanted // truth.num_cols, minlength=len(sources))
    return torch.stack([hits[:, :depth].sum(1).double() / counts for depth in depths], 1)


def check_size(head: PairHead, z: Tensor, batch: Batch) -> None:
    """Refuses a job that would run for hours or write more rows than anyone could use."""
    search = batch.search
    assert search is not None and search.sources is not None
    sources, candidates = search.sources, search.candidates
    pairs = len(sources) * (candidates.stop - candidates.start)
    work = "an MLP" if head.factors(z[:1]) is None else "a dot product"
    work = "paths" if head.reads_structure and search.top_k is None else work
    if pairs > MOST_PAIRS[work]:
        raise UserError(
            f"This would compute {work} for {pairs:.1e} pairs, and the limit is {MOST_PAIRS[work]:.0e}. Narrow it "
            f"with --sources FILE{', or use --top_k' if work == 'paths' else ''}."
        )
    rows = min(pairs, len(sources) * (search.top_k or pairs))
    if search.top_k is None and search.threshold is not None and rows > MOST_ROWS:
        generator = torch.Generator().manual_seed(0)
        first = sources[torch.randint(len(sources), (50_000,), generator=generator)]
        second = torch.randint(candidates.start, candidates.stop, (50_000,), generator=generator)
        logits = _score_pairs(head, z, batch, torch.stack([first, second]).to(z.device))
        rows = int(pairs * float((logits > search.threshold).float().mean()) / (1 + search.once))
    if rows > MOST_ROWS:
        raise UserError(
            f"This would write about {rows:.1e} pairs, and the limit is {MOST_ROWS:.0e}. Raise --threshold, use a "
            "small --top_k, or narrow it with --sources FILE."
        )
