"""Code for frames that look like the user's, to warnings, logging and tracebacks."""

from __future__ import annotations

import functools
from types import CodeType

from graphlift_interpreter.bytecode.native import write_lines

_STUB = (lambda function, args, kwargs: function(*args, **kwargs)).__code__
_PAUSED = (lambda: (yield)).__code__


def call_site(code: CodeType, line: int) -> CodeType:
    """The code of `lambda function, args, kwargs: function(*args, **kwargs)`, placed at `line` of `code`."""
    return _place_stub(_STUB, code.co_filename, code.co_name, code.co_qualname, code.co_firstlineno, line)


def past_site(code: CodeType, line: int) -> CodeType:
    """The code of an empty generator, placed likewise. Its frame has no caller to keep alive."""
    return _place_stub(_PAUSED, code.co_filename, code.co_name, code.co_qualname, code.co_firstlineno, line)


@functools.lru_cache(maxsize=8192)
def _place_stub(
    stub: CodeType, filename: str, name: str, qualname: str, first_line: int, line: int
) -> CodeType:
    return stub.replace(
        co_filename=filename,
        co_name=name,
        co_qualname=qualname,
        co_firstlineno=first_line,
        co_linetable=write_lines(len(stub.co_code) // 2, line - first_line),
    )
