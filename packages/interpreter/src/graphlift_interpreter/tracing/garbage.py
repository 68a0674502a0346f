"""What the cycle collector does during a trace. It is left running, since other threads share it."""

from __future__ import annotations

import gc
import threading


class CollectionsSeen:
    def __init__(self) -> None:
        self._collector: int | None = None
        self._oldest = -1

    def __enter__(self) -> None:
        gc.callbacks.append(self._note)

    def __exit__(self, *details: object) -> None:
        gc.callbacks.remove(self._note)

    def _note(self, phase: str, facts: dict[str, int]) -> None:
        self._collector = threading.get_ident() if phase == "start" else None
        self._oldest = max(self._oldest, facts["generation"])

    @property
    def is_collecting(self) -> bool:
        return self._collector == threading.get_ident()

    def collect_what_was_made(self) -> None:
        gc.collect(min(self._oldest + 1, 2))
