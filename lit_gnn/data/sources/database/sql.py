"""DuckDB without files, extensions or the network. A query may come from a stranger's checkpoint."""

import re
from pathlib import Path
from threading import Timer
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lit_gnn.errors import UserError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MEMORY_LIMIT = "2GB"
TIME_LIMIT_S = 300


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def connect(path: Path | None = None) -> "DuckDBPyConnection":
    """A file, read-only, or else an empty database in memory. Neither can use files, extensions or the network."""
    import duckdb

    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "allow_community_extensions": False,
        "allow_persistent_secrets": False,
        "python_enable_replacements": False,  # or a query could name Python's variables
        "memory_limit": MEMORY_LIMIT,
        "temp_directory": "",  # or it would spill to disk past the limit
        "threads": 1,  # so that sums of floats come out the same each time
    }
    connection = duckdb.connect(str(path or ":memory:"), read_only=path is not None, config=settings)
    connection.execute("set enable_external_access = false; set TimeZone = 'UTC'; set enable_progress_bar = false")
    connection.execute("set lock_configuration = true")
    return connection


def select(connection: "DuckDBPyConnection", query: str) -> pa.Table:
    """The rows of one SELECT statement. Any other SQL is refused."""
    import duckdb

    alarm = Timer(TIME_LIMIT_S, connection.interrupt)
    alarm.start()
    try:
        statements = connection.extract_statements(query)
        if [statement.type for statement in statements] != [duckdb.StatementType.SELECT]:
            raise UserError("--data.query must be one SELECT statement. It cannot change anything.")
        # Rows that are stored count against the memory limit, and rows that are streamed out do not.
        connection.sql(query).to_table("scratch.result")
        rows = connection.sql("from scratch.result").to_arrow_table()
        connection.execute("drop table scratch.result")
        return rows
    except duckdb.PermissionException as error:
        raise UserError("--data.query may read the database's tables only: no files, extensions or network.") from error
    except duckdb.OutOfMemoryException as error:
        raise UserError(f"--data.query needs over {MEMORY_LIMIT} of memory. Check that each join has an ON.") from error
    except duckdb.InterruptException as error:
        raise UserError(f"--data.query ran for {TIME_LIMIT_S} s on one window. Check its joins.") from error
    except duckdb.Error as error:
        cause = re.split(r"LINE \d|Please try installing", str(error))[0]
        raise UserError(f"--data.query failed in DuckDB, whose SQL it must use: {' '.join(cause.split())}") from error
    finally:
        alarm.cancel()
