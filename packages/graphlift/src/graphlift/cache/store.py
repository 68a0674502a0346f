"""The disk cache, as one compiled function sees it. A fault here costs a trace and nothing else."""

from __future__ import annotations

import logging
import os
import pickle
import weakref
from collections.abc import Mapping, Sequence

from graphlift.backends.compilations import Compilations
from graphlift.cache import entries, keys
from graphlift.cache.fingerprints import NotStorable
from graphlift.cache.pickling import Mismatch
from graphlift.files import version
from graphlift.files.directory import Directory, Entry, NotPrivate, is_enabled
from graphlift_guards import Guard
from graphlift_interpreter.extend import ENTRY, ENTRY_LIMIT, RESUME_LIMIT, Point, Segment
from graphlift_sources import Source

_MOST_MISSES, _MOST_WASTED_BYTES = 3, 1 << 16
"""Once this many entries, of this size in all, have failed behind their prefilters, it is time to trace."""
_SIBLINGS = 3
_log = logging.getLogger("graphlift.cache")
_written: set[str] = set()
"""A process does not load its own entries, so `reset` and a second `compile` mean the same with any cache."""
os.register_at_fork(after_in_child=_written.clear)


def store_for(
    compilations: Compilations, backend: object, mode: str | None, options: Mapping[str, object] | None
) -> DiskStore | None:
    """None if the cache is turned off."""
    if not is_enabled():
        return None
    recipe = f"{keys.recipe_of(backend, mode, options)} {compilations.abilities}"
    return DiskStore(Directory.from_environment(), compilations, recipe)


class DiskStore:
    def __init__(self, directory: Directory, compilations: Compilations, recipe: str) -> None:
        self._directory, self._compilations, self._recipe = directory, compilations, recipe
        self._loaded: weakref.WeakKeyDictionary[Segment, str] = weakref.WeakKeyDictionary()
        self._disputes: list[Source | None] = []
        """Where the entries failed that the last `load` tried in vain."""

    def load(self, point: Point, values: Sequence[object]) -> Segment | None:
        self._disputes = []
        wasted: list[int] = []
        for entry in self._candidates(point, values):
            if len(wasted) >= _MOST_MISSES and sum(wasted) >= _MOST_WASTED_BYTES:
                break
            try:
                payload = self._directory.read(entry)
                reader = entries.prefiltered(payload, point, values)
                wasted.append(len(payload))
                segment = entries.decode(reader, point, values, self._compilations)
            except Exception as error:
                self._disputes.append(error.source if isinstance(error, Mismatch) else None)
                _log.debug("%s: %s does not fit: %s", point.cache.name, entry.path, error)
                continue
            self._directory.note_use(entry)
            self._loaded[segment], self._disputes = entry.path, []
            point.cache.history.loads += 1
            _log.debug("%s: loaded %s", point.cache.name, entry.path)
            return segment
        return None

    def _candidates(self, point: Point, values: Sequence[object]) -> list[Entry]:
        if point.cache.notes_sites:
            return []
        try:
            found = self._directory.find(keys.key_of(point, values, self._recipe))
        except Exception:
            return []  # Saving will say why.
        tried = {self._loaded.get(segment) for segment in point.segments}
        fresh = [entry for entry in found if entry.path not in tried and entry.path not in _written]
        return [entry for entry in fresh if entry.rank >= _rank(point)]

    def save(self, point: Point, values: Sequence[object], segment: Segment, causes: Sequence[Guard]) -> None:
        cache, disputes, self._disputes = point.cache, self._disputes, []
        disputes += [entries.mismatch_of(each.check, values).source for each in point.segments[-_SIBLINGS:]]
        variants = 2 * (ENTRY_LIMIT if point.layout is ENTRY else RESUME_LIMIT)
        try:
            if version.SOURCE_DIGEST is None:
                raise NotStorable("graphlift's own files cannot be read")
            payload = entries.encode(point, segment, causes, list(filter(None, disputes)))
            key = keys.key_of(point, values, self._recipe)
            _written.add(self._directory.write(key, _rank(point), payload, variants=variants))
            return
        except (NotStorable, pickle.PicklingError) as error:
            reason = str(error)
        except RecursionError:
            reason = "what it reads is nested too deeply"
        except OSError as error:
            reason = f"the cache directory cannot be used: {error}"
            if isinstance(error, NotPrivate):
                cache.warn_once("cache", reason)
        except Exception as error:
            if cache.settings.strict:
                raise
            reason = f"storing failed: {type(error).__name__}: {error}"
        _log.info("%s is not stored: %s", segment.name, reason)
        if reason not in cache.history.not_stored:
            cache.history.not_stored.append(reason)


def _rank(point: Point) -> int:
    """How many values were known to vary. A variant that knew less would fix what has since changed."""
    return len(point.expectations.paths)
