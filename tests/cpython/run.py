"""Run the interpreter's own `test` package under graphlift, in strict mode, one test method at a time.

A test counts if it passes natively. It is captured whole if it passes with no graph break. Each module runs
in a process of its own, so that one that crashes or leaves state behind cannot affect the others.

CPython marks the tests of its own internals, such as reference counts and the reuse of tuples, so that other
implementations skip them. They are run and counted too, but only the others have to meet the targets.
"""

import argparse
import collections
import contextlib
import faulthandler
import fnmatch
import functools
import importlib
import importlib.util
import io
import json
import signal
import subprocess
import sys
import unittest

from graphlift_interpreter import Capturer, history_of

MODULES = """
    augassign baseexception binop bool class collections compare contains contextlib copy decorators
    defaultdict deque dict dictcomps dictviews enumerate exception_variations exceptions functools generators
    heapq index isinstance iter iterlen itertools keywordonlyarg list named_expressions operator ordered_dict
    patma positional_only_arg property raise range richcmp scope set slice sort subclassinit super tuple unary
    unpack userdict userlist with yield_from
""".split()
DIED = "the process died"
PASS_TARGET = 0.99
WHOLE_TARGET = 0.70


class Timeout(BaseException):
    pass


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, help="such as dict, for test.test_dict")
    parser.add_argument("-k", default="*", metavar="PATTERN", help="only tests whose id matches this glob")
    parser.add_argument("--timeout", type=int, default=30, help="seconds for each test")
    parser.add_argument("--reasons", type=int, default=20, help="how many break reasons to list")
    parser.add_argument("-v", "--verbose", action="store_true", help="print each failure and first break")
    parser.add_argument("--worker", type=int, metavar="FIRST_TEST", help=argparse.SUPPRESS)
    return parser.parse_args()


def cases_in(suite):
    for item in suite:
        if isinstance(item, unittest.TestSuite):
            yield from cases_in(item)
        elif type(item).__module__ != "doctest":
            yield item


def failure_of(case, timeout):
    """Run `case` with its class's fixtures. None if it passed, else the reason."""

    def expire(*_):
        raise Timeout

    result = unittest.TestResult()
    signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, timeout, 1)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            unittest.TestSuite([case]).run(result)
    except Timeout:
        return "Timeout"
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    problems = result.errors + result.failures + result.skipped + result.expectedFailures
    return problems[0][1] if problems else None


def run_compiled(case, timeout):
    name = case._testMethodName
    case = type(case)(name)
    method = getattr(case, name)
    compiled = Capturer(strict=True).compile(method)
    setattr(case, name, functools.wraps(method)(lambda: compiled()))
    failure = failure_of(case, timeout)
    breaks = history_of(compiled).breaks
    places = [f"{each.detail[:100]} @ {each.filename}:{each.line}" for each in breaks[:1]]
    return {"failure": failure, "break": places[0] if places else None}


def prepare_support():
    """Mark the tests of internals, and have C modules tested as loaded, not as second copies."""
    from test import support
    from test.support import import_helper

    def marking(decorator):
        def mark(test):
            test = decorator(test)
            test.tests_internals = True
            return test

        return mark

    detail, import_fresh = support.impl_detail, import_helper.import_fresh_module
    support.impl_detail = lambda *args, **guards: marking(detail(*args, **guards))  # Used by `cpython_only`.
    import_helper.import_fresh_module = lambda name, fresh=(), *args, **options: import_fresh(
        name, [each for each in fresh if not each.startswith("_")], *args, **options
    )


def tests_internals(case):
    return any(hasattr(each, "tests_internals") for each in (case, getattr(case, case._testMethodName)))


def work(options):
    """Print a line of JSON before and after each test that passes natively."""
    faulthandler.enable()
    prepare_support()
    module = importlib.import_module(f"test.test_{options.modules[0]}")
    cases = list(enumerate(cases_in(unittest.defaultTestLoader.loadTestsFromModule(module))))
    for index, case in cases[options.worker :]:
        if fnmatch.fnmatchcase(case.id(), options.k) and failure_of(case, options.timeout) is None:
            name = {"id": case.id(), "index": index, "internal": tests_internals(case)}
            print(json.dumps({**name, "failure": DIED, "break": None}), flush=True)
            print(json.dumps({**name, **run_compiled(case, options.timeout)}), flush=True)


def results_of(module, options):
    """A test that kills its process has failed, and another process takes the tests after it."""
    results, first = [], 0
    while True:
        command = [sys.executable, __file__, module, f"-k={options.k}", f"--timeout={options.timeout}"]
        finished = subprocess.run([*command, f"--worker={first}"], capture_output=True, text=True)
        lines = [json.loads(line) for line in finished.stdout.splitlines() if line.startswith('{"id"')]
        results += {line["index"]: line for line in lines}.values()
        if not lines or lines[-1]["failure"] != DIED:
            if finished.returncode:
                print(f"test_{module} ended with status {finished.returncode}:\n{finished.stderr[-2000:]}")
            return results, finished.returncode
        first = lines[-1]["index"] + 1
        lines[-1]["failure"] = f"{finished.stderr[-2000:]}\n{DIED}, with status {finished.returncode}"


def main():
    options = parse_arguments()
    if importlib.util.find_spec("test") is None or importlib.util.find_spec("test.test_dict") is None:
        return f"{sys.executable} was installed without CPython's `test` package. Use a Python that has it."
    if options.worker is not None:
        return work(options)
    totals, died = collections.defaultdict(collections.Counter), False
    reasons = collections.Counter()
    print(f"{'module':24}{'tests':>7}{'pass':>7}{'whole':>7}")
    for module in options.modules:
        results, status = results_of(module, options)
        passed = [result for result in results if not result["failure"]]
        whole = [result for result in passed if not result["break"]]
        print(f"{module:24}{len(results):7}{len(passed):7}{len(whole):7}", flush=True)
        died |= status != 0
        for column, counted in (("tests", results), ("passed", passed), ("whole", whole)):
            totals["all"][column] += len(counted)
            totals["without internals"][column] += sum(not result["internal"] for result in counted)
        for result in results:
            if result["failure"]:
                name = result["id"] + " (internals)" * result["internal"]
                print(f"  FAILED {name}: {result['failure'].strip().splitlines()[-1][:150]}")
                if options.verbose:
                    print(result["failure"][-2500:])
            elif result["break"]:
                reasons[result["break"].rpartition(" @ ")[0]] += 1
                if options.verbose:
                    print(f"  broke {result['id']}: {result['break']}")
    if not totals["without internals"]["tests"]:
        return "No test was selected."
    for name, total in totals.items():
        passed, whole = total["passed"] / total["tests"], total["whole"] / total["tests"]
        counts = f"{total['tests']:7}{total['passed']:7}{total['whole']:7}"
        print(f"{name:24}{counts}  {passed:.1%} pass, {whole:.1%} whole")
    print("The commonest first breaks:")
    for reason, count in reasons.most_common(options.reasons):
        print(f"{count:6}  {reason}")
    return 1 if died or passed < PASS_TARGET or whole < WHOLE_TARGET else 0


if __name__ == "__main__":
    sys.exit(main())
