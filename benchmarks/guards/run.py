"""What a check costs to run, build and load, beside the same conditions in torch's native guard tree.

Run `python benchmarks/guards/run.py`. The model is a BERT built on the spot, so nothing is downloaded.
"""

import gc
import io
import pickle
import sys
import timeit
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType

import torch
import transformers
from model_guards import ModelGuards, tensor_guard
from torch_peer import TorchGuards

from graphlift.compat import tensor_access
from graphlift_guards import Check, Dispatcher, Entry, Equals, Guard, Holds, Length
from graphlift_sources import Local, Probe, Source

MODES = (
    torch.is_grad_enabled,
    torch.is_inference_mode_enabled,
    torch.is_autocast_enabled,
    torch._C._is_any_autocast_enabled,
    torch.get_default_dtype,
    torch._C._get_default_device,
    torch._C._len_torch_function_stack,
    torch._C._len_torch_dispatch_stack,
    torch._C._is_torch_function_enabled,
    torch._C._get_deterministic_algorithms,
    torch._C._get_mkldnn_enabled,
    sys.exception,
)


def best(*calls: Callable[[], object], rounds: int = 30) -> list[float]:
    """Seconds per call. The calls take turns, so that a busy machine slows them alike."""
    timers = [timeit.Timer(call) for call in calls]
    numbers = [max(1, int(0.002 / min(timer.repeat(2, 1)))) for timer in timers]
    # The first of a turn's runs refills the caches that the other calls have emptied.
    pairs = list(zip(timers, numbers, strict=True))
    times = [[min(timer.repeat(3, number)) / number for timer, number in pairs] for _ in range(rounds)]
    return list(map(min, zip(*times, strict=True)))


def compare(
    title: str,
    guards: list[Guard],
    reads: list[Source],
    values: list[object],
    before: Callable[[], object] = tuple,
) -> None:
    check, peer = Check(guards, reads), TorchGuards(guards, values).root.check
    if check(values) is None or not peer(values):
        raise RuntimeError(f"{title}: the guards do not pass")
    idle, ours, theirs = best(
        lambda: (before(), values), lambda: (before(), check(values)), lambda: (before(), peer(values))
    )
    ours, theirs = (ours - idle) * 1e6, (theirs - idle) * 1e6
    print(f"{title:<40}{len(check):>7}{ours:>10.2f}{theirs:>10.2f}{theirs / ours:>7.1f}x")


def loader(check: Check) -> Callable[[], Check]:
    """Loads the check as a disk cache would, but finds pinned objects in a table rather than by import."""
    pinned = {id(guard.obj): guard.obj for guard in check.guards if hasattr(guard, "obj")}

    class Pickler(pickle.Pickler):
        def persistent_id(self, item: object) -> int | None:
            named = isinstance(item, (type, ModuleType, FunctionType, CodeType))
            if named and not getattr(item, "__module__", "").startswith("graphlift_"):
                pinned[id(item)] = item
            return id(item) if id(item) in pinned and item is not None else None

    class Unpickler(pickle.Unpickler):
        persistent_load = pinned.__getitem__

    file = io.BytesIO()
    Pickler(file).dump(check)
    return lambda: Unpickler(io.BytesIO(file.getvalue())).load()


def building(title: str, model: torch.nn.Module) -> None:
    found = ModelGuards(model)
    load = loader(Check(found.guards, found.reads))
    if load()([model]) is None:
        raise RuntimeError(f"{title}: the loaded guards do not pass")
    times = best(
        lambda: ModelGuards(model),
        lambda: Check(found.guards, found.reads)([model]),
        lambda: TorchGuards(found.guards, [model]),
        load,
        rounds=2,
    )
    print(f"{title:<24}{len(found.guards):>7}", *(f"{time * 1e3:>11.1f}" for time in times))


def calling() -> None:
    def add(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a + b

    tensors = torch.ones(4), torch.ones(4)
    reads = [Local(1, "args").item(0), Local(1, "args").item(1)]
    guards = [*map(tensor_guard, reads, tensors), Length(Local(2, "kwargs"), 0), *mode_guards()]
    dispatcher = Dispatcher(sys.exit)
    dispatcher.add(Check(guards, reads), add)
    entry, compiled = Entry(add, dispatcher, sys.exit), torch.compile(add, backend="eager")
    plain, ours, theirs = best(*(lambda call=call: call(*tensors) for call in (add, entry, compiled)))
    ours, theirs = (ours - plain) * 1e6, (theirs - plain) * 1e6
    print(f"beyond a plain `a + b`: Entry {ours:.2f} us, torch.compile {theirs:.2f} us, {theirs / ours:.1f}x")


def mode_guards() -> list[Guard]:
    return [Equals(Probe(mode), mode()) for mode in MODES]


def bert(layers: int) -> torch.nn.Module:
    sizes = {"vocab_size": 64, "hidden_size": 24, "intermediate_size": 32}
    return transformers.BertModel(transformers.BertConfig(**sizes, num_hidden_layers=layers))


def main() -> None:
    print(f"tensors are read {'directly' if tensor_access.install() else 'through the Python getters'}")
    small, twin, large = bert(12), bert(12), bert(120)
    gc.freeze()
    print(f"{'checking':<40}{'guards':>7}{'ours us':>10}{'torch us':>10}{'ratio':>8}")
    tensors: list[object] = [torch.ones(4, 8) for _ in range(200)]
    inputs: list[Source] = [Local(index, f"x{index}") for index in range(200)]
    matches = list(map(tensor_guard, inputs, tensors))
    compare("2 tensors and the global modes", matches[:2] + mode_guards(), inputs[:2], tensors)
    compare("200 tensors", matches, inputs, tensors)
    compare(
        "20 shape conditions", [Holds(("le", source.size(0), 512)) for source in inputs[:20]], [], tensors
    )
    found, both = ModelGuards(small), [small, twin]
    compare("BERT, 12 layers", found.guards, found.reads, [small])
    change = lambda: vars(small).update(calls=object())  # noqa: E731
    compare("  with an attribute set on every call", found.guards, found.reads, [small], change)
    compare("  on two models in turn", found.guards, found.reads, both, both.reverse)
    found = ModelGuards(large)
    compare("BERT, 120 layers", found.guards, found.reads, [large])
    print(
        f"\n{'building, in ms':<24}{'guards':>7}",
        *(f"{t:>11}" for t in ("the data", "the check", "torch", "loading")),
    )
    building("BERT, 12 layers", small)
    building("BERT, 120 layers", large)
    print()
    calling()


if __name__ == "__main__":
    main()
