"""The files of the disk cache. Processes share them with no lock: a file appears whole, and never changes.

Entries are spread over folders that each hold an equal share of the size limit, so that neither a lookup
nor a save has to list the whole cache.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

MEGABYTE = 1 << 20
_DEFAULT_MEGABYTES = 256
_FOLDERS = 32
_MOST_IN_FOLDER = 256
_BLOCK = 4096
_MAGIC = b"graphlift segment 2\n"
_ENTRY = re.compile(r"([0-9a-f]{32})-(\d+)-[0-9a-f]{32}")
_TURNS = "turns"
_UNFINISHED = "unfinished-"


CODE = 10**9
"""The rank of an entry that holds compiled code, and not a segment."""


class NotPrivate(OSError):
    """Someone else could have put code there."""


class Entry(NamedTuple):
    path: str
    key: str
    """Empty for what an interrupted save left behind."""
    rank: int
    size: int
    last_used: int


def is_enabled() -> bool:
    return os.environ.get("GRAPHLIFT_CACHE", "").lower() not in ("0", "false", "no", "off")


@dataclass(frozen=True)
class Directory:
    root: Path
    limit: int

    @classmethod
    def from_environment(cls) -> Directory:
        size = os.environ.get("GRAPHLIFT_CACHE_SIZE") or str(_DEFAULT_MEGABYTES)
        if not size.isdecimal() or not int(size):
            raise ValueError(f"GRAPHLIFT_CACHE_SIZE must be a positive number of megabytes, not {size!r}")
        default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "graphlift")
        root = os.path.expanduser(os.environ.get("GRAPHLIFT_CACHE_DIR") or default)
        return cls(Path(os.path.abspath(root)), int(size) * MEGABYTE)

    def entries(self) -> list[Entry]:
        return [entry for number in range(_FOLDERS) for entry in self._list(self._folder(number))]

    def find(self, key: str) -> list[Entry]:
        """The entries under `key`: the lowest rank first, and within a rank the last used."""
        found = self._list(self._folder(int(key, 16)), key)
        return sorted(found, key=lambda entry: (entry.rank, -entry.last_used))

    def read(self, entry: Entry) -> bytes:
        """What was written. Raises `OSError` if the file is gone, damaged, foreign or not private."""
        with open(entry.path, "rb") as file:
            _require_private(entry.path, os.fstat(file.fileno()))
            magic, payload = file.read(len(_MAGIC)), file.read()
        if magic != _MAGIC or os.path.basename(entry.path) != _name(entry.key, entry.rank, payload):
            raise OSError("it is damaged, or of another format")
        return payload

    def write(self, key: str, rank: int, payload: bytes, *, variants: int) -> str:
        """Add an entry and give its path. The least recently used make room, and `key` keeps `variants`."""
        folder = self._folder(int(key, 16))
        room = self.limit // _FOLDERS - _on_disk(len(_MAGIC) + len(payload))
        if room < 0:
            raise OSError(f"{len(payload)} bytes are too many for one entry; raise GRAPHLIFT_CACHE_SIZE")
        for each in (self.root, folder):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
            _require_private(each, each.stat())
        path = str(folder / _name(key, rank, payload))
        descriptor, unfinished = tempfile.mkstemp(prefix=_UNFINISHED, dir=folder)
        try:
            with open(descriptor, "wb") as file:
                file.write(_MAGIC + payload)
            os.replace(unfinished, path)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(unfinished)
            raise
        others = sorted(self._list(folder), key=lambda entry: -entry.last_used)
        self._trim([entry for entry in others if entry.path != path], room, key, variants - 1)
        return path

    def _trim(self, entries: list[Entry], room: int, key: str, variants: int) -> None:
        """Keep the first of `entries`, while they fit in `room`."""
        surplus = set([entry for entry in entries if entry.key == key][variants:])
        for count, entry in enumerate([entry for entry in entries if entry not in surplus], 1):
            room -= entry.size
            if room < 0 or count >= _MOST_IN_FOLDER:
                surplus.add(entry)
        for entry in surplus:
            self.remove(entry)

    @contextlib.contextmanager
    def reserved(self, key: str) -> Iterator[None]:
        """One process at a time is inside for `key`. The system ends the turn of one that dies."""
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
                _require_private(self.root, self.root.stat())
                descriptor = os.open(self.root / _TURNS, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                stack.callback(os.close, descriptor)
                fcntl.lockf(descriptor, fcntl.LOCK_EX, 1, int(key, 16) % (1 << 30))
            yield

    def note_use(self, entry: Entry) -> None:
        with contextlib.suppress(OSError):
            os.utime(entry.path)

    def remove(self, entry: Entry) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(entry.path)

    def _folder(self, number: int) -> Path:
        return self.root / f"segments-{number % _FOLDERS:02}"

    def _list(self, folder: Path, prefix: str = "") -> list[Entry]:
        """Only files that are named as ours are: the directory may hold others."""
        try:
            for each in (self.root, folder):
                _require_private(each, each.stat())
            names = [name for name in os.listdir(folder) if name.startswith(prefix)]
        except FileNotFoundError:
            return []
        entries = []
        for name in names:
            match, path = _ENTRY.fullmatch(name), f"{folder}{os.sep}{name}"
            if match or name.startswith(_UNFINISHED):
                key, rank = (match[1], int(match[2])) if match else ("", 0)
                with contextlib.suppress(FileNotFoundError):
                    status = os.stat(path)
                    entries.append(Entry(path, key, rank, _on_disk(status.st_size), status.st_mtime_ns))
        return entries


def _name(key: str, rank: int, payload: bytes) -> str:
    """The name is the checksum, so equal entries are one file, and a renamed one is void."""
    prefix = f"{key}-{rank}-"
    return prefix + hashlib.blake2b(payload, digest_size=16, key=prefix.encode()).hexdigest()


def _on_disk(size: int) -> int:
    return max(1, -(-size // _BLOCK)) * _BLOCK


def _require_private(path: Path | str, status: os.stat_result) -> None:
    if status.st_uid != os.geteuid():
        raise NotPrivate(f"{path} belongs to another user")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise NotPrivate(f"others can write to {path}; run `chmod go-w` on it")
