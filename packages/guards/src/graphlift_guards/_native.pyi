from collections.abc import Callable, Iterable
from types import MethodType, ModuleType
from typing import Any, Self, final, overload

from typing_extensions import disjoint_base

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

@final
class Dispatcher:
    miss: Callable[[Any], Any]
    def __new__(cls, miss: Callable[[Any], Any]) -> Self: ...
    def __call__(self, values: list[Any] | tuple[Any, ...], /) -> Any: ...
    def __len__(self) -> int: ...
    def add(self, check: Check, run: Callable[..., Any], /) -> None: ...
    def remove(self, check: Check, /) -> None: ...
    def clear(self) -> None: ...
    def hits(self, check: Check, /) -> int: ...
    @property
    def checks(self) -> tuple[Check, ...]: ...

@final
class Transfer:
    point: Any
    values: Any
    def __new__(cls, point: Any, values: Any) -> Self: ...

@disjoint_base
class Entry:
    function: Any
    dispatcher: Callable[[Any], Any]
    proceed: Callable[[Transfer], Any]
    bypass: Callable[[Any], bool] | None
    def __init__(
        self, function: Any, dispatcher: Callable[[Any], Any], proceed: Callable[[Transfer], Any]
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(self, instance: object, owner: type | None = None, /) -> MethodType: ...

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
def call_unobserved(
    is_observed: Callable[[Any], bool],
    silence: Callable[[], object],
    reader: Callable[..., object],
    tensor: object,
    /,
    *arguments: object,
) -> Any: ...
