"""Rewrites the Python that Inductor writes around its kernels, so that it loads and runs with less work."""

from __future__ import annotations

import ast
import collections
import itertools
import re
from collections.abc import Container
from typing import Any

from graphlift.compat import inductor

_FOREIGN_OPERATOR = re.compile(r"torch\.ops\.(?!aten|prims|mkl|graphlift)")


def rewritten(statements: list[ast.stmt], kernels: Container[str]) -> str:
    """The source of a function that gives `call`. `kernels` are the names of the C++ functions."""
    ours = ast.parse("from graphlift_quant.extend import run_linears").body
    needed = _needed_for("call", [*ours, *map(_Direct().visit, statements)])
    has_foreign_operator = any(_FOREIGN_OPERATOR.search(ast.unparse(each)) for each in needed)
    for statement in needed:
        if isinstance(statement, ast.FunctionDef) and statement.name == "call":
            _pass_addresses(statement, kernels)
            if not has_foreign_operator:
                _make_checks_optional(statement)
    return _as_function(needed)


def _pass_addresses(call: ast.FunctionDef, kernels: Container[str]) -> None:
    """A view that only C++ reads is not made. Its base stands for it, or a pair of that and an offset."""
    names = [each for each in ast.walk(call) if isinstance(each, ast.Name)]
    assignments = collections.Counter(each.id for each in names if type(each.ctx) is ast.Store)
    as_tensor = collections.Counter(each.id for each in names if type(each.ctx) is ast.Load)

    def as_address(value: ast.expr) -> ast.expr:
        match value:
            case ast.Name(name):
                as_tensor[name] -= 1
            case ast.Call(ast.Name("reinterpret_tensor"), [base, _, _, ast.Constant(0)]):
                return as_address(base)
            case ast.Call(ast.Name("reinterpret_tensor"), [base, _, _, offset]):
                return ast.Tuple([as_address(base), offset], ast.Load())
        return value

    for statement in reversed(call.body):
        match statement:
            case ast.Expr(ast.Call(ast.Name(name), arguments)) if name in kernels:
                arguments[:] = map(as_address, arguments)
            case ast.Assign([ast.Name(name)], value) if assignments[name] == 1 and not as_tensor[name]:
                statement.value = as_address(value)


class _Direct(ast.NodeTransformer):
    """Calls torch without going through Inductor, and our own operators without the dispatcher."""

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        match node:
            case ast.Attribute(ast.Name("extern_kernels"), name) if inductor.extern_name(name):
                return ast.Attribute(ast.Name("torch", ast.Load()), name, ast.Load())
            case ast.Attribute(ast.Attribute(ast.Attribute(_, "aten"), name), "default"):
                if inductor.has_binding(name):
                    return ast.Attribute(ast.Name("torch", ast.Load()), name, ast.Load())
            case ast.Attribute(ast.Attribute(ast.Attribute(_, "graphlift"), "draw")):
                return ast.Name("draw", ast.Load())
            case ast.Attribute(ast.Attribute(ast.Attribute(_, "graphlift_quant"), "linears")):
                return ast.Name("run_linears", ast.Load())
        return self.generic_visit(node)


def _make_checks_optional(call: ast.FunctionDef) -> None:
    """Gives `call` the parameter `checks`, without which it takes sizes and strides on trust."""
    body: list[ast.stmt] = []
    for is_check, group in itertools.groupby(call.body, _is_check):
        lines = list(group)
        body += [ast.If(ast.Name("checks", ast.Load()), lines, [])] if is_check else lines
    call.body, call.args.defaults = body, [ast.Constant(True)]
    call.args.args.append(ast.arg("checks"))


def _is_check(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name))):
            return name.startswith(("assert_size_stride", "assert_alignment"))
    return False


def _needed_for(name: str, statements: list[ast.stmt]) -> list[ast.stmt]:
    wanted, needed = {name}, []
    for statement in reversed(statements):
        if not wanted.isdisjoint(_bound_by(statement)):
            needed.append(statement)
            wanted.update(each.id for each in ast.walk(statement) if isinstance(each, ast.Name))
    text = " ".join(map(ast.unparse, needed))
    if any(word in text for word in ("extern_kernels", "inductor_ops", "ops.inductor", "prims.inductor")):
        needed += ast.parse("import torch._inductor.compile_fx").body  # That registers them.
    return needed[::-1]


def _bound_by(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.Import(aliases) | ast.ImportFrom(_, aliases):
            return [each.asname or each.name.partition(".")[0] for each in aliases]
        case ast.FunctionDef(name) | ast.ClassDef(name):
            return [name]
    return [
        each.id for each in ast.walk(statement) if isinstance(each, ast.Name) and type(each.ctx) is ast.Store
    ]


def _as_function(statements: list[ast.stmt]) -> str:
    """A function that gives `call`."""
    (function,) = ast.parse("def kernel(): return call").body
    assert isinstance(function, ast.FunctionDef)
    function.body[:0] = statements
    return ast.unparse(function)
