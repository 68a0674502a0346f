"""Runs tests on processors that this machine is not."""

import shutil
from pathlib import Path

import nox

from automation import environments
from automation.layers import LAYERS, ROOT

_ARM_TOOLS = "aarch64-linux-gnu"
_ARM_PLATFORMS = ("--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64")
# pip would judge torch's own requirements by this machine, so they are named here.
_ARM_TORCH = "torch==2.10.0"
_ARM_PACKAGES = (
    *("filelock", "fsspec", "jinja2", "networkx", "sympy", "typing-extensions"),
    *("expecttest", "hypothesis", "numpy", "pybind11", "pytest", "safetensors", "setuptools"),
)
KERNEL_TESTS = tuple(f"tests/quant/test_{name}.py" for name in ("cpu_kernels", "rotated", "released"))
"""They compare every set of kernels that the processor has with the reference."""

_VNNI_INSTRUCTION = (
    'asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(unsigned_bytes), "x"(signed_bytes));'
)
_VNNI_IN_AVX2 = """
  const __m256i even = _mm256_madd_epi16(_mm256_and_si256(unsigned_bytes, _mm256_set1_epi16(255)),
                                         _mm256_srai_epi16(_mm256_slli_epi16(signed_bytes, 8), 8));
  const __m256i odd = _mm256_madd_epi16(_mm256_srli_epi16(unsigned_bytes, 8),
                                        _mm256_srai_epi16(signed_bytes, 8));
  sum = _mm256_add_epi32(sum, _mm256_add_epi32(even, odd));
"""
_VNNI_TEST = "__get_cpuid_count(7, 1, &a, &b, &c, &d) && a & kAvxVnniBit"


def copy_tree(scratch: Path) -> dict[str, str]:
    """Copies what the tests need, and gives the environment in which they import it."""
    for name in ("csrc", "packages", "tests"):
        shutil.copytree(ROOT / name, scratch / name, symlinks=True, ignore=shutil.ignore_patterns("*.so"))
    shutil.copy(ROOT / "pyproject.toml", scratch)
    return {"PYTHONPATH": ":".join(map(str, scratch.glob("packages/*/src")))}


def on_arm(session: nox.Session, python: Path, scratch: Path, arguments: list[str]) -> None:
    """Builds both extensions with a cross compiler, and tests them under QEMU."""
    if not (shutil.which("qemu-aarch64") and shutil.which(f"{_ARM_TOOLS}-g++")):
        session.error(f"This session needs Debian's qemu-user and g++-{_ARM_TOOLS}, or the like")
    arm = environments.conda(session, "arm", "--platform=linux-aarch64", "python=3.11")
    target = f"--target={arm.parents[1]}/lib/python3.11/site-packages"
    pip = (python, "-m", "pip", "install", "--upgrade", "--only-binary=:all:", target, *_ARM_PLATFORMS)
    session.run(*pip, "--no-deps", _ARM_TORCH, silent=True)
    session.run(*pip, *_ARM_PACKAGES, silent=True)
    environment = copy_tree(scratch) | {
        "QEMU_LD_PREFIX": f"/usr/{_ARM_TOOLS}",
        **dict.fromkeys(("CC", "CXX"), f"{_ARM_TOOLS}-g++"),
        **dict.fromkeys(("LDSHARED", "LDCXXSHARED"), f"{_ARM_TOOLS}-g++ -shared"),
    }
    emulated = ("qemu-aarch64", "-cpu", "max,sve=off,pauth=off", arm)
    for layer in LAYERS:
        if layer.is_native:
            session.run(*emulated, layer.build_script.relative_to(ROOT), env=environment)
    # A new process of the emulated Python would need the kernel to know of QEMU.
    session.run(*emulated, "-m", "pytest", "-q", "-k", "not environment_chooses", *arguments, env=environment)


def with_avx_vnni(session: nox.Session, python: Path, scratch: Path, arguments: list[str]) -> None:
    """QEMU lacks this set. Its one instruction is spelled in AVX2, and all else is left as it is."""
    environment = copy_tree(scratch)
    for name, old, new in (("avx_vnni", _VNNI_INSTRUCTION, _VNNI_IN_AVX2), ("dispatch", _VNNI_TEST, "true")):
        source = scratch / f"csrc/quant/{name}.cpp"
        if old not in (text := source.read_text()):
            session.error(f"{source.name} no longer holds {old}")
        source.write_text(text.replace(old, new))
    session.run(python, "packages/quant/build_native.py", env=environment)
    session.run(python, "-m", "pytest", "-q", *arguments, env=environment)
