"""Long work shows on a terminal, and nowhere else."""

import io
import sys
import time

import pytest
from kit import cli

from lit_gnn.data import Example
from lit_gnn.process import waiting


@pytest.mark.parametrize("terminal", [True, False])
def test_slow_reading_shows_on_a_terminal_only(terminal, monkeypatch):
    read, errors = Example.read, io.StringIO()
    errors.isatty = lambda: terminal
    monkeypatch.setattr(Example, "read", lambda source: time.sleep(0.5) or read(source))
    monkeypatch.setattr(waiting, "QUIET_S", 0.01)
    monkeypatch.setattr(waiting, "REDRAW_S", 0.05)
    monkeypatch.setattr(sys, "stderr", errors)
    cli("inspect --config node/example")
    assert ("Reading and preparing... 00:0" in errors.getvalue()) == terminal
