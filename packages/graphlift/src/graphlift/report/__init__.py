"""What has happened to a compiled function, for people and for programs."""

from graphlift.report.collecting import Report, explain

__all__ = ["Report", "explain"]
