"""Reading a database: its schema, its times, the columns that tell the future, and the query over windows."""

import sqlite3
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import yaml
from shop import SPEND, START, save, shop

from lit_gnn.data.sources.database import Database, sql
from lit_gnn.data.sources.database.windows import WindowQuery
from lit_gnn.errors import UserError

DAY = 86400
SHOP = {
    "customers": {"key": "id", "time": "signup"},
    "lines": {"links": {"order_id": "orders", "sku": "products"}},
    "orders": {"key": "order_id", "time": "ordered_at", "links": {"customer_id": "customers"}},
    "products": {"key": "sku"},
}


def read(tables, schema=None, path="shop", **options):
    if schema:
        Path("schema.yaml").write_text(yaml.safe_dump(schema))
    return Database(save(tables, path), "schema.yaml" if schema else None, **options).contents()


def printed(contents):
    return yaml.safe_load(contents.schema_text())


def seconds(dates):
    return pd.to_datetime(dates).to_numpy("datetime64[s]").astype(float)


@pytest.mark.parametrize("path", ["shop", "shop.sqlite", "shop.duckdb"])
def test_every_format_gives_one_schema_and_the_same_times(path):
    tables = shop()
    contents = read(tables, path=path)
    assert printed(contents) == SHOP and not contents.warnings()
    when = tables["lines"].merge(tables["orders"], how="left", on="order_id").ordered_at
    assert np.array_equal(contents.tables["lines"].time, seconds(when))


def test_the_printed_schema_reads_back():
    tables = shop()
    tables["customers"] = tables["customers"].rename(columns={"id": "no", "signup": "created: at"})
    tables["orders"] = tables["orders"].rename(columns={"customer_id": "customer_no"})
    first = read(tables)
    Path("schema.yaml").write_text(first.schema_text())
    assert printed(first)["customers"] == {"key": "no", "time": "created: at"}
    assert Database("shop", "schema.yaml").contents().schema_text() == first.schema_text()


@pytest.mark.parametrize("name", ["f1", "groceries"])
def test_inference_finds_the_written_schema_of_real_data(real, name):
    folder = real / "databases" / name
    written = yaml.safe_load((folder / "schema.yaml").read_text())
    contents = Database(str(folder / "tables")).contents()
    for table, fields in printed(contents).items():
        assert all(fields.get(name) == written[table].get(name) for name in ("key", "time", "links"))
    assert contents.tables.keys() == written.keys()
    assert ("222 dangling" in contents.schema_text()) == (name == "groceries")


def test_declared_keys_of_real_data(real):
    contents = Database(str(real / "databases" / "chinook.sqlite")).contents()
    schema = printed(contents)
    assert schema["Employee"] == {"key": "EmployeeId", "time": "HireDate", "links": {"ReportsTo": "Employee"}}
    assert schema["PlaylistTrack"]["key"] == ["PlaylistId", "TrackId"] and contents.joins == ["PlaylistTrack"]
    assert not contents.warnings()  # an invoice's total and a track's price tell nothing of the future


@pytest.mark.parametrize("connect", [sqlite3.connect, duckdb.connect])
def test_declared_composite_keys_and_links_to_other_columns(connect):
    connection = connect("a.db")
    for statement in [
        "create table site (size int, land text, n int, mail text unique, primary key (land, n))",
        "create table visit (a text, b int, c text references site (mail), "
        "foreign key (a, b) references site (land, n))",
        "insert into site values (5, 'x', 1, 'p'), (5, 'x', 2, 'q'), (5, 'y', 1, 'r')",
        "insert into visit values ('y', 1, 'q'), ('x', 2, null), (null, 1, 'p')",
    ]:
        connection.execute(statement)
    connection.commit()
    connection.close()
    contents = Database("a.db").contents()
    assert printed(contents)["visit"]["links"] == {"a, b": "site", "c": "site.mail"}
    rows = {link.name: found.tolist() for link, found in contents.tables["visit"].parent_rows.items()}
    assert rows == {"a, b": [2, 1, -1], "c": [1, -1, 0]}
    assert contents.tables["site"].key.values.to_pylist() == ["x|1", "x|2", "y|1"]


def test_inferred_composite_keys_own_table_two_links_and_numeric_time():
    rng = np.random.default_rng(0)
    users = pd.DataFrame(
        {"id": range(1, 41), "referred_by": ["\\N", *rng.integers(1, 9, 39)], "tier_id": 1 + np.arange(40) % 6}
    )
    tills = pd.DataFrame({"region": np.repeat(["n", "s"], 5), "till_no": np.tile(range(5), 2), "width": range(10)})
    paid = tills.sample(300, replace=True, random_state=0)[["till_no", "region"]]
    paid["sender_id"], paid["receiver_id"], paid["day"] = *rng.integers(1, 41, (2, 300)), rng.integers(90, size=300)
    contents = read({"users": users, "tills": tills, "payments": paid})
    assert printed(contents) == {
        "payments": {
            "time": "day",
            "links": {"region, till_no": "tills", "sender_id": "users", "receiver_id": "users"},
        },
        "tills": {"key": ["region", "till_no"]},
        "users": {"key": "id", "links": {"referred_by": "users"}},
    }
    assert not contents.dated and not contents.warnings()
    assert np.array_equal(contents.tables["payments"].time, paid.day)


