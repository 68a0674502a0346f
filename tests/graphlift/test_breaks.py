"""What a break costs in code that does tensor work, and what needs no break at all."""

import logging
import sys
import tracemalloc

import numpy
import pytest
import torch
from torch import nn

import graphlift
from compiled import Counting, check

BACKENDS = ["eager", "aot_eager"]


def values(*numbers):
    return [(torch.full((2,), float(number)),) for number in numbers]


def compile_counting(function, **options):
    backend = Counting()
    return graphlift.compile(function, backend=backend, **options), backend


def test_a_branch_on_data_has_one_graph_for_each_side():
    def choose(x):
        if (x * 2).sum() > 0:
            return x.sin()
        return x.cos()

    check(choose, *values(1, -1, 2, -2, 3), fullgraph=False, graphs=3)


def test_a_while_on_data_has_as_many_graphs_however_long_it_runs():
    def halve(x):
        rounds = 0
        while x.abs().max() > 1:
            x = x / 2
            rounds += 1
        return x + rounds

    assert check(halve, *values(3, 1e3, 0.5, 1e9, 70), fullgraph=False).graphs <= 5


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_result_of_item_feeds_later_operations(backend):
    def scale(x):
        total, count = x.sum().item(), int(x[0])
        return x * total + count, x.new_ones(count).cumsum(0), torch.arange(count + 1)

    assert check(scale, *values(*range(2, 12)), fullgraph=False, backend=backend).graphs <= 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_result_of_tolist_feeds_later_operations(backend):
    def cut(x, lengths):
        first, second = lengths.tolist()
        return x[:first].sum() * second, x.split([first, second, 30 - first - second])

    calls = [(torch.arange(30.0), torch.tensor([n, 14 - n])) for n in range(2, 12)]
    assert check(cut, *calls, fullgraph=False, backend=backend).graphs <= 2


