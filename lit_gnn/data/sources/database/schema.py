"""What the user may say of each table, and its YAML form."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from lit_gnn.data.tables.special import TYPES
from lit_gnn.data.tables.table import Table
from lit_gnn.errors import UserError, suggest

FIELDS = ("key", "time", "links", "ignore", "keep", "types")
_NOTHING = ("", "~", "null")

# Each table's fields as YAML holds them.
PlainSchema = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class ForeignKey:
    """A foreign key. The table that holds it is the child, and the table that it names is the parent."""

    columns: tuple[str, ...]
    parent: str
    parent_columns: tuple[str, ...] = ()  # where they are not the parent's key

    @property
    def name(self) -> str:
        return ", ".join(self.columns)

    @property
    def destination(self) -> str:
        return f"{self.parent}.{', '.join(self.parent_columns)}" if self.parent_columns else self.parent


@dataclass
class TableSchema:
    key: tuple[str, ...] = ()
    time: str | None = None
    links: list[ForeignKey] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)
    # The fields that the user or the database gave. The others are inferred.
    settled: set[str] = field(default_factory=set)

    @property
    def id_columns(self) -> set[str]:
        return {*self.key, *(name for link in self.links for name in link.columns)}

    def plain(self) -> dict[str, Any]:
        fields = {
            "key": self.key[0] if len(self.key) == 1 else list(self.key),
            "time": self.time,
            "links": {link.name: link.destination for link in self.links},
            "ignore": list(self.ignore),
            "keep": list(self.keep),
            "types": dict(self.types),
        }
        return {name: value for name, value in fields.items() if value}


def load_schema(path: Path) -> PlainSchema:
    try:
        # This loader keeps every scalar as text, so columns may be named `no` or `2024`.
        written = yaml.load(path.read_text("utf-8-sig"), yaml.BaseLoader)
    except (OSError, UnicodeError, yaml.YAMLError) as error:
        raise UserError(f"The schema {path} cannot be read: {' '.join(str(error).split())}") from error
    if not isinstance(written, dict) or not written:
        raise UserError(f"{path} should have an entry for each table. `lit-gnn inspect` prints one to start from.")
    return {name: _checked(fields, f"{path}, table '{name}'") for name, fields in written.items()}


def _checked(fields: Any, where: str) -> dict[str, Any]:
    fields = {} if fields in _NOTHING else fields
    if not isinstance(fields, dict):
        raise UserError(f"{where}: expected fields such as `key: id`. They are {', '.join(FIELDS)}.")
    checked: dict[str, Any] = {}
    for name, value in fields.items():
        if name not in FIELDS:
            raise UserError(f"{where}: '{name}' is not a field. {suggest(name, FIELDS)}")
        if value in _NOTHING:
            value = None
        elif name in ("links", "types"):
            if not isinstance(value, dict) or not all(isinstance(item, str) for item in value.values()):
                example = "{customer_id: customers}" if name == "links" else "{zip: category}"
                raise UserError(f"{where}: write it as `{name}: {example}`.")
        elif name == "time" and not isinstance(value, str):
            raise UserError(f"{where}: `time` takes one column.")
        elif isinstance(value, dict) or not all(isinstance(item, str) for item in value):
            raise UserError(f"{where}: `{name}` takes a column or a list of them.")
        checked[name] = value
    return checked


def is_whole(written: PlainSchema) -> bool:
    """Whether a schema links its tables by itself. One that does not only amends what is inferred."""
    destinations = [name for fields in written.values() for name in (fields.get("links") or {}).values()]
    keyed = {name.casefold() for name, fields in written.items() if fields.get("key")}
    return bool(destinations) and all(name.casefold() in keyed or "." in name for name in destinations)


def find_table(name: str, tables: Iterable[str]) -> str | None:
    names = list(tables)
    return name if name in names else next((one for one in names if one.casefold() == name.casefold()), None)


def amend(schema: TableSchema, fields: dict[str, Any], table: Table, tables: dict[str, Table], where: str) -> None:
    """Sets the given fields, with every name checked and spelled as the tables spell it."""
    schema.settled |= fields.keys()
    if "key" in fields:
        schema.key = _columns(fields["key"], table, where)
    if "time" in fields:
        schema.time = _column(fields["time"], table, where) if fields["time"] else None
    if "links" in fields:
        schema.links = [
            ForeignKey(_columns(columns, table, where), *_destination(destination, tables, where))
            for columns, destination in (fields["links"] or {}).items()
        ]
    schema.ignore += _columns(fields.get("ignore"), table, where)
    schema.keep += _columns(fields.get("keep"), table, where)
    for name, kind in (fields.get("types") or {}).items():
        if kind.lower() not in TYPES:
            raise UserError(f"{where}: '{kind}' is not a column type. {suggest(kind, TYPES)}")
        schema.types[_column(name, table, where)] = kind.lower()


def _column(name: str, table: Table, where: str) -> str:
    if (column := table.find(name)) is None:
        raise UserError(f"{where}: there is no column '{name}' in {table.name}. {suggest(name, table.columns)}")
    return column.name


def _columns(names: str | list[str] | None, table: Table, where: str) -> tuple[str, ...]:
    if isinstance(names, str):
        names = [names] if table.find(names) else names.split(",")
    return tuple(_column(name.strip(), table, where) for name in names or [])


def _destination(written: str, tables: dict[str, Table], where: str) -> tuple[str, tuple[str, ...]]:
    """`customers` is that table's key, and `customers.email` another of its columns."""
    if parent := find_table(written, tables):
        return parent, ()
    name, _, columns = written.rpartition(".")
    if parent := find_table(name, tables):
        return parent, _columns(columns, tables[parent], where)
    raise UserError(f"{where}: a link names the table '{written}', and there is none. {suggest(written, tables)}")


def schema_lines(name: str, schema: TableSchema, remarks: list[str]) -> list[str]:
    """One table's YAML, with remarks as comments."""
    fields = schema.plain()
    title = _yaml({name: {}})
    lines = [title.removesuffix(" {}") if fields else title]
    lines += [f"  {field}: {_yaml([value], flow=True)[1:-1]}" for field, value in fields.items()]
    return lines + [f"  # {' '.join(remark.split())}" for remark in remarks]


def _yaml(value: Any, flow: bool = False) -> str:
    return yaml.safe_dump(value, default_flow_style=flow, sort_keys=False, allow_unicode=True, width=2**20).strip()
