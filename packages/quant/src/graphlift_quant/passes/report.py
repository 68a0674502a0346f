"""What a backend converted to int8, what it left in float, and why."""

import logging
from dataclasses import dataclass, field

logger = logging.getLogger("graphlift_quant")


@dataclass(frozen=True)
class Decision:
    graph: int  # counted from 0, in the order in which the backend received them
    node: str
    op: str
    detail: str  # what the node became, or why it was left

    def __str__(self) -> str:
        return f"graph {self.graph}, {self.node} ({self.op}): {self.detail}"


@dataclass
class Report:
    converted: list[Decision] = field(default_factory=list)
    left: list[Decision] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [f"int8: {len(self.converted)} converted, {len(self.left)} left in float"]
        lines += [f"  converted  {decision}" for decision in self.converted]
        lines += [f"  left       {decision}" for decision in self.left]
        return "\n".join(lines)


@dataclass(frozen=True)
class GraphReport:
    """One graph's pen. A graph that is converted again, for new weights, does not repeat itself."""

    report: Report
    graph: int

    def converted(self, node: str, op: str, detail: str) -> None:
        self._record(self.report.converted, "converted", Decision(self.graph, node, op, detail))

    def left(self, node: str, op: str, reason: str) -> None:
        self._record(self.report.left, "left", Decision(self.graph, node, op, reason))

    def _record(self, decisions: list[Decision], verdict: str, decision: Decision) -> None:
        if decision not in decisions:
            decisions.append(decision)
            logger.info("%s %s", verdict, decision)


class Unconvertible(Exception):
    """A node has to stay in float. The message is the reason."""
