"""Every reason code has one entry in the manual, and every entry has a code."""

import ast
import re

from automation.layers import LAYERS, ROOT


def codes_in_source():
    """Read, not imported, so that a module which loads late is not missed."""
    for layer in LAYERS:
        for file in layer.package.rglob("*.py"):
            text = file.read_text()
            for node in ast.walk(ast.parse(text)) if "Reason(" in text else ():
                if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "Reason":
                    yield ast.literal_eval(node.args[0])


def codes_in_manual():
    sections = re.findall(r"(?ms)^## Reasons for .*?(?=^## )", (ROOT / "docs/explanations.md").read_text())
    return re.findall(r"(?m)^\| `([a-z-]+)` \| \S.* \| \S.* \|$", "".join(sections))


def test_codes_and_entries_are_in_step():
    codes = sorted(codes_in_source())
    assert "tensor-data" in codes
    assert len(set(codes)) == len(codes)
    assert codes == sorted(codes_in_manual())
