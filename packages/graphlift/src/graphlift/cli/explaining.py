"""`graphlift explain`: run a script, then report on every compiled function that it called."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphlift import api
from graphlift.cli import scripts
from graphlift.cli.checking import Checker
from graphlift.report import Report, page
from graphlift.report.collecting import report_of
from graphlift_interpreter.extend import Cache

_NONE_COMPILED = "Nothing to explain: the script gave nothing to torch.compile or graphlift.compile."
_NONE_RAN = "Nothing to explain: no compiled function ran."


def run(
    script: Path | str,
    arguments: Sequence[str],
    html: Path | None,
    as_json: Path | None,
    check: bool,
    tolerance: float | None,
) -> int:
    code_of: dict[Cache, object] = {}
    process = os.getpid()
    checker = Checker(tolerance) if check else None

    def watch(compiled: Any) -> None:
        cache = compiled.__graphlift__
        code_of[cache] = getattr(compiled.function, "__code__", None)
        cache.notes_sites = html is not None
        if checker is not None:
            checker.watch(compiled)

    if check:  # What the copies capture must not be stored.
        os.environ["GRAPHLIFT_CACHE"] = "off"
    api.watchers.append(watch)
    try:
        status = scripts.run(script, arguments)
    finally:
        api.watchers.remove(watch)
    if os.getpid() != process:  # A fork of the script has ended.
        return status
    called = {cache: code for cache, code in code_of.items() if cache.calls()}
    reports = _reports(called)
    verdict = checker.verdict() if checker else None
    for paragraph in [*map(str, reports), verdict] if reports else [_NONE_RAN if code_of else _NONE_COMPILED]:
        if paragraph:
            print(f"\n{paragraph}")
    if as_json:
        data = {"reports": [report.to_dict() for report in reports], "check": verdict}
        as_json.write_text(json.dumps(data, indent=2) + "\n")
    if html:
        html.write_text(
            page.render(Path(script).name, list(called), verdict), encoding="utf-8", errors="replace"
        )
    return status or int(checker is not None and checker.problem is not None)


def _reports(code_of: Mapping[Cache, object]) -> list[Report]:
    """Blocks that are compiled one by one, or a function that is compiled in a loop, share a report."""
    alike: dict[object, list[Cache]] = {}
    for cache, code in code_of.items():
        alike.setdefault((cache.name, code), []).append(cache)
    reports = [(report_of(caches), len(caches)) for caches in alike.values()]
    return [
        each if n == 1 else replace(each, name=f"{each.name} (compiled {n} times)") for each, n in reports
    ]
