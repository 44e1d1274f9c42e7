import os
from pathlib import Path

import pytest
import torch

# Tests run side by side, and one thread makes sums repeat exactly.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["WANDB_MODE"] = "offline"
torch.set_num_threads(1)
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported
SHARED = Path(__file__).parents[2] / "shared"
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LIT_GNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("LIT_GNN_DATA", str(tmp_path / "datasets"))
    monkeypatch.setenv("LIT_GNN_MIRROR", (tmp_path / "no-mirror").as_uri())  # no test reaches the network
    monkeypatch.setenv("PL_GLOBAL_SEED", "0")


@pytest.fixture
def real(monkeypatch):
    """The folder of real datasets. CI must have it; elsewhere these tests are skipped without it."""
    if not (SHARED / "data").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("../shared/data is absent")
    monkeypatch.setenv("LIT_GNN_DATA", str(SHARED / "data"))
    return SHARED / "data"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=NEEDS_GPU)])
def device(request):
    return torch.device(request.param)
