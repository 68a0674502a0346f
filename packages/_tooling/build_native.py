"""Builds a layer's `_native` extension in place: `python packages/<layer>/build_native.py`.

That path is a link to this file. The flags are `[tool.graphlift.native]` of the pyproject.toml beside it.
"""

import os
import shutil
import tempfile
import tomllib
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import Distribution

PROJECT = Path(__file__).parent.resolve()  # Of the link, not of its target.


def build(package: Path | None = None, flags: tuple[str, ...] = ()) -> None:
    """Compile into the folder `package`, by default the layer's own, with more compiler and linker flags."""
    pyproject = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    layer = pyproject["project"]["name"].removeprefix("graphlift-")
    settings = pyproject["tool"]["graphlift"]["native"]
    package = package or PROJECT / "src" / f"graphlift_{layer}"
    # An sdist carries its own copy of the C++; a checkout keeps it at the top.
    sources = (PROJECT if (PROJECT / "csrc").is_dir() else PROJECT.parents[1]) / "csrc" / layer
    extension = Pybind11Extension(
        f"graphlift_{layer}._native",
        sorted(map(str, sources.glob("*.cpp"))),
        cxx_std=17,
        extra_compile_args=[*settings["compile-flags"], *flags],
        extra_link_args=[*settings.get("link-flags", ()), *flags],
    )
    command = Distribution({"ext_modules": [extension]}).get_command_obj("build_ext")
    with tempfile.TemporaryDirectory() as scratch, ParallelCompile(max=4):
        command.build_lib = command.build_temp = scratch
        command.force = True
        command.ensure_finalized()
        command.run()
        # Replaced in one step, since a running process may have the old library mapped.
        built = Path(command.get_ext_fullpath(extension.name))
        staged = package / f".{os.getpid()}{built.name}"
        shutil.copy(built, staged)
        staged.replace(package / built.name)


if __name__ == "__main__":
    build()
