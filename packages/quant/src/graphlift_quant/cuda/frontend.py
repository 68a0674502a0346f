"""Loads nvidia-cudnn-frontend on first use, and refuses set-ups that cannot work."""

import functools
import importlib
from types import ModuleType

OLDEST_CAPABILITY = (8, 0)
OLDEST_VERSION = 90000
BAD_VERSIONS = {90100: "its int8 matmul fails"}


class CudnnError(RuntimeError):
    """cuDNN cannot run an int8 op here."""


def version_name(version: int) -> str:
    major, rest = divmod(version, 10000 if version >= OLDEST_VERSION else 1000)
    return f"{major}.{rest // 100}.{rest % 100}"


def check_version(version: int) -> None:
    problem = "it is older than 9.0" if version < OLDEST_VERSION else BAD_VERSIONS.get(version)
    if problem:
        raise CudnnError(f"int8 ops cannot use cuDNN {version_name(version)}: {problem}; install a newer one")


def check_capability(name: str, capability: tuple[int, int]) -> None:
    if capability < OLDEST_CAPABILITY:
        raise CudnnError(
            f"int8 ops need a GPU of compute capability 8.0 or newer, and {name} has "
            f"{capability[0]}.{capability[1]}; run the model in float16, or in int8 on the CPU"
        )


@functools.cache
def load() -> ModuleType:
    try:
        cudnn = importlib.import_module("cudnn")
    except (ImportError, OSError) as error:
        raise CudnnError(
            "int8 ops on CUDA need nvidia-cudnn-frontend, which graphlift-quant's `cuda` extra installs; "
            f"importing it failed: {error}"
        ) from error
    check_version(cudnn.backend_version())
    return cudnn
