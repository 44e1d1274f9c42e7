"""A small seeded shop, as a folder of tables, an SQLite file or a DuckDB file."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-01-01")
SPEND = "select customer_id as id, sum(amount) as spend from orders group by 1"


def shop(customers=120, days=360, seed=0):
    """Each customer orders at a rate of their own, and some stop for good."""
    rng = np.random.default_rng(seed)
    joined = rng.integers(0, days // 2, customers)
    stops = np.minimum(joined + rng.exponential(days, customers), days)
    who = np.repeat(np.arange(customers), rng.poisson((stops - joined) * rng.uniform(0.01, 0.2, customers)))
    day = np.floor(rng.uniform(joined[who], stops[who]))
    orders = pd.DataFrame({"customer_id": who + 1, "ordered_at": START + pd.to_timedelta(day, "D")})
    orders = orders.sort_values("ordered_at", kind="stable", ignore_index=True)
    orders.insert(0, "order_id", np.arange(len(orders)) + 1)
    products = pd.DataFrame({"sku": [f"p{n}" for n in range(15)], "price": rng.uniform(2, 40, 15).round(2)})
    order = np.repeat(orders.order_id, rng.integers(1, 4, len(orders))).to_numpy()
    product = rng.integers(15, size=len(order))
    lines = pd.DataFrame(
        {"order_id": order, "sku": products.sku.to_numpy()[product], "price": products.price.to_numpy()[product]}
    )
    orders["amount"] = lines.groupby("order_id").price.sum().round(2).to_numpy()
    people = pd.DataFrame({"id": np.arange(customers) + 1, "signup": START + pd.to_timedelta(joined, "D")})
    people["born"] = START - pd.to_timedelta(rng.integers(7000, 25000, customers), "D")
    people["city"], people["rooms"] = rng.choice(["Oslo", "Lima", "Pune"], customers), rng.integers(1, 6, customers)
    return {"customers": people, "orders": orders, "lines": lines, "products": products}


def save(tables, path="shop"):
    path = Path(path)
    if path.suffix == ".sqlite":
        with closing(sqlite3.connect(path)) as connection:
            for name, table in tables.items():
                table.to_sql(name, connection, index=False, if_exists="replace")
    elif path.suffix == ".duckdb":
        import duckdb

        with duckdb.connect(path) as connection:
            for name, table in tables.items():
                connection.from_df(table).to_table(name)
    else:
        path.mkdir(exist_ok=True)
        for name, table in tables.items():
            table.to_csv(path / f"{name}.csv", index=False)
    return str(path)
