"""Builds the C++ kernels of many graphs in one run of the compiler, which then reads torch's headers once."""

from __future__ import annotations

import ast
import itertools
import re
import tempfile
from pathlib import Path
from typing import Any

from torch import fx

from graphlift.backends.kernels import wrappers
from graphlift.backends.kernels.artifacts import MODULE, Native, library_name
from graphlift.compat import inductor

_BUILDS_WITHOUT_HEADER = 3
_builds = itertools.count()
_INCLUDE = re.compile(r"^[ \t]*#include.*$", re.MULTILINE)
_PRELUDE = """
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdexcept>
#include <utility>

namespace graphlift {
void* (*data_pointer)(PyObject*);

template <typename T> T checked(T number) {
  if (number == -1 && PyErr_Occurred()) throw std::invalid_argument("a kernel is given no number");
  return number;
}

template <typename T> T argument(PyObject* value) {
  if constexpr (std::is_pointer_v<T>) {
    if (!PyTuple_CheckExact(value)) return static_cast<T>(data_pointer(value));
    return argument<T>(PyTuple_GET_ITEM(value, 0)) + argument<int64_t>(PyTuple_GET_ITEM(value, 1));
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(checked(PyFloat_AsDouble(value)));
  } else {
    return static_cast<T>(checked(PyLong_AsLongLong(value)));
  }
}

// A tuple of the arguments would take minutes to compile where there are hundreds.
template <typename... T, size_t... I>
PyObject* invoke(void (*kernel)(T...), PyObject* const* values, std::index_sequence<I...>) {
  try {
    kernel(argument<T>(values[I])...);
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
    return nullptr;
  }
  Py_RETURN_NONE;
}

template <typename... T> PyObject* call(void (*kernel)(T...), PyObject* const* values) {
  return invoke(kernel, values, std::index_sequence_for<T...>{});
}

PyObject* bind(PyObject*, PyObject* address) {
  data_pointer = reinterpret_cast<decltype(data_pointer)>(PyLong_AsVoidPtr(address));
  Py_RETURN_NONE;
}
}
"""
_KERNEL = """
namespace {name} {{
{code}
static PyObject* from_python(PyObject*, PyObject* const* values, Py_ssize_t) {{
  return graphlift::call(kernel, values);
}}
}}
"""
_MODULE = """
static PyMethodDef methods[] = {{{methods}{{"bind", graphlift::bind, METH_O, nullptr}}, {{}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "{module}", nullptr, 0, methods}};
PyMODINIT_FUNC PyInit_{module}() {{ return PyModuleDef_Init(&definition); }}
"""


class Library:
    def __init__(self) -> None:
        self._names: dict[str, str] = {}
        """The name of each distinct kernel, by its code."""

    def add(self, source: str, constants: dict[str, Any]) -> Native:
        """Takes the kernels out of Inductor's Python. The result lacks the name of the library."""
        statements, kernels = list[ast.stmt](), dict[str, str]()
        for statement in ast.parse(source).body:
            match statement:
                case ast.Assign(
                    [ast.Name(name)],
                    ast.Call(ast.Attribute(_, "cpp_pybinding"), [_, ast.Constant(str(code))]),
                ):
                    kernels[name] = self._names.setdefault(code, f"kernel_{len(self._names)}")
                case ast.Assign([ast.Name(name)]) if name in constants:
                    pass
                case ast.Expr() | ast.Delete() | ast.If():
                    pass
                case _:
                    statements.append(statement)
        return Native(wrappers.rewritten(statements, kernels), constants, "", kernels)

    def build(self) -> dict[str, bytes]:
        """The library by its name, unless there are no kernels."""
        if not self._names:
            return {}
        includes = dict.fromkeys(line for code in self._names for line in _INCLUDE.findall(code))
        kernels = [
            _KERNEL.format(name=name, code=_INCLUDE.sub("", code).replace('extern "C"', "static"))
            for code, name in self._names.items()
        ]
        methods = "".join(
            f'{{"{name}", reinterpret_cast<PyCFunction>({name}::from_python), METH_FASTCALL, nullptr}}, '
            for name in self._names.values()
        )
        with tempfile.TemporaryDirectory(prefix="graphlift-") as folder:
            path = Path(folder, f"{MODULE}.cpp")
            path.write_text(
                "\n".join([*includes, _PRELUDE, *kernels, _MODULE.format(module=MODULE, methods=methods)])
            )
            library = inductor.build_library(
                path, precompiles=next(_builds) >= _BUILDS_WITHOUT_HEADER
            ).read_bytes()
        return {library_name(library): library}


def selection(module: fx.GraphModule) -> Native:
    """The kernel of a graph that makes no call, and gives some of its inputs."""
    inputs: list[Any] = module.graph.find_nodes(op="placeholder")
    results: Any = module.graph.output_node().args[0]
    chosen = ", ".join("None" if each is None else f"inputs[{inputs.index(each)}]" for each in results)
    return Native(f"def kernel():\n    return lambda inputs: [{chosen}]", {}, "", {})
