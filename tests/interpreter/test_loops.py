"""A loop with a break in it needs a handful of segments, and constant stack and memory."""

import contextlib
import gc
import inspect
import sys
import weakref

import pytest

from graphlift_interpreter import Capturer, disable, graph_break, history_of

TURNS = 10_000
HANDFUL = 12


class Layer:
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, value):
        graph_break()
        return value + self.scale


def over_a_range(turns, visit):
    total = 0
    for i in range(turns):
        visit(i)
        total += i
    return total


def over_a_list(turns, visit):
    last = None
    for last in disable(list)(range(turns)):
        visit(last)
    return last


def over_a_dict(turns, visit):
    total = 0
    for key, value in disable(dict.fromkeys)(range(turns), 2).items():
        visit(key)
        total += value
    return total


def over_zip_and_enumerate(turns, visit):
    total = 0
    for i, (a, b) in enumerate(zip(range(turns), range(1, turns + 1))):
        visit(i)
        total += b - a
    return total


def over_a_generator(turns, visit):
    def produce():
        for i in range(turns):
            visit(i)
            yield i

    return max(produce())


def while_counting(turns, visit):
    i, rate = 0, 1.0
    while i < turns:
        visit(i)
        i, rate = i + 1, rate * 0.999
    return i, rate


def with_a_rare_branch(turns, visit):
    hundreds = 0
    for i in range(turns):
        if i % 100 == 0:
            hundreds += 1
        visit(i)
    return hundreds


def in_a_handler_in_a_callee(turns, visit):
    def body(i):
        with contextlib.suppress(KeyError):
            try:
                raise KeyError(i)
            finally:
                visit(i)

    for i in range(turns):
        body(i)


def in_a_comprehension(turns, visit):
    return all([visit(i) is None for i in range(turns)])


def nested(turns, visit):
    total = 0
    for i in range(turns // 10):
        for j in range(10):
            visit(10 * i + j)
            total += j
    return total


LOOPS = [
    *(over_a_range, over_a_list, over_a_dict, over_zip_and_enumerate, over_a_generator, while_counting),
    *(with_a_rare_branch, in_a_handler_in_a_callee, in_a_comprehension, nested),
]


def runs_of(compiled):
    return sum(
        point.runs(each) for point in compiled.__graphlift__.points.values() for each in point.segments
    )


@pytest.mark.parametrize("loop", LOOPS, ids=lambda loop: loop.__name__)
def test_ten_thousand_breaks(loop):
    samples = []

    @disable
    def visit(i):
        if i in (TURNS // 5, TURNS - 2):
            gc.collect(1)
            samples.append((len(inspect.stack(0)), sys.getallocatedblocks()))

    compiled = Capturer().compile(loop)
    assert compiled(TURNS, visit) == loop(TURNS, lambda i: None)
    (early_depth, early_blocks), (late_depth, late_blocks) = samples
    assert late_depth == early_depth and late_blocks - early_blocks < TURNS // 10
    assert history_of(compiled).captures <= HANDFUL
    assert runs_of(compiled) >= TURNS, "the loop was left to run natively"


def test_a_value_that_is_only_passed_along_is_not_guarded():
    def copy(items, out):
        for item in items:
            graph_break()
            out.append(item)

    items, out = [kind() for kind in (int, str, list, dict, set, float, object, bytes)] * 3, []
    compiled = Capturer().compile(copy)
    compiled(items, out)
    assert list(map(id, out)) == list(map(id, items))
    assert not history_of(compiled).recompiles


def test_layers_of_one_structure_share_their_segments():
    def forward(layers):
        value = 0
        for layer in layers:
            value = layer(value)
        return value

    counts = []
    for depth in (5, 200):
        compiled = Capturer().compile(forward)
        assert compiled([Layer(scale) for scale in range(depth)]) == sum(range(depth))
        counts.append(history_of(compiled).captures)
    assert counts[0] == counts[1]


def test_the_values_of_earlier_turns_are_let_go():
    alive, most = weakref.WeakSet(), []

    @disable
    def advance(previous):
        alive.add(following := Layer(0))
        most.append(len(alive))
        return following

    def run():
        state = None
        for _ in range(50):
            state = advance(state)

    Capturer().compile(run)()
    assert len(most) == 50 and max(most) == 2
