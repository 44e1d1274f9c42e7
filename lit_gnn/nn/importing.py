"""Finds the user's own classes and functions by their dotted paths."""

from pydoc import ErrorDuringImport, locate
from typing import Any

from lit_gnn.errors import UserError


def imported(path: str, option: str) -> Any:
    try:
        found = locate(path)
    except ErrorDuringImport as error:
        raise UserError(f"{option}: importing {path} failed: {error.value!r}") from error
    if found is None:
        raise UserError(f"{option}: Python cannot find '{path}'. Give module.Name, and add its folder to PYTHONPATH.")
    return found
