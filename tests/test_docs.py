"""The commands and the code that the docs show, and the wheel."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from kit import NODES, TESTS, cli, fit, write_tables
from shop import save, shop

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILES = {"nodes": "n", "new_nodes": "n", "edges": "e", "new_edges": "e", "atoms": "gn", "bonds": "ge", "molecules": "g"}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [line.removeprefix("lit-gnn ") for line in lines if line.startswith("lit-gnn ")]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore")
def test_a_pages_commands_and_code_run(page, request, monkeypatch, tmp_path):
    if any("cora" in command for command in commands(page)):
        request.getfixturevalue("real")
    for name in ("WANDB_DATA_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    if any("chinook" in command for command in commands(page)):
        shutil.copyfile(request.getfixturevalue("real") / "databases/chinook.sqlite", "chinook.sqlite")
    write_tables()
    for name, source in FILES.items():
        shutil.copy(f"{source}.csv", f"{name}.csv")
    Path("pairs.csv").write_text("source,target\nn1,n2\nn5,n9\n")
    Path("some.csv").write_text("id\nn1\n")
    molecules = [f"{'C' * length}{end}" for length in range(1, 16) for end in ("O", "N", "Cl", "c1ccccc1")]
    for name in ("compounds", "candidates"):
        Path(f"{name}.csv").write_text("smiles,solubility\n" + "".join(f"{one},{-len(one) / 3}\n" for one in molecules))
    save(shop())
    Path("ratings.csv").write_text("user,film\n" + "".join(f"u{n % 31},f{n * n % 53}\n" for n in range(400)))
    for name in ("films", "new_films"):
        Path(f"{name}.csv").write_text("film,genre\n" + "".join(f"f{n},g{n % 3}\n" for n in range(53)))
    Path("facts.csv").write_text("head,relation,tail\n" + "".join(f"n{n % 31},r{n % 3},n{n % 7}\n" for n in range(99)))
    Path("questions.csv").write_text("head,relation\nn1,r1\n")
    Path("my_layers.py").write_text(blocks(ROOT / "docs/research.md", "python")[0])
    Path("layers.yaml").write_text("model.encoder.layer: [my_layers.Contrast, GCN, GATv2]\n")
    monkeypatch.syspath_prepend(tmp_path)
    for command in commands(page):
        if command.endswith("--print_config"):
            with pytest.raises(SystemExit, match="0"):
                cli(command)
            continue
        trains = command.startswith(("fit", "evaluate", "tune")) and "max_epochs" not in command
        assert "failed" not in (printed := cli(command + " --trainer.max_epochs 2" * trains)) and printed
    exec("".join(blocks(page, "python")), {})


def test_the_head_and_the_source_of_the_architecture_page_train(monkeypatch, tmp_path):
    Path("my_parts.py").write_text("".join(blocks(ROOT / "docs/architecture.md", "python")))
    monkeypatch.syspath_prepend(tmp_path)
    results = fit(
        "--config link/cora_gcn --model.head my_parts.Cosine --data.source my_parts.Ring --data.normalize null"
    )
    assert results["counts"] == {"train": 85, "val": 5, "test": 10}


def test_links_between_pages_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.MULTILINE)
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_wheel_from_the_sdist_runs_outside_the_checkout(tmp_path):
    shutil.copytree(ROOT, "tree", ignore=shutil.ignore_patterns(".*", "runs", "tests", "*.egg-info", "__pycache__"))
    for command in ("build --no-isolation --outdir dist tree", "zipfile --extract WHEEL site"):
        command = command.replace("WHEEL", str(next(Path().glob("dist/*.whl"), "")))
        subprocess.run([sys.executable, "-m", *command.split()], check=True, capture_output=True)
    write_tables()
    program = f"""
import sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder).lower()]
import lit_gnn.cli
assert "/site/" in lit_gnn.cli.__file__
for flags in ("--config node/example", "{NODES}"):
    lit_gnn.cli.main(["fit", *flags.split(), "--trainer.max_epochs=2"])
"""
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")})
    assert len(list(Path("runs").glob("*/report.html"))) == 2
