import ast
import gc
import importlib.util
import pathlib
import subprocess
import sys
import sysconfig
import types
import warnings
import weakref

import pytest

from evaluator import Evaluator
from graphlift_interpreter.bytecode import Op, decode, decoder
from graphlift_interpreter.bytecode.continuation import Start, build_continuation
from graphlift_interpreter.bytecode.flow import successors
from graphlift_interpreter.bytecode.native import count_values

MODULES = (
    *("argparse", "ast", "asyncio.base_events", "collections", "contextlib", "dataclasses", "enum"),
    *(
        "functools",
        "inspect",
        "logging",
        "os",
        "subprocess",
        "tarfile",
        "traceback",
        "typing",
        "unittest.mock",
    ),
)
# `async`, `import *`, `except*`, type parameters and template strings.
LEFT_TO_CPYTHON = {
    *("asynchronous code", "IMPORT_STAR", "CHECK_EG_MATCH", "CALL_INTRINSIC_1", "CALL_INTRINSIC_2"),
    *("GET_AITER", "BUILD_INTERPOLATION", "BUILD_TEMPLATE"),
}
PUSHES_ONE = {Op.CONST, Op.LOAD_LOCAL, Op.SAVE_LOCAL, Op.LOAD_CELL, Op.LOAD_GLOBAL, Op.GLOBALS, Op.NAMESPACE}
POPS_ONE = {Op.STORE_LOCAL, Op.STORE_CELL, Op.POP, Op.JUMP_IF, Op.JUMP_IF_IS, Op.POP_HANDLED}


def operands_and_results(op, arg):
    if op in PUSHES_ONE or op is Op.BUILD_DICT:
        return 0, 1
    if op in POPS_ONE or op in (Op.RETURN, Op.RAISE, Op.RERAISE):
        return 1, 0
    effects = {
        Op.COPY: lambda: (arg, arg + 1),
        Op.SWAP: lambda: (arg, arg),
        Op.SPREAD: lambda: (1, arg),
        Op.BUILD_TUPLE: lambda: (arg, 1),
        Op.BUILD_LIST: lambda: (arg, 1),
        Op.MAKE_FUNCTION: lambda: (len(arg[1]), 1),
        Op.IS: lambda: (2, 1),
        Op.LOAD_ATTR: lambda: (1, 1),
        Op.APPLY: lambda: (arg[1], 1),
        Op.CALL: lambda: (arg[0] + 1, 1),
        Op.CALL_SPREAD: lambda: (2 + arg, 1),
        Op.YIELD: lambda: (1, 1),
        Op.PUSH_HANDLED: lambda: (1, 2),
    }
    return effects[op]() if op in effects else (0, 0)


def consistent_depths(program):
    depths = {}
    pending = [(0, 0)]
    while pending:
        pc, depth = pending.pop()
        if pc in depths:
            assert depths[pc] == depth, (program.code, pc)
            continue
        depths[pc] = depth
        op, arg, _, handler = instruction = program.instructions[pc]
        operands, results = operands_and_results(op, arg)
        assert operands <= depth, (program.code, pc)
        assert op is not Op.RETURN or depth == 1, (program.code, pc)
        pending += [(following, depth - operands + results) for following in successors(instruction, pc)]
        if handler:
            can_raise = op in (
                Op.APPLY,
                Op.CALL,
                Op.CALL_SPREAD,
                Op.LOAD_ATTR,
                Op.RAISE,
                Op.RERAISE,
                Op.YIELD,
            )
            assert handler.depth <= depth - operands * can_raise, (program.code, pc)
            pending.append((handler.target, handler.depth + 1 + handler.keeps_offset))
    for unit, pc in program.origin.pcs.items():
        assert pc not in depths or depths[pc] == count_values(program.origin.shapes[unit]), (program.code, pc)
    return depths


