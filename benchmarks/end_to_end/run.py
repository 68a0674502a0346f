"""What a user waits for with the default backend, beside `torch.compile`. Run it on a quiet machine.

Each row is two fresh processes: a first start with every cache empty, and a restart on what that left.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

_START = Path(__file__).with_name("start.py")
_COLUMNS = ("first_call_s", "start_s", "restart_s", "warm_ms", "eager_ms", "peak_mb")


class Contest(NamedTuple):
    workload: str
    compilers: tuple[str, ...] = ("graphlift", "torch")
    flags: tuple[str, ...] = ()


_RECORDED = ("--mode", "reduce-overhead")
PARTS = {
    "inference": [Contest(name) for name in ("Llama, 24 layers", "BERT, 24 layers", "MiniLM")],
    "backward": [Contest(f"{name}, 24 layers, with backward") for name in ("Llama", "BERT")],
    "steps": [
        Contest(name) for name in ("Policy gradient", "Physics-informed network", "Small language model")
    ],
    "others": [
        Contest("Llama, 24 layers", ("by blocks", "background")),
        Contest("Llama, 96 layers", ("graphlift",)),
    ],
    "large-step": [
        Contest(f"distilgpt2, {part}", ("graphlift",), ("--alone",)) for part in ("whole step", "model alone")
    ],
    "offline": [
        Contest("Decoding a token", flags=_RECORDED),
        Contest("Policy gradient", flags=_RECORDED),
        Contest("Llama, 24 layers"),
    ],
}


def measure(contest, compiler, device):
    """The figures of both starts, or the end of the error of one."""
    command = [sys.executable, _START, contest.workload, compiler, "--device", device, *contest.flags]
    with tempfile.TemporaryDirectory() as folder:
        places = ("GRAPHLIFT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
        environment = os.environ | {name: f"{folder}/{name}" for name in places} | {"TMPDIR": folder}
        environment["GRAPHLIFT_STRICT"] = "1"  # A fault must not be timed as eager execution.
        if device == "cpu":
            environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        starts = []
        for _ in range(2):
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            if done.returncode:
                return {"error": done.stderr.strip().rpartition("\n")[2]}
            starts.append(json.loads(done.stdout.splitlines()[-1]))
    first, second = starts
    return second | {"restart_s": second["start_s"]} | {name: first[name] for name in _COLUMNS[:2]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--match", default="", help="only the workloads whose names hold this")
    parser.add_argument("--json", type=Path, help="written again after each row")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown parts {sorted(unknown)}; choose from {', '.join(PARTS)}")
    contests = [each for part in options.parts or list(PARTS)[:-1] for each in PARTS[part]]
    results = {}
    print(f"{'':<46}", *(f"{name:>12}" for name in _COLUMNS))
    for contest in (each for each in contests if options.match in each.workload):
        for compiler in contest.compilers:
            row = results.setdefault(contest.workload, {})[compiler] = measure(
                contest, compiler, options.device
            )
            cells = [row["error"]] if "error" in row else [f"{row[name]:>12.3f}" for name in _COLUMNS]
            print(f"{contest.workload:<34}{compiler:<12}", *cells, flush=True)
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
    return any("error" in row for rows in results.values() for name, row in rows.items() if name != "torch")


if __name__ == "__main__":
    sys.exit(main())
