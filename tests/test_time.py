"""Each item sees only its own past."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from kit import cli, fails, fit, predict, prepared, same_weights

from lit_gnn.data import Tables
from lit_gnn.data.loading.batches import Examples
from lit_gnn.errors import UserError

TABLES = "--data.source.nodes n.csv --data.source.edges e.csv --data.source.time day"
NODES = f"--config node/tables {TABLES} --data.target kind"
EDGES = f"--config edge/tables {TABLES} --data.target stars"
LINKS = f"--config link/tables {TABLES} --model.recall_at null"


def write_timed(count=200, seed=0):
    """Nodes arrive over 100 days, some on one day, and edges come with them or later."""
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame({"id": [f"n{i}" for i in range(count)], "day": rng.integers(100, size=count)})
    nodes["kind"] = rng.choice(["ant", "bee"], count)
    nodes["size"] = (rng.normal(size=count) + (nodes.kind == "bee")).round(3)  # with no signal, a blend is constant
    source, target = rng.integers(count, size=(2, 8 * count))
    source, target = source[source != target], target[source != target]
    day = np.maximum(nodes.day.values[source], nodes.day.values[target])
    edges = pd.DataFrame({"source": nodes.id.values[source], "target": nodes.id.values[target]})
    edges["day"] = day + rng.integers(20, size=len(day)) * (rng.random(len(day)) < 0.6)
    edges = edges.drop_duplicates(ignore_index=True)
    edges["stars"], edges["amount"] = rng.normal(size=len(edges)).round(2), rng.gamma(2, 50, len(edges)).round(2)
    nodes.to_csv("n.csv", index=False)
    edges.to_csv("e.csv", index=False)
    return nodes, edges


def rewrite_from(moment, nodes, edges, own_nodes=(), own_edges=()):
    """Changes, drops and adds rows from `moment` on, but for the items' own columns. Their labels change too."""
    rng, nodes, edges = np.random.default_rng(1), nodes.copy(), edges.copy()
    nodes.loc[nodes.day >= moment, "kind"] = nodes.kind.map({"ant": "bee", "bee": "ant"})
    nodes.loc[(nodes.day >= moment) & ~nodes.index.isin(own_nodes), "size"] = 1e9
    later = (edges.day >= moment) & ~edges.index.isin(own_edges)
    edges.loc[later, ["stars", "amount"]] = 1e12
    old = nodes.id[nodes.day < moment].values
    added = pd.DataFrame({"source": rng.choice(old, 99), "target": rng.choice(old, 99), "stars": -7.0, "amount": 1e7})
    added["day"] = moment + rng.integers(3, size=99)
    return nodes, pd.concat([edges[~later | (rng.random(len(edges)) < 0.5)], added])


def save(nodes, edges):
    nodes.to_csv("n.csv", index=False)
    edges.to_csv("e.csv", index=False)


@pytest.mark.parametrize(
    "extra",
    [
        "",
        "--data.label_delay 3 --data.source.directed true",
        "--data.label_delay 0 --data.split.kind random --model.encoder.layer GCN",
        "--model.encoder.layer GAT --model.encoder.virtual_node true --data.source.weight amount",
    ],
)
def test_nothing_from_a_nodes_time_on_changes_its_prediction(extra):
    nodes, edges = write_timed()
    fit(f"{NODES} {extra}", epochs=2)
    before = predict()
    for moment in (40, 90):  # in training, and in the test part
        own, day = nodes.index[nodes.day == moment], nodes.set_index("id").day
        ends = np.sort([day[edges.source].values, day[edges.target].values], 0)
        came_with_them = edges.index[(edges.day == moment) & (ends[1] == moment) & (ends[0] < moment)]
        save(*rewrite_from(moment, nodes, edges, own, came_with_them))
        after, past = predict(), nodes.day <= moment
        assert len(own) and np.allclose(after.p_ant[past], before.p_ant[past], rtol=0, atol=1e-6)
        assert not np.allclose(after.p_ant[~past], before.p_ant[~past], rtol=0, atol=1e-3)


