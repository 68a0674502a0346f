"""Tensors whose shapes depend on data."""

import copy
import gc

import pytest
import torch
from torch import nn
from torch.nn import functional

import graphlift
from compiled import check
from graphlift.ir.graph import Node

ROWS = [[1, -2, 3, 3], [-1, -2, -3, -4], [-1, 2, -3, -3], [2, 1, 3, 2], [0, 4, -4, 1]]
"""Between them they have no, one, some and only positive numbers."""
CALLS = [(torch.tensor(row, dtype=torch.float32),) for row in ROWS]


def added_through_a_mask(x):
    x[x > 0] += 1
    return x


def scattered(x):
    out = torch.zeros_like(x)
    out[x > 0] = x[x > 0].exp()
    return out


def checked(x):
    n = (x > 0).sum().item()
    torch._check(n >= 0)
    torch._check(n <= 3)
    return x.narrow(0, 0, n) * 2


CASES = {
    "nonzero": lambda x: ((x > 0).nonzero() + 1, torch.where(x > 0), (x > 0).nonzero(as_tuple=True)[0] * 2),
    "mask": lambda x: (x[x > 0].sum(), x[x > 0].mean(), x.masked_select(x > 0).exp()),
    "mask of a mask": lambda x: (y := x[x > 0])[y > 2],
    "two masks": lambda x: x[x > 0] * (2 * x)[x > 0],
    "broadcast": lambda x: x[x > 0] + x[x > -2.5],
    "rows": lambda x: x[:, None].expand(4, 3)[x > 0] @ torch.ones(3, 2),
    "unique": lambda x: (x.unique(), *torch.unique(x, return_inverse=True, return_counts=True)),
    "consecutive": lambda x: x.unique_consecutive(return_counts=True),
    "repeat": lambda x: x.repeat_interleave(x.long().abs()).cumsum(0),
    "bincount": lambda x: x.long().abs().bincount() * 2,
    "split": lambda x: [part * 2 for part in x.split([(x > 0).sum().item(), (x <= 0).sum().item()])],
    "counts": lambda x: torch.cat(x.split(torch.stack([(x > 0).sum(), (x <= 0).sum()]).tolist())[::-1]),
    "sizes": lambda x: (len(y := x[x > 0]), y.shape, y.numel() * 2, y.sum() / max(y.size(0), 1)),
    "made": lambda x: (torch.ones(len(x[x > 0]), 2), torch.zeros_like(x[x > 0]), torch.arange(len(x[x > 0]))),
    "slice": lambda x: (x[: int(x[0])] + 1, x[x[1].long() :].sum()),
    "tensor as size": lambda x: (torch.arange(x.max().long().abs()), torch.zeros(x[0].long()) + 1),
    "tensor as index": lambda x: x.view(2, 2)[(x[0] > 0).long()] * 2,
    "one_hot": lambda x: functional.one_hot(x.long().abs()),
    "view": lambda x: x[x > 0].repeat(2).view(-1, 2).t().contiguous(),
    "squeeze": lambda x: (y := (x > 0).nonzero().squeeze(), y.dim()),
    "empty": lambda x: x[x > 0].max(),
    "first": lambda x: x[x > 0][0],
    "item": lambda x: x[x > 0].item(),
    "tolist": lambda x: x[x > 0].tolist(),
    "sorted": lambda x: x[x > 0].sort(),
    "loss": lambda x: functional.mse_loss(x[(mask := x > 0)], (x + 1)[mask]),
    "changed mask": lambda x: (x[(mask := x > 0)].shape, x[mask.logical_not_()].shape, mask.nonzero().shape),
    "added": added_through_a_mask,
    "scattered": scattered,
    "checked": checked,
}


@pytest.mark.parametrize("name", CASES)
def test_shapes_from_data_are_captured_whole(name):
    def function(x, log):
        log.append("once")
        return CASES[name](x)

    check(function, *[(x, []) for (x,) in CALLS], graphs=1)


@pytest.mark.parametrize("name", ["mask", "split", "sizes", "unique", "slice", "two masks"])
def test_with_symbolic_sizes_too(name):
    calls = [(torch.arange(length) - 2.0,) for length in (4, 5, 3, 7)]
    check(CASES[name], *calls, graphs=1, dynamic=True)


NEEDED = {
    "branch": lambda x: y.sum() if len(y := x[x > 0]) else x.sum(),
    "iteration": lambda x: [each + 1 for each in x[x > 0]],
    "stride": lambda x: (x > 0).nonzero().stride(),
    "listed": lambda x: [x * each for each in x[x > 0].tolist()],
}


@pytest.mark.parametrize("name", NEEDED)
def test_a_size_that_python_needs_is_a_break(name):
    check(NEEDED[name], *CALLS, fullgraph=False)
    with pytest.raises(graphlift.GraphBreakError):
        graphlift.compile(NEEDED[name], backend="eager", fullgraph=True)(*CALLS[0])


class Experts(nn.Module):
    def __init__(self, by_sorting):
        super().__init__()
        self.by_sorting, self.gate = by_sorting, nn.Linear(4, 3)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(4, 8), nn.SiLU(), nn.Linear(8, 4)) for _ in range(3)
        )

    def forward(self, x):
        weights, chosen = self.gate(x).softmax(-1).topk(2)
        out = torch.zeros_like(x)
        if self.by_sorting:
            order = chosen.flatten().argsort(stable=True)
            counts = chosen.flatten().bincount(minlength=3)[:3]
            parts = x[order // 2].split([counts[at].item() for at in range(3)])
            done = torch.cat([expert(part) for expert, part in zip(self.experts, parts, strict=True)])
            return out.index_add(0, order // 2, done * weights.flatten()[order, None])
        for number, expert in enumerate(self.experts):
            token, slot = torch.where(chosen == number)
            out.index_add_(0, token, expert(x[token]) * weights[token, slot, None])
        return out


@pytest.mark.parametrize("by_sorting", [False, True])
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_mixture_of_experts_trains_as_in_eager(by_sorting, backend):
    torch.manual_seed(0)
    plain = Experts(by_sorting)
    model = copy.deepcopy(plain)
    compiled = graphlift.compile(model, backend=backend, fullgraph=True)
    for _ in range(8):  # With two tokens, an expert often gets none or one.
        x = torch.randn(2, 4) * 3
        results = [call(x) for call in (plain, compiled)]
        torch.testing.assert_close(*results)
        for result in results:
            result.square().sum().backward()
        for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, theirs.grad)
    report = graphlift.explain(compiled)
    assert (report.captures, len(report.graphs)) == (1, 1)
    assert str(report)


def test_the_nodes_of_a_dropped_function_are_freed():
    def count():
        gc.collect()
        return sum(type(each) is Node and each.target == "nonzero" for each in gc.get_objects())

    before = count()
    graphlift.compile(lambda x: x.nonzero() + 1, backend="eager")(torch.ones(2))
    assert count() == before
