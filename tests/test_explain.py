"""explain finds planted causes, and explains the very prediction that predict writes."""

import re

import numpy as np
import pandas as pd
import pytest
from test_report import fit as fit_tables

from lit_gnn.cli import main


def fit(folder, config, *flags, epochs=25, **tables):
    fit_tables(
        folder, config, *flags, "--trainer.max_epochs", epochs, "--patience", epochs, "--report", False, **tables
    )
    return folder / "run/best.ckpt"


def predict(checkpoint, *flags):
    main(["predict", "--ckpt_path", checkpoint, *flags])
    return pd.read_csv(checkpoint.with_name("predictions.csv"), dtype={"id": str})


@pytest.fixture
def explain(capsys):
    def run(checkpoint, *flags):
        """The explained number, and the rows of the tables of nodes and of columns."""
        capsys.readouterr()
        main(["explain", "--ckpt_path", checkpoint, *flags])
        summary, *tables, _ = capsys.readouterr().out.strip().split("\n\n")
        rows = [[re.split(" {2,}", line) for line in table.splitlines()[2:]] for table in tables]
        return pytest.approx(float(re.search(r"(-?\d+\.\d{4})\.", summary)[1]), abs=1e-4), *rows

    return run


def test_a_skewed_number_names_its_columns(tmp_path, explain):
    nodes, edges = stars(60)
    nodes = nodes[["id", "age"]].assign(spend=np.exp(2 * nodes.age))
    checkpoint = fit(tmp_path, "node/tables", "--data.target", "spend", epochs=5, nodes=nodes, edges=edges)
    _, _, columns = explain(checkpoint, "--id", nodes.id[nodes.age.argsort().iloc[-20]])
    assert columns[0][0] == "age" and float(columns[0][1]) > 1


def stars(count=150):
    """Hubs with four leaves each. A hub is sick where its third leaf is a carrier."""
    rng, ids = np.random.default_rng(0), np.array([f"{number:04}" for number in range(5 * count)]).reshape(count, 5)
    nodes = pd.DataFrame({"id": ids.ravel(), "graph": np.arange(count).repeat(5), "age": rng.normal(size=ids.size)})
    nodes["town"] = rng.choice(list("pqr"), ids.size)
    nodes["carrier"] = nodes.id.isin(ids[::2, 3])
    nodes["state"] = np.where(nodes.index % 5, None, np.where(nodes.graph % 2, "well", "sick"))
    edges = pd.DataFrame({"source": ids[:, 0].repeat(4), "target": ids[:, 1:].ravel()})
    return nodes, edges


@pytest.mark.parametrize(
    ("layer", "precision"), [("Separate", "bf16-mixed"), ("GAT", "32-true"), ("TransformerConv", "32-true")]
)
def test_a_planted_neighbour_and_its_column(tmp_path, explain, layer, precision):
    nodes, edges = stars()
    flags = "--data.target", "state", "--model.encoder.layer", layer, "--trainer.precision", precision
    checkpoint = fit(tmp_path, "node/tables", *flags, nodes=nodes.drop(columns="graph"), edges=edges)
    chance, neighbours, columns = explain(checkpoint, "--id", "0010")
    assert chance == predict(checkpoint).p_sick[10]
    assert neighbours[0][:2] == ["0013", "1"] and float(neighbours[0][-1]) > 1
    assert columns[0][0] == "carrier" and float(columns[0][3]) > 1 and float(columns[0][2]) == 0
    assert "<svg" in checkpoint.with_name("explanation.html").read_text("utf-8")


