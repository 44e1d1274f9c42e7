"""Predicting from a database, through the command line."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from kit import cli, fails, fit, predict, prepared
from shop import SPEND, START, save, shop

import lit_gnn

SHOP = "--config node/database --data.source.path shop --data.entity customers"
QUERY = f"{SHOP} --data.query '{SPEND}' --data.horizon 30d --data.otherwise 0"


def churn_labels(tables, seed=0):
    """Shuffled, with each customer many times."""
    orders, people, rows = tables["orders"], tables["customers"], []
    for time in START + pd.to_timedelta(range(60, 331, 30), "D"):
        active = orders.customer_id[orders.ordered_at.between(time, time + pd.Timedelta("29D"))]
        ids = people.id[people.signup < time]
        rows.append(pd.DataFrame({"id": ids, "time": str(time.date()), "churn": 1 - ids.isin(active)}))
    return pd.concat(rows).sample(frac=1, random_state=seed, ignore_index=True)


def test_a_query_gives_the_labels_that_pandas_does():
    tables = shop()
    save(tables)
    problem = prepared(QUERY).problem
    found = problem.split_table().to_pandas().assign(spend=problem.prepared.y.numpy())
    orders, people = tables["orders"], tables["customers"].set_index("id")
    assert found.time.nunique() == 11
    for time, rows in found.groupby("time"):
        window = orders[orders.ordered_at.between(time, pd.Timestamp(time) + pd.Timedelta("29D"))]
        spend = window.groupby("customer_id").amount.sum().reindex(people.index[people.signup < time], fill_value=0)
        assert rows.id.tolist() == spend.index.astype(str).tolist() and np.allclose(rows.spend, spend)
    assert prepared(QUERY.removesuffix("--data.otherwise 0")).problem.prepared.y.min() > 0


def test_a_window_ends_before_the_next_part_begins():
    save(shop())
    dates = "--data.split.val_from 2024-08-01 --data.split.test_from 2024-10-15 --data.label_delay 5d"
    table = prepared(f"{QUERY} {dates}").problem.split_table().to_pandas()
    spans = pd.to_datetime(table.time).groupby(table.split).agg(["min", "max"])
    for earlier, later in (("train", "val"), ("val", "test")):
        assert spans["min"][later] - spans["max"][earlier] == pd.Timedelta("60D")


def test_tomorrows_list_does_not_depend_on_the_future():
    tables, at = shop(), "2024-05-01"
    people, orders, lines = tables["customers"], tables["orders"], tables["lines"]
    people["total_orders"] = orders.groupby("customer_id").size().reindex(people.id, fill_value=0).to_numpy()
    tables["products"]["last_sold"] = pd.date_range("2024-12-01", periods=15)
    save(tables)
    results = fit(f"{QUERY} --model.loss mae", epochs=2)
    before = predict(flags=f"--at {at}")
    assert before.columns.tolist() == ["id", "time", "prediction"] and before.prediction.nunique() > 20
    assert before.id.tolist() == people.id[people.signup < at].astype(str).tolist()

    past = orders[orders.ordered_at < at]
    cut = {"orders": past, "lines": lines[lines.order_id.isin(past.order_id)]}
    cut |= {
        "customers": people[people.signup < at].assign(total_orders=0),
        "products": tables["products"].assign(last_sold=at),
    }
    after = predict(flags=f"--at {at} --data.source.path {save(cut, 'cut.sqlite')}")
    assert after.id.equals(before.id) and np.allclose(after.prediction, before.prediction, rtol=1e-4, atol=1e-3)

    model = lit_gnn.load("run")
    some = model.predict(at=pd.Timestamp(at), ids=before.id[[5, 2]])
    assert np.allclose(some.prediction, before.prediction[[5, 2]], rtol=1e-4, atol=1e-3)
    assert model.test()["mae"] == pytest.approx(results["test"]["mae"], rel=1e-4)


def test_a_labels_file_is_predicted_in_its_order_and_explained():
    tables = shop()
    labels = churn_labels(tables).astype({"churn": "Int64"})
    labels.loc[:9, "churn"] = None
    save(tables | {"labels": labels.rename(columns={"id": "customer_id"}).assign(id=labels.id)})
    cli(f"fit {SHOP} --data.labels shop/labels.csv --data.target churn --trainer.max_epochs 2 --run_dir run")
    model = lit_gnn.load("run")
    assert model.results["test"]["auroc"] > 0.8 and model.results["baselines"]["trees"]["auroc"] > 0.8
    found = predict()
    assert found.columns.tolist() == ["id", "time", "prediction", "p_0", "p_1"]
    assert found.id.tolist() == labels.id.astype(str).tolist() and found.time.tolist() == labels.time.tolist()
    assert (
        "labels"
        not in prepared(f"{SHOP} --data.labels shop/labels.csv --data.target churn").problem.prepared.layout.types
    )
    said = cli(f"explain --ckpt_path run --id {labels.id[0]} --at {labels.time[0]}")
    assert f"{max(found.p_0[0], found.p_1[0]):.4f}" in said and "orders" in said


def test_an_undated_table_that_links_to_the_predicted_one_is_named():
    tables = shop()
    save(tables | {"cancellations": pd.DataFrame({"customer_id": tables["customers"].id[::2], "reason": "price"})})
    notes = [note for note in prepared(QUERY).problem.prepared.notes if "has no time" in note]
    assert len(notes) == 1 and notes[0].startswith("Table cancellations")


def test_labels_serve_plain_tables_with_numeric_time():
    tables = shop()
    day = (tables["orders"].ordered_at - START).dt.days
    pd.DataFrame({"source": tables["orders"].customer_id, "target": day % 7, "day": day}).to_csv("e.csv", index=False)
    labels = churn_labels(tables)
    labels = labels[labels.id.isin(tables["orders"].customer_id)]
    labels.assign(time=(pd.to_datetime(labels.time) - START).dt.days).to_csv("l.csv", index=False)
    flags = "--config node/tables --data.source.edges e.csv --data.source.bipartite true --data.labels l.csv"
    assert "future" in fails(f"fit {flags}")
    assert fit(f"{flags} --data.source.time day --data.label_delay 30", epochs=2)["test"]["auroc"] > 0.8
    assert len(predict(flags="--at 400")) == labels.id.nunique()


def test_inspect_prints_a_schema_that_can_be_saved():
    tables = shop()
    tables["customers"] = (
        tables["customers"].drop(columns="signup").assign(last_seen=pd.date_range("2024-06-01", periods=120))
    )
    tables["orders"].loc[:2, "customer_id"] = 999
    save(tables)
    assert yaml.safe_load(cli(f"inspect {SHOP}"))["customers"] == {"key": "id"}
    Path("schema.yaml").write_text(said := cli(f"inspect {QUERY}"))
    assert "3 dangling" in said and "left out last_seen" in said and "no time" in said
    assert cli(f"inspect {QUERY} --data.source.schema schema.yaml") == said


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (QUERY.replace("30d", "200d"), "Shorten --data.horizon"),
        (QUERY.replace("30d", "30"), "needs a unit"),
        (QUERY.replace("--data.entity customers", ""), "--data.entity"),
        (QUERY.replace("otherwise 0", "otherwise none"), "--data.otherwise none"),
        (QUERY.replace("as id", "as who"), "no column 'id'"),
        (QUERY.replace("sum(amount)", "amount").replace("group by 1", ""), "group by 1"),
        (f"{SHOP} --data.query '{SPEND}'", "needs --data.horizon"),
        (f"{SHOP} --data.labels l.csv", "row 3: '999' in column 'id' is not an id of 'customers'"),
    ],
)
def test_wrong_labels_are_named(flags, message):
    save(shop(20))
    Path("l.csv").write_text("id,time,y\n1,2024-05-01,1\n999,2024-05-01,0\n")
    assert message in fails(f"fit {flags}")


def test_a_count_is_a_number_and_a_row_of_unknown_time_is_not_scored():
    tables = shop(40)
    tables["orders"].loc[::10, "ordered_at"] = None
    save(tables)
    assert prepared(QUERY.replace("sum(amount)", "count(*)")).problem.prepared.target.objective == "regression"
    problem = prepared(
        "--config node/database --data.source.path shop --data.entity orders --data.target amount"
    ).problem
    assert problem.prepared.parts.scored.tolist() == tables["orders"].ordered_at.notna().tolist()


def test_a_date_among_years_may_tell_the_future():
    players = pd.DataFrame({"id": range(30), "first_game": "1989-05-01", "final_game": "2004-09-30"})
    players.loc[:9, ["first_game", "final_game"]] = ["1988-04-01", None]
    seasons = pd.DataFrame([(p, year, p % 7 + year % 3) for p in range(30) for year in range(1990, 2005)])
    save({"players": players, "seasons": seasons.set_axis(["player_id", "year", "runs"], axis=1)})
    Path("schema.yaml").write_text("players: {key: id}\nseasons: {time: year, links: {player_id: players}}")
    flags = "--data.source.schema schema.yaml --data.query 'select player_id as id, runs from seasons' --data.horizon 1"
    said = cli(f"inspect {SHOP.replace('customers', 'players')} {flags}")
    assert "left out final_game" in said and "left out first_game" not in said


def test_a_timeless_database_learns_from_its_paths(real):
    flags = f"--config node/database --data.source.path {real}/databases/dblp --data.entity authors --data.target area"
    assert fit(flags, epochs=1)["val"]["accuracy"] > 0.92
    assert "venues" in cli("explain --ckpt_path run --id 5")
