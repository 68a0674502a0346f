"""The projects agree with each other and with their source. `nox -s install` tries them for real."""

import re
import sys
import tomllib

import pytest
from poetry.core.factory import Factory

from automation import snippets, staging
from automation.examples import imported_packages
from automation.layers import LAYERS, ROOT, TOOLING, TOP

each_layer = pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name)


def dependencies(project):
    """The requirements that poetry-core would write, extras left out."""
    return [
        needed for needed in Factory().create_poetry(project).package.requires if not needed.is_optional()
    ]


def top_level_imports(layer):
    return {name for file in layer.package.rglob("*.py") for name in imported_packages(file)}


def test_every_package_is_a_layer():
    assert {folder.parent.name for folder in ROOT.glob("packages/*/src")} == {layer.name for layer in LAYERS}


@each_layer
def test_versions_are_equal_and_barred_from_pypi(layer):
    version = layer.pyproject["project"]["version"]
    assert version == TOP.pyproject["project"]["version"]
    assert "+" in version


def test_poetry_and_pip_are_given_the_same_torch():
    assert (
        TOP.pyproject["dependency-groups"]["tested-torch"] == (ROOT / "constraints.txt").read_text().split()
    )


@each_layer
def test_it_is_typed(layer):
    assert (layer.package / "py.typed").exists()
    assert (layer.package / "_native.pyi").exists() == layer.is_native


@each_layer
def test_its_readme_has_an_example_that_uses_it(layer):
    assert any(layer.module in snippet.code for snippet in snippets.read(layer.project / "README.md"))


@each_layer
def test_each_sibling_is_a_path_dependency(layer):
    siblings = [needed for needed in dependencies(layer.project) if needed.name.startswith("graphlift")]
    assert all(sibling.is_directory() for sibling in siblings)


@each_layer
def test_whatever_it_imports_is_declared(layer):
    declared = {needed.name.replace("-", "_") for needed in dependencies(layer.project)}
    if "torch" in declared:
        declared |= {"sympy", "triton", "cudnn"}  # Two come with torch, and one with quant's `cuda` extra.
    assert top_level_imports(layer) - sys.stdlib_module_names - {layer.module} <= declared


@each_layer
def test_a_project_with_siblings_or_cpp_has_the_shared_backend(layer):
    has_siblings = any(needed.is_directory() for needed in dependencies(layer.project))
    shared = layer.pyproject["build-system"]["build-backend"] == "_backend"
    assert shared == (has_siblings or layer.is_native)
    if shared:
        (folder,) = layer.pyproject["build-system"]["backend-path"]
        assert (layer.project / folder / "_backend.py").samefile(TOOLING / "_backend.py")


@each_layer
def test_a_project_with_cpp_has_the_shared_build_script(layer):
    assert layer.build_script.exists() == layer.is_native
    assert not layer.is_native or layer.build_script.samefile(TOOLING / "build_native.py")


@each_layer
def test_a_staged_project_stands_alone(layer, tmp_path):
    staging.stage(layer, tmp_path)
    pins = {layer.pin for layer in LAYERS}
    for needed in dependencies(tmp_path):
        requirement = re.sub(r"[ ()]", "", needed.to_pep_508())
        assert "@" not in requirement
        assert not requirement.startswith("graphlift") or requirement in pins
    build_system = tomllib.loads((tmp_path / "pyproject.toml").read_text())["build-system"]
    assert build_system["build-backend"] == "poetry.core.masonry.api"
    assert not list(tmp_path.rglob("*.so"))
    assert bool(list(tmp_path.rglob("*.cpp"))) == layer.is_native
    assert (tmp_path / "LICENSE").exists()


def test_no_documented_install_asks_an_index_for_a_bare_name_of_ours():
    texts = [
        file.read_text()
        for pattern in ("README.md", "docs/**/*.md", "packages/*/README.md", "packages/*/src/**/*.py")
        for file in ROOT.glob(pattern)
    ]
    commands = [command for text in texts for command in re.findall(r"pip install ([^`&\n]*)", text)]
    words = [word.strip("'\"") for command in commands for word in command.split()]
    ours = [word for word in words if word.startswith("graphlift")]
    assert ours and all(word.endswith(f"=={TOP.pyproject['project']['version']}") for word in ours), ours
