"""The name under which a point's segments are filed. It covers what guards and fingerprints do not."""

from __future__ import annotations

import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from graphlift.cache.fingerprints import class_name, code_digest, digest
from graphlift.compat import machine, markers, names
from graphlift.files import version
from graphlift.rules import custom
from graphlift_interpreter.extend import ENTRY, Point
from graphlift_sources.extend import instance_dict, show

_WIDEST = 32


def _environment() -> object:
    """The hardware is here because it chooses kernels, and so the strides of their results."""
    gpus = {torch.device("cuda", torch.cuda.current_device())} if torch.cuda.is_initialized() else set()
    return version.environment(), machine.accelerator(gpus)


def recipe_of(backend: object, mode: str | None, options: Mapping[str, object] | None) -> str:
    """Names are enough: what is stored is the graph, and each process gives that to its own backend."""
    return show((backend, mode, *sorted(map(show, (options or {}).items()))))


def key_of(point: Point, values: Sequence[Any], recipe: str) -> str:
    layout, settings = point.layout, point.cache.settings
    frames = [
        (code_digest(shape.program.code), shape.pc, shape.slots, shape.stack) for shape in layout.frames
    ]
    if layout is ENTRY:
        function, args, kwargs = values
        values = [function, *args, *kwargs.values()]
    kinds = [list(_kind_of(value, is_entry=layout is ENTRY)) for value in values]
    options = recipe, settings.fullgraph, settings.dynamic, custom.taught
    return digest((_environment(), options, frames, layout.is_raising, kinds)).hex()


def _kind_of(value: Any, *, is_entry: bool) -> Iterator[object]:
    """Enough to file different models apart, and the marks that ask for a graph of another kind."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        yield [sorted(dims) for dims in markers.marked_dims(value)]
    elif kind in (tuple, list, dict) and len(value) <= _WIDEST:
        for item in value.values() if kind is dict else value:
            if issubclass(type(item), torch.Tensor) and any(markers.marked_dims(item)):
                yield from _kind_of(item, is_entry=is_entry)
    elif is_entry and kind is types.FunctionType:
        yield code_digest(value.__code__), str(value.__qualname__)
    elif is_entry and issubclass(kind, torch.nn.Module):
        children = instance_dict(value).get(names.MEMBER_TABLES[2], {})  # type: ignore[attr-defined]
        members = dict.values(children) if isinstance(children, dict) else ()
        yield class_name(kind), [class_name(type(child)) for child in members]
