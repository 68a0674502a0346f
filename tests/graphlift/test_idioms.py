"""Code as others write it: caches, random numbers, NumPy, iterators, and torch's older spellings."""

import functools
import itertools
import operator
import random

import einops
import numpy
import pytest
import torch
from torch import nn
from torch.autograd import Variable

import graphlift
from compiled import Counting, check

BACKENDS = ["eager", "aot_eager"]
TABLE = numpy.arange(12, dtype="float32").reshape(3, 4)


def data():
    return (torch.randn(3, 4),)


def resized(x):
    noise = x.new().resize_(3, 4).fill_(2)
    return torch.FloatTensor().resize_as_(x).copy_(x) * noise


def data_replaced(x):
    y = x + 1
    old = y.view(-1)
    y.data = x * 3
    y.add_(1)
    x.data = y.clamp(0, 1)
    return y, old, x * 2


def memory_set(x):
    y = torch.zeros(1)
    y.set_(x)
    y.mul_(2)
    return y, x + 1


def array_filled(x):
    table = numpy.zeros((3, 4), dtype=numpy.float32)
    table[:, ::2] = numpy.sin(numpy.arange(3))[:, None]
    table *= numpy.sqrt(x.shape[1])
    return x + torch.from_numpy(table), table.sum()


def grid(x):
    rows, columns = numpy.meshgrid(numpy.linspace(-1, 1, 40), numpy.linspace(0, 1, x.size(1)))
    return x @ torch.FloatTensor(rows + 2.0 * columns) + torch.tensor(numpy.stack([rows])[0, 0]).float()


def array_round_trip(x):
    array = (x * 2).numpy()
    back = torch.from_numpy(array)
    back += array.shape[0]
    return array, back


class Scaled:
    def __init__(self, tensor):
        self.tensor = tensor

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func(*[each.tensor * 2 if isinstance(each, cls) else each for each in args], **(kwargs or {}))


WHOLE = {
    "sized": lambda x: x + torch.FloatTensor(3, 4).fill_(1) + torch.Tensor(x.size()).zero_(),
    "from values": lambda x: x * torch.LongTensor((1, 2, 3, 4)) + torch.Tensor([x.size(0)]),
    "variable": lambda x: (Variable(x) * 2, Variable(torch.ones(2), requires_grad=True)),
    "type": lambda x: x.type(torch.LongTensor).type_as(x).type("torch.DoubleTensor"),
    "requires_grad_": lambda x: (x * 2).requires_grad_().sin(),
    "distribution": lambda x: torch.distributions.Categorical(logits=x).sample(),
    "resize": resized,
    "data": data_replaced,
    "set": memory_set,
    "filled array": array_filled,
    "grid": grid,
    "round trip": array_round_trip,
    "outside array": lambda x: x + torch.from_numpy(TABLE) * torch.tensor(TABLE) + torch.as_tensor(TABLE),
    "array index": lambda x: x[:, numpy.array([2, 0])] + x[numpy.arange(3), :2],
    "returned array": lambda x: (x + 1, numpy.eye(2) * int(numpy.prod(x.shape))),
    "operator": lambda x: functools.reduce(operator.iadd, map(operator.methodcaller("sin"), [x, x]), 0),
    "getters": lambda x: operator.attrgetter("T")(operator.itemgetter(slice(1))(operator.neg(x))),
    "concat": lambda x: torch.cat(operator.concat([x], [x])) * operator.countOf([1, 1], 1),
    "override": lambda x: torch.add(x, Scaled(x)) + nn.functional.relu(Scaled(x)) + torch.sin(Scaled(x)),
    "rearrange": lambda x: einops.rearrange(x, "a (b c) -> c (a b)", c=2),
    "reduce": lambda x: einops.reduce(einops.repeat(x, "a b -> a n b", n=2), "a n b -> b", "mean"),
    "einsum": lambda x: einops.einsum(x, x, "a b, c b -> a c"),
    "pack": lambda x: einops.unpack(*einops.pack([x, x.sum(1)], "a *"), "a *"),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", WHOLE)
def test_an_idiom_is_one_graph(name, backend):
    check(WHOLE[name], data, data, graphs=1, backend=backend)


@pytest.mark.parametrize("name", ["rearrange", "reduce", "einsum", "pack"])
def test_einops_takes_symbolic_sizes(name):
    calls = [(torch.randn(rows, 4),) for rows in range(3, 30)]
    check(WHOLE[name], *calls, graphs=2)


def test_numpy_arithmetic_on_data_stays_numpys():
    check(lambda x: torch.from_numpy(numpy.tanh((x + 1).numpy()) * 2) - 1, data, graphs=2, fullgraph=False)


def test_an_array_that_a_tensor_changes_is_read_afterwards():
    def function(x):
        array = numpy.ones(4, dtype="float32")
        tensor = torch.from_numpy(array)
        tensor += x[0]
        first = array.sum()
        array[0] = 7
        return tensor * 1, first

    check(function, data, data, fullgraph=False)


def layers():
    return {
        "lstm": nn.LSTM(4, 4, 2, bidirectional=True),
        "gru": nn.GRU(4, 4),
        "rnn": nn.RNN(4, 4),
        "weight_norm": nn.utils.parametrizations.weight_norm(nn.Linear(4, 4)),
        "old weight_norm": nn.utils.weight_norm(nn.Linear(4, 4)),
        "spectral_norm": nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4)),
        "old spectral_norm": nn.utils.spectral_norm(nn.Linear(4, 4)),
        "lazy": nn.Sequential(nn.LazyLinear(5), nn.LazyBatchNorm1d(), nn.LazyLinear(2)),
    }


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "name",
    [
        "lstm",
        "gru",
        "rnn",
        "lazy",
        *(f"{age}{kind}_norm" for age in ("", "old ") for kind in ("weight", "spectral")),
    ],
)
def test_a_layer_trains_as_in_eager(name, backend):
    seen = []
    for wrap in (lambda layer: layer, functools.partial(graphlift.compile, backend=backend, fullgraph=True)):
        torch.manual_seed(0)
        layer = wrap(layers()[name])
        for _ in range(3):
            result = layer(torch.randn(3, 4))
            (result[0] if isinstance(result, tuple) else result).square().sum().backward()
        seen.append((result, layer.state_dict(), [each.grad for each in layer.parameters()]))
    torch.testing.assert_close(*seen)


