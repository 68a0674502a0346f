"""A memoiser that notices a change anywhere in a nested config, and says what changed.

It needs graphlift-sources and graphlift-guards, and no torch.
"""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from graphlift_guards import Check, Equals, Guard, Is, KeyOrder, Length, Same, TypeIs
from graphlift_sources import Local, Source


def describe(source: Source, value: object, seen: dict[int, Source]) -> Iterator[Guard]:
    """Guards that hold for as long as `value` looks the same, at every depth."""
    if value is None or type(value) in (bool, int, float, str, bytes):
        yield Equals(source, value)
    elif callable(value):
        yield Is(source, value)
    elif id(value) in seen:
        yield Same(seen[id(value)], source)
    else:
        seen[id(value)] = source
        yield TypeIs(source, type(value))
        yield from describe_parts(source, value, seen)


def describe_parts(source: Source, value: object, seen: dict[int, Source]) -> Iterator[Guard]:
    if isinstance(value, dict):
        yield KeyOrder(source, list(value))
        for key, item in value.items():
            yield from describe(source.entry(key), item, seen)
    elif isinstance(value, list | tuple):
        yield Length(source, len(value))
        for index, item in enumerate(value):
            yield from describe(source.item(index), item, seen)
    elif hasattr(value, "__dict__"):
        yield from describe(source.instance_dict(), vars(value), seen)
    else:
        raise TypeError(f"cannot watch {source.name}, a {type(value).__name__}")


class memoised:
    """Remembers the last result of a function that takes positional arguments."""

    def __init__(self, function: Callable[..., object]) -> None:
        self.function = function
        self.names = list(inspect.signature(function).parameters)
        self.check: Check | None = None

    def __call__(self, *arguments: object) -> object:
        if self.check is not None and self.check(arguments) is not None:
            return self.result
        print(f"  computing: {self.check.explain(arguments) if self.check else 'first call'}")
        guards: list[Guard] = []
        seen: dict[int, Source] = {}
        for index, (name, value) in enumerate(zip(self.names, arguments, strict=True)):
            guards += describe(Local(index, name), value, seen)
        self.check, self.result = Check(guards), self.function(*arguments)
        return self.result


@dataclass
class Config:
    widths: list[int] = field(default_factory=lambda: [784, 128, 10])
    optimiser: dict[str, object] = field(default_factory=lambda: {"name": "sgd", "slots": 1})


@memoised
def memory_needed(config: Config) -> int:
    weights = sum(a * b for a, b in zip(config.widths, config.widths[1:], strict=False))
    return 4 * weights * (1 + config.optimiser["slots"])


def main() -> None:
    config = Config()
    print(memory_needed(config))
    print(memory_needed(Config()))  # Another object that looks the same: nothing is computed.
    config.widths[1] = 256
    print(memory_needed(config))
    config.optimiser["slots"] = 2
    print(memory_needed(config))
    config.optimiser["decay"] = 0.1
    print(memory_needed(config))


if __name__ == "__main__":
    main()
