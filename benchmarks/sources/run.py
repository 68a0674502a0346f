"""What a source costs to make, fetch and load, beside the sources of `torch.compile`.

Run `python benchmarks/sources/run.py`.
"""

import gc
import pickle
import timeit
from collections.abc import Callable
from types import SimpleNamespace

from torch._dynamo.source import AttrSource, DictGetItemSource, GetItemSource, LocalSource

from graphlift_sources import Local

COUNT = 10_000
NAMES = [f"attribute_{index}" for index in range(10)]


def make_ours() -> list[object]:
    sources = [Local(0, "self")]
    for index in range(COUNT // len(NAMES)):
        sources += [sources[index].entry(name) for name in NAMES]
    return sources


def make_torchs() -> list[object]:
    """Ours are unique as made. These become so in a table, which is how a tracer uses them."""
    sources, table = [LocalSource("self")], {}
    for index in range(COUNT // len(NAMES)):
        sources += [table.setdefault(made := DictGetItemSource(sources[index], name), made) for name in NAMES]
    return sources


def report(title: str, *calls: Callable[[], object], number: int = 1, count: int = 1) -> None:
    rounds = [[timeit.timeit(call, number=number) for call in calls] for _ in range(15)]
    ours, theirs = (min(times) / number / count * 1e6 for times in zip(*rounds, strict=True))
    print(f"{title:<24}{ours:>10.2f}{theirs:>10.2f}{theirs / ours:>8.1f}x")


def main() -> None:
    gc.freeze()
    print(f"{'':<24}{'ours us':>10}{'torch us':>10}{'ratio':>9}")
    report("make a source", make_ours, make_torchs, count=COUNT)
    stored = [pickle.dumps(make()) for make in (make_ours, make_torchs)]
    report("load a source", lambda: pickle.loads(stored[0]), lambda: pickle.loads(stored[1]), count=COUNT)
    model = SimpleNamespace(layers=[SimpleNamespace(config={"eps": 1e-5})])
    ours = Local(0, "self").attribute("layers").item(0).attribute("config").entry("eps")
    layer = GetItemSource(AttrSource(LocalSource("self"), "layers"), 0)
    text = DictGetItemSource(AttrSource(layer, "config"), "eps").name
    scope = {"L": {"self": model}}
    report("fetch, against eval", lambda: ours.fetch([model]), lambda: eval(text, scope), number=1000)


if __name__ == "__main__":
    main()
