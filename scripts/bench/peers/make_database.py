"""Writes a seeded shop of any size: tables/, schema.yaml, and labels.csv with each customer's churn in 30 days."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

DAY, DAYS, HORIZON, WINDOWS = 86400, 720, 30, 10
START = np.datetime64("2023-01-01", "s")
SCHEMA = """customers: {key: id}
products: {key: id}
orders: {key: id, time: time, links: {customer_id: customers, product_id: products}}
"""


def write(folder: Path, rows: int, labels: int, hub: int) -> None:
    rng, customers, products = np.random.default_rng(0), labels // WINDOWS, max(rows // 500, 20)
    plan, price = rng.integers(3, size=customers), rng.gamma(2, 15, products).round(2)
    last_day = np.minimum(rng.exponential(DAYS * (1 + plan)), DAYS)
    pace = rng.gamma(2, size=customers) * last_day
    customer = np.r_[rng.choice(customers, rows - hub, p=pace / pace.sum()), np.zeros(hub, np.int64)]
    last_day[0] = DAYS
    seconds = (rng.random(rows) * last_day[customer] * DAY).astype(np.int64)
    order = seconds.argsort()
    customer, seconds = customer[order], seconds[order]
    product, quantity = (products * rng.random(rows) ** 2).astype(np.int64), rng.integers(1, 5, rows)
    orders = {"id": np.arange(rows), "customer_id": customer, "product_id": product, "time": START + seconds}
    orders |= {"quantity": quantity, "amount": (quantity * price[product]).round(2)}
    tables = {
        "customers": {"id": np.arange(customers), "plan": np.array(["free", "plus", "pro"])[plan]},
        "products": {"id": np.arange(products), "price": price},
        "orders": orders,
    }
    (folder / "tables").mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        pyarrow.csv.write_csv(pa.table(columns), folder / "tables" / f"{name}.csv")
    (folder / "schema.yaml").write_text(SCHEMA)

    parts = []
    for place, split in enumerate(["train"] * (WINDOWS - 2) + ["val", "test"]):
        start = (DAYS - (WINDOWS - place) * HORIZON) * DAY
        active = customer[slice(*seconds.searchsorted([start, start + HORIZON * DAY]))]
        churn = (np.bincount(active, minlength=customers) == 0).astype(int)
        time, part = np.full(customers, START + start), pa.repeat(split, customers)
        parts.append(pa.table({"id": np.arange(customers), "time": time, "churn": churn, "split": part}))
    pyarrow.csv.write_csv(pa.concat_tables(parts), folder / "labels.csv")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=1_000_000, help="orders")
    parser.add_argument("--labels", type=int, default=50_000)
    parser.add_argument("--hub", type=int, default=0, help="orders that belong to the first customer")
    write(**vars(parser.parse_args()))
