"""Inferring keys and links: names propose them, and values confirm them."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from lit_gnn.data.graph import Column
from lit_gnn.data.sources.database import names
from lit_gnn.data.sources.database.matching import BLANK, find_rows, is_unique, joined
from lit_gnn.data.sources.database.schema import ForeignKey, TableSchema
from lit_gnn.data.tables.cells import as_text, is_list, is_text, matches, probe, subset
from lit_gnn.data.tables.dates import looks_dated
from lit_gnn.data.tables.ids import id_keys
from lit_gnn.data.tables.table import Table

# The share of a column's values that a key must hold, where the names agree and where they do not.
_FOUND_IF_NAMED = 0.5
_FOUND_IF_UNNAMED = 0.95
_SAMPLE = 2000


def infer_keys_and_links(tables: dict[str, Table], schemas: dict[str, TableSchema]) -> None:
    """Fills in what is not settled. Declared links stay, and columns that they leave over may add more."""
    guessed = [name for name in tables if "key" not in schemas[name].settled]
    for name in guessed:
        schemas[name].key = _single_key(name, tables, schemas[name]) or _composite_key(name, tables)
    for name, table in tables.items():
        schema = schemas[name]
        if "links" in schema.settled:
            continue
        schema.links += _composite_links(name, tables, schemas)
        taken = {*schema.ignore, *schema.types, schema.time, *(one for link in schema.links for one in link.columns)}
        for column in table.columns.values():
            if column.name not in taken and (parent := _parent(column, name, tables, schemas)):
                schema.links.append(ForeignKey((column.name,), parent))
    # A key with repeats is an error where a link needs it, and otherwise no key.
    parents = {link.parent for schema in schemas.values() for link in schema.links}
    for name in guessed:
        key = tables[name].find_all(schemas[name].key)
        if key and name not in parents and not is_unique(joined(key)):
            schemas[name].key = ()


def _may_hold_ids(column: Column) -> bool:
    if is_list(column.values) or pa.types.is_boolean(column.values.type):
        return False
    few = probe(column)
    return len(few.values) > 0 and not matches(as_text(few), r"-?\d*\.\d*[1-9]\d*").any()


def _single_key(name: str, tables: dict[str, Table], schema: TableSchema) -> tuple[str, ...]:
    table = tables[name]
    columns = [column for column in table.columns.values() if column.name not in schema.ignore]
    named = [column for column in columns if names.words(column.name) == ["id"]]
    named += [column for column in columns if names.names_table(column.name, name, whole=True)]
    others = [other for other in tables.values() if other is not table]
    leading = [
        column
        for column in columns[:1]
        if names.is_id(column.name)
        or any(names.names_key(title, column.name) for other in others for title in other.columns)
        or any(names.names_table(title, name) for other in others for title in other.columns)
    ]
    shared = [column for column in columns[1:] if names.is_id(column.name) and _leads_nowhere_else(column, others)]
    for column in named + leading + shared:
        if (not table.count or _may_hold_ids(column)) and is_unique(column):
            return (column.name,)
    nearly = [one for one in named if _may_hold_ids(one) and len(one.values.unique()) > 0.9 * table.count]
    return (nearly[0].name,) if nearly else ()


def _leads_nowhere_else(column: Column, others: list[Table]) -> bool:
    """Whether other tables have this column too, and none has it as its first, where a key usually stands."""
    holders = [other for other in others if other.find(column.name)]
    firsts = [other.leading(1)[0] for other in holders]
    return bool(holders) and not any(first.name == column.name and is_unique(first) for first in firsts)


def _composite_key(name: str, tables: dict[str, Table]) -> tuple[str, ...]:
    """The first two or three columns, if together they tell the rows apart and another table has them too."""
    table = tables[name]
    for width in (2, 3):
        columns = list(table.columns.values())[:width]
        titles = tuple(column.name for column in columns)
        shared = any(other.find_all(titles) for other in tables.values() if other is not table)
        if len(columns) == width and shared and all(map(_may_hold_ids, columns)):
            head = [replace(column, values=column.values[:_SAMPLE]) for column in columns]
            if is_unique(joined(head)) and is_unique(joined(columns)):
                return titles
    return ()


def _sample(columns: list[Column]) -> Column:
    count = len(columns[0].values)
    if len(columns) == 1:
        return probe(columns[0])
    return joined([subset(column, np.arange(0, count, count // _SAMPLE + 1)) for column in columns])


def _share_found(rows: np.ndarray) -> float:
    return float((rows >= 0).sum() / max((rows != BLANK).sum(), 1))


def _outranks(parent: str, child: str, tables: dict[str, Table]) -> bool:
    """Of two tables with the same key, the larger is the parent."""
    return (tables[parent].count, child) > (tables[child].count, parent)


def _composite_links(name: str, tables: dict[str, Table], schemas: dict[str, TableSchema]) -> list[ForeignKey]:
    links = []
    for parent, schema in schemas.items():
        columns = tables[name].find_all(schema.key)
        if parent == name or len(columns) < 2 or any(link.parent == parent for link in schemas[name].links):
            continue
        titles = tuple(column.name for column in columns)
        if set(titles) == set(schemas[name].key) and not _outranks(parent, name, tables):
            continue
        rows = find_rows(_sample(columns), joined(tables[parent].find_all(schema.key)))
        if _share_found(rows) >= (_FOUND_IF_UNNAMED if _is_join(parent, schemas) else _FOUND_IF_NAMED):
            links.append(ForeignKey(titles, parent))
    return list({link.columns: link for link in sorted(links, key=lambda link: tables[link.parent].count)}.values())


def _is_join(name: str, schemas: dict[str, TableSchema]) -> bool:
    """Whether each part of a composite key names another table. Two such tables may overlap by chance."""
    return all(any(names.names_table(part, other) for other in schemas if other != name) for part in schemas[name].key)


def _parent(column: Column, name: str, tables: dict[str, Table], schemas: dict[str, TableSchema]) -> str | None:
    """The table whose key this column holds, if any."""
    if not _may_hold_ids(column):
        return None
    is_own_key = schemas[name].key == (column.name,)
    keys = {
        parent: tables[parent].columns[schema.key[0]]
        for parent, schema in schemas.items()
        if len(schema.key) == 1 and not (is_own_key and parent == name)
    }
    if is_own_key and names.names_table(column.name, name, whole=True):
        return None
    sample = _sample([column])

    def holding(parents: list[str], share: float) -> list[str]:
        return [parent for parent in parents if _share_found(find_rows(sample, keys[parent])) >= share]

    by_table = [parent for parent in keys if names.names_table(column.name, parent)]
    if found := holding(by_table, _FOUND_IF_NAMED):
        return max(found, key=len)  # order_item_id is an order item before it is an item
    by_key = [parent for parent, key in keys.items() if names.names_key(column.name, key.name)]
    by_key = [parent for parent in by_key if not is_own_key or _outranks(parent, name, tables)]
    if found := holding(by_key, _FOUND_IF_NAMED):
        return max(found, key=lambda parent: tables[parent].count)
    if is_own_key or by_table or names.words(column.name) == ["id"]:
        return None
    if name in keys and names.names_own_table(column.name) and holding([name], _FOUND_IF_UNNAMED):
        return name
    if _is_words(sample):
        worded = [parent for parent, key in keys.items() if _is_words(probe(key))]
        telling = len(sample.values.unique()) > 2 and not looks_dated(sample)
        found = holding(worded, _FOUND_IF_UNNAMED) if telling else []
    else:
        found = holding(list(keys), _FOUND_IF_UNNAMED) if names.is_role(column.name) else []
        found = [parent for parent in found if _spans(sample, keys[parent])]
    return min(found, key=lambda parent: tables[parent].count, default=None)


def _is_words(sample: Column) -> bool:
    """Text with no plain number in it. Such values do not match a key by chance."""
    return is_text(sample.values) and not matches(sample.values, r"-?\d+(\.0)?").any()


def _spans(sample: Column, key: Column) -> bool:
    """Small numbers lie within any table's ids. Those of a true link reach from one end of them to the other."""
    if key.values.null_count or (keys := id_keys(key)).type != pa.int64():
        return False
    rows = find_rows(sample, key)
    ids = keys.to_numpy()
    used = np.unique(ids[rows[rows >= 0]])
    return len(used) >= 5 and bool(((ids >= used[0]) & (ids <= used[-1])).mean() >= 0.9)
