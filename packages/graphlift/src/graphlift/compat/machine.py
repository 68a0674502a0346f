"""All that is built into generated kernels besides their graph. Nothing here imports Inductor."""

import contextlib
import functools
import importlib
import os
import platform
import shutil
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

_C: Any = torch._C
_CONFIGS = ("torch._inductor.config", "torch._functorch.config")
_VARIABLES = ("TORCHINDUCTOR_", "ATEN_CPU_CAPABILITY", "AOT_PARTITIONER", "CXX")
_HARMLESS = ("cache", "compile_threads", "worker", "trace.")
"""Settings with one of these in their names do not alter the code."""
_FLAGS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.get_num_threads, torch.set_num_threads),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_deterministic_debug_mode, _C._set_deterministic_algorithms),
    *(
        (getattr(_C, f"_get_{getter}"), getattr(_C, f"_set_{setter}"))
        for getter, setter in {
            **{f"{kind}_sdp_enabled": f"sdp_use_{kind}" for kind in ("flash", "math", "cudnn")},
            "mem_efficient_sdp_enabled": "sdp_use_mem_efficient",
            **{name: name for name in ("cudnn_enabled", "mkldnn_enabled")},
        }.items()
    ),
    *(
        (
            functools.partial(_C._get_fp32_precision_getter, library, op),
            functools.partial(_C._set_fp32_precision_setter, library, op),
        )
        for library in ("cuda", "mkldnn")
        for op in ("matmul", "conv")
    ),
]


def flags() -> list[Any]:
    return [get() for get, _ in _FLAGS]


def set_flags(values: list[Any]) -> None:
    for (get, put), value in zip(_FLAGS, values, strict=True):
        if get() != value:
            put(bool(value) if put is _C._set_deterministic_algorithms else value)


def changed_settings() -> dict[str, dict[str, Any]]:
    """By module, what the program has changed in the configuration of torch's compilers."""
    changed = {}
    for name in _CONFIGS:
        module = sys.modules.get(name)
        entries = module._get_dict(skip_default=True) if module else {}
        if kept := {key: value for key, value in entries.items() if not _is_harmless(key)}:
            changed[name] = kept
    return changed


@contextlib.contextmanager
def settings_applied(changed: dict[str, dict[str, Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, entries in changed.items():
            stack.enter_context(importlib.import_module(name).patch(entries))
        yield


def variables() -> list[tuple[str, str]]:
    found = [(name, value) for name, value in os.environ.items() if name.startswith(_VARIABLES)]
    return sorted((name, value) for name, value in found if not _is_harmless(name.lower()))


def freezes_by_variable() -> bool:
    return os.environ.get("TORCHINDUCTOR_FREEZING") == "1"


def _is_harmless(name: str) -> bool:
    return any(word in name for word in _HARMLESS)


@functools.cache
def processor() -> str:
    """Kernels are built for the very processor at hand."""
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as file:
            first = file.read(1 << 14).partition("\n\n")[0]
    except OSError:
        return platform.processor()
    wanted = ("vendor_id", "cpu family", "model\t", "flags", "Features", "CPU part", "CPU implementer", "isa")
    return " ".join(line for line in first.splitlines() if line.startswith(wanted))


def compiler() -> object:
    """Enough to tell one release of the C++ compiler from another, without running it."""
    path = shutil.which(os.environ.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++"))
    return path and (os.path.basename(os.path.realpath(path)), os.stat(path).st_size)


def accelerator(devices: set[torch.device]) -> object:
    """Devices of one kind share code, whatever their index."""
    kinds = {
        (
            torch.cuda.get_device_name(each),
            torch.cuda.get_device_capability(each),
            torch.version.cuda,
            torch.backends.cudnn.version(),
        )
        for each in devices
        if each.type == "cuda" and torch.cuda.is_available()
    }
    return sorted(kinds)
