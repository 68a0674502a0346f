"""Compare generated programs with CPython, in strict mode. Program n is the same on every run.

Each program is called twice on equal state, then with one piece of state changed, then with a forced break.
"""

import argparse
import collections
import functools
import os
import random
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
os.environ["GRAPHLIFT_STRICT"] = "1"

from fuzzing import properties
from fuzzing.shrinking import shrink
from fuzzing.writer import Writer

PROPERTIES = ("same", "change", "break")
WHOLE_TARGET = 0.9


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="how many programs to compare")
    parser.add_argument("--start", type=int, default=0, help="the number of the first program")
    parser.add_argument("--only", choices=PROPERTIES, action="append", help="check only this property")
    parser.add_argument(
        "--tensors", action="store_true", help="add tensor operations, and use graphlift.compile"
    )
    parser.add_argument("--show", type=int, default=5, help="shrink and print this many failing programs")
    return parser.parse_args()


def checks_for(seed, options):
    capture = properties.capture_tensors if options.tensors else properties.capture_python
    checks = {
        "same": functools.partial(properties.same_as_cpython, capture=capture),
        "change": functools.partial(properties.same_after_a_change, capture=capture),
    }
    if not options.tensors:
        instruction = int(400 ** random.Random(seed).uniform(0.3, 1))
        checks["break"] = functools.partial(properties.same_with_a_break, instruction=instruction)
    return {name: check for name, check in checks.items() if name in (options.only or PROPERTIES)}


def report_failure(program, check):
    def fails(candidate):
        try:
            return check(candidate).difference is not None
        except properties.Unsuitable:
            return False

    small = shrink(program, fails)
    print(
        f"{small.source}\n{getattr(check, 'keywords', {}).get('instruction', '')} {check(small).difference}\n"
    )


def main():
    options = parse_arguments()
    started = time.perf_counter()
    counts = collections.Counter()
    reasons = collections.Counter()
    seed = options.start - 1
    while counts["compared"] < options.count:
        seed += 1
        program = Writer(random.Random(seed).randrange, options.tensors).program()
        checks = checks_for(seed, options)
        try:
            verdicts = {name: check(program) for name, check in checks.items()}
        except properties.Unsuitable:
            counts["unsuitable"] += 1
            continue
        counts["compared"] += 1
        failed = [name for name, verdict in verdicts.items() if verdict.difference]
        if any(verdict.closes_late for verdict in verdicts.values()):
            counts["closes late"] += 1
            print(f"program {seed} closes a dropped generator at another moment", flush=True)
        if failed:
            counts["different"] += 1
            print(f"program {seed} differs ({', '.join(failed)})", flush=True)
            if counts["different"] <= options.show:
                report_failure(program, checks[failed[0]])
        if "same" in verdicts and not program.breaks_on_purpose:
            counts["unbroken"] += 1
            counts["whole"] += not verdicts["same"].breaks
            reasons.update(each.detail[:100] for each in verdicts["same"].breaks[:1])

    seconds = time.perf_counter() - started
    print(f"{counts['compared']} programs in {seconds:.0f} s: {counts['different']} differ")
    print(f"{counts['closes late']} others differ only in when a dropped generator is closed")
    print(f"{counts['unsuitable']} more were skipped, because they recurse or loop too long in plain Python")
    if counts["unbroken"]:
        share = counts["whole"] / counts["unbroken"]
        print(f"whole: {counts['whole']} of {counts['unbroken']} without a deliberate break ({share:.1%})")
    for reason, count in reasons.most_common(20):
        print(f"{count:6}  {reason}")
    return 1 if counts["different"] or counts["whole"] < WHOLE_TARGET * counts["unbroken"] else 0


if __name__ == "__main__":
    sys.exit(main())
