"""What the names of tables and columns suggest. The values have the last word."""

import re

_ID_WORDS = {"id", "key", "code", "no", "nr", "num", "number", "ref", "uuid", "guid", "sku", "pk", "fk", "sk"}
_TABLE_PREFIXES = {"dim", "fact", "fct", "tbl", "stg", "raw"}
_OWN_TABLE = "parent|manager|boss|supervisor|mentor|reports to|referr(er|ed)|invited|reply to|previous|prev"
_BIRTH = "dob|birth[a-z]*|born|founded"
_CREATION = "created?|creation|inserted|signup|signed|joined|registered|registration|opened|placed|posted"
_REVISION = "last|latest|updated?|modified|end|ended|closed|deleted|expir[a-z]+|due|until|cancell?ed|churn(ed)?"
_CLOCK = "timestamp|time|datetime|date|ts|t|at|epoch|step|tick|period|day|week|month|year|season"
_AMOUNT = "of|per|duration|lead|wait|total|avg|mean|num|n|count|delay|elapsed|spent|since|response|lap"


def words(name: str) -> list[str]:
    """`billingCustomerID` and `billing_customer_id` both give billing, customer, id."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())


def _has(name: str, pattern: str) -> bool:
    return re.search(rf"\b({pattern})\b", " ".join(words(name))) is not None


def _singulars(table: str) -> set[str]:
    """What one row of the table may be called."""
    parts = [word for word in words(table) if word not in _TABLE_PREFIXES] or [table]
    name = "".join(parts)
    endings = {"s": "", "es": "", "ies": "y", "people": "person"}
    return {name} | {name.removesuffix(old) + new for old, new in endings.items() if name.endswith(old)} - {""}


def is_id(column: str) -> bool:
    parts = words(column)
    return bool(parts) and (parts[-1] in _ID_WORDS or parts[0] == "id" or parts[-1].endswith("key"))


def is_role(column: str) -> bool:
    """Whether a column of whole numbers may name rows of a table that it is not named after: `sender_id`."""
    parts = words(column)
    ends = {"source", "target", "src", "dst", "sender", "receiver", "buyer", "seller", "owner", "author"}
    return len(parts) > 1 and parts[-1] in ("id", "by", "to") or "".join(parts) in ends or names_own_table(column)


def names_table(column: str, table: str, *, whole: bool = False) -> bool:
    """Whether the column is `team_id` or `team` for `teams`. Unless `whole`, `home_team` is too."""
    parts = words(column)
    if not is_id(column) and (_has(column, _AMOUNT) or re.fullmatch(".*[^su]s", column.casefold())):
        return False  # total_orders and open_tickets are counts
    wanted = {name + ending for name in _singulars(table) for ending in ("", *_ID_WORDS)}
    wanted |= {"id" + name for name in _singulars(table)}
    return any("".join(parts[start:]).rstrip("0123456789") in wanted for start in range(1 if whole else len(parts)))


def names_key(column: str, key: str) -> bool:
    """Whether the column repeats a key's telling name, as `ship_sku` does `sku`, and `o_custkey` does `c_custkey`."""
    wanted = words(key)
    if len(wanted) > 1 and len(wanted[0]) == 1:
        wanted = wanted[1:]
    return wanted not in ([], ["id"], ["name"], ["key"], ["code"]) and words(column)[-len(wanted) :] == wanted


def names_own_table(column: str) -> bool:
    return _has(column, _OWN_TABLE)


def is_birth(column: str) -> bool:
    return _has(column, _BIRTH)


def is_creation(column: str) -> bool:
    return _has(column, _CREATION)


def is_revision(column: str) -> bool:
    return _has(column, _REVISION)


def is_occasion(column: str, table: str) -> bool:
    """Whether the column is plainly when the row takes place: `date`, `starts_at`, or `match_date` in `matches`."""
    rest = "".join(word for word in words(column) if not re.fullmatch(f"{_CLOCK}|on|starts?|started", word))
    return not rest or rest in _singulars(table)


def is_moment(column: str) -> bool:
    """Whether a column of numbers is named like a point in time: `day`, `created_at`, but not `day_of_week`."""
    parts = [word for word in words(column) if word not in _ID_WORDS]
    if not parts or _has(column, _AMOUNT):
        return False
    return re.fullmatch(f"{_CLOCK}|{_CREATION}|seen", parts[-1]) is not None