def code_objects(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from code_objects(constant)


def compile_file(path):
    with warnings.catch_warnings(action="ignore"):
        return compile(pathlib.Path(path).read_bytes(), str(path), "exec", dont_inherit=True)


def code_of_module(name):
    spec = importlib.util.find_spec(name)
    return spec.loader.get_code(name)


def unsupported(program):
    reasons = {arg for op, arg, _, _ in program.instructions if op is Op.UNSUPPORTED}
    return {reason.removeprefix("the instruction ") for reason in reasons}


@pytest.mark.parametrize("name", MODULES)
def test_the_standard_library_decodes_with_consistent_depths(name):
    for code in code_objects(code_of_module(name)):
        program = decode(code)
        consistent_depths(program)
        assert unsupported(program) <= LEFT_TO_CPYTHON, code


@pytest.mark.slow
def test_the_whole_standard_library_decodes_and_can_be_continued():
    root = pathlib.Path(sysconfig.get_path("stdlib"))
    paths = [path for path in root.rglob("*.py") if "site-packages" not in path.parts]
    assert len(paths) > 500
    for path in paths:
        try:
            module = compile_file(path)
        except SyntaxError:
            continue
        for code in code_objects(module):
            program = decode(code)
            depths = consistent_depths(program)
            assert unsupported(program) <= LEFT_TO_CPYTHON, code
            for pc in list(depths)[program.origin.body :: 97]:
                build_continuation(program, Start(pc, (), (True,) * depths[pc], False, False))


def test_arguments_and_jumps_wider_than_a_byte():
    names = [f"v{n}" for n in range(300)]
    lines = ["def wide():", " total = 0", " for i in range(2):", "  if i:"]
    lines += [f"   {name} = {1000 + n}" for n, name in enumerate(names)]
    lines += [f"   total = (lambda: {' + '.join(names)})() + dict(a=1, b=2)['b']", " return total"]
    scope = {}
    exec("\n".join(lines), scope)
    evaluator = Evaluator()
    assert evaluator.run(scope["wide"]) == scope["wide"]()
    for step in range(1, evaluator.steps, 37):
        assert Evaluator(hand_over_at=step).run(scope["wide"]) == scope["wide"]()


def test_instructions_carry_their_lines():
    code = compile("a\n\nb(\n  c)", "<lines>", "exec")
    loads = [(arg, line) for op, arg, line, _ in decode(code).instructions if op is Op.LOAD_GLOBAL]
    assert loads == [("a", 1), ("b", 3), ("c", 4)]


def test_only_a_yield_with_something_to_run_has_a_handler():
    def generator(manager):
        yield "bare"
        with manager:
            yield "managed"
        yield from manager

    handlers = [handler for op, _, _, handler in decode(generator.__code__).instructions if op is Op.YIELD]
    assert [handler is not None for handler in handlers] == [False, True, True]


def test_a_value_known_to_be_a_bool_is_not_tested_for_truth():
    def truth_tests(function):
        instructions = decode(function.__code__).instructions
        return sum(op is Op.APPLY and arg[0].__name__ == "truth" for op, arg, _, _ in instructions)

    assert truth_tests(lambda a, b: 1 if a in b or a is b else 2) == 0
    assert truth_tests(lambda a, b: 1 if a < b else 2) == 1


def test_asynchronous_code_is_unsupported_from_its_start():
    async def coroutine():
        pass

    assert [instruction.op for instruction in decode(coroutine.__code__).instructions] == [Op.UNSUPPORTED]


def test_programs_are_cached_by_identity_and_not_for_ever():
    first, twin = (compile(ast.parse("1"), "<twin>", "exec") for _ in range(2))
    program = decode(first)
    assert first == twin and decode(twin) is not program
    decoder._recent.clear()
    assert decode(first) is program
    reference = weakref.ref(first)
    del program, first
    gc.collect()
    assert reference() is None


def test_an_unknown_python_can_import_but_not_decode():
    script = f"""
import sys
sys.path[:] = {sys.path!r}
import dataclasses, inspect, typing, graphlift_interpreter, graphlift_variables.extend
for name in [name for name in sys.modules if name.startswith("graphlift_interpreter.bytecode")]:
    del sys.modules[name]
sys.version_info = (3, 99, 0)
from graphlift_interpreter.bytecode import SUPPORTED, decode
print(SUPPORTED)
decode((lambda: 0).__code__)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "False\n"
    assert "RuntimeError: graphlift decodes the bytecode of CPython 3.11 to 3.14" in result.stderr
