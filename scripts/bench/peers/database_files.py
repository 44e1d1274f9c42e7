"""A database and its labels as both database peers read them, so that they start from the same rows."""

import pandas as pd
import yaml


def as_time(column):
    """Whole years become 1 January."""
    if pd.api.types.is_numeric_dtype(column):
        column = column.astype("Int64").astype("string") + "-01-01"
    return pd.to_datetime(column, format="ISO8601").astype("datetime64[ns]")


def read(folder, labels_file):
    schema, tables = yaml.safe_load((folder / "schema.yaml").read_text()), {}
    for name, spec in schema.items():
        table = pd.read_csv(
            next((folder / "tables").glob(f"{name}.csv*")),
            keep_default_na=False,
            na_values=["\\N", ""],
            low_memory=False,
        )
        tables[name] = table.drop(columns=spec.get("ignore", []))
    labels = pd.read_csv(labels_file)
    (target,) = set(labels) - {"id", "time", "split"}
    return schema, tables, labels.rename(columns={target: "y"})


def resolve(schema, tables, labels, entity):
    """Turn keys and links into row numbers (-1 where one dangles), and give timed tables a `_time`."""
    keys = {name: pd.Index(tables[name].pop(spec["key"])) for name, spec in schema.items() if "key" in spec}
    labels["id"], labels["time"] = keys[entity].get_indexer(labels["id"]), as_time(labels["time"])
    if (labels["id"] < 0).any():
        raise SystemExit(f"some labels name no row of {entity}")
    for name, spec in schema.items():
        for column, parent in spec.get("links", {}).items():
            tables[name][column] = keys[parent].get_indexer(tables[name][column])
        if "time" in spec:
            tables[name]["_time"] = as_time(tables[name].pop(spec["time"]))
    for name, spec in list(schema.items()) * len(schema):  # repeated, for times that pass down a chain
        inherited = [
            tables[parent]["_time"].reindex(tables[name][column]).reset_index(drop=True)
            for column, parent in spec.get("links", {}).items()
            if "time" not in spec and "_time" in tables[parent]
        ]
        if inherited:
            tables[name]["_time"] = pd.concat(inherited, axis=1).max(axis=1)