@pytest.mark.parametrize("extra", ["", "--data.label_delay 5 --data.source.directed true"])
def test_nothing_from_an_edges_time_on_changes_its_prediction(extra):
    nodes, edges = write_timed()
    fit(f"{EDGES} {extra}", epochs=2)
    before = predict().prediction
    for moment in (60, 105):
        own = edges.index[edges.day == moment][:1]
        ends = nodes.index[nodes.id.isin([*edges.source[own], *edges.target[own]])]
        new_nodes, new_edges = rewrite_from(moment, nodes.assign(kind="ant"), edges, ends, own)
        unknown_yet = (new_edges.day + (5 if extra else 0) >= moment).values
        new_edges.loc[unknown_yet, "stars"] = 33.0
        save(new_nodes.assign(kind=nodes.kind), new_edges)
        after = predict().prediction.set_axis(new_edges.index)[:-99]
        past = edges.index[edges.day < moment].union(own)
        assert np.allclose(after[past], before[past], rtol=0, atol=1e-5)
        assert not np.allclose(after, before[after.index], rtol=0, atol=1e-3)


@pytest.mark.parametrize("flags", [f"{NODES} --data.label_delay 2", EDGES, LINKS])
def test_nothing_from_validation_on_changes_the_last_weights(flags):
    nodes, edges = write_timed()
    flags += " --data.split.val_from 70 --data.split.test_from 85"
    fit(flags, "first", epochs=2)
    save(*rewrite_from(70, nodes, edges))
    fit(flags, "second", epochs=2)
    assert same_weights("first/last.ckpt", "second/last.ckpt")


def test_a_training_link_sees_earlier_links_only():
    write_timed()
    problem = prepared(LINKS).problem
    time, rounds = problem.prepared.layout.edges.time, problem.training_rounds(problem.prepared.parts.items("train"))
    assert len(rounds) == 5
    assert all(0 < time[view().edge_mask].max() < time[rows].min() for view, rows in rounds)


def test_a_purchase_after_a_coin_flip_tells_nothing():
    rng = np.random.default_rng(0)
    customers = pd.DataFrame({"id": [f"c{i}" for i in range(1500)], "day": range(1, 1501), "x": rng.normal(size=1500)})
    customers["buys"] = rng.choice(["no", "yes"], 1500)
    shops = pd.DataFrame({"id": ["shop", "till"], "day": 0})
    visits = pd.DataFrame({"source": customers.id, "target": "shop", "day": customers.day})
    bought = visits[customers.buys == "yes"].assign(target="till", day=lambda rows: rows.day + 0.5)
    save(pd.concat([shops, customers]), pd.concat([visits, bought]))
    assert abs(fit(f"--config node/tables {TABLES} --data.target buys", epochs=5)["test"]["auroc"] - 0.5) < 0.1


def test_the_time_of_edges_holds_where_they_have_several_relations():
    nodes, edges = write_timed()
    edges["how"] = np.where(edges.stars > 0, "likes", "blocks")
    nodes = nodes.drop(columns="day")
    save(nodes, edges)
    fit(f"{NODES} --data.source.relation how", epochs=2)
    before = predict()
    early = before.id.isin(edges[edges.day < 50][["source", "target"]].stack())
    save(nodes, edges.assign(amount=edges.amount.where(edges.day < 50, 1e6)))
    after = predict()
    assert np.allclose(after.p_bee[early], before.p_bee[early], atol=1e-6)
    assert before.p_bee[early].nunique() > 20
    assert set(pd.read_parquet("run/split.parquet").kind) == {"time"}


def test_a_date_written_later_into_an_edge_tells_nothing():
    rng = np.random.default_rng(0)
    joined = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.integers(300, size=800), "D")
    labels = pd.DataFrame({"id": range(800), "time": joined + pd.Timedelta("30D"), "leaves": rng.integers(2, size=800)})
    edges = pd.DataFrame({"source": labels.id, "target": labels.id % 9, "day": joined})
    edges["cancelled"] = (labels.time + pd.Timedelta("5D")).where(labels.leaves == 1)
    edges.to_csv("e.csv", index=False)
    labels.to_csv("l.csv", index=False)
    source = "--data.source.edges e.csv --data.source.bipartite true --data.source.time day"
    assert fit(f"--config node/tables {source} --data.labels l.csv", epochs=2)["test"]["auroc"] < 0.65
    assert len(predict()) == 800


