"""The full report, as one HTML page that needs no script and no other file."""

from graphlift.report.page.document import render

__all__ = ["render"]
