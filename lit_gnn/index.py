"""Finds the largest dot products among many vectors without computing them all.

Similar vectors share a page, and a query reads its most promising pages only. How many is measured on the queries
themselves, so the share of the exact list that is kept does not depend on how well the vectors cluster.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_gnn.sparse import Pattern, offsets, pair_dot, places_in_runs

INDEXED_FROM = 2**15  # vectors; fewer are all scored
KEPT = 0.995  # of the exact lists of the trial queries
MARGIN = 1.2  # on the pages that they need
TRIAL_QUERIES = 512
OPTIMISMS = (2.5, 4.0, 6.0)  # a page promises its mean score plus one of these numbers of deviations
LEAGUES = (64, 16, 4)  # the likeliest vectors to be listed, one in each of these numbers, are clustered apart
USEFUL_SHARE = 0.4  # of the pages; an index that reads more is slower than the exact search
SCORES_AT_ONCE = 2**24
FEW_QUERIES = 4
RUN = 16  # scores that `largest` compares at a time


def largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """scores.topk(count), several times faster on long rows: the best scores lie in the runs with the best maxima."""
    if scores.size(1) < 4 * RUN * count:
        return scores.topk(min(count, scores.size(1)))
    width = scores.size(1)
    if spare := -width % RUN:
        scores = F.pad(scores, (0, spare), value=-torch.inf)
    stride = scores.size(1) // RUN  # a run's members lie this far apart, so that the maximum is vectorised
    runs = scores.view(len(scores), RUN, stride).amax(1).topk(count, sorted=False).indices
    places = (runs.unsqueeze(2) + stride * torch.arange(RUN, device=scores.device)).flatten(1)
    best, order = scores.gather(1, places).topk(count)
    return best, places.gather(1, order).clamp(max=width - 1)  # a place in the padding has the score -inf


def _nearest(vectors: Tensor, centres: Tensor) -> Tensor:
    bias = -centres.square().sum(1) / 2
    return torch.cat([torch.addmm(bias, some, centres.t()).max(1).indices for some in vectors.split(4096)])


def _clusters(vectors: Tensor, count: int) -> Tensor:
    """Each vector's cluster, after a few rounds of k-means on a sample."""
    sample = vectors[torch.randperm(len(vectors), generator=torch.Generator().manual_seed(0))[: 48 * count]]
    centres = sample[:count]
    for _ in range(6):
        cluster = _nearest(sample, centres)
        sizes = torch.bincount(cluster, minlength=count).unsqueeze(1)
        centres = torch.where(sizes > 0, torch.zeros_like(centres).index_add_(0, cluster, sample) / sizes, centres)
    return _nearest(vectors, centres)


def _merits(queries: Tensor, vectors: Tensor, count: int) -> Tensor:
    """How near each vector comes to any of these queries' lists: 0 is a query's mean score, and 1 its last listed."""
    merits = vectors.new_full((len(vectors),), -torch.inf)
    for some in queries.split(32):
        scores = some @ vectors.t()
        scores -= scores.mean(1, keepdim=True)
        merits = merits.maximum(scores.div_(largest(scores, count)[0][:, -1:].clamp(min=1e-20)).amax(0))
    return merits


def _root(moments: Tensor) -> tuple[Tensor, Tensor]:
    """A matrix R with R R' = `moments`, and the inverse of R'."""
    values, axes = torch.linalg.eigh(moments.double())
    lengths = values.clamp(min=1e-8 * float(values[-1]) + 1e-30).sqrt()
    return (axes * lengths).float(), (axes / lengths).float()


