"""What a new user tries first, and the ordinary mistakes on the way."""

import pandas as pd
import pytest
from kit import cli, fails, fit, predict
from shop import SPEND, save, shop
from test_database import QUERY, SHOP, churn_labels

import lit_gnn
from lit_gnn.saving import cache

QUICK = {"data.entity": "customers", "trainer.max_epochs": 1, "report": False}


def test_dataframes_give_the_model_that_files_do(monkeypatch):
    tables = shop(40)
    labels = churn_labels(tables)
    labels.to_csv("labels.csv", index=False)
    of_files = lit_gnn.fit("node/database", path=save(tables), labels="labels.csv", options=QUICK)
    expected = of_files.predict(at="2024-12-01")
    of_frames = lit_gnn.fit("node/database", path=tables, labels=labels, options=QUICK)
    pd.testing.assert_frame_equal(of_frames.predict(at="2024-12-01"), expected, atol=1e-5)

    with pytest.raises(lit_gnn.UserError, match="Give them again with labels="):
        lit_gnn.load(of_frames.folder).predict(path=tables)
    again = lit_gnn.load(of_frames.folder, labels=labels).predict(path=tables, at="2024-12-01")
    pd.testing.assert_frame_equal(again, expected, atol=1e-5)

    monkeypatch.setattr(cache, "LARGE_BYTES", 0)
    lit_gnn.fit("node/database", path="shop", labels=labels, options=QUICK)
    lit_gnn.fit("node/database", path=tables, labels="labels.csv", options=QUICK)
    assert not list(cache.folder().glob("*.pt"))  # it could not tell that a DataFrame had changed


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"path": "shop", "query": SPEND}, r"options=\{'data.query'"),
        ({"path": "shop", "options": {"data.labels": pd.DataFrame()}}, "labels="),
        ({"path": pd.DataFrame(), "target": "city", "options": QUICK}, "a dict of DataFrames"),
    ],
)
def test_python_mistakes_are_named(arguments, message):
    with pytest.raises(lit_gnn.UserError, match=message):
        lit_gnn.fit("node/database", **arguments)


def test_predict_after_a_query_says_how_to_ask_about_the_future():
    tables = shop(40)
    save(tables)
    fit(QUERY, epochs=1)
    tomorrow = tables["orders"].ordered_at.max().normalize() + pd.Timedelta("1D")
    assert f"add --at '{tomorrow.date()}'" in cli("predict --ckpt_path run")
    assert "past windows" not in cli(f"predict --ckpt_path run --at {tomorrow.date()}")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (f"inspect {SHOP.removesuffix('s')}", "Did you mean 'customers'?"),
        (f"fit {SHOP} --data.horizon 30d", "are for --data.query"),
        (f"fit {QUERY} --data.source.time ordered_at", "--data.source.schema"),
        (f"fit {QUERY.replace('group by', 'where month(ordered_at) > 10 group by')}", "no fixed date"),
        (f"fit {QUERY.replace('group by', 'join customers on id = customer_id group by')}", "past.customers"),
        (f"fit {SHOP} --data.horizon 30d --data.query 'select customer_id as id, 1 from orders'", "--data.otherwise"),
        ("fit --config graph/molecules --data.source.nodes m.csv", "from --data.source.path"),
        ("fit --config link/tables --data.source.path e.csv", "from --data.source.nodes and --data.source.edges"),
        ("fit --config node/example --model.encoder own_models.MaxDifference", "use --model.encoder.layer"),
    ],
)
def test_command_line_mistakes_are_named(command, message):
    save(shop(20))
    assert message in fails(command)


def test_molecules_meet_their_descriptors_trees_and_new_ones_are_no_surprise():
    chains = [f"{'C' * length}{end}" for length in range(1, 21) for end in ("O", "N", "Cl", "F", "S")]  # single bonds
    pd.DataFrame({"smiles": chains, "size": map(len, chains)}).to_csv("m.csv", index=False)
    cli("fit --config graph/molecules --data.source.path m.csv --data.target size --trainer.max_epochs 1 --run_dir run")
    assert lit_gnn.load("run").results["baselines"]["trees"]["r2"] > 0.9
    pd.DataFrame({"smiles": ["c1ccccc1"]}).to_csv("new.csv", index=False)
    assert "has changed" not in cli("predict --ckpt_path run --data.source.path new.csv")


def test_ratings_with_an_unnamed_time_get_a_note():
    orders = shop(40)["orders"]
    ratings = {"userId": orders.customer_id, "movieId": orders.order_id % 30, "timestamp": 10**9 + orders.order_id}
    pd.DataFrame(ratings).to_csv("r.csv", index=False)
    command = "inspect --config link/tables --data.source.edges r.csv --data.source.bipartite true"
    assert "add --data.source.time timestamp" in cli(command)
    assert "add --data.source.time" not in cli(f"{command} --data.source.time timestamp")


def test_otherwise_no_is_a_word():
    save(shop(40))
    query = """ "select customer_id as id, 'yes' as buys from orders" """
    fit(f"{SHOP} --data.query {query} --data.horizon 30d --data.otherwise no", epochs=1)
    assert {"p_yes", "p_no"} < set(predict().columns)
    assert "yes" in cli("inspect --config run/config.yaml") and "False" not in cli("inspect --config run/config.yaml")


def test_a_snapshot_as_of_the_export_is_hidden_from_earlier_predictions():
    tables = shop(40)
    options = QUICK | {"data.query": SPEND, "data.horizon": "30d", "data.otherwise": 0}
    scores = pd.DataFrame({"customer_id": tables["customers"].id, "as_of": "2025-01-01", "score": range(40)})
    model = lit_gnn.fit("node/database", path=tables | {"scores": scores}, options=options)
    changed = tables | {"scores": scores.assign(score=scores.score[::-1].to_numpy())}
    pd.testing.assert_frame_equal(model.predict(path=changed), model.predict())
    before, after = (model.predict(at=time).prediction for time in ("2024-12-31 23:59", "2025-01-01 00:01"))
    assert (after - before).abs().max() < 0.1 * before.std()  # rows that training never saw do not upset it
