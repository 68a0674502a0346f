"""torch's own samples of its operators, compiled: what traced code is told of a result, and the result."""

import copy
import random
import warnings
from typing import NamedTuple

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

from . import comparing, library

OPERATORS = {op.full_name: op for op in op_db if not op.name.startswith("jiterator")}  # Those need CUDA.


class Case(NamedTuple):
    title: str
    function: object
    arguments: tuple
    """The positional ones, and the keywords."""


def cases(name, count, dtype=torch.float32):
    """At most `count` samples, each in several layouts, and as many of the inputs that must fail."""
    op, chooser = OPERATORS[name], random.Random(name)
    supported = sorted(op.supported_dtypes("cpu"), key=lambda each: (each != dtype, str(each)))
    with warnings.catch_warnings(action="ignore"):
        torch.manual_seed(0)
        samples = list(enumerate(op.sample_inputs("cpu", supported[0]))) if supported else []
        mistakes = list(enumerate(op.error_inputs("cpu"))) if op.error_inputs_func else []
    chooser.shuffle(samples)
    samples.sort(key=lambda pair: -min(2, sum(map(_has_layouts, tree_leaves(_arguments(pair[1]))))))
    # Half are those with most layouts to mix; the others may be scalars, or empty.
    first = (count + 1) // 2
    rest = chooser.sample(samples[first:], min(count - first, len(samples[first:])))
    for number, sample in samples[:first] + rest:
        for layout, arguments in _layouts(_arguments(sample)):
            yield Case(f"sample {number}, {layout}", op.op, arguments)
            if op.inplace_variant and not sample.broadcasts_input:
                yield Case(f"sample {number}, {layout}, in place", op.inplace_variant, arguments)
    for number, mistake in chooser.sample(mistakes, min(count, len(mistakes))):
        yield Case(f"error input {number}", op.op, _arguments(mistake.sample_input))


def _arguments(sample):
    return (sample.input, *sample.args), sample.kwargs


def _has_layouts(x):
    return _is_dense(x) and x.numel() > 0 and sum(size > 1 for size in x.shape) > 1


def _is_dense(x):
    return isinstance(x, torch.Tensor) and x.layout == torch.strided


def _layouts(arguments):
    tensors = [x for x in tree_leaves(arguments) if _has_layouts(x)]

    def arranged(chosen, order):
        def arrange(x):
            if not any(x is each for each in chosen):
                return x
            return torch.empty_permuted(x.shape, order(x.ndim), dtype=x.dtype).copy_(x.detach())

        return tree_map_only(torch.Tensor, arrange, arguments)

    def reverse(ndim):
        return [*reversed(range(ndim))]

    yield "as given", arguments
    if tensors:
        yield "all permuted", arranged(tensors, reverse)
    if len(tensors) > 1:
        yield "the first permuted", arranged(tensors[:1], reverse)
        yield "all but the first permuted", arranged(tensors[1:], reverse)
    if deep := [x for x in tensors if x.ndim > 2]:
        yield "channels last", arranged(deep, lambda ndim: [0, *range(2, ndim), 1])


def look(function, args, kwargs):
    result = function(*args, **kwargs)
    facts = []
    for x in _dense_parts(result):
        facts.append({"shape": x.shape, "dtype": x.dtype, "is_contiguous": x.is_contiguous()})
        facts.append({"contiguous": x.contiguous() is x, "stride": x.stride()})
    return result, facts


def write(function, args, kwargs):
    """What a write to a result, and to its `contiguous()`, does to the result and to the arguments."""
    seen = []
    for x in _dense_parts(function(*args, **kwargs)):
        x.contiguous().fill_(1)
        seen.append(library.packed(x))
        x.fill_(0)
    return seen + [library.packed(x) for x in _dense_parts(args)], []


def _dense_parts(result):
    return [x for x in (result if isinstance(result, (list, tuple)) else [result]) if _is_dense(x)]


def compare(name, case, probe, backend):
    """`probe` is `look` or `write`."""
    # Such numbers differ between two plain calls: `empty`'s, and the last bits of LAPACK's `gelsy`.
    is_unrepeatable = OPERATORS[name].has_nondeterministic_output or name.startswith("linalg.lstsq")

    def caller(f):
        args, kwargs = tree_map_only(torch.Tensor, _copied, case.arguments)
        outcome = library.attempt(f, case.function, args, kwargs)
        out, facts = (outcome, []) if isinstance(outcome, Exception) else outcome
        if is_unrepeatable:
            out = tree_map_only(torch.Tensor, torch.Tensor.zero_, out)
        names["see"]("after the call", inputs=args, out=out, facts=facts)
        names["see"]("generator", draw=torch.rand(1))

    names = {"f": probe, "caller": caller, "CALLS": [{}]}
    return comparing.compare_calls(names, backend)


def _copied(x):
    return copy.deepcopy(x.detach()) if _is_dense(x) else x.clone()


def check(name, backend, count, dtype=torch.float32):
    """The first difference of each kind, how many calls were compared, and how many of those had a graph."""
    differences, verdicts = {}, []
    for case in cases(name, count, dtype):
        # A write shows nothing new of what is written already, or fails.
        for probe in (look,) if "in place" in case.title or "error" in case.title else (look, write):
            verdicts.append(compare(name, case, probe, backend))
            if difference := verdicts[-1].difference:
                shown = tree_map_only(torch.Tensor, _summary, case.arguments)
                text = difference.text.removeprefix("CALLS[0], after the call: ")
                differences.setdefault(difference.kind, f"{probe.__name__}, {case.title}, {shown}: {text}")
                break
    return differences, len(verdicts), sum(verdict.has_graph for verdict in verdicts)


def _summary(x):
    return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}" + (
        f" by {x.stride()}" if _is_dense(x) else ""
    )
