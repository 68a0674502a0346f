"""Starts of a program, each in a forked process that shares nothing it has captured but the disk cache."""

import functools
import gc
import multiprocessing
import os
import sys
import textwrap
import traceback
import types
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch

import graphlift
from snapshots import first_difference, observe

_HEADER = "import graphlift, torch\n"
_PATIENCE = 600


class Start(NamedTuple):
    captures: int
    loads: int
    not_stored: list
    warnings: list
    breaks: list
    seen: dict


@functools.cache
def _warm_up():
    """Pay for the imports of tracing once, before any fork."""
    with mock.patch.dict(os.environ, GRAPHLIFT_CACHE="0"):
        graphlift.compile(lambda x: x.sin() + 1, backend="aot_eager", dynamic=True)(torch.ones(3))


def launch(function, *args, **kwargs):
    """Call `function` in a new process. The result waits for it, and gives None if it was killed."""

    def work():
        gc.freeze()
        torch.set_num_threads(1)
        try:
            there.send((function(*args, **kwargs), None))
        except BaseException:
            there.send((None, traceback.format_exc()))

    def wait():
        try:
            assert here.poll(_PATIENCE), "the process hangs"
            result, failure = here.recv()
        except EOFError:
            return None
        finally:
            child.kill()
            child.join()
            here.close()
        assert failure is None, failure
        return result

    _warm_up()
    here, there = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=work)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # For the idle threads of torch's pool.
        child.start()
    there.close()
    return wait


def in_process(function, *args, **kwargs):
    return launch(function, *args, **kwargs)()


def _observe(source, jit):
    module = sys.modules["program"] = types.ModuleType("program")
    exec(compile(_HEADER + textwrap.dedent(source), "program.py", "exec"), vars(module))
    torch.manual_seed(0)

    def main():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.simplefilter("ignore", DeprecationWarning)
            result = module.main(jit)
        return result, [
            str(each.message) for each in caught if not str(each.message).startswith("graphlift:")
        ]

    return observe(main, ())


def run(source, before=None, **options):
    """Run `main(jit)` of `source` compiled, in this process, and require what it does in plain Python."""
    made = []

    def jit(function, **own):
        made.append(graphlift.compile(function, **{"backend": "eager"} | options | own))
        return made[-1]

    if before is not None:
        before()
    expected = _observe(source, lambda function, **_: function)
    assert expected["outcome"][1] == "'returned'", f"it fails in plain Python: {expected['outcome']}"
    difference = first_difference(expected, _observe(source, jit))
    assert difference is None, difference
    reports = [graphlift.explain(each) for each in made]
    return Start(
        sum(report.captures for report in reports),
        sum(report.loads for report in reports),
        [why for report in reports for why in report.not_stored],
        [text for report in reports for text in report.warnings],
        [(each.line, each.detail) for report in reports for each in report.breaks],
        expected,
    )


def start(source, before=None, **options):
    """As `run`, in a new process."""
    return in_process(run, source, before, **options)


def assert_restored(source, **options):
    first, second = start(source, **options), start(source, **options)
    assert not (first.loads or first.not_stored or first.warnings), first[:-1]
    assert first.captures and not (second.captures or second.warnings), second[:-1]
    assert second.loads and second.breaks == first.breaks, (first.breaks, second.breaks)
    return second


def root():
    return Path(os.environ["GRAPHLIFT_CACHE_DIR"])


def files():
    return sorted(path for path in root().rglob("*") if path.is_file())
