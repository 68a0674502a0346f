"""Build graphlift_quant._native in place. The package build runs this, and so can you."""

import os
import tempfile
from pathlib import Path

from pybind11.setup_helpers import ParallelCompile, Pybind11Extension
from setuptools import Distribution

HERE = Path(__file__).resolve().parent
# An sdist carries its own copy of the C++; a checkout keeps it at the top.
SOURCES = (HERE if (HERE / "csrc").is_dir() else HERE.parents[1]) / "csrc" / "quant"


def build() -> None:
    extension = Pybind11Extension(
        "graphlift_quant._native",
        sorted(map(str, SOURCES.glob("*.cpp"))),
        cxx_std=17,
        # A fused multiply-add rounds once, so allowing it would make instruction sets disagree.
        extra_compile_args=["-O3", "-ffp-contract=off"],
    )
    command = Distribution({"ext_modules": [extension]}).get_command_obj("build_ext")
    with tempfile.TemporaryDirectory() as objects, ParallelCompile(default=os.cpu_count() or 1, max=4):
        command.build_lib, command.build_temp, command.force = str(HERE / "src"), objects, True
        command.ensure_finalized()
        command.run()


if __name__ == "__main__":
    build()
