"""A varying float gives eager's values and dtypes under every compiler, and is never baked in."""

import operator

import pytest
import torch

from backend_graphs import compile_graph, emit, graph_of, varying
from graphlift.backends import lookup_backend
from graphlift.backends.floats import accepts_varying_float, tensorify_floats

X, Y, MASK, F = "x", "y", "mask", "f"
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"]
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
BINARY = ["add", "subtract", "mul", "div", "true_divide", "floor_divide", "remainder", "fmod", "pow", "less"]
OTHERS = [
    ("add", (X, Y), {"alpha": F}),
    ("sub", (X, F), {"alpha": 2}),
    ("sub", (X, 3), {"alpha": F}),
    ("mul", (X,), {"other": F}),
    ("div", (X, F), {"rounding_mode": "trunc"}),
    ("pow", (X,), {"exponent": F}),
    ("addcmul", (X, Y, Y), {"value": F}),
    ("addcdiv", (X, Y, Y), {"value": F}),
    ("lerp", (X, Y, F), {}),
    ("clamp", (X, F), {}),
    ("clamp", (X, 1, F), {}),
    ("clip", (X,), {"max": F}),
    ("clamp_min", (X, F), {}),
    ("clamp_max", (X, F), {}),
    ("masked_fill", (X, MASK, F), {}),
    *((name, (X, F), {}) for name in BINARY),
]
CALLS = [
    *((getattr(operator, name), (X, F), {}) for name in ARITHMETIC + COMPARISONS),
    *((getattr(operator, name), (F, X), {}) for name in ARITHMETIC + COMPARISONS),
    *((getattr(operator, f"i{name}"), (X, F), {}) for name in ARITHMETIC),
    *((f"__{form}{name}__", (X, F), {}) for name in ARITHMETIC for form in ("", "r", "i")),
    *((getattr(torch, name), args, kwargs) for name, args, kwargs in OTHERS),
    *((name + suffix, args, kwargs) for name, args, kwargs in OTHERS for suffix in ("", "_")),
    (torch.mul, (F, F), {}),
    (torch.mul, (X, F), {"out": Y}),
    (torch.where, (MASK, X, F), {}),
    (torch.where, (MASK, F, 2), {}),
    ("where", (X, MASK, F), {}),
    ("where", (X,), {"condition": MASK, "other": F}),
    ("fill_", (X, F), {}),
    (torch.full, ((2, 3), F), {}),
    (torch.full, ((2,),), {"fill_value": F, "dtype": torch.int32}),
    (torch.full_like, (X, F), {}),
    ("new_full", (X, (3,), F), {}),
    (torch.scalar_tensor, (F,), {}),
    (torch.tensor, (F,), {"dtype": torch.float64}),
]


def substitute(args, kwargs, values):
    def value(argument):
        return values.get(argument, argument) if isinstance(argument, str) else argument

    return [value(argument) for argument in args], {key: value(item) for key, item in kwargs.items()}


def graph_of_calls(calls):
    def fn(x, y, mask, f):
        results = []
        for target, args, kwargs in calls:
            values = {X: x.clone(), Y: y.clone(), MASK: mask, F: f}
            args, kwargs = substitute(args, kwargs, values)
            results.append(emit(x, target, *args, **kwargs))
        return results

    return graph_of(fn, floats=[F])


def tensors(dtype, shape):
    x = torch.tensor([[1.0, 2.0, 7.0], [3.0, 4.0, 5.0]]).t()
    x = x if shape else x[1, 1]
    return x.to(dtype), (x + 1).to(dtype), x > 2


@pytest.mark.parametrize("shape", [(3, 2), ()], ids=["matrix", "0-d"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int64])
def test_rewritten_calls_keep_values_dtypes_and_strides(dtype, shape):
    inputs = (*tensors(dtype, shape), varying(2.5))
    compared = 0
    for call in CALLS:
        gm = graph_of_calls([call])
        try:
            (expected,) = gm(*inputs)
        except RuntimeError:
            assert dtype is torch.int64, call  # eager refuses to put a float result in an int tensor
            continue
        tensorify_floats(gm.graph)
        gm.recompile()
        assert "item" not in gm.code
        (actual,) = gm(*inputs)
        torch.testing.assert_close(actual, expected, check_stride=True, msg=lambda text: f"{call}: {text}")
        compared += 1
    assert compared > len(CALLS) // 2


@pytest.mark.parametrize(
    ("backend", "dtype"),
    [
        ("aot_eager", torch.float32),
        pytest.param("aot_eager", torch.float64, marks=pytest.mark.slow),
        pytest.param("inductor", torch.float32, marks=pytest.mark.slow),
        pytest.param("inductor", torch.float64, marks=pytest.mark.slow),
    ],
)
def test_no_value_is_baked_in(backend, dtype):
    gm = graph_of_calls(CALLS)
    inputs = tensors(dtype, (3, 2))
    compiled = compile_graph(lookup_backend(backend), gm, (*inputs, varying(2.5)))
    for value in (2.5, 4.0, 0.375):
        torch.testing.assert_close(tuple(compiled(*inputs, varying(value))), gm(*inputs, varying(value)))


def test_gradients_flow_through_in_place_uses():
    gm = graph_of(lambda x, f: ((x * 2).pow_(f).clamp_(max=f).mul_(f).sum(),), floats=[F])
    x = torch.tensor([0.25, 0.5, 3.0], requires_grad=True)
    compiled = compile_graph(lookup_backend("aot_eager"), gm, (x, varying(2.0)))
    actual, expected = (torch.autograd.grad(fn(x, varying(3.0))[0], x) for fn in (compiled, gm))
    torch.testing.assert_close(actual, expected)


def test_a_scale_too_large_for_half_precision_does_not_overflow():
    gm = graph_of(lambda x, f: (x * f,), floats=[F])
    x = torch.full((2,), 2.0**-10, dtype=torch.float16)
    compiled = compile_graph(lookup_backend("aot_eager"), gm, (x, varying(2.0)))
    assert compiled(x, varying(2.0**17))[0].tolist() == [128.0, 128.0]


def test_comparisons_round_the_float_as_eager_does():
    gm = graph_of(lambda x, f: (x == f,), floats=[F])
    x = torch.tensor(0.1)
    assert compile_graph(lookup_backend("aot_eager"), gm, (x, varying(2.0)))(x, varying(0.1))[0]


@pytest.mark.parametrize(
    ("target", "argument"),
    [
        (torch.arange, 0),
        (torch.nn.functional.interpolate, "scale_factor"),
        (torch.nn.functional.dropout, "p"),
        (operator.iadd, 0),
        (torch.full, 0),
        (torch.addcmul, 1),
        ("masked_fill", 1),
        ("where", 1),
        ("sum", 1),
        ([], 0),
    ],
)
def test_other_uses_are_refused(target, argument):
    assert not accepts_varying_float(target, argument)


def test_a_refused_use_in_a_graph_is_an_error():
    gm = graph_of(lambda f: (emit(f, torch.arange, f),), floats=[F])
    with pytest.raises(ValueError, match=r"varying float.*arange"):
        tensorify_floats(gm.graph)