class Pages:
    """`vectors` in pages of one size, for queries like `queries` that each want their `count` best."""

    def __init__(self, queries: Tensor, vectors: Tensor, count: int) -> None:
        queries = queries[torch.randperm(len(queries), generator=torch.Generator().manual_seed(0))[:8192]]
        # Along these axes, two vectors are close when the queries give them similar scores.
        axes, self.query_axes = _root(queries.t() @ queries / len(queries))
        turned = vectors @ axes
        self.page_size = RUN * max(1, round(math.sqrt(len(vectors)) / 3 / RUN))
        self.place = self._paginate(turned, _merits(queries[-TRIAL_QUERIES:], vectors, count))
        pages = int(self.place.max()) // self.page_size + 1
        self.pages = self._paged(vectors, pages, 0.0)
        self.members = self._paged(torch.arange(len(vectors), device=vectors.device), pages, 0)
        self.padding = self._paged(vectors.new_zeros(len(vectors)), pages, -torch.inf)
        sizes = self.padding.isfinite().sum(1, keepdim=True)
        self.mean = self._paged(turned, pages, 0.0).sum(1) / sizes
        self.variance = (self._paged(turned.square(), pages, 0.0).sum(1) / sizes - self.mean.square()).clamp(min=0)
        trial = queries[:TRIAL_QUERIES]
        exact = torch.cat([largest(some @ vectors.t(), count)[1] for some in trial.split(32)])
        self.reads, self.optimism = min((self._pages_needed(trial, exact, one), one) for one in OPTIMISMS)

    def _paginate(self, vectors: Tensor, merits: Tensor) -> Tensor:
        """Each vector's place. A cluster starts a page, and its longest vectors come first.

        A few vectors are in most lists. Among ordinary ones, each would make a page worth reading, and not show it.
        """
        cluster = torch.zeros(len(vectors), dtype=torch.int64)
        leagues = merits.argsort(descending=True, stable=True).tensor_split([len(vectors) // one for one in LEAGUES])
        for league in leagues:
            cluster[league] = cluster.max() + 1 + _clusters(vectors[league], len(league) // (3 * self.page_size) + 1)
        order = vectors.norm(dim=1).argsort(descending=True, stable=True)
        order = order[cluster[order].argsort(stable=True)]
        first_page = offsets(-(-torch.bincount(cluster) // self.page_size))
        places = first_page[cluster[order]] * self.page_size + places_in_runs(cluster[order])
        return torch.empty_like(order).index_copy_(0, order, places)

    def _paged(self, values: Tensor, pages: int, fill: float) -> Tensor:
        padded = values.new_full((pages * self.page_size, *values.shape[1:]), fill)
        return padded.index_copy_(0, self.place, values).unflatten(0, (pages, self.page_size))

    def _promise(self, queries: Tensor, optimism: float) -> Tensor:
        """[queries, pages]"""
        turned = queries @ self.query_axes
        return (turned.square() @ self.variance.t()).sqrt_().mul_(optimism).addmm_(turned, self.mean.t())

    def _pages_needed(self, queries: Tensor, exact: Tensor, optimism: float) -> int:
        turn = self._promise(queries, optimism).argsort(descending=True).argsort()
        needed = int(turn.gather(1, self.place[exact] // self.page_size).double().quantile(KEPT)) + 1
        return min(max(round(MARGIN * needed), 4 + 4 * exact.size(1) // self.page_size), len(self.pages))

    def _scores(self, queries: Tensor, read: Tensor, visits: Tensor) -> Tensor:
        """[visits, page size], where each query visits the pages in its row of `read`."""
        if len(queries) <= FEW_QUERIES:  # they share no pages, and a product for each page would cost more
            rows = (read.view(-1, 1) * self.page_size + torch.arange(self.page_size, device=read.device)).flatten()
            readers = torch.arange(len(queries), device=read.device).repeat_interleave(len(rows) // len(queries))
            scores = pair_dot(queries, self.pages.flatten(0, 1), torch.stack([readers, rows]))
            return scores.view(len(visits), -1) + self.padding[read.flatten()]
        by_page, order = Pattern.of(read.flatten(), visits // self.reads, len(self.pages), len(queries))
        scores = queries.new_empty(read.numel(), self.page_size)
        starts = by_page.rowptr.tolist()
        for page in by_page.counts.nonzero().flatten().tolist():
            span = slice(starts[page], starts[page + 1])
            readers = queries.index_select(0, by_page.col[span])
            scores.index_copy_(0, order[span], torch.addmm(self.padding[page], readers, self.pages[page].t()))
        return scores

    def search(self, queries: Tensor, count: int, without: Pattern) -> tuple[Tensor, Tensor]:
        read = self._promise(queries, self.optimism).topk(self.reads, sorted=False).indices
        visits = torch.arange(read.numel(), device=read.device)
        scores = self._scores(queries, read, visits)
        visit_of = read.new_full((len(queries), len(self.pages)), -1).scatter_(1, read, visits.view_as(read))
        place = self.place[without.col]
        visit = visit_of[without.row, place // self.page_size]
        scores[visit[visit >= 0], place[visit >= 0] % self.page_size] = -torch.inf
        best, found = largest(scores.view(len(queries), -1), count)
        return best, self.members[read.gather(1, found // self.page_size), found % self.page_size]


class Index:
    """The `count` rows of `vectors` that score best with a query like `queries`: exact, unless pages are faster."""

    def __init__(self, queries: Tensor, vectors: Tensor, count: int) -> None:
        self.vectors, self.count = vectors.float(), min(count, len(vectors))
        self.pages: Pages | None = None
        if len(vectors) >= INDEXED_FROM and vectors.is_cpu:  # a GPU scores them all sooner than it reads pages
            with torch.autocast("cpu", enabled=False):
                pages = Pages(queries.float(), self.vectors, self.count)
            self.pages = pages if pages.reads <= USEFUL_SHARE * len(pages.pages) else None

    def search(self, queries: Tensor, without: Pattern) -> tuple[Tensor, Tensor]:
        """[queries, count] scores, best first, and their vectors. `without` has the vectors that each query skips.

        The score is -inf where a query has too few vectors left.
        """
        scored = len(self.vectors) if self.pages is None else self.pages.reads * self.pages.page_size
        search = self._exact if self.pages is None else self.pages.search
        pieces = torch.arange(len(queries), device=queries.device).split(max(1, SCORES_AT_ONCE // scored))
        with torch.autocast(queries.device.type, enabled=False):
            found = [search(queries[some].float(), self.count, without.rows(some)[0]) for some in pieces]
        return torch.cat([scores for scores, _ in found]), torch.cat([members for _, members in found])

    def _exact(self, queries: Tensor, count: int, without: Pattern) -> tuple[Tensor, Tensor]:
        scores = queries @ self.vectors.t()
        scores[without.row, without.col] = -torch.inf
        return largest(scores, count)