@pytest.mark.parametrize("backend", ["eager", pytest.param("aot_eager", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "key",
    [
        lambda i: i,
        lambda i: (slice(1, None), -1 - i),
        lambda i: (None, ..., i, slice(2)),
        lambda i: (torch.tensor([0, 2]), i, torch.tensor([1, 1])),
        lambda i: (i, 3, i % 3),
    ],
)
def test_the_counter_of_a_loop_with_a_break_indexes_without_a_graph_for_each_value(key, backend):
    def scan(x, count):
        for i in range(count):
            x[key(i)] = x[key(i)] * 2 + x[key(i)].sum().item()
        return x

    x = torch.arange(12.0 * 12 * 3).view(12, 12, 3).clone()
    assert check(scan, (x, 12), (x, 13), fullgraph=False, backend=backend).graphs <= 6


@pytest.mark.parametrize(
    "summary",
    [
        lambda history: history[-1] - history[-2] if len(history) > 1 else 0.0,
        lambda history: sum(history) / len(history),
        lambda history: max(history[-5:]),
        lambda history: history[0] + len(history),
    ],
)
def test_a_growing_history_can_be_read_without_a_capture_for_each_length(summary):
    def step(x, history):
        history.append((x * 2).sum().item())
        return x * summary(history)

    (compiled, _), plain, traced = compile_counting(step), [], []
    for (x,) in values(*range(30)):
        assert torch.equal(compiled(x, traced), step(x, plain)) and traced == plain
    assert graphlift.explain(compiled).captures <= 7


class Swallow:
    def __enter__(self):
        return self

    def __exit__(self, *details):
        return True


_read = graphlift.disable(torch.Tensor.item)


def _in_loop(x):
    for _ in range(3):
        x = x + _read(x.sum())
    return x


def _in_comprehension(x):
    return torch.stack([row * _read(row) for row in x + 1]).sin()


def _in_callee(x, depth=4):
    return _in_callee(x + 1, depth - 1) * 2 if depth else x * _read(x.sum())


def _in_with(x):
    with torch.no_grad(), Swallow():
        x = x * _read(x.sum())
        raise KeyError
    return x + 1


def _in_try_and_handler(x):
    try:
        x = x + _read(x.sum())
        raise ValueError(x)
    except ValueError as error:
        x = error.args[0] * _read(x.max())
    finally:
        x = x - _read(x.min())
    return x.cos()


def _in_generator(x):
    def steps(x):
        for _ in range(3):
            x = x * _read(x.mean())
            yield x

    return sum(step.sin() for step in steps(x))


@pytest.mark.parametrize(
    "function", [_in_loop, _in_comprehension, _in_callee, _in_with, _in_try_and_handler, _in_generator]
)
def test_a_break_anywhere_leaves_only_that_step_out(function):
    check(function, *values(0.5, 1.5, 2), fullgraph=False)
    compiled, x = graphlift.compile(function, backend=_labelled), torch.full((2,), 0.5)
    compiled(x)
    with torch.profiler.profile() as profile:
        compiled(x)
    outermost = {event.name for event in profile.events() if event.cpu_parent is None}
    assert outermost == {"graph", "aten::item", "aten::scalar_tensor"}  # The last hands a float to a graph.


def _labelled(module, example_inputs):
    return torch.profiler.record_function("graph")(module.forward)


def test_ten_thousand_breaking_iterations_take_constant_graphs_stack_and_memory():
    depths, sizes = set(), []

    @graphlift.disable
    def look(step):
        frame, depth = sys._getframe(), 0
        while frame := frame.f_back:
            depth += 1
        if step > 100:
            depths.add(depth)
        if step == 8000:
            tracemalloc.start()
        if step in (8500, 9999):
            sizes.append(tracemalloc.get_traced_memory()[0])

    def run(x):
        for step in range(10_000):
            x = x * 0.5 + step
            look(step)
        return x

    compiled, backend = compile_counting(run)
    try:
        result = compiled(torch.ones(2))
    finally:
        tracemalloc.stop()
    assert torch.equal(result, torch.full((2,), 19996.0))
    assert backend.graphs <= 3 and backend.ops >= 20_000
    assert len(depths) == 1 and sizes[1] - sizes[0] < 10_000


class LayerDrop(nn.Module):
    def __init__(self, probability):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(2, 2) for _ in range(6))
        self.probability = probability

    def forward(self, x):
        for layer in self.layers:
            if self.training and torch.rand([]) < self.probability:
                continue
            x = layer(x).tanh()
        return x


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("probability", [0.0, 0, 1.0])
def test_layer_drop_with_a_known_outcome_is_no_break_and_still_draws(probability, backend):
    check(LayerDrop(probability), *values(1, 2), graphs=1, backend=backend)


def test_layer_drop_by_chance_shares_graphs_between_layers():
    assert check(LayerDrop(0.4), *values(*range(12)), fullgraph=False).graphs <= 5


def test_a_draw_that_is_changed_has_no_known_range():
    def shifted(x):
        draw = torch.rand([])
        draw.sub_(1)
        return x + 1 if draw < 0 else x - 1

    check(shifted, *values(1, 2), fullgraph=False)


def _chunks(x):
    count = torch.div(x.shape[0], 4, rounding_mode="trunc") - 1
    padded = x.new_zeros((count + 1, 4))
    return x.view(count + 1, -1)[:count] + padded[count], count, count.item() * 2, bool(count > 2)


@pytest.mark.parametrize("backend", BACKENDS)
def test_size_arithmetic_in_tensors_is_no_break(backend):
    check(_chunks, (torch.arange(12.0),), graphs=1, backend=backend)


@pytest.mark.parametrize("backend", BACKENDS)
def test_size_arithmetic_in_tensors_follows_dynamic_sizes(backend):
    calls = [(torch.arange(4.0 * n),) for n in (4, 5, 6, 9)]
    check(_chunks, *calls, graphs=1, backend=backend, dynamic=True)


def test_a_size_inferred_from_a_quotient_is_a_constant_while_that_holds():
    def blocks(x):
        y = x.view(x.shape[0] // 4, -1)
        return y.sum(1) * y.shape[1]

    calls = [(torch.ones(size),) for size in (8, 12, 40, 10, 16)]
    first, _ = check(blocks, *calls, graphs=2, dynamic=True).modules
    assert "* 4" in first.code


def test_a_late_input_may_be_as_wide_as_one_whose_width_was_fixed():
    layer = nn.Linear(4, 4)
    calls = [(torch.ones(rows, 4), torch.ones(rows, 4)) for rows in (2, 3)]
    check(lambda x, y: layer(x) + y, *calls, graphs=1, dynamic=True)


def test_known_tensors_follow_torchs_arithmetic_where_it_is_not_pythons():
    def arithmetic(x):
        seven, changed = torch.tensor(-7), torch.tensor(3)
        changed.view(1).add_(x.long()[:1])
        results = [
            torch.div(seven, 2, rounding_mode="trunc"),
            torch.div(seven, 2, rounding_mode="floor"),
            seven % 3,
            10 - seven,
            torch.add(seven, 2, alpha=5),
            torch.tensor(2**62) * 4,
            torch.tensor(300, dtype=torch.int16) * 300,
            torch.tensor(3, dtype=torch.bool),
            seven / 2,
            changed,
        ]
        return [result.item() for result in results], x[: torch.tensor(1)]

    check(arithmetic, *values(1, 2), fullgraph=False)


def test_a_known_tensor_that_is_divided_by_zero_raises():
    check(lambda x: (torch.tensor(3) // 0).item(), *values(1), fullgraph=False)


def _plan(size):
    table = numpy.zeros((size, size))
    for row in range(size):
        for column in range(size):
            table[row, column] = numpy.sum(numpy.arange(row + column))
    return table


class Planned(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.size = nn.Linear(2, 2), 6

    def plan(self):
        return numpy.stack([self.row(index) for index in range(self.size)])

    def row(self, index):
        row = numpy.zeros(self.size)
        for column in range(self.size):
            row[column] = numpy.sum(numpy.arange(index + column))
        return row

    def project(self, array):
        return self.linear(self.linear.weight.new_tensor(numpy.sqrt(array[1, :2]))).tanh()

    def forward(self, x):
        x = self.linear(x)
        return self.project(self.plan()) * x


@pytest.mark.parametrize("function", [lambda x: torch.from_numpy(_plan(6)).sum() * x.sin(), Planned()])
def test_a_stretch_of_numpy_runs_natively(function):
    check(function, *values(1, 2), fullgraph=False)
    compiled, backend = compile_counting(function)
    compiled(torch.ones(2))
    assert graphlift.explain(compiled).captures <= 6 and backend.ops >= 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_printed_tensor_shows_what_it_held_then(backend):
    def narrate(x, y):
        print(x, y)
        doubled = x * 2
        print([doubled], {"shape": doubled.shape}, doubled.dtype, doubled.device)
        doubled[0].add_(1)
        x.add_(1)
        print(f"{doubled} {x!r} {x.sum():.3f}", str(y))
        x.mul_(3).unsqueeze_(0)
        return doubled

    def overlapping():
        base = torch.ones(3)
        return base[:2], base[1:]

    check(narrate, (torch.ones(2), torch.zeros(2)), overlapping, backend=backend)


def test_a_tensor_that_is_only_printed_is_not_copied():
    def narrate(x):
        y = x * 2
        print(y, x)
        return y.sin()

    (graph,) = check(narrate, (torch.ones(2, requires_grad=True),), graphs=1).modules
    assert "clone" not in graph.code


def test_a_printed_tensor_with_a_history_that_is_then_changed_breaks():
    def narrate(x):
        y = x * 2
        print(y)
        return y.add_(1)

    check(narrate, (torch.ones(2, requires_grad=True),), fullgraph=False, graphs=2)


def test_the_text_of_a_tensor_can_be_looked_at():
    def measure(x):
        text = f"{x * 2}"
        try:
            format(x, ".2f")
        except TypeError:
            text += "!"
        return x + len(text), text

    check(measure, *values(1, 1000), fullgraph=False)


def test_output_comes_once_when_the_graph_fails():
    def pick(x, index):
        print("before", x)
        picked = x[index]
        print("after")
        return picked

    check(pick, *[(torch.ones(2), torch.tensor([position])) for position in (0, 5, 1)], graphs=1)


def test_output_inside_a_custom_function():
    class Noisy(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            y = x * 2
            print(y)
            return y.add_(1)

        @staticmethod
        def backward(ctx, grad):
            print(grad)
            return grad * 2

    def run(x):
        Noisy.apply(x.sin()).sum().backward()

    check(run, *[(torch.ones(2, requires_grad=True),)] * 2, fullgraph=False)


def test_the_logging_of_transformers_is_no_break(caplog):
    logger = pytest.importorskip("transformers").logging.get_logger("graphlift_tests")

    def forward(x):
        logger.warning_once("Padding is slow.")
        logger.info("Got %s of shape %s", x, x.shape)
        logger.warning_advice("Some advice.")
        return x.add_(1)

    compiled, backend = compile_counting(forward, fullgraph=True)
    records = []
    for function in (forward, compiled):
        logging.Logger.warning_once.cache_clear()
        caplog.clear()
        for level in (logging.WARNING, logging.INFO):
            with caplog.at_level(level, logger.name):
                function(torch.ones(2))
        records.append([(each.pathname, each.lineno, each.funcName, each.levelno) for each in caplog.records])
    assert records[0] == records[1] and len(records[0]) == 4 and backend.graphs == 1
    assert "Got tensor([1., 1.]) of shape torch.Size([2])" in caplog.messages
