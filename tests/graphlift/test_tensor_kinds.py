"""Tensors that are not dense, shapes and numbers that come from data, and custom operators."""

import numpy
import torch
from torch.nn import functional

from scenarios import Cases, attempt, compare, leaf, table, twice, whole


def one():
    return (whole(3, 3),)


FUNCTIONS = {
    "nonzero": lambda x: ((x + 1).nonzero() * 2, torch.where(x > 0)[0] + 1),
    "mask": lambda x: (picked := x[x > 0] * 2, len(picked), x.masked_select(x < 0).sum()),
    "unique": lambda x: (x.unique(return_counts=True), x.long().abs().view(-1).bincount() + 1),
    "repeats": lambda x: x.repeat_interleave(x[0].abs().long(), 0) + 1,
    "classes_from_data": lambda x: functional.one_hot(x[0].abs().long()) * 2,
    "size_from_data": lambda x: (torch.zeros(n := x.abs().max().long()), x[:n], torch.arange(n)),
    "index_from_data": lambda x: (x[x.argmax() % 3].add_(1), [1, 2, 3][x.argmin() % 3]),
    "item": lambda x: (x * x.max().item(), x[: int(x[0, 0].abs())], x.long() + x.long().sum().item()),
    "item_keeps_its_type": lambda x: [x.long() * each.item() for each in (x.sum(), x.long().sum(), x.any())],
    "tolist": lambda x: torch.cat([x[:, : abs(n)] for n in x[0].long().tolist()], 1),
    "tensor_of_tensors": lambda x: torch.tensor([x[0, 0], x.sum()]) + 1,
    "tensor_as_scalar": lambda x: (torch.full((2,), x.sum()), x.add(x, alpha=x[0, 0]), x.clamp(max=x[1, 1])),
    "split_by_tensor": lambda x: x.tensor_split(torch.tensor([1, 2])),
    "membership": lambda x: (1 in x, x.equal(x + 0), torch.allclose(x, x + 1)),
    "packed": lambda x: torch.nn.utils.rnn.pack_padded_sequence(x + 1, [3, 2, 1]).data * 2,
    "sparse": lambda x: (((x + 1).to_sparse() * 2).to_dense() + 1, (x.to_sparse() @ x) + 1),
    "sparse_made": lambda x: torch.sparse_coo_tensor(
        [[0, 2]], x[0, :2], (3,), check_invariants=True
    ).to_dense(),
    "meta": lambda x: (y := x.to("meta") @ torch.ones(3, 2, device="meta")).shape + (y.is_meta,),
    "mkldnn": lambda x: (x + 1).to_mkldnn().to_dense() * 2,
    "conjugate": lambda x: ((z := torch.complex(x, x + 1).conj()).is_conj(), z * 2, z.imag + 1, z.mH + 1),
    "numpy_operands": lambda x: (x * numpy.float64(2), numpy.float32(2) * x, x[numpy.int64(1)]),
    "numpy_arrays": lambda x: (x[numpy.array([0, 2])], torch.as_tensor(numpy.ones(3)) + x),
    "legacy": lambda x: (torch.Tensor([1, 2]) + 1, torch.LongTensor(2).shape, x.type(torch.DoubleTensor)),
    "legacy_classes": lambda x: (
        isinstance(x + 1, torch.FloatTensor),
        isinstance(x.long(), torch.FloatTensor),
    ),
    "python_types": lambda x: (
        x.to(int),
        torch.ones(2, dtype=bool),
        torch.tensor([True, 2]),
        x.long() * True,
    ),
    "extreme_constants": lambda x: (x + float("inf"), x.masked_fill(x > 0, float("nan")), x.abs() * -0.0),
    "large_integers": lambda x: (x.long() + 2**62, torch.tensor(2**40) * 2**40, x.int() + 2**31),
    "boolean_indices": lambda x: (x[True], x[False].shape, x[[True, False, True]], x[range(2)], x[[]]),
    "named_results": lambda x: (x.max(0).values, type(x.sort(stable=True)).__name__, x.aminmax().min),
    "copies": lambda x: (__import__("copy").deepcopy(x + 1) * 2, __import__("copy").copy(x) + 1),
}
CASES = Cases({name: twice(function, one) for name, function in FUNCTIONS.items()})


@CASES.on(one, fullgraph=True)
def legacy_classes_need_no_break(x):
    made = (
        torch.Tensor([[1, 2]]),
        torch.LongTensor([1.5, len(x)]),
        torch.BoolTensor([]),
        x.type(torch.IntTensor),
    )
    return made, [isinstance(each, (torch.FloatTensor, torch.IntTensor)) for each in made]


