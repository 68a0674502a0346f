"""The score of one model in one setting: three compiled calls beside three eager ones."""

import copy

import numpy
import torch
from scores import Score

import graphlift

# The batch size and scale of each call. The weights and the data change between calls.
_CALLS = {"static": [(2, 3), (2, 3), (2, 3)], "dynamic": [(2, 3), (3, 4), (5, 5)]}
# The largest error, as a share of a tensor's largest element. Inductor orders its sums otherwise.
_TOLERANCES = {"eager": 0.0, "aot_eager": 1e-4, "inductor": 2e-3}
# A gradient that is zero in theory is rounding noise in practice, so no scale is taken to be smaller.
_LEAST_SCALE = 1e-2


def measure(build, setting):
    """The score, and a note on what went wrong."""
    torch.manual_seed(0)
    try:
        model, make_inputs = build(setting)
        calls = [make_inputs(*sizes) for sizes in _CALLS[setting.shapes]]
        calls = [{name: value.to(setting.device) for name, value in inputs.items()} for inputs in calls]
        expected = _run(copy.deepcopy(model.to(setting.device).train(setting.trains)), calls)
    except Exception as error:
        return Score("eager_fail_to_run"), _summary(error)
    compiled = graphlift.compile(model, backend=setting.backend, dynamic=setting.shapes == "dynamic")
    try:
        found = _run(compiled, calls)
    except Exception as error:
        return Score("fail_to_run"), _summary(error)
    report, note = graphlift.explain(compiled), difference(expected, found, _TOLERANCES[setting.backend])
    status = "fail_accuracy" if note else "fail_to_compile" if report.eager_kernels else "pass"
    return Score(status, len(report.breaks), len(report.graphs)), note or "; ".join(report.eager_kernels)


def difference(expected, found, tolerance):
    """The first of the named tensors that differs, as text; empty if none does."""
    if odd := expected.keys() ^ found.keys():
        return f"only one side has {min(odd)}"
    for name, want in expected.items():
        got = found[name]
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            return f"{name} is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
        is_inexact = want.is_floating_point() and want.numel()
        scale = max(want.nan_to_num(0, 0, 0).abs().max().item(), _LEAST_SCALE) if is_inexact else 0
        if not torch.allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True):
            return f"{name} is off by {(got.double() - want.double()).abs().max():.2g}, at scale {scale:.2g}"
    return ""


def _run(model, calls):
    """Every output, buffer and gradient of each call, by name."""
    seen = {}
    for number, inputs in enumerate(calls, 1):
        torch.manual_seed(number)
        numpy.random.seed(number)
        model.zero_grad()
        with torch.set_grad_enabled(model.training):
            results = dict(_tensors("output", model(**copy.deepcopy(inputs))))
        if model.training:
            loss = results.get("output.loss")
            (next(iter(results.values())).square().mean() if loss is None else loss).backward()
        results |= model.named_buffers()
        results |= {f"{name}.grad": p.grad for name, p in model.named_parameters() if p.grad is not None}
        seen |= {f"{name} of call {number}": tensor.detach().clone() for name, tensor in results.items()}
        with torch.no_grad():
            for weight in model.parameters():
                weight.mul_(1.05)
    return seen


def _tensors(name, value):
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, (list, tuple)):
        yield from _tensors(name, dict(enumerate(value)))
    elif not isinstance(value, type):  # A dict, or an object such as a key-value cache.
        for key, part in (value if isinstance(value, dict) else getattr(value, "__dict__", {})).items():
            yield from _tensors(f"{name}.{key}", part)


def _summary(error):
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]
