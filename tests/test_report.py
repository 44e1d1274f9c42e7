"""The page, the interval, columns that give the target away, and the copy in W&B."""

import json
import os
import re
import shlex
import shutil
import subprocess
from html import unescape

import numpy as np
import pandas as pd
import pytest
import torch

from lit_gnn.baselines import labels_only as label_baselines
from lit_gnn.baselines.contenders import Contender
from lit_gnn.cli import main
from lit_gnn.objectives import Regression
from lit_gnn.reports import plots, report
from lit_gnn.reports.interval import bootstrap
from lit_gnn.schema import Target

ODD = [
    "<script>alert(1)</script>",
    "$x^$",
    "_hidden",
    "机器学习与人工智能的理论基础研究",
    "a very long name " * 9 + "end",
]


def node_tables(classes, count=600):
    rng = np.random.default_rng(0)
    label, ids = np.arange(count) % len(classes), np.array([f"<b>节点{number}</b>" for number in range(count)])
    nodes = pd.DataFrame({"id": ids, "kind": np.array(classes)[label], "u": label + rng.normal(0, 2, count)})
    return {"nodes": nodes, "edges": pd.DataFrame(rng.choice(ids, (3 * count, 2)), columns=["source", "target"])}


def fit(folder, config, *flags, **tables):
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
        flags += (f"--data.source.{name}", folder / f"{name}.csv")
    main(["fit", "--config", config, "--run_dir", folder / "run", "--trainer.max_epochs", 2, *flags])
    page = folder / "run/report.html"
    return json.loads((folder / "run/results.json").read_text()), page.read_text("utf-8") if page.exists() else None


