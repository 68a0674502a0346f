"""The polyfills that only an interpreter needs."""

from __future__ import annotations

import sys
from typing import Any

from graphlift_variables.extend import SINCE_3_13

__graphlift_polyfill__ = True


def call_with(function: Any, keywords: Any, /, *args: Any) -> Any:
    return function(*args, **keywords)


def close_generator(generator: Any) -> Any:
    """gen_close."""
    request = GeneratorExit()
    request.__context__ = sys.exception()
    try:
        generator.throw(request)
    except GeneratorExit:
        return None
    except StopIteration as stop:
        return stop.value if SINCE_3_13 else None
    raise RuntimeError("generator ignored GeneratorExit")
