import functools

import pytest
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import graphlift
from compiled import Counting, check

BACKENDS = pytest.mark.parametrize("backend", ["eager", "aot_eager"])
LOG = []


def note(who, func, types, args, kwargs):
    LOG.append((who, func, types, len(args), sorted(kwargs or ())))


class Logged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        note(cls.__name__, func, types, args, kwargs)
        return super().__torch_function__(func, types, args, kwargs)


class Derived(Logged):
    pass


class Bare(torch.Tensor):
    pass


class Logging(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        note("mode", func, types, args, kwargs)
        return func(*args, **(kwargs or {}))


class Doubling(TorchFunctionMode):
    def __init__(self, factor=2):
        self.factor = factor

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return result * self.factor if func is torch.sin else result


def in_place(x, y):
    x += y
    x[0] = 3
    y.mul_(x)
    return x, y


def without_grad(x, y):
    with torch.no_grad():
        return x * y


PROGRAMS = {
    "functions": lambda x, y: (torch.add(x, y, alpha=2), torch.cat([y, x]), torch.add(input=y, other=x)),
    "methods": lambda x, y: (
        x.sin().view(-1).sum(dim=0),
        y.mul(x),
        x.max(0),
        x.split(1),
        x.to(torch.float64),
    ),
    "operators": lambda x, y: (x + 1, 1 - x, y * x, x / y, 2**x, x @ y, -x, abs(x), y < x, x == y, x // 2),
    "indexing": lambda x, y: (x[0], x[:, None], y[(x > 9).long()], [row for row in x]),
    "attributes": lambda x, y: (
        x.T + x.shape[0],
        x.dtype,
        x.size(0),
        x.dim(),
        len(x),
        x.numel(),
        x.grad,
        x.data,
    ),
    "python functions": lambda x, y: (functional.relu(x), functional.layer_norm(y, (2,), x[0]), x.norm()),
    "operator objects": lambda x, y: torch.ops.aten.add.Tensor(x, y) + torch.ops.aten.mul(y, x),
    "factories": lambda x, y: x + torch.ones(2, device=torch.device("cpu")) + torch.tensor([1.0, 2.0]),
    "in place": in_place,
    "no_grad": without_grad,
}


def described(value):
    if isinstance(value, (tuple, list)):
        return [type(value), *map(described, value)]
    if isinstance(value, torch.Tensor):
        with torch._C.DisableTorchFunction():
            return type(value), value.tolist(), value.requires_grad
    return value


def observed(function, kinds, modes=()):
    args = [(torch.arange(4.0).view(2, 2) + at).as_subclass(kind) for at, kind in enumerate(kinds, 1)]
    run = functools.reduce(lambda inner, mode: functools.partial(under, mode, inner), modes, function)
    LOG.clear()
    result = run(*args)
    return list(LOG), described(result), described(args)


def under(mode, function, *args):
    with mode:
        return function(*args)


def same(function, kinds, modes=(), backend="eager", fullgraph=True):
    counting = Counting(backend)
    compiled = graphlift.compile(function, backend=counting, fullgraph=fullgraph)
    for _ in range(2):
        assert observed(compiled, kinds, modes) == observed(function, kinds, modes)
    return counting


PLAIN = (torch.Tensor, torch.Tensor)


@pytest.mark.parametrize("kinds", [(Logged, torch.Tensor), (Derived, Logged), (Bare, Bare)], ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_subclass_hears_what_it_would_in_eager(name, kinds):
    assert same(PROGRAMS[name], kinds).graphs == 1


@pytest.mark.parametrize("kinds", [PLAIN, (Logged, torch.Tensor)], ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_mode_hears_what_it_would_in_eager(name, kinds):
    assert same(PROGRAMS[name], kinds, [Logging()]).graphs == 1


@pytest.mark.parametrize("name", ["methods", "in place"])
def test_with_a_tracing_backend(name):
    same(PROGRAMS[name], (Logged, torch.Tensor), [Logging(), Doubling()], backend="aot_eager")


def test_the_backend_gets_plain_tensors_and_no_mode():
    def backend(module, inputs):
        def run(*values):
            assert not torch.overrides.has_torch_function(values)
            return module.forward(*values)

        assert not torch.overrides.has_torch_function(inputs)
        return run

    compiled = graphlift.compile(torch.sin, backend=backend, fullgraph=True)
    with Doubling():
        assert type(compiled(torch.ones(2).as_subclass(Bare))) is Bare


@BACKENDS
def test_gradients_reach_a_subclass(backend):
    def run(function):
        x = torch.ones(2).as_subclass(Logged).requires_grad_()
        result = function(x).as_subclass(torch.Tensor)
        LOG.clear()
        result.sum().backward()
        return list(LOG), described(x.grad)

    function = lambda x: (x * x).sin()
    assert run(graphlift.compile(function, backend=backend, fullgraph=True)) == run(function)


def test_modes_entered_inside():
    def function(x, y):
        with Logging(), Doubling(3):
            inside = torch.sin(x)
        return inside + torch.sin(y)

    assert same(function, PLAIN).graphs == 1


@pytest.mark.parametrize("modes", [[], [Logging()]])
def test_modes_last_across_a_break(modes):
    def function(x, y):
        with Doubling(), torch.no_grad():
            z = torch.sin(x)
            graphlift.graph_break()
            with torch._C.DisableTorchFunctionSubclass():
                z = z + x.sum().item() + x
            z = torch.sin(z) + x
        return torch.sin(z)

    assert same(function, (Logged, torch.Tensor), modes, fullgraph=False).ops
    assert not torch.overrides.has_torch_function([torch.ones(1)])


def test_the_stack_of_modes_is_guarded():
    compiled = graphlift.compile(lambda x, y: torch.sin(x), backend="eager", fullgraph=True)
    for modes in ([], [Doubling()], [Doubling(5)], [Logging()], [Doubling(), Doubling()], []):
        assert observed(compiled, PLAIN, modes) == observed(lambda x, y: torch.sin(x), PLAIN, modes)


@pytest.mark.parametrize("disabler", [torch._C.DisableTorchFunction, torch._C.DisableTorchFunctionSubclass])
def test_being_disabled_is_guarded(disabler):
    function, kinds = PROGRAMS["operators"], (Logged, Logged)
    compiled = graphlift.compile(function, backend="eager", fullgraph=True)
    for modes in ([], [disabler()], [Logging(), disabler()], [Logging()]):
        assert observed(compiled, kinds, modes) == observed(function, kinds, modes)


def test_a_mode_hears_of_a_failing_operation_once():
    def function(x, y):
        try:
            return x[y.long() + 5]
        except IndexError:
            return x + 1

    same(function, PLAIN, [Logging()], fullgraph=False)


def test_a_default_device():
    def function(x):
        with torch.device("meta"):
            made = torch.ones(2) + functional.relu(torch.zeros(x.shape))
        return made.device, made.shape, torch.get_default_device(), torch.zeros(1).device, x + 1

    compiled, x = graphlift.compile(function, backend="eager", fullgraph=True), torch.ones(2)
    assert described(compiled(x)) == described(function(x))
    torch.set_default_device("meta")
    try:
        assert described(compiled(x)) == described(function(x))
    finally:
        torch.set_default_device(None)
    assert described(compiled(x)) == described(function(x))


HANDLED = {}


class Metres(torch.Tensor):
    def __new__(cls, data, unit="m"):
        made = torch.Tensor._make_subclass(cls, data)
        made.unit = unit
        return made

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        if func in HANDLED:
            return HANDLED[func](*args)
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
        return Metres(result, args[0].unit) if type(result) is torch.Tensor else result


HANDLED[torch.square] = lambda x: Metres((x * x).as_subclass(torch.Tensor), x.unit + "2")
HANDLED[torch.log] = lambda x: NotImplemented
HANDLED[torch.exp] = lambda x: x * x.sum().item()


def test_a_subclass_with_attributes_and_a_table():
    def function(x, unit):
        area = torch.square(Metres(x, unit) + 1)
        return area.unit, area.shape, type(area), area.as_subclass(torch.Tensor)

    check(function, (torch.ones(2), "m"), (torch.ones(2), "km"), graphs=1)


@pytest.mark.parametrize("operation", [torch.log, torch.exp])
def test_an_override_that_declines_or_breaks(operation):
    check(lambda x: operation(Metres(x + 1)).as_subclass(torch.Tensor), (torch.ones(2),), fullgraph=False)


class Wrapper(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        made = torch.Tensor._make_wrapper_subclass(cls, held.shape, dtype=held.dtype)
        made.held = held
        return made

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        LOG.append(func)
        return Wrapper(func(*[getattr(each, "held", each) for each in args], **(kwargs or {})))


class Watching(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        LOG.append(func)
        return func(*args, **(kwargs or {}))


@BACKENDS
def test_dispatch_subclasses_and_modes_see_every_operation(backend):
    def wrapped(x, y):
        z = Wrapper(x + 1)
        return functional.relu(y * z + z.shape[0]).sum().held, z[0].held, torch.sin(z).held

    def watched(x, y):
        z = x + 1
        with Watching():
            z = z.sin() * y
        return z.cos()

    assert same(wrapped, PLAIN, backend=backend, fullgraph=False).ops
    assert same(watched, PLAIN, backend=backend, fullgraph=False).ops
    same(PROGRAMS["operators"], PLAIN, [Watching()], backend=backend, fullgraph=False)


@functools.lru_cache
def cached_order(rank):
    return tuple(reversed(range(rank)))


@torch.compiler.allow_in_graph
def flipped(x, scale=1):
    return x.permute(cached_order(x.dim())) * scale


@torch.compiler.allow_in_graph
def labelled(x, labels):
    return {label: x + 1 for label in labels}


@BACKENDS
def test_allow_in_graph(backend):
    function = lambda x: (flipped(x + 1, scale=2), labelled(x, {"a": 1}))
    counting = check(function, (torch.rand(2, 3),), backend=backend, graphs=1)
    assert flipped in [node.target for node in counting.modules[0].graph.nodes]
