"""The lines of a segment that call its graph."""

from __future__ import annotations

from graphlift.backends.graph_call import TorchGraphCall
from graphlift.runtime.runner import float_tensor, needs_saving
from graphlift_effects import Emitter
from graphlift_sources import Source
from graphlift_variables.extend import spell


def calling_lines(out: Emitter, call: TorchGraphCall, results: list[str], rerun: str) -> list[str]:
    parts: list[str | list[Source]] = []
    for origin, node in zip(call.origins, call.job.graph.inputs, strict=True):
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
