"""What has happened to a compiled function, for people and for programs."""

from graphlift.report.collecting import explain
from graphlift.report.report import Report

__all__ = ["Report", "explain"]