def with_hindsight(tables):
    orders, lines, customers = tables["orders"], tables["lines"], tables["customers"].set_index("id")
    mine = orders.groupby("customer_id")
    customers["total_orders"] = mine.size().reindex(customers.index, fill_value=0)
    customers["a"], customers["b"] = mine.amount.sum().round(), mine.amount.mean().round(2)
    customers["c"] = lines.merge(orders, on="order_id").groupby("customer_id").size()
    customers["d"], customers["e"] = mine.ordered_at.max(), mine.order_id.max()
    customers["f"] = (orders.ordered_at.max() - customers.d).dt.days
    orders["shipped"] = orders.ordered_at + pd.to_timedelta(orders.order_id % 3, "D")
    return tables | {"customers": customers.reset_index().rename(columns={"e": "last_order_id"})}


def test_columns_written_later_are_left_out_unless_kept():
    tables = with_hindsight(shop())
    contents = read(tables)
    assert printed(contents) == SHOP
    features = {name: list(table.features) for name, table in contents.tables.items()}
    assert features == {
        "customers": ["born", "city", "rooms"],
        "lines": ["price"],
        "orders": ["amount"],
        "products": ["price"],
    }
    assert "total_orders, which tells the future: it is the all-time count of orders" in " ".join(contents.warnings())
    kept = read(tables, {"customers": {"keep": ["total_orders"]}})
    assert list(kept.tables["customers"].features) == ["born", "city", "rooms", "total_orders"]


def test_a_later_export_is_read_as_the_first_was():
    tables = with_hindsight(shop())
    tables["orders"]["ordered_at"] = tables["orders"].ordered_at.dt.strftime("%m/%d/%Y")
    memory = read(tables).memory()
    # Here no date shows that the month comes first, and no total agrees with the orders.
    tables["orders"] = tables["orders"][:2].assign(ordered_at="02/03/2024").drop(columns="shipped")
    later = Database(save(tables | {"notes": tables["lines"]}))
    later.id_columns = memory
    assert list(later.contents().tables) == list(SHOP)
    assert list(later.contents().tables["customers"].features) == ["born", "city", "rooms"]
    assert later.contents().tables["orders"].time[0] == seconds(["2024-02-03"])[0]
    assert np.isposinf(later.contents().tables["lines"].time[-1])  # its order is gone, so its time is not known


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"order": {"key": "order_id"}}, "no table 'order'.*'orders'"),
        ({"orders": {"time": "orderd_at"}}, "no column 'orderd_at'.*'ordered_at'"),
        ({"orders": {"link": {"customer_id": "customers"}}}, "'link' is not a field.*'links'"),
        ({"orders": {"links": ["customer_id"]}}, "write it as"),
        ({"orders": {"key": "customer_id"}}, "is repeated"),
        ({"orders": {"links": {"customer_id": "lines"}}}, "that table has no key"),
    ],
)
def test_a_wrong_schema_is_named(schema, message):
    with pytest.raises(UserError, match=message):
        read(shop(20), schema)


def answers(contents, query, horizon=30 * DAY):
    windows = WindowQuery(contents.tables, contents.dated, query, "customers")
    return list(windows.run(windows.starts(horizon), horizon))


def test_each_window_holds_its_own_rows_and_past_those_before():
    tables = shop()
    orders = tables["orders"]
    orders.loc[0, "ordered_at"] = pd.Timestamp("2099-01-01")  # a typo must not add empty windows
    query = f"select *, (select count(*) from past.lines) as earlier from ({SPEND}) order by id"
    windows = answers(read(tables), query)
    assert windows[-1].end == seconds([START])[0] + 360 * DAY and len(windows) == 11
    times, line_times = seconds(orders.ordered_at), seconds(tables["lines"].merge(orders, on="order_id").ordered_at)
    for window in windows:
        spend = orders[(times >= window.start) & (times < window.end)].groupby("customer_id").amount.sum()
        found = {name: column.values.to_numpy() for name, column in window.answer.columns.items()}
        assert np.array_equal(found["id"], spend.index) and np.allclose(found["spend"], spend)
        assert found["earlier"][0] == (line_times < window.start).sum()


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("select * from orders, 'shop/lines.csv'", "no files"),
        ("select * from orders, read_text('shop/lines.csv')", "no files"),
        ("select * from orders, glob('*')", "no files"),
        ("select * from orders, sqlite_scan('a.db', 'a')", "not in the catalog"),
        ("copy orders to 'out.csv'", "one SELECT"),
        ("set enable_external_access = true; from orders", "one SELECT"),
        ("select * from orders, range(1000000000)", "memory"),
        ("select * from orders, rows", "does not exist"),  # a variable of the Python code that runs it
        ("select amout from orders", "amout"),
        ("select * from products", "no table that has a time"),
    ],
)
def test_a_query_reaches_nothing_but_its_tables(monkeypatch, query, message):
    monkeypatch.setattr(sql, "MEMORY_LIMIT", "30MB")
    with pytest.raises(UserError, match=message):
        answers(read(shop(20)), query)
    assert not Path("out.csv").exists()


def test_a_spreadsheets_day_numbers_are_a_time_and_a_mistake_in_a_queried_column_is_named():
    tables = shop(20)
    orders, times = tables["orders"], seconds(tables["orders"].ordered_at)
    tables["orders"] = orders.assign(ordered_at=times / DAY + 25569, amount=["12x", *orders.amount[1:]])
    contents = read(tables)
    assert np.array_equal(contents.tables["orders"].time, times)
    with pytest.raises(UserError, match="row 2: '12x' in column 'amount'"):
        answers(contents, SPEND)
