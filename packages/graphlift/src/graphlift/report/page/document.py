"""Lays out the page: for each compiled function its findings, time, source and segments."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib import resources

from graphlift.ir.export import to_fx
from graphlift.report import text
from graphlift.report.collecting import report_of, runner_of, segments_of
from graphlift.report.page.drawing import draw
from graphlift.report.page.listing import badge, listings
from graphlift.report.page.markup import Content, Markup, tag
from graphlift.report.report import Report
from graphlift.report.text import counted, duration
from graphlift_guards import describe as describe_guard
from graphlift_interpreter.extend import ENTRY, Cache, Point, Segment, describe

_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def render(title: str, caches: Sequence[Cache], verdict: str | None = None) -> str:
    style = Markup(resources.files(__package__).joinpath("style.css").read_text("utf-8"))
    sections = [_section(f"function{position}", cache) for position, cache in enumerate(caches, 1)]
    body = tag(
        "body",
        tag("h1", "graphlift ", tag("span", title, class_="faint")),
        verdict and tag("pre", verdict, class_="verdict"),
        sections or tag("p", "No compiled function ran."),
    )
    head = tag("head", _HEAD, tag("title", f"graphlift: {title}"), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, body, lang='en').html}\n"


def _section(prefix: str, cache: Cache) -> Markup:
    report, placed = report_of([cache]), list(segments_of(cache))
    segments = [segment for _, segment in placed]
    first_with_graph = next(filter(runner_of, segments), None)
    return tag(
        "section",
        tag("h2", report.name),
        tag("p", text.summary(report)),
        _findings(report),
        tag("h3", "Source"),
        listings(prefix, segments, report.breaks),
        tag("h3", "Where the time went"),
        _times(prefix, report, segments),
        tag("h3", "Segments"),
        [
            _segment(prefix, number, point, segment, is_open=segment is first_with_graph)
            for number, (point, segment) in enumerate(placed, 1)
        ],
    )


def _findings(report: Report) -> Iterator[Markup]:
    for title, found in text.findings(report).items():
        if found:
            yield tag("h3", title)
        for reason, lines in text.by_reason(found).items():
            yield tag("ul", [tag("li", line) for line in lines], tag("li", reason.advice, class_="advice"))
    yield from (tag("p", f"Ran eagerly: {warning}", class_="note") for warning in report.warnings)


def _times(prefix: str, report: Report, segments: Sequence[Segment]) -> Markup:
    total = report.capture_seconds + report.backend_seconds or 1.0

    def row(name: Content, seconds: float) -> Markup:
        bar = tag("div", class_="bar", style=f"width: {min(seconds / total, 1):.1%}")
        return tag("tr", tag("td", name), tag("td", duration(seconds), class_="number"), tag("td", bar))

    parts = [row("capture", report.capture_seconds), row("backend", report.backend_seconds)]
    each = [row(badge(prefix, n, f"segment {n}"), segment.seconds) for n, segment in enumerate(segments, 1)]
    return tag("table", tag("tbody", parts), tag("tbody", each), class_="times")


def _segment(prefix: str, number: int, point: Point, segment: Segment, *, is_open: bool) -> Markup:
    start = "the call" if point.layout is ENTRY else describe(point.locations())
    end = f" to the break at {describe(segment.cause.stack)}" if segment.cause else ""
    guards, runner = segment.check.guards, runner_of(segment)
    parts = [
        _folded(counted(len(guards), "guard"), tag("pre", "\n".join(map(describe_guard, guards)))),
        _folded("Generated code", tag("pre", segment.text)),
    ]
    if runner is not None:
        graph = runner.job.graph
        parts.insert(0, _folded(f"Graph of {counted(len(graph.nodes), 'operation')}", draw(graph), is_open))
        parts.append(_folded("Code of the graph", tag("pre", to_fx(graph).code.strip())))
    heading = tag(
        "h4",
        badge(prefix, number, f"segment {number}"),
        f" from {start}{end}; ran {counted(point.runs(segment), 'time')}",
    )
    return tag("article", heading, parts, id=f"{prefix}-{number}")


def _folded(summary: str, content: Markup, is_open: bool = False) -> Markup:
    return tag(
        "details", tag("summary", summary), tag("div", content, class_="scroll"), open="" if is_open else None
    )
