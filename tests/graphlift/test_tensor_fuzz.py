"""Seeded slices of `tests/fuzz/run_tensors.py` and `run_operators.py`, and that those can tell a fault."""

import pytest
import torch

import graphlift
from tensor_fuzzing import comparing, shrinking, writer

OPERATORS = "floor_divide lerp cat sort unfold as_strided index_put native_batch_norm linalg.solve".split()


@pytest.mark.parametrize(("backend", "count"), [("eager", 35), ("aot_eager", 10)])
def test_generated_programs_do_what_they_do_in_plain_python(backend, count):
    verdicts = {seed: comparing.compare(writer.write(seed), backend) for seed in range(count)}
    assert not {seed: verdict.difference.text for seed, verdict in verdicts.items() if verdict.difference}
    assert sum(verdict.has_graph for verdict in verdicts.values()) >= 0.9 * count


@pytest.mark.parametrize("seed", [122, 147, 179, 188, 193, 258, 314, 319, 499, 514, 682])
def test_programs_that_are_seldom_generated_do_too(seed):
    assert not comparing.compare(writer.write(seed), "aot_eager").difference


@pytest.mark.parametrize(("backend", "names"), [("eager", OPERATORS), ("aot_eager", OPERATORS[:2])])
def test_operators_have_eagers_strides_aliases_and_errors(backend, names):
    from tensor_fuzzing import operators  # torch's samples take seconds to import.

    for name in names:
        differences, _, graphs = operators.check(name, backend, 1)
        assert not differences and graphs, name


def test_with_no_compiler_nothing_differs_and_most_programs_run_to_the_end():
    verdicts = [comparing.compare(writer.write(seed), comparing.NO_COMPILER) for seed in range(30)]
    assert not any(verdict.difference for verdict in verdicts)
    assert sum(verdict.runs_to_the_end for verdict in verdicts) >= 25
    assert writer.write(7) == writer.write(7) != writer.write(8)


PROGRAM = """\
def f(a):
    unused = a.cos()
    v1 = a * 0.1 * 10
    v2 = v1.floor() - (v1 > a).float()
    return dict(v1=v1, v2=v2, v3=a.t())

def caller(f, n):
    a = sample(n, 3, fill="whole", grad=True)
    out = attempt(f, a)
    see("after the call", a=a, out=out)
    see("generator", draw=torch.rand(1))
    weigh(out["v1"]).backward()
    see("gradient", of=grads(a=a))

CALLS = [dict(n=4), dict(n=5)]
"""


def compare_with(monkeypatch, old, new, source=PROGRAM):
    """As if a compiler had made that change to `f`."""
    changed = comparing.load(writer.Program(source.replace(old, new)))["f"]
    report = graphlift.explain(graphlift.compile(changed))
    with monkeypatch.context() as patch:
        patch.setattr(graphlift, "compile", lambda function, **options: changed)
        patch.setattr(graphlift, "explain", lambda compiled: report)
        return comparing.compare(writer.Program(source), "inductor")


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("* 10", "* 10.001", "result after the call: values"),
        ("v1.floor()", "v1.floor() + 9", "result after the call: values"),
        ("* 10", "* 10 + (a - a.detach()) / 1000", "gradient: values"),
        ("a.t()", "a.t().clone()", "result after the call: alias"),
        ("a.t()", "a.t().contiguous()", "result after the call: strides"),
        ("a.t()", "a.t().detach()", "result after the call: requires_grad"),
        ("a.cos()", "a.data.add_(1)", "input after the call: values"),
        ("a.cos()", "torch.rand(1)", "generator: values"),
        ("a.cos()", "1 / 0", "only compiled code raises ZeroDivisionError: division by zero"),
    ],
)
def test_a_planted_fault_is_found(monkeypatch, old, new, kind):
    assert compare_with(monkeypatch, old, new).difference.kind == kind


def test_rounding_is_no_fault_even_where_a_floor_makes_it_large(monkeypatch):
    verdict = compare_with(monkeypatch, "a * 0.1 * 10", "a * (1 - 2**-23)")
    assert verdict.differs_by_rounding and verdict.difference is None


def test_a_reproduction_is_small_and_stands_alone(monkeypatch):
    def still_fails(program):
        difference = compare_with(monkeypatch, "a.t()", "a.t().clone()", program.source).difference
        return difference and difference.kind == "result after the call: alias"

    small = shrinking.shrink(writer.Program(PROGRAM), still_fails, seconds=60)
    assert "a.t()" in small.source and "v1" not in small.source and "n=5" not in small.source
    script = shrinking.script(small, "eager")
    assert "class Reverse" not in script
    printed = []
    with torch.random.fork_rng():
        exec(script, {"print": lambda *words: printed.append(words)})
    plain, compiled = printed[1 : len(printed) // 2], printed[len(printed) // 2 + 1 :]
    assert plain == compiled and "out v3" in str(plain)
