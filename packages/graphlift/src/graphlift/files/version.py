"""What every stored entry depends on: graphlift's own files, Python, torch and the kind of machine."""

import hashlib
import importlib.util
import os
import platform
import sys

import numpy
import torch

_LAYERS = ("sources", "guards", "effects", "variables", "interpreter")
OWN_PACKAGES = frozenset(["graphlift", *(f"graphlift_{layer}" for layer in _LAYERS)])


def _source_digest() -> bytes | None:
    """Of every file in graphlift's packages; None if they are not plain files."""
    total = hashlib.sha256()
    for package in sorted(OWN_PACKAGES):
        spec = importlib.util.find_spec(package)
        if spec is None or not spec.origin or not os.path.isfile(spec.origin):
            return None
        for folder, inner, files in os.walk(os.path.dirname(spec.origin)):
            inner[:] = sorted(name for name in inner if name != "__pycache__")
            for name in sorted(name for name in files if name.endswith((".py", ".pyc", ".so"))):
                try:
                    with open(os.path.join(folder, name), "rb") as file:
                        total.update(os.fsencode(name) + b"\0" + file.read())
                except OSError:
                    return None
    return total.digest()


SOURCE_DIGEST = _source_digest()
"""Taken on import: by the first call, an upgrade may have replaced the files of the code that is running."""


def environment() -> object:
    versions = sys.version, str(torch.__version__), torch.version.git_version, numpy.__version__
    return (
        SOURCE_DIGEST,
        versions,
        (sys.platform, platform.machine(), torch.backends.cpu.get_cpu_capability()),
    )
