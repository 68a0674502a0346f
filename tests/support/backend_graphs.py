"""Graphs of the form that the tracer hands to backends, built without it."""

import inspect

import torch
from torch import fx
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv, StatelessSymbolicContext

from graphlift.compat.compilers import Label


def graph_of(fn, *, floats=(), static=()):
    """Trace `fn`, which returns a tuple. `floats` and `static` name its varying floats and its weights."""
    graph = fx.Graph()
    tracer = fx.proxy.GraphAppendingTracer(graph)
    inputs = {name: fx.Proxy(graph.placeholder(name), tracer) for name in inspect.signature(fn).parameters}
    for name in static:
        inputs[name].node.meta["graphlift_static"] = True
    for name in floats:
        inputs[name].node.meta["graphlift_float"] = True
        inputs[name] = inputs[name].item()
    graph.output(tuple(result.node for result in fn(**inputs)))
    return fx.GraphModule({}, graph)


def emit(anchor, target, *args, **kwargs):
    """Add a call of a function or method to the graph of the proxy `anchor`."""
    kind = "call_method" if isinstance(target, str) else "call_function"
    return anchor.tracer.create_proxy(kind, target, args, kwargs)


def varying(value):
    return torch.tensor(value, dtype=torch.float64)


def compile_graph(backend, gm, inputs, *, dynamic=()):
    """Call `backend` as the tracer does. Inputs at the positions in `dynamic` get a symbolic first size."""
    mode = FakeTensorMode(shape_env=ShapeEnv())
    fakes = []
    for index in dynamic:
        sizes = [DimDynamic.DYNAMIC] + [DimDynamic.STATIC] * (inputs[index].dim() - 1)
        context = StatelessSymbolicContext(dynamic_sizes=sizes)
        fakes.append(mode.from_tensor(inputs[index], source=Label(f"input{index}"), symbolic_context=context))
    with tracing(TracingContext(mode)):
        return backend(gm, list(inputs))
