"""Makes a failing program small, and writes it as a script that needs only torch and graphlift."""

import ast
import copy
import dataclasses
import inspect
import time

from . import library

_SCRIPT_END = """\
for title, function in [("plain", f), ("compiled", graphlift.compile(f, backend={!r}, dynamic={!r}))]:
    for call in CALLS:
        print(f"--- {{title}}: {{call}}")
        torch.manual_seed(0)
        start()
        try:
            caller(function, **call)
        except Exception as error:
            print("raises", repr(error))"""


def shrink(program, still_fails, seconds):
    """Tries one small change after another, until none keeps the failure or the processor time is spent."""
    deadline, tree, position, is_smaller = time.process_time() + seconds, ast.parse(program.source), 0, False
    while time.process_time() < deadline:
        candidate = copy.deepcopy(tree)
        changes = list(_changes(candidate))
        if position >= len(changes):
            if not is_smaller:
                break
            position, is_smaller = 0, False
            continue
        changes[position]()
        smaller = dataclasses.replace(program, source=ast.unparse(candidate))
        if _is_complete(smaller.source) and still_fails(smaller):
            tree, program, is_smaller = candidate, smaller, True
        else:
            position += 1
    return program


def _changes(tree):
    """Each edits `tree`. Those that save most come first."""
    calls = tree.body[-1].value.elts
    if len(calls) > 1:
        yield from (_replacing(calls, index, []) for index in reversed(range(len(calls))))
    if tree.body[0].name == "block":
        yield _replacing(tree.body, 0, [])
    nodes = [node for function in tree.body[:-1] for node in ast.walk(function)]
    for name in sorted({n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)})[
        ::-1
    ]:
        yield lambda name=name: _Forgetting(name).visit(tree)
    for node in nodes:
        body = getattr(node, "body", None)
        for index in reversed(range(len(body))) if isinstance(body, list) else ():
            statement = body[index]
            yield _replacing(body, index, [])
            if isinstance(statement, (ast.With, ast.If, ast.Try)):
                yield _replacing(body, index, statement.body)
    for node in nodes:
        if isinstance(node, ast.Assign) and not isinstance(node.value, ast.Name):
            for name in sorted(_read(node.value) - set(vars(library)) - {"f"}):
                yield lambda node=node, name=name: setattr(node, "value", ast.Name(name, ast.Load()))
        elif isinstance(node, ast.Call):
            yield from (_replacing(node.keywords, index, []) for index in reversed(range(len(node.keywords))))
    for name in sorted({keyword.arg for keyword in calls[0].keywords}):
        yield lambda name=name: _Forgetting(name).visit(tree)


def _replacing(items, index, replacement):
    return lambda: items.__setitem__(slice(index, index + 1), replacement)


def _read(node):
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


class _Forgetting(ast.NodeTransformer):
    """Removes a variable: as a parameter, as something passed on, and with each statement that uses it."""

    def __init__(self, name):
        self.name = name

    def visit_arg(self, node):
        return None if node.arg == self.name else node

    def visit_Call(self, node):
        if getattr(node.func, "id", None) in ("attempt", "block"):
            node.args = [each for each in node.args if getattr(each, "id", None) != self.name]
        node.keywords = [k for k in node.keywords if self.name not in (k.arg, getattr(k.value, "id", None))]
        return self.generic_visit(node)

    def _visit_statement(self, node):
        node = self.generic_visit(node)
        is_key = any(isinstance(n, ast.Constant) and n.value == self.name for n in ast.walk(node))
        return None if is_key or self.name in _read(node) else node

    visit_Assign = visit_AugAssign = visit_Expr = _visit_statement


def _is_complete(source):
    """Whether it compiles, and no function reads a name that nothing defines."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return False
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    known = {*vars(library), *library.__builtins__, *(function.name for function in functions)}
    for function in functions:
        bound = {"error"} | {
            node.arg if isinstance(node, ast.arg) else node.id
            for node in ast.walk(function)
            if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        }
        if _read(function) - bound - known:
            return False
    return True


def script(program, backend):
    """The parts of the library that `program` uses, then the program, then a loop that prints both runs."""
    ending = _SCRIPT_END.format(backend, program.dynamic)
    text = inspect.getsource(library)
    lines, needed, parts = text.splitlines(), _read(ast.parse(f"{program.source}\n{ending}")), []
    for node in reversed(ast.parse(text).body[1:]):  # A definition uses only those above it.
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            name = node.names[0].asname or node.names[0].name
        else:
            name = node.targets[0].id if isinstance(node, ast.Assign) else node.name
        if name in needed:
            needed |= _read(node)
            first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
            part = "\n".join(lines[first - 1 : node.end_lineno])
            parts.insert(0, f"\n{part}" if "\n" in part else part)
    return "\n".join([*parts, "", program.source.strip(), "", ending, ""])