@CASES
def inputs_of_every_kind(jit):
    compiled, x = jit(lambda x: (x * 2, x.is_sparse, x.is_nested, x.is_meta, str(x.layout))), whole()
    nested = torch.nested.nested_tensor([x, x[:1]], layout=torch.jagged)
    inputs = [x, x.to_sparse(), x.to("meta"), nested, torch.complex(x, x).conj(), torch.complex(x, x), x]
    results = [compiled(each) for each in inputs]
    return [(repr(y.values() if y.is_nested else y), *facts) for y, *facts in results]


@CASES
def sparse_gradients(jit):
    layer = torch.nn.Embedding.from_pretrained(whole(4, 2), freeze=False, sparse=True)
    jit(lambda index: layer(index) * 2)(torch.tensor([1, 3])).sum().backward()
    return layer.weight.grad.is_sparse, layer.weight.grad.to_dense()


@CASES
def numbers_from_data_that_reach_zero_and_one(jit):
    def function(x, count):
        n = count.item()
        return x[:n] + 1, x.new_ones(n, 1).squeeze().shape, x[n - 1], x.repeat(n, 1).stride()

    compiled = jit(function)
    return [attempt(compiled, whole(4, 2), torch.tensor(n)) for n in (3, 2, 1, 0, -1, 4, 9)]


@CASES
def floats_from_data_that_are_special(jit):
    compiled = jit(lambda x, scale: (x * (s := scale.item()), x.long() + s, torch.where(x > 0, x, s)))
    return [compiled(whole(), torch.tensor(s)) for s in (0.5, 2.0, -0.0, float("inf"), float("nan"))]


CALLS = []


@torch.library.custom_op("graphlift_kinds::scaled", mutates_args=())
def scaled(x: torch.Tensor, factor: float) -> torch.Tensor:
    CALLS.append("scaled")
    return x * factor


scaled.register_fake(lambda x, factor: torch.empty_like(x))
scaled.register_autograd(lambda ctx, grad: (grad * 7, None))


@torch.library.custom_op("graphlift_kinds::bump", mutates_args=["x"])
def bump(x: torch.Tensor) -> None:
    CALLS.append("bump")
    x.add_(1)


@torch.library.custom_op("graphlift_kinds::note", mutates_args=())
def note(x: torch.Tensor) -> None:
    CALLS.append(x.tolist())


@torch.library.custom_op("graphlift_kinds::without_fake", mutates_args=())
def without_fake(x: torch.Tensor) -> torch.Tensor:
    CALLS.append("without_fake")
    return x[x > 0]


@torch.library.custom_op("graphlift_kinds::count", mutates_args=())
def count(x: torch.Tensor) -> int:
    return int(x.sum())


count.register_fake(lambda x: 0)
LIBRARY = torch.library.Library("graphlift_kinds", "FRAGMENT")
LIBRARY.define("plain(Tensor x) -> Tensor")
LIBRARY.impl("plain", lambda x: (CALLS.append("plain"), x + 1)[1], "CPU")
OPERATORS = {
    "functional": lambda x: scaled(x + 1, 2.0) + torch.ops.graphlift_kinds.scaled(x, factor=3.0),
    "unused": lambda x: (scaled(x, 2.0), scaled(x, 2.0), x + 1)[2],
    "mutating": lambda x: (bump(x), y := x * 2, bump(y[0]), y),
    "for_its_effect": lambda x: (note(x + 1), x.add_(1), note(x)),
    "without_fake": lambda x: without_fake(x + 1) * 2,
    "giving_a_number": lambda x: x + count(x),
    "from_a_library": lambda x: torch.ops.graphlift_kinds.plain(x * 2) * 2,
    "aten": lambda x: torch.ops.aten.add.Tensor(x, torch.ops.aten.mul(x, 2), alpha=2),
}


def with_calls(function):
    def scenario(jit):
        CALLS.clear()
        return twice(function, one)(jit), list(CALLS)

    return scenario


CASES.update({f"operator_{name}": with_calls(function) for name, function in OPERATORS.items()})


@CASES
def operator_with_a_backward(jit):
    jit(lambda w: scaled(w * 2, 3.0))(w := leaf()).sum().backward()
    return w


@CASES
def recurrent_layer(jit):
    layer = torch.nn.LSTM(3, 4, 2)
    step = jit(lambda x: layer(x * 2)[0] + 1)
    for length in (2, 3):
        step(whole(length, 2, 3)).sum().backward()
    return layer.weight_hh_l0.grad


@CASES
def lazy_layer(jit):
    layer = torch.nn.LazyLinear(2)
    return jit(layer)(torch.zeros(2, 3)), layer.weight.detach()


@table(CASES)
def test_as_in_eager(case, backend):
    compare(case, backend)
