"""Expands the grammar into a program. All chance comes through `choose`, so hypothesis can shrink it."""

import dataclasses
import re
import textwrap

from . import grammar, tensors

_HOLE = re.compile(r"\$([.=]?)([a-z]+)(?::([vne]+)\b)?")
_NAME = re.compile(r"[A-Za-z_]\w*")
_BOUND_KINDS = {"v": "any", "n": "int", "e": "error"}
_DEEPEST_BLOCK = 3


@dataclasses.dataclass(frozen=True)
class Program:
    """`source` defines `fresh()`, which resets the globals and returns arguments, `main` and `change`."""

    source: str
    uses_torch: bool = False

    @property
    def breaks_on_purpose(self):
        return "graph_break" in self.source or "print(" in self.source or "ON_PURPOSE" in self.source

    def __repr__(self):
        return "\n" + self.source


@dataclasses.dataclass(frozen=True)
class _Scope:
    assigned: set
    sees_arguments: bool
    bound: str = ""
    nesting: int = 0
    extras: tuple = ()


class Writer:
    def __init__(self, choose, uses_torch=False):
        """`choose(n)` gives an int in range(n); 0 always picks the simplest way."""
        self.choose = choose
        self.uses_torch = uses_torch
        parts = (grammar, tensors) if uses_torch else (grammar,)
        self.prefixes = {kind: prefix for part in parts for kind, prefix in part.PREFIXES.items()}
        self.leaves = {kind: leaves for part in parts for kind, leaves in part.LEAVES.items()}
        self.expressions = {
            kind: [each for part in parts for each in part.EXPRESSIONS.get(kind, ())] for kind in self.leaves
        }
        self.simple = [each for part in parts for each in part.SIMPLE]
        self.changes = [each for part in parts for each in part.CHANGES]
        self.breaks = []
        if choose(4) == 3:
            self.breaks = grammar.BREAKS + [f"'ON_PURPOSE'\n{each}" for each in tensors.BREAKS if uses_torch]

    def pick(self, options):
        return options[self.choose(len(options))]

    def program(self):
        scope = _Scope(set(), sees_arguments=True)
        statements = [self.guarded(self.statement(scope)) for _ in range(2 + self.choose(4))]
        body = "\n".join([*statements, self.fill("return $any", scope, 1)])
        arguments = sorted(name for name in set(_NAME.findall(body)) if self.kind_of(name) and name[1] != "g")
        listed = "".join(f"{name}, " for name in arguments)
        parts = [self.function(f"main({listed})", self.declared(body, scope, nested=False))]
        parts.append(self.function(f"change({listed})", f"{self.change(parts[0])}\nreturn [{listed}]"))
        definitions = self.definitions(parts)
        return Program(
            "\n".join([*definitions, self.fresh(definitions, parts, listed), *parts]), self.uses_torch
        )

    def guarded(self, statement):
        """Most statements log their error and go on, or few programs would get far."""
        if self.choose(4) == 0:
            return statement
        return f"try:\n{_indent(statement)}\nexcept Exception as error:\n    log.append(error)"

    def change(self, main):
        used = set(_NAME.findall(main))
        for _ in range(30):
            scope = _Scope(set(), sees_arguments=True)
            change = self.fill(self.pick(self.changes), scope, 0)
            names = _NAME.findall(change.removeprefix("del ").removeprefix("next("))
            variables_exist = all(name in used for name in names if self.kind_of(name))
            has_instances = names[0] in "AB" and not used.isdisjoint(("o0", "o1", "og"))
            if variables_exist and (names[0] in used or has_instances):
                attempt = f"with contextlib.suppress(Exception):\n    {change}"
                return self.declared(attempt, scope, nested=False)
        return "pass"

    def definitions(self, parts):
        """What main does not name is often left plain, which keeps programs short."""
        used = set(_NAME.findall("\n".join(parts)))
        texts = {}
        for name, template in grammar.DEFINITIONS.items():
            scope = _Scope(set(), sees_arguments=False, nesting=1)
            if name in used or name == "A" or self.choose(4) == 3:
                texts[name] = self.hoist_globals(self.fill(template, scope, 1), scope)
            else:
                texts[name] = grammar.PLAIN_DEFINITIONS[name]
        if re.search(r"g[01]\(", texts["g0"].partition("\n")[2]):
            # A generator that starts another while it is finalized would never finish being collected.
            texts["g0"] = grammar.PLAIN_DEFINITIONS["g0"]
        return list(reversed(texts.values()))

    def hoist_globals(self, text, scope):
        if not scope.assigned:
            return text
        header, rest = text.split("\n", 1)
        return f"{header}\n    global {', '.join(sorted(scope.assigned))}\n{rest}"

    def fresh(self, definitions, parts, listed):
        names = sorted(
            name for name in set(_NAME.findall("\n".join(definitions + parts))) if self.kind_of(name)
        )
        lines = [f"global {name}" for name in names if name[1] == "g"]
        for position, name in enumerate(names):
            earlier = [other for other in names[:position] if other[0] == name[0]]
            aliases = earlier and self.choose(4) == 3
            lines.append(f"{name} = {self.pick(earlier if aliases else self.leaves[self.kind_of(name)])}")
        holders = [name for name in names if name[0] == "l"]
        if holders and self.choose(3) == 2:
            lines.append(f"list.append({self.pick(holders)}, {self.pick(names)})")
        return self.function("fresh()", "\n".join([*lines, f"return [{listed}]"]))

    def kind_of(self, name):
        if len(name) == 2 and name[1] in "01g":
            return next((kind for kind, prefix in self.prefixes.items() if prefix == name[0]), None)
        return None

    def function(self, signature, body):
        return f"def {signature}:\n{_indent(body)}"

    def declared(self, body, scope, nested):
        names = sorted(name for name in scope.assigned if nested or name[1] == "g")
        return "".join(f"{'global' if name[1] == 'g' else 'nonlocal'} {name}\n" for name in names) + body

    def fill(self, template, scope, depth):
        def expand(hole):
            mark, kind, bound = hole.groups()
            inner = dataclasses.replace(scope, bound=scope.bound + bound) if bound else scope
            if mark:
                return self.variable(kind, inner, assigns=mark == "=")
            if kind in self.leaves:
                return self.expression(kind, inner, depth)
            column = hole.start() - template.rfind("\n", 0, hole.start()) - 1
            return getattr(self, f"write_{kind}")(inner).replace("\n", "\n" + " " * column)

        return _HOLE.sub(expand, template)

    def variable(self, kind, scope, assigns=False):
        name = self.prefixes["obj" if kind == "own" else kind] + self.pick(
            "001g" if scope.sees_arguments else "g"
        )
        if assigns:
            scope.assigned.add(name)
        return name

    def expression(self, kind, scope, depth):
        way = self.choose(10)
        bound = [name for name in scope.bound if _BOUND_KINDS[name] == kind]
        if bound and way < 4:
            return self.pick(bound)
        if depth > 0 and way > 3 and self.expressions[kind]:
            text = self.fill(self.pick(self.expressions[kind]), scope, depth - 1)
        elif way % 4 and (kind in self.prefixes or kind == "own"):
            return self.variable(kind, scope)
        else:
            text = self.pick(self.leaves[kind])
        return text if kind == "bases" or _NAME.fullmatch(text) else f"({text})"

    def statement(self, scope):
        way = self.choose(20)
        if way > 17 - 2 * (scope.nesting == 0) and self.breaks:
            return self.fill(self.pick(self.breaks), scope, 1)
        if way > 7 + 4 * scope.nesting and scope.nesting < _DEEPEST_BLOCK:
            return self.fill(
                self.pick(grammar.COMPOUND), dataclasses.replace(scope, nesting=scope.nesting + 1), 1
            )
        if way in (5, 6, 7) and scope.extras:
            return self.fill(self.pick(scope.extras), scope, 1)
        if way == 4 and scope.nesting:
            return self.fill(self.pick(grammar.JUMPS), scope, 1)
        return self.fill(self.pick(self.simple), scope, 2 if scope.sees_arguments else 1)

    def write_block(self, scope, *extras):
        scope = dataclasses.replace(scope, extras=(*scope.extras, *extras))
        return "\n".join(self.statement(scope) for _ in range(1 + self.choose(2)))

    def write_loop(self, scope):
        return self.write_block(scope, *grammar.IN_LOOP)

    def write_handler(self, scope):
        return self.write_block(scope, *grammar.IN_HANDLER)

    def write_function(self, scope):
        inner = dataclasses.replace(scope, assigned=set(), extras=())
        body = self.statement(inner) + "\n" + self.fill("return $any", inner, 1)
        return self.declared(body, inner, nested=True)

    def write_generating(self, scope):
        inner = dataclasses.replace(scope, assigned=set(), extras=tuple(grammar.IN_GENERATOR))
        first = self.fill(self.pick(grammar.IN_GENERATOR), inner, 1)
        lines = [first, self.write_block(inner)][:: self.pick((1, -1))]
        return self.declared("\n".join([*lines, self.fill("yield $any", inner, 1)]), inner, nested=True)

    def write_members(self, scope):
        return "\n".join(self.fill(self.pick(grammar.MEMBERS), scope, 1) for _ in range(1 + self.choose(4)))


def _indent(text):
    return textwrap.indent(text, "    ")
