"""What `graphlift cache` and `graphlift cache clear` do and say."""

from __future__ import annotations

from collections.abc import Sequence

from graphlift.files.directory import CODE, MEGABYTE, Directory, Entry, is_enabled


def describe() -> str:
    """Where the disk cache is, whether it is used, and how much it holds."""
    directory = Directory.from_environment()
    state, contents = "on" if is_enabled() else "off (GRAPHLIFT_CACHE)", "unknown"
    try:
        contents = _amount(directory.entries())
    except OSError as error:
        state = f"not used: {error}"
    rows = {
        "directory": directory.root,
        "state": state,
        "contents": contents,
        "limit": f"{directory.limit // MEGABYTE} MB",
    }
    return "\n".join(f"{name:<11}{value}" for name, value in rows.items())


def clear() -> str:
    """Remove every entry, and nothing else that the directory holds. Raises `OSError` if it cannot."""
    directory = Directory.from_environment()
    entries = directory.entries()
    for entry in entries:
        directory.remove(entry)
    return f"Removed {_amount(entries)} from {directory.root}"


def _amount(entries: Sequence[Entry]) -> str:
    ranks, size = [entry.rank for entry in entries if entry.key], sum(entry.size for entry in entries)
    files = ranks.count(CODE)
    count, code = len(ranks) - files, f" and {files} file{'' if files == 1 else 's'} of code" if files else ""
    return f"{count} segment{'' if count == 1 else 's'}{code} ({size / MEGABYTE:.1f} MB)"
