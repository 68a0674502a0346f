"""A graph capturer for NumPy, built on the layers that know nothing of torch.

It records ufuncs, operators and a few reductions. Whatever else is done to an array runs at a break.
"""

import operator
from typing import NamedTuple

import numpy as np

from graphlift_guards import Equals, Is, TypeIs
from graphlift_interpreter import Capturer, Domain, history_of
from graphlift_variables import Instance, Reason, Rules, Unsupported

NOT_RECORDED = Reason("not-recorded", "Nothing is wrong: NumPy runs this step itself.")
ARRAY_TYPES = (np.ndarray, np.float32, np.float64, np.int32, np.int64)
METADATA = (np.ndarray.shape, np.ndarray.ndim, np.ndarray.size)
ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "neg", "abs")
OPERATORS = {getattr(operator, name) for name in (*ARITHMETIC, "lt", "le", "gt", "ge", "eq", "ne")}

# Start from Python's rules. A ufunc never changes, and NumPy has one True and one False.
rules = Rules(Domain.rules)
rules.singletons |= {np.ufunc, np.bool_}


class Array(Instance):
    """An input of the graph if it has a source, else a result. `real` is its value in the traced call."""

    is_array = True

    def operate(self, function, operands):
        return self.tracer.recorder.record(function, operands, {}) if function in OPERATORS else None

    def read_field(self, descriptor):
        if descriptor not in METADATA:
            raise Unsupported(NOT_RECORDED, f"the {descriptor.__name__} of an array")
        return self.tracer.adopt(descriptor.__get__(self.real))

    def allocate(self, out):
        return self.tracer.recorder.output(self, out)


@rules.loader(*ARRAY_TYPES)
def load_array(tracer, source, value):
    """Guard all that the graph will assume. A subclass, or an array of objects, could run any code."""
    kind = type(value)
    tracer.require(TypeIs(source, kind))
    if kind is np.ndarray:
        tracer.require(Is(source.field(np.ndarray.dtype), value.dtype))
        tracer.require(Equals(source.field(np.ndarray.shape), value.shape))
    is_plain = kind in ARRAY_TYPES and value.dtype.kind in "biuf"
    return (Array if is_plain else Instance)(tracer, kind, source, value)


@rules.finder
def recording_rule(function):
    """Only pure operations are recorded, so one that is given `out` is not."""
    if type(function) is np.ufunc and function.nout == 1:
        count, keywords = function.nin, set()
    elif any(function is getattr(np.ndarray, name) for name in ("sum", "mean", "max", "min")):
        count, keywords = 1, {"axis", "keepdims"}
    else:
        return None

    def rule(tracer, *args, **kwargs):
        fits = len(args) == count and kwargs.keys() <= keywords
        return tracer.recorder.record(function, args, kwargs) if fits else None

    return rule


class Graph(NamedTuple):
    """A node is a function, the positions of its operands, and its keywords. Each appends one value."""

    constants: list
    nodes: list
    outputs: list

    def __call__(self, *inputs):
        values = [*self.constants, *inputs]
        with np.errstate(all="raise"):  # A warning must come from the user's line, so it fails the graph.
            for function, positions, options in self.nodes:
                values.append(function(*[values[position] for position in positions], **options))
        return [values[position] for position in self.outputs]


class Recorder:
    def __init__(self, tracer, backend):
        self.tracer, self.backend, self.steps, self.size = tracer, backend, [], 0

    def record(self, function, args, kwargs):
        operands = [argument.force() for argument in args]
        if not all(each.is_array or each.kind in (bool, int, float) for each in operands):
            return None
        # Asking a variable for its constant guards its value.
        operands = [each if each.is_array else each.constant() for each in operands]
        options = {name: value.constant() for name, value in kwargs.items()}
        self.tracer.before_recording()
        try:
            with np.errstate(all="ignore"):
                real = function(*[each.real if type(each) is Array else each for each in operands], **options)
        except Exception as error:
            raise Unsupported(NOT_RECORDED, f"{function.__name__} raises {error!r}") from None
        if type(real) not in ARRAY_TYPES:
            raise Unsupported(NOT_RECORDED, f"the program needs the {type(real).__name__} that this gives")
        result = Array(self.tracer, type(real), None, real)
        self.steps.append((function, operands, options, result))
        self.size += 1
        return result

    def begin(self, out):
        self.outputs = {}

    def output(self, array, out):
        name = out.fresh_name("result")
        self.outputs[name] = array
        return name

    def finish(self, out, rerun):
        if not self.steps:
            return []
        used = {id(each): each for _, operands, _, _ in self.steps for each in operands}.values()
        constants = [each for each in used if type(each) is not Array]
        inputs = [each for each in used if type(each) is Array and each.source]
        order = [*constants, *inputs, *(result for *_, result in self.steps)]
        position = {id(each): index for index, each in enumerate(order)}
        nodes = [(f, [position[id(x)] for x in operands], options) for f, operands, options, _ in self.steps]
        graph = Graph(constants, nodes, [position[id(each)] for each in self.outputs.values()])
        call = f"{out.constant(self.backend(graph), 'graph')}({out.values(inputs)})"
        # No write has been replayed yet, so after a failure plain Python can start the segment again.
        return [
            "try:",
            f"    [{', '.join(self.outputs)}] = {call}",
            "except Exception:",
            f"    return {rerun}",
        ]

    def guards(self):
        return []


class NumPy(Domain):
    """`backend` turns a `Graph` into the callable that runs it."""

    rules = rules

    def __init__(self, backend):
        self.backend = backend

    def record(self, tracer):
        return Recorder(tracer, self.backend)

    def is_array(self, value):
        return type(value) in ARRAY_TYPES

    may_compute = is_array


def show(graph):
    print("graph:", ", ".join(function.__name__ for function, _, _ in graph.nodes))
    return graph


def softmax(x, temperature, log):
    shifted = (x - x.max(axis=-1, keepdims=True)) / temperature
    log.append(x.shape)
    if shifted.min() < -50:  # A break: this needs the data.
        shifted = np.maximum(shifted, -50)
    weights = np.exp(shifted)
    return weights / weights.sum(axis=-1, keepdims=True)


if __name__ == "__main__":
    compiled = Capturer(NumPy(show), strict=True).compile(softmax)
    log = []
    for x in (np.eye(3), np.ones((3, 3)), 100 * np.eye(3), np.eye(3, dtype=np.float32)):
        assert np.array_equal(compiled(x, 0.5, log), softmax(x, 0.5, []))
    assert log == [(3, 3)] * 4
    history = history_of(compiled)
    for each in history.breaks:
        print("break:", each.headline)
    for each in history.recompiles:
        print("recompiled:", each.cause)
    assert len(history.breaks) == 1 and history.recompiles
