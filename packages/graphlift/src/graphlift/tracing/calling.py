"""The lines of a segment that call its graph, and those that take numbers from its results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from graphlift.backends.graph_call import TorchGraphCall
from graphlift.ir.graph import Input, Node
from graphlift.runtime.runner import float_tensor, needs_saving
from graphlift_effects import Emitter
from graphlift_guards import Expression
from graphlift_sources import Source
from graphlift_variables.extend import spell


def calling_lines(out: Emitter, call: TorchGraphCall, results: list[str], rerun: str) -> list[str]:
    parts: list[str | list[Source]] = []
    for origin, node in zip(call.origins, call.given, strict=True):
        if node.target is float:
            parts.append(f"{out.constant(float_tensor)}({spell(origin, out)})")
        elif not isinstance(origin, Source):
            parts.append(spell(origin, out))
        elif parts and type(parts[-1]) is list:
            parts[-1].append(origin)
        else:
            parts.append([origin])
    texts = []
    for part in parts:
        if type(part) is list:
            texts.append(f"*reads[{len(out.reads)}:{len(out.reads) + len(part)}]")
            out.reads += part
        else:
            texts.append(str(part))
    graph, (given, saved, got) = call.name, map(out.fresh_name, ("inputs", "saved", "outputs"))
    is_one_run = len(parts) == 1 and type(parts[0]) is list
    lines = [
        f"{given} = {texts[0][1:] if is_one_run else '(' + ''.join(f'{text}, ' for text in texts) + ')'}"
    ]
    if needs_saving(call.job):
        lines.append(f"{saved} = {graph}.save({given})")
    else:
        saved = "None"
    lines += [
        "try:",
        f"    {got} = {graph}.run(*{given})",
        "except BaseException as failure:",
        f"    {got} = {graph}.recover(failure, {given}, {saved})",
        f"    if {got} is None:",
        f"        return {rerun}",
    ]
    return lines + [f"{name} = {got}[{position}]" for position, name in enumerate(results)]


def late_lines(
    out: Emitter, nodes: Sequence[Node], names: dict[Node, str], origins: Mapping[Input, Expression]
) -> list[str]:
    """The lines that compute numbers from the results of the graph, which have `names`, and its inputs."""

    def text(operand: Any) -> str:
        if type(operand) is Input:
            return spell(origins[operand], out)
        return names[operand] if type(operand) is Node else out.constant(operand)

    lines = []
    for node in nodes:
        operands = ", ".join(map(text, node.args))
        name = names.get(node) or names.setdefault(node, out.fresh_name("number"))
        is_method = type(node.target) is str
        call = f"{operands}.{node.target}()" if is_method else f"{out.constant(node.target)}({operands})"
        lines.append(f"{name} = {call}")
    return lines