def test_a_planted_word_and_effects_that_predict_confirms(tmp_path, explain):
    rng = np.random.default_rng(0)
    # Unlabelled nodes bring thousands of words, which the model therefore cannot memorise.
    drawn = np.r_[rng.integers(20, size=(300, 16)), rng.integers(3000, size=(600, 16))]
    words = ["|".join(f"w{word}" for word in row) for row in drawn]
    planted = np.arange(900) % 3 == 0
    nodes = pd.DataFrame({"id": range(900), "tags": np.where(planted, np.char.add(words, "|gold"), words)})
    nodes["price"] = np.where(nodes.id < 300, 10 * planted + rng.normal(size=900), np.nan)
    edges = pd.DataFrame(rng.integers(900, size=(2000, 2)), columns=["source", "target"])
    checkpoint = fit(tmp_path, "node/tables", "--data.target", "price", epochs=20, nodes=nodes, edges=edges)
    number, neighbours, columns = explain(checkpoint, "--id", 3)
    before = predict(checkpoint).prediction[3]
    assert number == before and columns[0][0] == "tags" and "gold" in columns[0][-1]

    lonely = min(set(nodes.id) - set(edges.source) - set(edges.target))
    assert explain(checkpoint, "--id", lonely)[1] == []

    edges[(edges != int(neighbours[0][0])).all(axis=1)].to_csv(tmp_path / "cut.csv", index=False)
    after = predict(checkpoint, "--data.source.edges", tmp_path / "cut.csv").prediction[3]
    assert float(neighbours[0][-1]) == pytest.approx(before - after, abs=2e-4) and abs(before - after) > 1e-3


def test_a_planted_node_of_a_graph(tmp_path, explain):
    nodes, edges = stars()
    tables = {"graphs": nodes.dropna()[["graph", "state"]], "nodes": nodes.drop(columns="state")}
    edges["graph"] = edges.index // 4
    checkpoint = fit(tmp_path, "graph/tables", "--data.target", "state", epochs=15, edges=edges, **tables)
    chance, members, columns = explain(checkpoint, "--id", 2)
    assert chance == predict(checkpoint).p_sick[2]
    assert (members[0][0], columns[0][0]) == ("0013", "carrier")


def test_the_common_neighbour_of_a_link(tmp_path, explain):
    triangles = [(3 * n + a, 3 * n + b) for n in range(150) for a, b in ((0, 1), (1, 2), (0, 2))]
    path = [("left", "middle"), ("middle", "right"), ("left", "leaf")]
    edges = pd.DataFrame(triangles + path, columns=["source", "target"])
    checkpoint = fit(tmp_path, "link/tables", epochs=10, edges=edges)
    (tmp_path / "pairs.csv").write_text("source,target\nleft,right\n")
    score, neighbours, _ = explain(checkpoint, "--id", "left", "--to", "right")
    assert score == predict(checkpoint, "--pairs", tmp_path / "pairs.csv").score[0]
    assert neighbours[0][0] == "middle" and float(neighbours[0][-1]) > 0


def test_edges_and_bad_requests(tmp_path, explain, capsys):
    rng = np.random.default_rng(0)
    edges = pd.DataFrame([(u, v) for u in range(30) for v in range(30) if (u + v) % 2], columns=["source", "target"])
    edges = pd.concat([edges, edges[:1]], ignore_index=True)
    edges[["hours", "noise"]] = rng.normal(size=(len(edges), 2))
    edges["cost"] = 5 * edges.hours
    flags = "--data.target", "cost", "--data.source.bipartite", True
    checkpoint = fit(tmp_path, "edge/tables", *flags, epochs=15, edges=edges)
    row, predicted = int(edges.hours.argmax()), predict(checkpoint).prediction
    number, _, columns = explain(checkpoint, "--id", edges.source[row], "--to", edges.target[row])
    assert number == predicted[row] and columns[0][0] == "hours"
    assert explain(checkpoint, "--row", 450)[0] == predicted[450]
    (tmp_path / "pairs.csv").write_text("source,target\n2,4\n")
    asked = predict(checkpoint, "--pairs", tmp_path / "pairs.csv").prediction[0]
    assert explain(checkpoint, "--id", 2, "--to", 4)[0] == asked

    for flags, message in {
        "--id 0 --to 1": "--row in place of the ids: 0, 450",
        "--id 0": "--id SOURCE --to TARGET",
        "--id 0 --to nobody": "--to: there is no target 'nobody'",
        "--row 451": "from 0 to 450",
        f"--row 0 --output {tmp_path / 'edges.csv'}": "ends in .html",
        f"--row 0 --output {tmp_path / 'run/report.html'}": "would be overwritten",
    }.items():
        with pytest.raises(SystemExit):
            explain(checkpoint, *flags.split())
        assert message in capsys.readouterr().err
