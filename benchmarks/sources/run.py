"""What a source costs to make and to fetch, beside a frozen dataclass and `eval` of the same expression.

Run `python benchmarks/sources/run.py`.
"""

import timeit
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

from graphlift_sources import Local

COUNT = 10_000
NAMES = [f"attribute_{index}" for index in range(10)]


@dataclass(frozen=True)
class PeerSource:
    """The usual design: frozen, and made unique by hashing its fields into a table."""

    base: "PeerSource | None"
    name: str


def make_sources() -> None:
    bases = [Local(0, "self")]
    for index in range(COUNT // len(NAMES)):
        base = bases[index]
        bases += [base.entry(name) for name in NAMES]


def make_peers() -> None:
    bases = [PeerSource(None, "self")]
    table: dict[PeerSource, PeerSource] = {}
    for index in range(COUNT // len(NAMES)):
        base = bases[index]
        bases += [table.setdefault(made := PeerSource(base, name), made) for name in NAMES]


def report(title: str, ours: Callable[[], object], peer: Callable[[], object], number: int, count: int = 1) -> None:
    a, b = (min(timeit.repeat(call, number=number, repeat=15)) / number / count * 1e6 for call in (ours, peer))
    print(f"{title:<24}{a:>10.2f}{b:>10.2f}{b / a:>8.1f}x")


def main() -> None:
    print(f"{'':<24}{'ours us':>10}{'peer us':>10}{'ratio':>9}")
    report("make a source", make_sources, make_peers, 1, COUNT)
    model = SimpleNamespace(layers=[SimpleNamespace(config={"eps": 1e-5})])
    source = Local(0, "self").attribute("layers").item(0).attribute("config").entry("eps")
    text = source.name
    report("fetch from Python", lambda: source.fetch([model]), lambda: eval(text, {"self": model}), 1000)


if __name__ == "__main__":
    main()