@pytest.mark.parametrize("backend", BACKENDS)
def test_random_numbers_are_drawn_anew(backend):
    def function(x):
        scale = random.uniform(1, 2) + random.gauss(0, 1) + random.gauss(0, 1) + random.normalvariate(0, 1)
        return x * scale + random.randint(0, 9), random.random()

    counting = Counting(backend)
    compiled, x, seen = graphlift.compile(function, backend=counting, fullgraph=True), torch.ones(2), []
    for side in (function, compiled):
        random.seed(1)
        seen.append([[side(x) for _ in range(20)], random.random()])
    torch.testing.assert_close(*seen, rtol=0, atol=0)
    assert counting.graphs == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_failure_takes_draws_back(backend):
    def function(x, index, generator):
        noise = torch.randn(2, generator=generator) * random.random()
        try:
            return noise + x[index]
        except IndexError:
            return noise

    seen = []
    for side in (function, graphlift.compile(function, backend=backend, fullgraph=True)):
        random.seed(1)
        generator = torch.Generator().manual_seed(2)
        results = [side(torch.ones(2), torch.tensor([at]), generator) for at in (0, 5, 1)]
        seen.append([results, random.random(), generator.get_state()])
    torch.testing.assert_close(*seen, rtol=0, atol=0)


@pytest.mark.parametrize("size", [None, 2])
def test_a_cache_keeps_its_meaning(size):
    def story(wrap):
        settings, calls = {"scale": 2}, []

        @functools.lru_cache(size)
        def table(length, *, shift=0):
            return torch.arange(length) * settings["scale"] + shift

        @functools.lru_cache(size)
        def counted(length):
            calls.append(length)
            return [length]

        @wrap
        def function(x):
            calls.append("before")
            counted(4).append(1)
            return x + table(4, shift=1) + len(counted(4)), table(4, shift=1)

        x, seen = torch.ones(4), []
        for step in range(6):
            settings["scale"] += 1
            if step == 3:
                table.cache_clear()
            result, kept = function(x)
            seen += [result.tolist(), kept is table(4, shift=1)]
        return seen, calls, table.cache_info(), counted.cache_info()

    assert story(functools.partial(graphlift.compile, backend="eager", fullgraph=True)) == story(lambda f: f)


def test_a_stale_result_for_a_varying_number_is_the_one_used():
    def story(wrap):
        settings = {"scale": 2}
        scaled = functools.cache(lambda length: length * settings["scale"])
        function = wrap(lambda x: x * scaled(len(x)))
        seen = [function(torch.ones(length)).tolist() for length in (2, 3, 4)]
        settings["scale"] = 5
        return seen, [function(torch.ones(length)).tolist() for length in (5, 4, 3)]

    assert story(functools.partial(graphlift.compile, backend="eager", fullgraph=True)) == story(lambda f: f)


@pytest.mark.parametrize("make", [list, tuple, lambda items: range(20), lambda items: itertools.count(3, 2)])
def test_an_iterator_of_the_callers_advances(make):
    def function(x, items):
        for item in itertools.islice(items, 2):
            x = x * item
        return x + next(items)

    seen, counting = [], Counting()
    for side in (function, graphlift.compile(function, backend=counting, fullgraph=True)):
        items = iter(make([torch.full((2,), float(n)) for n in range(20)]))
        seen.append([[side(torch.ones(2), items) for _ in range(5)], next(items)])
    torch.testing.assert_close(*seen)
    assert counting.graphs <= 2


def test_a_name_that_never_reaches_the_graph_causes_no_recompile():
    compiled = graphlift.compile(lambda x, name: {"name": name, "loss": x.sum()}, backend="eager")
    assert [compiled(torch.ones(1), name)["name"] for name in "abc"] == ["a", "b", "c"]
    assert not graphlift.explain(compiled).recompiles


@pytest.mark.parametrize("backend", ["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_an_int_that_varies_is_not_narrowed(backend):
    def make(n):
        return torch.tensor(n), torch.as_tensor([[n, 1]]), torch.tensor(n, dtype=torch.float64)

    compiled = graphlift.compile(make, backend=backend, fullgraph=True)
    for n in (2, 3, 1700000000123, -(2**62)):
        torch.testing.assert_close(compiled(n), make(n), rtol=0, atol=0)
    assert graphlift.explain(compiled).captures == 2 and not graphlift.explain(compiled).eager_kernels
    narrow = graphlift.compile(lambda n: torch.full((2,), n, dtype=torch.int8) + 1, backend=backend)
    assert [narrow(n)[0] for n in (2, 3, 4)] == [3, 4, 5]
    with pytest.raises(RuntimeError, match="overflow"):
        narrow(300)
