"""A change of shape in place and `as_strided` are compiled when their memory is the piece's own."""

import pytest
import torch

import graphlift
from scenarios import compare, leaf, table, twice

COMPILED = {
    "unsqueezed_and_used": lambda w: torch.cat([(w * 2).unsqueeze_(0), w[None]]),
    "a_view_is_unsqueezed_and_used": lambda w: (w * 2).view(4, 3).unsqueeze_(1) + 1,
    "transposed_and_returned": lambda w: (w * 2).t_(),
    "viewed_afterwards": lambda w: (y := (w * 2).t_(), y[0]),
    "written_afterwards": lambda w: (w * 2).t_().add_(w.t()),
    "windows": lambda w: (w * 2).as_strided((5, 4), (2, 1)) * 3,
    "windows_of_a_transposed_result": lambda w: (w.t() * 2).as_strided((5, 4), (2, 1)) * 3,
    "windows_of_a_view_after_a_write": lambda w: (w * 2).add_(1).t().as_strided((3, 2), (4, 3)).sum(0),
    "windows_of_a_padded_product": lambda w: (
        torch.nn.functional.pad(w @ w.t(), (1, 1)).as_strided((6, 3), (2, 1)) + 1
    ),
}
EAGER = {
    "viewed_before": lambda w: (view := (y := w * 2)[0], y.t_(), view),
    "a_view_is_transposed_and_returned": lambda w: (w * 2)[1:].t_(),
    "windows_are_returned": lambda w: (w * 2).as_strided((5, 4), (2, 1)),
    "windows_reach_outside": lambda w: (w * 2)[0].as_strided((8,), (1,)) + 1,
    "windows_have_an_offset": lambda w: (w * 2).as_strided((2,), (1,), 3) + 1,
    "windows_see_a_write": lambda w: (view := (y := w * 2).as_strided((5, 4), (2, 1)), y.add_(1), view + 1)[
        2
    ],
    "windows_of_an_input": lambda w: w.as_strided((5, 4), (2, 1)) + 1,
}


def with_gradient(function):
    def scenario(jit):
        results = twice(function, lambda: (leaf(3, 4),))(jit)
        result, (w,) = results[-1]
        loss = (result[-1] if type(result) is tuple else result).square().sum()
        return results, torch.autograd.grad(loss, w)[0].tolist()

    return scenario


@table({name: with_gradient(function) for name, function in (COMPILED | EAGER).items()})
def test_as_in_eager(case, backend):
    compare(case, backend)


@pytest.mark.parametrize("name", COMPILED | EAGER)
def test_which_need_eager_kernels(name):
    compiled = graphlift.compile((COMPILED | EAGER)[name], backend="aot_eager", fullgraph=True)
    compiled(leaf(3, 4))
    assert bool(graphlift.explain(compiled).eager_kernels) == (name in EAGER)
