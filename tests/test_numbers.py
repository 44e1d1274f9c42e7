"""Numbers that could be wrong with no error to say so."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.stats import binomtest

from lit_gnn import boosting
from lit_gnn.baselines.contenders import Contender
from lit_gnn.data.problems import overlap
from lit_gnn.data.problems.negatives import NegativeSampler
from lit_gnn.errors import UserError
from lit_gnn.objectives import Binary
from lit_gnn.reports.interval import clearly_differ
from lit_gnn.schema import Target


def test_overlap_is_scipys_whichever_row_is_long(monkeypatch):
    monkeypatch.setattr(overlap, "LONG_ROW", 20)
    monkeypatch.setattr(overlap, "ENTRIES_AT_ONCE", 500)
    rng = np.random.default_rng(0)
    first, second = (sp.csr_array(rng.random((40, 60)) * (rng.random((40, 60)) < rng.random((40, 1)))) for _ in "ab")
    (a, b), weights = rng.integers(40, size=(2, 300)), rng.random((60, 3))
    expected = first[a].multiply(second[b]) @ weights
    assert overlap.overlap(first, a, second, b, weights) == pytest.approx(expected)


def test_pairs_at_a_hub_do_not_each_copy_its_row():
    hub = sp.csr_array((np.ones(60_000), np.arange(1, 60_001), np.r_[0, np.full(60_001, 60_000)]))
    star = (hub + hub.T).tocsr()
    tracemalloc.start()
    common = overlap.overlap(star, np.zeros(2000, int), star, np.arange(2000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert list(common[:2]) == [60_000, 0] and peak < 20 * 2**20


def test_shared_negatives_are_distinct_unless_their_node_runs_out():
    positives = torch.tensor([[0] * 10 + [1] * 80, [*range(2, 12), *range(2, 82)]])
    sampler = NegativeSampler(positives, torch.arange(300), 300, True, slice(0, 300), slice(0, 300), None)
    drawn = sampler.sharing(positives, 5, np.random.default_rng(0), distinct=True)[1].view(90, 5)
    assert len(drawn[:10].unique()) == 50
    assert all(len(own.unique()) == 5 for own in drawn[10:])  # 400 negatives, and 219 non-neighbours


@pytest.mark.parametrize("wrong", [1, 4, 5, 6, 9])
def test_a_gap_in_accuracy_needs_the_exact_test(wrong):
    objective, y = Binary(Target("binary", "y", ["a", "b"], [0.5, 0.5])), torch.arange(21) % 2
    right = (2.0 * y - 1).unsqueeze(1)
    rival = Contender(objective, torch.cat([-right[:wrong], right[wrong:]]))
    expected = binomtest(0, wrong).pvalue < 0.05
    assert clearly_differ(Contender(objective, right), rival, y, "accuracy", 0.0) == expected
    assert not clearly_differ(Contender(objective, right), rival, y, "auroc", 0.0)


def test_lightgbm_gets_one_thread_on_macos_and_a_missing_openmp_one_line(monkeypatch):
    import lightgbm  # noqa: F401

    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(boosting, "sys", type("sys", (), {"platform": "darwin"}))
    with boosting.lightgbm() as (_, options):
        assert options["num_threads"] == 1

    def no_openmp(name):
        raise OSError("Library not loaded: @rpath/libomp.dylib")

    monkeypatch.setattr(boosting, "import_module", no_openmp)
    with pytest.raises(UserError, match="brew install libomp"), boosting.lightgbm():
        pass