def cases():
    noise = np.random.default_rng(1).standard_normal
    nodes, edges = node_tables(["no", "yes"]).values()
    flags = nodes.drop(columns="kind").assign(p=nodes.u + noise(600) > 0, q=np.where(noise(600) > 1, None, nodes.kind))
    rated, rare = edges.assign(kind=np.resize(list("abc"), len(edges))), np.where(noise(600) > 1.3, "a", "b")
    graphs = {
        "graphs": pd.DataFrame({"graph": range(60), "kind": noise(60)}),
        "nodes": pd.DataFrame({"graph": np.arange(180) // 3, "id": range(180), "u": noise(180)}),
        "edges": pd.DataFrame({"graph": range(60), "source": range(0, 180, 3), "target": range(1, 180, 3)}),
    }
    kind, node = ["--data.target", "kind"], ["majority", "features_only", "label_propagation"]
    yield "node/tables", kind, node_tables([f"class {n}" for n in range(200)], 2000), node
    yield "node/tables", ["--data.target", "[p,q]"], {"nodes": flags, "edges": edges}, node
    bare = {"nodes": nodes[["id"]].assign(kind=rare), "edges": edges}
    yield "node/tables", [*kind, "--data.split.kind", "inductive", "--data.loader", "sampled"], bare, node[::2]
    shared = ["--data.negatives", "shared", "--data.held_out_negatives", 3, "--model.monitor", "mrr"]
    yield "link/tables", [*shared, "--data.source.directed", True], {"edges": edges}, ["adamic_adar", "popularity"]
    yield "edge/tables", kind, {"edges": rated}, ["majority", "bias"]
    yield "graph/tables", [*kind, "--model.monitor", "loss"], graphs, ["mean", "median", "features_only"]


@pytest.mark.parametrize(("config", "flags", "tables", "baselines"), list(cases()))
def test_each_task_gets_a_whole_page(tmp_path, config, flags, tables, baselines):
    results, page = fit(tmp_path, config, *flags, **tables)
    assert "lacks" not in page and page.count("<svg") >= 5
    assert list(results["baselines"]) == baselines
    interval = results["interval"]
    assert interval["low"] <= results["test"][interval["metric"]] <= interval["high"]
    assert all(remark in unescape(page) for remark in results["remarks"])
    assert ("relative to sampled negatives" in page) == config.startswith("link")


def test_scores_that_rest_on_little_get_a_caution(tmp_path):
    rng = np.random.default_rng(0)
    edges = pd.DataFrame({"source": rng.integers(900, size=1000), "target": rng.integers(30, size=1000)})
    (tmp_path / "rare").mkdir()
    links = fit(tmp_path, "link/tables", "--data.source.bipartite", True, edges=edges)[0]
    assert any("no known edge" in remark for remark in links["remarks"])
    rare = fit(tmp_path / "rare", "node/tables", "--data.target", "kind", **node_tables(["a"] * 19 + ["b"]))[0]
    assert any("only 3 of the class 'b'" in remark for remark in rare["remarks"])


def test_mistakes_are_those_of_predict_and_the_command_repeats_the_run(tmp_path):
    tables = node_tables(list("abc"))
    results, page = fit(tmp_path, "node/tables", "--data.target", "kind", **tables)
    main(["predict", "--ckpt_path", tmp_path / "run/best.ckpt"])
    found = pd.read_csv(tmp_path / "run/predictions.csv")
    tested = pd.read_parquet(tmp_path / "run/split.parquet").split == "test"
    wrong = found[tested & (found.prediction != tables["nodes"].kind)]
    listed = re.findall("<tr><td>(.*?)</td>", page.partition("Most confident mistakes")[2])
    assert [unescape(name) for name in listed] == list(wrong.id[wrong.filter(like="p_").max(axis=1).nlargest(20).index])

    command = shlex.split(unescape(re.search('id="command">(.*?)<', page)[1]))
    main([*command[1:], "--run_dir", tmp_path / "again", "--report", False])
    again = json.loads((tmp_path / "again/results.json").read_text())
    assert again["test"] == results["test"]
    assert "baselines" not in again and not (tmp_path / "again/report.html").exists()


def test_a_failing_part_is_named_and_loses_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "roc", lambda *_: 1 / 0)
    monkeypatch.setattr(label_baselines, "label_propagation", lambda *_: [][0])
    results, page = fit(tmp_path, "node/example")
    assert list(results["baselines"]) == ["majority", "features_only"] and "accuracy" in results["test"]
    assert "lacks the plot 'ROC curve': ZeroDivisionError" in unescape(page)
    assert "lacks the baseline label_propagation: IndexError" in page and "<h3>Calibration" in page


@pytest.mark.parametrize("count", [500, 50_000])
def test_the_interval_is_as_wide_as_theory_says(count):
    y = torch.randn(count, generator=torch.Generator().manual_seed(0)).double()
    low, high = bootstrap(Contender(Regression(Target("regression", "y")), torch.zeros(count, 1)), y, "mae")
    assert high - low == pytest.approx(2 * 1.96 * float(y.abs().std()) / count**0.5, rel=0.2)
    assert low < y.abs().mean() < high


@pytest.mark.parametrize("task", ["class", "number", "edge"])
def test_columns_that_give_the_target_away_are_named(tmp_path, monkeypatch, task):
    monkeypatch.setattr(report, "plots_for", lambda found: {})
    tables = node_tables(list("abc"))
    level = "edges" if task == "edge" else "nodes"
    count, noise = len(tables[level]), np.random.default_rng(1).standard_normal
    y = np.exp(noise(count)) if task == "number" else noise(count) > 1.2
    leaks = {"doubled": 2 * y} if task == "number" else {"code": np.where(y, "k", np.resize(list("lmn"), count))}
    leaks |= {} if task == "number" else {"refund": np.where(y, noise(count), np.nan)}
    tags = [f"t{number % 150}|t{number % 7}" for number in range(count)]  # wide enough to be folded, on edges
    tables[level] = tables[level].assign(kind=y, helpful=y + 0.6 * noise(count), tags=tags, **leaks)
    results, page = fit(tmp_path, f"{level[:-1]}/tables", "--data.target", "kind", **tables)
    assert re.findall(r"--data.source.ignore '\[(\w+)\]'", " ".join(results["remarks"])) == list(leaks)
    assert page.index("almost perfectly") < page.index('class="lead"')


def test_wandb_gets_the_plots_and_tables(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    results, page = fit(tmp_path, "node/tables", "--config", "wandb", "--data.target", "kind", **node_tables(ODD))
    (run,) = (tmp_path / "run/wandb").glob("offline-run-*")
    logged = [path.read_text("utf-8") for path in run.rglob("*.html")]
    assert "lacks" not in page and len(logged) == page.count("<svg")
    assert all(any(svg in one for one in logged) for svg in re.findall("<svg.*?</svg>", page, re.S))
    tables = {path.name.split("_")[0]: json.loads(path.read_text("utf-8")) for path in run.rglob("*.table.json")}
    assert tables["test"]["data"][0] == ["GNN", *results["test"].values()]
    assert {row[0] for row in tables["classes"]["data"]} == set(ODD) and len(tables["most"]["data"]) == 20
    assert b"baselines/majority/accuracy" in next(run.glob("*.wandb")).read_bytes()


PROBE = """<meta charset="utf-8"><iframe src="run/%s" width="1200" height="900" onload="
const page = this.contentDocument, all = name => [...page.querySelectorAll(name)], box = e => e.getBoundingClientRect();
const outside = (a, b) => a.left < b.left - 1 || a.right > b.right + 1 || a.top < b.top - 1 || a.bottom > b.bottom + 1;
document.querySelector('pre').textContent = JSON.stringify({
  injected: all('script, b, [src], link').length,
  widths: all('svg').map(svg => box(svg).width),
  clipped: all('svg text').filter(text => outside(box(text), box(text.closest('svg')))).map(text => text.textContent),
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  texts: all('svg text').map(text => text.textContent),
  cells: all('td').map(cell => cell.textContent)})"></iframe><pre></pre>"""


def in_browser(folder, name):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("chromium is not on PATH")
    (folder / "probe.html").write_text(PROBE % name, "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={folder / name}", (folder / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(unescape(re.search("<pre>(.*)</pre>", dom, re.S)[1]))


def test_odd_names_stay_text_and_fit_in_a_browser(tmp_path):
    fit(tmp_path, "node/tables", "--data.target", "kind", **node_tables(ODD))
    main(["explain", "--ckpt_path", tmp_path / "run/best.ckpt", "--id", "<b>节点1</b>"])
    page, explained = (in_browser(tmp_path, name) for name in ("report.html", "explanation.html"))
    for seen in (page, explained):
        assert (seen["injected"], seen["clipped"], seen["overflow"]) == (0, [], 0)
        assert min(seen["widths"]) > 300
    assert set(ODD) <= set(page["cells"]) and {"$x^$", "_hidden"} <= set(page["texts"])
    assert any(text.startswith("机器") for text in page["texts"]) and "<b>节点1</b>" in explained["texts"]


@pytest.mark.parametrize(("shares", "name"), [([1.0, 1.0, 0.0], "GNN"), ([0.0, 0.0, 1.0], "blend")])
def test_the_model_is_a_gnn_only_if_the_trees_have_no_weight(tmp_path, monkeypatch, shares, name):
    monkeypatch.setattr("lit_gnn.tasks.calibration.fit_shares", lambda *given: torch.tensor(shares))
    results, page = fit(tmp_path, "node/tables", "--data.target", "kind", **node_tables(ODD))
    assert f"{name}, validation" in page
    assert any("no weight in the blend" in remark for remark in results["remarks"]) == (name == "blend")
    assert any("The GNN" in remark for remark in results["remarks"]) == (name == "GNN")
