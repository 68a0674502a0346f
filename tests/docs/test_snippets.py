"""Every Python snippet of the manual, and every example, runs: each page or script in its own process.

Whatever needs a download runs under `-m pretrained`. `automation/snippets.py` says how to mark a snippet.
"""

import ast
import os
import re
import subprocess
import sys

import pytest

from automation import snippets
from automation.examples import EXAMPLES
from automation.layers import LAYERS, ROOT

PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("packages/*/README.md"), *ROOT.glob("docs/**/*.md")])


def case(path, *values, downloads=False):
    name = path.relative_to(ROOT).as_posix()
    return pytest.param(path, *values, id=name, marks=[pytest.mark.pretrained] * downloads)


def page_cases():
    for page in PAGES:
        needs = {snippet.needs for snippet in snippets.read(page)}
        if None in needs:
            yield case(page, [])
        if snippets.DOWNLOAD in needs:
            yield case(page, ["--download"], downloads=True)


def run(folder, *arguments):
    sources = [str(layer.package.parent) for layer in LAYERS]
    path = os.pathsep.join(filter(None, [*sources, os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=900)


@pytest.mark.parametrize(("page", "options"), list(page_cases()))
def test_the_snippets_of_a_page_run(page, options, tmp_path):
    result = run(tmp_path, "-P", snippets.__file__, page, *options)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("script", [case(each.script, downloads=each.downloads) for each in EXAMPLES])
def test_an_example_runs(script, tmp_path):
    result = run(tmp_path, script)
    assert result.returncode == 0, result.stderr
    assert result.stdout


@pytest.mark.parametrize("script", [case(each.script) for each in EXAMPLES])
def test_an_example_imports_only_public_names(script):
    packages = {layer.module for layer in LAYERS}
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.Import):
            assert not [each.name for each in node.names if each.name.rpartition(".")[0] in packages]
        elif isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] in packages:
            assert node.module in packages
            assert {each.name for each in node.names} <= set(__import__(node.module).__all__)


@pytest.mark.parametrize("page", [case(page) for page in PAGES])
def test_the_links_of_a_page_lead_somewhere(page):
    prose = re.sub(r"(?ms)^ *```.*?^ *```|`[^`\n]*`", "", page.read_text())
    targets = re.findall(r"\]\(([^):#]+)(?:#[^)]*)?\)", prose)
    assert not [target for target in targets if not (page.parent / target).exists()]


def test_snippets_share_a_namespace_and_a_failure_names_its_line(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\nx = 1\n```\n"
        "<!-- needs a download -->\n```python\nx = 0\n```\n"
        "```sh\nnot python\n```\n"
        "- In a list:\n  ```python\n  print(1 // x)\n  ```\n"
    )
    assert run(tmp_path, snippets.__file__, page).stdout == "1\n"
    failure = run(tmp_path, snippets.__file__, page, "--download")
    assert failure.returncode == 1 and 'page.md", line 13' in failure.stderr
