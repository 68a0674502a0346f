"""Writes the program of a seed: a function `f`, a `caller` that uses it, and the `CALLS` of that caller."""

import dataclasses
import random
import re
import warnings

import torch

from . import calls, grammar
from .filling import Filler, NothingFits
from .trials import Trial

_STRUCTURES = ("with", "try", "if", "blocks", "large")
_OPTIONAL = [*list(grammar.FAMILIES)[3:], "writes", "writes", "with", *_STRUCTURES]
_STATE = ["net.mean", "net.var", "net.bias"]


@dataclasses.dataclass(frozen=True)
class Program:
    """`source` may use the names of `library`. `dynamic` is the argument of `compile`."""

    source: str
    dynamic: bool | None = None


def write(seed):
    torch.manual_seed(seed)
    with warnings.catch_warnings(action="ignore"):
        return _Writer(random.Random(seed)).program()


def _indented(lines):
    return [f"    {line}" for line in lines or ["pass"]]


class _Writer:
    def __init__(self, random):
        self.random = random
        self.calls = calls.choose_calls(random)
        self.trial = Trial([eval(repr(call), {"torch": torch}) for call in self.calls])
        self.filler = Filler(random, self.trial)
        self.chance = self.filler.chance
        self.features = ["arithmetic", "layers", "views"]
        self.features += random.sample(_OPTIONAL, random.randint(1, 4))
        self.block = []

    def program(self):
        filler = self.filler
        setup, inputs = calls.make_inputs(self.random)
        if "large" in self.features:
            setup.append("big = torch.ones(20_000)")
            inputs.append("big")
        self.trial.run("\n".join(["start()", *setup]))
        filler.tensors = [*_STATE, "c", "b", "a"]
        if self.chance(0.15):
            setup += filler.lines(grammar.BEFORE_THE_CALL)

        filler.contexts = ["around(mode)"]
        body = self.statements(self.random.randint(2, 6))
        if self.chance(0.003):
            body += grammar.FLEX_ATTENTION
            self.trial.run("attended = (net.w0.detach() * net.bias)[None, None]")  # The real one is slow.
            filler.tensors.append("attended")
        results = self.choose_results(body)
        body.append(f"return dict({', '.join(f'{name}={name}' for name in results)})")
        self.trial.run(body[-1].replace("return", "out ="))

        text = "\n".join(body + self.block)
        known = ("a", "b", "c", "big", "net", "i", "s", "k")
        parameters = ", ".join(name for name in known if re.search(rf"\b{name}\b", text))
        caller = [*setup, *self.use(parameters, inputs, results, "earlier" in setup[-1])]
        if re.search(r"\bi\b", text) and self.chance(0.6):
            self.calls.insert(self.random.choice([1, 3, 3]), self.random.choice(self.calls) | {"bad": True})
        parts = [
            self.block,
            [f"def f({parameters}):", *_indented(body)],
            [f"def caller(f, {', '.join(self.calls[0])}):", *_indented(caller)],
            ["CALLS = [", *_indented([f"dict({_keywords(call)})," for call in self.calls]), "]"],
        ]
        dynamic = self.random.choice([None] * 14 + [True, False])
        return Program("\n\n\n".join("\n".join(part) for part in parts if part) + "\n", dynamic)

    def statements(self, count, depth=0):
        lines = []
        for _ in range(count):
            feature = self.random.choice(self.features)
            if feature not in _STRUCTURES:
                lines += self.filler.lines(grammar.FAMILIES[feature])
            elif depth < 2:
                try:
                    lines += getattr(self, f"write_{feature}")(depth + 1)
                except NothingFits:
                    continue
        return lines

    def write_with(self, depth):
        context = self.random.choice(grammar.CONTEXTS)
        self.filler.contexts.append(context)
        body = self.statements(self.random.randint(1, 2), depth)
        body += self.filler.lines(grammar.WRITES) if self.chance(0.4) else []
        self.filler.contexts.pop()
        return [f"with {context}:", *_indented(body)]

    def write_try(self, depth):
        before = list(self.filler.tensors)
        body = self.statements(self.random.randint(0, 1), depth) + self.filler.lines(grammar.WRITES)
        body += self.filler.lines(grammar.FAILURES, must_run=False)
        self.filler.tensors = before
        handler = self.random.choice(grammar.HANDLERS)
        return ["try:", *_indented(body), "except (IndexError, RuntimeError) as error:", f"    {handler}"]

    def write_if(self, depth):
        before, condition = list(self.filler.tensors), self.filler.lines(grammar.CONDITIONS)
        if not condition:
            raise NothingFits
        body = self.filler.lines(self.random.choice([grammar.WRITES, ["$t = $t * 2", "$t = $t.detach()"]]))
        self.filler.tensors = before
        return [f"if {condition[0]}:", *_indented(body)]

    def write_large(self, depth):
        return self.filler.lines(grammar.LARGE_WRITES)

    def write_blocks(self, depth):
        """The same function, called in a row on different weights."""
        filler = self.filler
        if self.block:
            raise NothingFits
        outside, first = list(filler.tensors), "v0 = (h @ w).tanh()"
        chosen = filler.lines([f"h = $x.float(); w = net.w0; {first}"])
        if not chosen:
            raise NothingFits
        self.block = ["pending"]
        filler.tensors, filler.words["weight"] = ["net.mean", "h", "v0"], ["w"]
        body = [first, *self.statements(self.random.randint(2, 4), depth)]
        last = [name for name in filler.tensors[2:] if self.trial.are_alike(name, "v0")][-1]
        body.append(f"return {self.random.choice([f'h + {last}', last])}")
        filler.tensors, filler.words["weight"] = outside, grammar.WORDS["weight"]
        extras = "".join(f", {n}" for n in ("big", "net", "i", "s", "k") if re.search(rf"\b{n}\b", str(body)))
        self.block = [f"def block(h, w{extras}):", *_indented(body)]
        self.trial.run("\n".join(self.block))
        start = chosen[0].removeprefix("h = ")
        steps = [f"$v = block({start}, net.w0{extras})", f"$v2 = block($v, net.w1{extras})"]
        steps.append(f"$v3 = block($v2, net.w2{extras})")
        loop = f"$v = {start}\nfor w in (net.w0, net.w1, net.w2):\n    $v = block($v, w{extras})"
        return filler.lines(["\n".join(steps), loop])

    def choose_results(self, body):
        names = [name for name in self.filler.tensors if "." not in name]
        made = [name for name in names if name.startswith("v")]
        results = {names[-1], *(name for name in names if self.chance(0.3 if name in made else 0.08))}
        text = "\n".join(body)
        # Most of what nothing else uses, so that little of a program is dead.
        results |= {name for name in made if len(re.findall(rf"\b{name}\b", text)) == 1 and self.chance(0.8)}
        return [name for name in names if name in results]

    def use(self, parameters, inputs, results, has_earlier):
        """The rest of the caller: the call, and what is then done with the inputs and results."""
        filler, lines = self.filler, []
        call = f"attempt({', '.join(filter(None, ['f', parameters]))})"
        watched = [*inputs, "net", "out"]
        filler.contexts = []
        filler.results = [f'out["{name}"]' for name in results]
        filler.tensors = [*_STATE, "net.w0", *(name for name in inputs if name != "big"), *filler.results]
        is_twice = self.chance(0.12)
        if is_twice:
            lines += ["with around(mode):", f"    first = {call}"]
            lines += filler.lines(grammar.BETWEEN_CALLS) if self.chance(0.5) else []
            watched.append("first")
        everything = ", ".join(f"{name}={name}" for name in watched)
        lines += ["with around(mode):", f"    out = {call}", '    see("modes", modes=modes())']
        lines += [f'see("after the call", {everything}, facts=facts)', 'see("generator", draw=torch.rand(1))']
        if parameters.startswith("a") and self.chance(0.005):
            lines.append(f'see("export", is_free=attempt(export, f, {parameters}) is True)')
        main = max(
            filler.results[::-1], key=lambda name: sum(x.requires_grad for x in self.trial.values(name))
        )
        lacks = f" or not {main}.requires_grad" * self.trial.keep_calls_that_differentiate(main)
        lines += [f"if isinstance(out, Exception){lacks}:", "    return"]
        for _ in range(self.random.choice([0, 0, 1, 1, 2])):
            lines += filler.lines(grammar.BEFORE_BACKWARD)
        gradients = f'see("gradient", of=grads({everything}, kept=kept))'
        for left in reversed(range(self.random.choice([1, 1, 1, 2, 2, 3]))):
            filler.words["retain"] = ["retain_graph=True" if self.chance(0.6 if left else 0.1) else ""]
            if step := filler.lines(grammar.PASSES):
                lines += ["with around(mode):", *_indented(step)] if self.chance(0.02) else step
                if is_twice and not left and step[0].startswith("weigh") and len(step) == 1:
                    lines.append(step[0].replace("out[", "first["))
                lines.append(gradients)
        lines += ["earlier.backward()"] * has_earlier
        lines += [gradients] * (lines[-1] != gradients)
        return [*lines, f'see("at the end", {everything})', 'see("generator", draw=torch.rand(1))']


def _keywords(call):
    return ", ".join(f"{name}={value!r}" for name, value in call.items())
