"""Builds graphlift_guards._native in place, and replaces the old library in one step."""

import os
import shutil
import tempfile
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import Distribution

HERE = Path(__file__).resolve().parent
# An sdist carries its own copy of the C++; a checkout keeps it at the top.
SOURCES = (HERE / "csrc" if (HERE / "csrc").is_dir() else HERE.parents[1] / "csrc") / "guards"


def build(package: Path, flags: tuple[str, ...] = ()) -> None:
    """Compile the extension into the folder `package`, with extra compiler and linker `flags`."""
    extension = Pybind11Extension(
        "graphlift_guards._native",
        sorted(map(str, SOURCES.glob("*.cpp"))),
        cxx_std=17,
        extra_compile_args=[*(["-O2"] if os.name == "posix" else []), *flags],
        extra_link_args=list(flags),
    )
    command = Distribution({"ext_modules": [extension]}).get_command_obj("build_ext")
    with tempfile.TemporaryDirectory() as scratch, ParallelCompile(default=2):
        command.build_lib = command.build_temp = scratch
        command.force = True
        command.ensure_finalized()
        command.run()
        built = Path(command.get_ext_fullpath(extension.name))
        staged = package / f".{os.getpid()}{built.name}"
        shutil.copy(built, staged)
        staged.replace(package / built.name)


if __name__ == "__main__":
    build(HERE / "src" / "graphlift_guards")
