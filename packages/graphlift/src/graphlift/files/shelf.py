"""Compiled code in the cache's directory. A fault here costs a compilation and nothing else."""

from __future__ import annotations

import contextlib
import hashlib
import logging
from collections.abc import Iterator
from typing import NamedTuple

from graphlift.files import version
from graphlift.files.directory import CODE, Directory, is_enabled

_VARIANTS = 8
_log = logging.getLogger("graphlift.cache")


def shelf_from_environment() -> DiskShelf | None:
    """None if the cache is turned off."""
    return DiskShelf(Directory.from_environment()) if is_enabled() and version.SOURCE_DIGEST else None


class DiskShelf(NamedTuple):
    directory: Directory

    def read(self, key: str) -> Iterator[bytes]:
        with contextlib.suppress(OSError):
            for entry in self.directory.find(_versioned(key)):
                with contextlib.suppress(OSError):
                    payload = self.directory.read(entry)
                    self.directory.note_use(entry)
                    yield payload

    def write(self, key: str, payload: bytes) -> None:
        try:
            self.directory.write(_versioned(key), CODE, payload, variants=_VARIANTS)
        except OSError as error:
            _log.info("compiled code is not stored: %s", error)

    def reserved(self, key: str) -> contextlib.AbstractContextManager[object]:
        return self.directory.reserved(_versioned(key))


def _versioned(key: str) -> str:
    return hashlib.blake2b(repr((key, version.environment())).encode(), digest_size=16).hexdigest()