@pytest.mark.parametrize("flags, table", [(NODES, "n"), (EDGES, "e"), (EDGES, "n"), (LINKS, "n"), (LINKS, "e")])
def test_dates_after_their_rows_time_are_no_features_unless_kept(flags, table):
    for name, rows in zip("ne", write_timed(), strict=True):
        rows["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.day, "D")
        if name == table:
            rows["opened"], rows["closed"] = rows.day - pd.Timedelta("9D"), rows.day + pd.Timedelta("9D")
        rows.to_csv(f"{name}.csv", index=False)

    def used(more=""):
        data = prepared(f"{flags} {more}").problem.prepared
        columns = {name for _, encoder in data.preprocessor.tables() for name in encoder.used_columns()}
        return columns & {"opened", "closed"}, any("'closed', which tells the future" in note for note in data.notes)

    assert used() == ({"opened"}, True)
    assert used("--data.source.keep [Closed]") == ({"opened", "closed"}, False)


def test_on_a_clock_of_numbers_a_later_day_is_left_out_and_a_year_is_not():
    nodes, _ = write_timed()
    nodes.assign(closed_time=nodes.day + 5, year=1950 + nodes.index % 50).to_csv("n.csv", index=False)
    tables = prepared(NODES).problem.prepared.preprocessor.tables()
    assert {name for _, encoder in tables for name in encoder.used_columns()} == {"size", "year", "stars", "amount"}


def test_a_last_visit_in_a_node_table_with_no_time_is_no_feature():
    nodes, edges = write_timed()
    edges["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(edges.day, "D")
    nodes["last_visit"] = nodes.id.map(edges.groupby("source").day.max())
    nodes["born"] = pd.Timestamp("2023-01-01") + pd.to_timedelta(nodes.pop("day"), "D")
    nodes.to_csv("n.csv", index=False)
    edges.to_csv("e.csv", index=False)
    tables = prepared(EDGES).problem.prepared.preprocessor.tables()
    assert {name for _, encoder in tables for name in encoder.used_columns()} == {"kind", "size", "born", "amount"}


def test_history_equals_pandas():
    _, edges = write_timed()
    problem = prepared(f"{EDGES} --data.source.directed true --data.label_delay 4").problem
    data, history = problem.prepared, problem.timed._history
    rows = torch.arange(0, len(edges), 37)
    found = {name: values for _, name, values in history._features(data.query[:, rows], data.time[rows], None)}
    window, span = next(iter(data.learnt["history"]["windows"]["0: outgoing edges"].items()))
    for place, edge in enumerate(edges.iloc[rows].itertuples()):
        sent = edges[(edges.source == edge.source) & (edges.day < edge.day)]
        recent, known = sent[sent.day >= edge.day - span], sent[sent.day + 4 < edge.day]
        expected = {
            f"outgoing edges, count {window}": len(recent),
            f"outgoing edges: amount, sum {window}": recent.amount.sum(),
            "outgoing edges: amount, mean in all": sent.amount.mean(),
            "outgoing edges, time since the last": edge.day - sent.day.max(),
            "label of outgoing edges: stars, mean in all": known.stars.mean(),
        }
        for name, value in expected.items():
            assert found[f"source: {name}"][place] == pytest.approx(value, rel=1e-4, abs=1e-5, nan_ok=True)


@pytest.mark.parametrize("layer", ["GCN", "SAGE", "GIN", "GAT"])
def test_a_whole_tree_gives_what_the_graph_of_that_time_gives(layer):
    nodes, edges = write_timed()
    edges = edges[~pd.DataFrame(np.sort(edges[["source", "target"]].values)).duplicated().values]
    save(nodes, edges)
    flags = f"--config node/example --data.source Tables {TABLES} --data.target kind --model.encoder.layer {layer}"
    run = prepared(f"{flags} --data.fanout [-1,-1]")
    sampler, encoder, asked = run.data.batcher.sampler, run.model.encoder.eval(), torch.arange(200)
    run.problem.prepared.items_are_nodes = False
    asked = asked[torch.tensor(nodes.day.values) < 70]
    forest = sampler.grow(Examples(asked, time=torch.full((len(asked),), 70.0).double()))
    inputs, roots = sampler.inputs_of(forest)
    x = torch.zeros(200, forest.x.size(1)).index_put_((torch.from_numpy(forest.nodes),), forest.x)
    save(nodes.drop(columns="day"), edges[edges.day < 70].drop(columns="day"))
    then = prepared(flags.replace("--data.source.time day", "")).problem.view("train")
    then.inputs.x = x
    torch.testing.assert_close(encoder(inputs)[roots], encoder(then.inputs)[asked], atol=1e-4, rtol=1e-4)


def test_an_edge_takes_the_time_of_its_ends():
    rng = np.random.default_rng(0)
    races = pd.DataFrame({"race": range(40), "date": pd.date_range("2020-01-01", periods=40, freq="7D")})
    results = pd.DataFrame({"driver": np.tile(range(10), 40), "race": np.arange(40).repeat(10)})
    results.assign(points=rng.random(400).round(2)).to_csv("results.csv", index=False)
    races.to_csv("races.csv", index=False)
    flags = "--config edge/tables --data.source.edges results.csv --data.source.target_nodes races.csv"
    flags += " --data.source.time date --data.target points"
    assert "Split: time" in cli(f"inspect {flags}")
    dates = "--data.split.val_from 2020-07-01 --data.split.test_from 2020-08-12"
    assert prepared(f"{flags} {dates}").problem.counts() == {"train": 260, "val": 60, "test": 80}
    assert prepared(f"{flags} {dates} --data.label_delay 8d").problem.counts() == {"train": 250, "val": 50, "test": 80}
    assert "needs a unit, as in 7d" in fails(f"inspect {flags} --data.label_delay 7")
    assert "is not a time" in fails(f"inspect {flags} --data.split.test_from soon")


def test_a_split_column_gives_the_parts_and_the_time_what_they_see():
    nodes, edges = write_timed()
    edges["split"] = np.resize(["train", "train", "val", "test"], len(edges))
    save(nodes, edges)
    fit(EDGES, "first", epochs=2)
    assert pd.read_parquet("first/split.parquet")[["split", "kind"]].equals(edges[["split"]].assign(kind="time"))
    edges.loc[edges.split == "test", "stars"] += 50  # many are earlier than training items
    save(nodes, edges)
    fit(EDGES, "second", epochs=2)
    assert same_weights("first/best.ckpt", "second/best.ckpt")
    assert "overlap in time" in fails(f"inspect {LINKS}")
    assert "plain numbers" in fails(f"inspect {EDGES} --data.label_delay 7d")


def test_a_threshold_on_an_edges_own_column_is_found():
    nodes, edges = write_timed(400)
    save(nodes, edges.assign(fraud=(edges.amount > 180).astype(int)))
    flags = "--config edge/tables --data.source.edges e.csv --data.target fraud"
    assert fit(flags, epochs=2)["test"]["average_precision"] > 0.98


@pytest.mark.parametrize("flags, item", [(f"{NODES} --data.label_delay 1", "--id n5"), (EDGES, "--row 5")])
def test_the_report_and_explain_work(flags, item):
    write_timed()
    cli(f"fit {flags} --trainer.max_epochs 2 --run_dir run")
    assert not [line for line in json.loads(Path("run/results.json").read_text())["remarks"] if "lacks" in line]
    said = float(re.search(r"(-?\d+\.\d{4})\.\n", cli(f"explain --ckpt_path run {item}"))[1])
    row = predict().iloc[5]
    assert said == pytest.approx(row.prediction if "row" in item else max(row.p_ant, row.p_bee), abs=2e-4)


def test_dates_find_their_place_among_unix_times_and_are_refused_among_other_numbers():
    nodes, edges = write_timed()
    start, flags = pd.Timestamp("2024-01-01"), f"{NODES} --data.labels l.csv"
    labels = pd.concat([nodes[["id", "kind"]].assign(time=day) for day in (100, 105, 110, 115, 120)])
    labels.assign(time=start + pd.to_timedelta(labels.time, "D")).to_csv("l.csv", index=False)
    nodes[["id", "size"]].to_csv("n.csv", index=False)
    assert "is a date, and the data's times are plain numbers" in fails(f"inspect {flags}")

    def unix(days):
        return int(start.timestamp()) + days * 86400

    edges.assign(day=unix(edges.day)).to_csv("e.csv", index=False)
    nodes[["id", "size"]].assign(last_seen_at=unix(nodes.day + 50)).to_csv("n.csv", index=False)
    problem = prepared(flags).problem
    assert problem.prepared.time.tolist() == unix(labels.time).tolist()
    assert problem.read_at("2024-01-11")[0] == problem.read_at(unix(10))[0] == unix(10)
    assert problem.prepared.preprocessor.nodes[0].table.used_columns() == ["size"]  # the other tells the future


def test_all_tables_times_are_on_one_clock():
    nodes = pd.DataFrame({"id": ["a", "b"], "at": ["2001-01-01", "2002-01-01"]})

    def edge_time(written):
        edges = pd.DataFrame({"source": ["a"], "target": ["b"], "at": [written]})
        return float(Tables(nodes, edges, time="at").read().edges.time)

    seconds = pd.Timestamp("2005-01-01").timestamp()
    assert edge_time(2005) == edge_time(seconds) == edge_time(1000 * seconds) == edge_time(20050101) == seconds
    with pytest.raises(UserError, match="is not a date"):
        edge_time(5)
