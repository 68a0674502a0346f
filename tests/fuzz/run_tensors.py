"""Compare generated tensor programs with plain Python, in strict mode. A seed always gives the same program.

Each kind of difference is printed as a small script. The status is 1 if there is any.
"""

import argparse
import collections
import contextlib
import os
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
os.environ["GRAPHLIFT_STRICT"] = "1"
os.environ["GRAPHLIFT_CACHE"] = "0"

from tensor_fuzzing import comparing, shrinking, writer
from tensor_fuzzing.workers import Worker

SHARES = {
    "runs_to_the_end": "raise nothing in plain Python, but on purpose",
    "has_graph": "were captured, as one graph or more",
    "is_whole": "were captured with no break",
    "uses_eager_kernels": "used eager kernels, according to `explain`",
    "is_refused": "raise the documented error for `create_graph=True` after an input has changed",
    "differs_by_rounding": "differ by rounding in some call",
}
CRASH = comparing.Verdict(comparing.Difference("the process crashes or hangs", ""))


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="eager", help="`none` compares plain Python with itself")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=20_000, help="how many seeds")
    parser.add_argument("--seed", type=int, nargs="+", help="only these, each printed whole and then shrunk")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no program after this")
    parser.add_argument("--show", type=int, default=1, help="how many programs of each kind to print")
    parser.add_argument("--shrink", type=float, default=20, help="the most seconds spent on shrinking one")
    parser.add_argument("--save", type=Path, help="write the scripts into this folder instead")
    return parser.parse_args()


def check(seed, backend):
    return comparing.compare(writer.write(seed), backend)


def reproduction(seed, backend, difference, seconds):
    found = [difference]

    def still_fails(candidate):
        now = comparing.compare(candidate, backend).difference
        is_alike = now is not None and now.kind == difference.kind
        found.extend([now] * is_alike)
        return is_alike

    small = shrinking.shrink(writer.write(seed), still_fails, seconds)
    return f"# Seed {seed}: {found[-1].text}\n{shrinking.script(small, backend)}"


def show(worker, seed, difference, options):
    job = reproduction, seed, options.backend, difference
    text = (difference.text and worker.run(*job, options.shrink)) or worker.run(*job, 0)
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
        (options.save / f"{options.backend}_{seed}.py").write_text(text)
    else:
        print(text, flush=True)


def main():
    options = parse_arguments()
    started, counts, kinds = time.perf_counter(), collections.Counter(), collections.defaultdict(list)
    with contextlib.closing(Worker()) as worker:
        for seed in options.seed or range(options.start, options.start + options.count):
            if time.perf_counter() - started > options.seconds:
                break
            if options.seed:
                print(f"# Seed {seed}, whole\n{worker.run(writer.write, seed).source}")
            verdict = worker.run(check, seed, options.backend)
            if verdict is None and worker.run(check, seed, comparing.NO_COMPILER) is None:
                print(f"seed {seed} is left out: torch crashes on it with no compiler", flush=True)
                continue
            verdict = verdict or CRASH
            counts.update(["compared", *(name for name in SHARES if getattr(verdict, name))])
            if difference := verdict.difference:
                kinds[difference.kind].append(seed)
                print(f"seed {seed} differs: {difference.text[:300] or difference.kind}", flush=True)
                if len(kinds[difference.kind]) <= options.show or options.seed:
                    show(worker, seed, difference, options)

    seconds, total = time.perf_counter() - started, counts["compared"]
    print(
        f"{total} programs under {options.backend} in {seconds:.0f} s: {sum(map(len, kinds.values()))} differ"
    )
    for name, meaning in SHARES.items():
        print(f"{counts[name] / max(total, 1):7.1%} {meaning}")
    for kind, seeds in sorted(kinds.items(), key=lambda item: -len(item[1])):
        print(f"{len(seeds):7} {kind} (seeds {' '.join(map(str, seeds[:8]))})")
    return 1 if kinds else 0


if __name__ == "__main__":
    sys.exit(main())
