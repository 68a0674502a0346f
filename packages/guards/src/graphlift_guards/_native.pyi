from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, Self, final

from graphlift_guards.failures import Failure
from graphlift_guards.guards import Guard
from graphlift_sources import Source

@final
class Check:
    def __new__(cls, guards: Iterable[Guard], reads: Iterable[Source] = ()) -> Self: ...
    def __call__(self, values: list[Any] | tuple[Any, ...], /) -> tuple[Any, ...] | None: ...
    def __len__(self) -> int: ...
    def explain(self, values: list[Any] | tuple[Any, ...], /) -> Failure | None: ...
    @property
    def guards(self) -> tuple[Guard, ...]: ...
    @property
    def reads(self) -> tuple[Source, ...]: ...
    @property
    def alive(self) -> bool: ...
    @property
    def steps_run(self) -> int: ...

def bind(
    *,
    guards: ModuleType,
    source_type: type,
    pin_type: type,
    getter_of: Callable[..., object],
    facts_of: Callable[..., object],
    is_tensor_type: Callable[..., object],
    lower: Callable[..., object],
    explain: Callable[..., object],
    freed: type,
) -> None: ...
def equals(expected: object, actual: object) -> bool: ...
def is_int(value: object, /) -> bool: ...
def is_float(value: object, /) -> bool: ...
def set_tensor_layout(
    base: type | None,
    impl: int = 0,
    rank: int = 0,
    inline_dims: int = 0,
    offset: int = 0,
    element: int = 0,
    keys: int = 0,
    plain_keys: int = 0,
    requires_grad: int = 0,
) -> None: ...
def read_tensor(tensor: object) -> tuple[tuple[int, ...], tuple[int, ...], int, bool, int, int] | None: ...
def unobserved(
    reader: Callable[..., object], is_observed: Callable[[Any], bool], silence: Callable[[], object]
) -> Callable[..., Any]: ...
