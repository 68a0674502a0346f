"""`graphlift explain`: run a script, then report on every compiled function that it called."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from graphlift import api
from graphlift.cli import scripts
from graphlift.cli.checking import Checker
from graphlift.report import page
from graphlift.report.collecting import report_of
from graphlift_interpreter.points import Cache

_NOTHING = "The script ran no compiled function. Give its model or step to torch.compile."


def run(
    script: Path,
    arguments: Sequence[str],
    html: Path | None,
    as_json: Path | None,
    check: bool,
    tolerance: float | None,
) -> int:
    caches: list[Cache] = []
    checker = Checker(tolerance) if check else None

    def watch(compiled: Any) -> None:
        caches.append(compiled.__graphlift__)
        caches[-1].notes_sites = html is not None
        if checker is not None:
            checker.watch(compiled)

    if html or check:  # Both need to see each segment being traced.
        os.environ["GRAPHLIFT_CACHE"] = "off"
    api.watchers.append(watch)
    try:
        status = scripts.run(script, arguments)
    finally:
        api.watchers.remove(watch)
    called = [cache for cache in caches if cache.calls()]
    reports = [report_of([cache]) for cache in called]
    verdict = checker.verdict() if checker else None
    for paragraph in [*map(str, reports), verdict] if reports else [_NOTHING]:
        if paragraph:
            print(f"\n{paragraph}")
    if as_json:
        data = {"reports": [report.to_dict() for report in reports], "check": verdict}
        as_json.write_text(json.dumps(data, indent=2) + "\n")
    if html:
        html.write_text(page.render(script.name, called, verdict), encoding="utf-8", errors="replace")
    return status or int(checker is not None and checker.problem is not None)
