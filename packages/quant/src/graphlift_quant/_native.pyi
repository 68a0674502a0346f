from collections.abc import Sequence
from typing import TypeAlias

_Grid: TypeAlias = tuple[int, bool]
_Coding: TypeAlias = tuple[int, bool, float]
_Weights: TypeAlias = tuple[Sequence[int], int, int, int, int]
_Window: TypeAlias = tuple[int, int, Sequence[int], Sequence[int]]

def supported_kernels() -> list[str]: ...
def active_kernels() -> str: ...
def select_kernels(name: str, /) -> None: ...
def use_thread_pool(parallel_for: int, get_num_threads: int, /) -> None: ...
def packed_bytes(layout: Sequence[int], /) -> int: ...
def pack(layout: Sequence[int], weight: int, packed: int, /) -> None: ...
def quantize(x: int, count: int, inverse_scale: float, grid: _Grid, out: int, /) -> None: ...
def dequantize(x: int, coding: _Coding, count: int, out: int, /) -> None: ...
def add(
    a: int, a_coding: _Coding, b: int, b_coding: _Coding, count: int, grid: _Grid, relu: bool, out: int, /
) -> None: ...
def max_pool2d(x: int, is_signed: bool, window: _Window, out: int, /) -> None: ...
def linear(
    x: int,
    coding: _Coding,
    rows: int,
    weights: _Weights,
    bias_ratio: float,
    grid: _Grid | None,
    relu: bool,
    out: int,
    /,
) -> None: ...
def dynamic_linear(x: int, out: int, rows: int, weights: _Weights, relu: bool, gelu: bool, /) -> None: ...
def conv2d(
    x: int,
    addend: int,
    out: int,
    coding: _Coding,
    window: _Window,
    weights: _Weights,
    bias_ratio: float,
    addend_coding: _Coding | None,
    grid: _Grid | None,
    relu: bool,
    /,
) -> None: ...
