"""The `graphlift` command."""

from graphlift.cli.parsing import main

__all__ = ["main"]
