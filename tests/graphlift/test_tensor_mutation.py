"""Writes to tensors, and what shares memory with what."""

import pytest
import torch

import graphlift
from scenarios import Cases, attempt, compare, leaf, table, twice, whole


def one():
    return (whole(),)


def two():
    return whole(), whole()


WRITES = {
    "input": lambda x, y: x.add_(y),
    "view": lambda x, y: x[0].mul_(2) + x,
    "view_of_view": lambda x, y: (x.t()[1:].zero_(), x.sum()),
    "diagonal": lambda x, y: x.diagonal().fill_(7),
    "reshape_copies": lambda x, y: x.t().reshape(-1).add_(1),
    "split": lambda x, y: [part.add_(1) for part in x.split(1)],
    "unbind": lambda x, y: x.unbind(1)[1].copy_(y[:, 0]),
    "detached": lambda x, y: x.detach().add_(1) + x,
    "data": lambda x, y: x.data.mul_(2) + x,
    "as_dtype": lambda x, y: x.view(torch.int32).zero_() + x,
    "as_complex": lambda x, y: torch.view_as_real(torch.view_as_complex(x.view(3, 2)).mul_(2)) + 1,
    "as_strided": lambda x, y: x.as_strided((2,), (2,), 1).add_(y[0, :2]),
    "expanded": lambda x, y: x[0].expand(2, 3).add_(y),
    "overlap_in_one_op": lambda x, y: x.view(-1)[1:].add_(x.view(-1)[:-1]),
    "mask": lambda x, y: x.__setitem__(y > 0, 0),
    "indices": lambda x, y: x.__setitem__(([0, 1], [2, 0]), y[0, :2]),
    "foreach": lambda x, y: torch._foreach_add_([x, y], 1),
    "inplace_flag": lambda x, y: torch.nn.functional.relu(x, inplace=True) is x,
    "init": lambda x, y: (torch.nn.init.ones_(x), torch.nn.init.eye_(y)),
    "out": lambda x, y: torch.add(y, 1, out=x) is x,
    "out_view": lambda x, y: torch.mul(y[0], 2, out=x[1]),
    "out_empty": lambda x, y: (made := torch.empty(0), torch.cat([x, y], out=made), made.shape),
    "out_reshaped": lambda x, y: (torch.add(y.t(), 1, out=x).shape, x.stride()),
    "out_grown": lambda x, y: torch.cat([y, y], out=x).shape,
    "out_pair": lambda x, y: torch.sort(y, out=(x, torch.empty(2, 3, dtype=torch.long))).values is x,
    "out_other_dtype": lambda x, y: torch.add(x, y, out=torch.empty(2, 3, dtype=torch.float64)),
    "out_none": lambda x, y: torch.add(x, y, out=None),
    "transpose_": lambda x, y: (x.t_().shape, x + 1),
    "unsqueeze_": lambda x, y: (view := x[0], x.unsqueeze_(0).add_(1), view, x.shape),
    "squeeze_of_result": lambda x, y: (z := (x + y)[None], z.squeeze_(0), z.dim()),
    "resize_": lambda x, y: (x.add_(1).resize_(4) * 2, x.shape),
    "resize_as_": lambda x, y: (x + 1).resize_as_(y.t()) + 1,
    "set_": lambda x, y: (x.set_(y.t()).add_(1), y * 2),
    "as_strided_": lambda x, y: x.as_strided_((3,), (2,)) + 1,
    "aten_resize_": lambda x, y: torch.ops.aten.resize_(x, [4]) + 1,
    "storage": lambda x, y: (x + 1, x.untyped_storage().fill_(0).nbytes(), x + 1),
    "numpy": lambda x, y: (x + 1, x.numpy().fill(2), x + 1),
    "swap": lambda x, y: (x + 1, torch.utils.swap_tensors(x, y), x + 1),
    "constant": lambda x, y: torch.tensor([1.0, 2.0, 3.0]).add_(x[0]),
}
ALIASES = {
    "itself": lambda x, y: (x, x + y, x),
    "no_op": lambda x, y: (x.contiguous(), x.float(), x.to("cpu"), x.type_as(y), x.cpu(), x + y, +x),
    "no_op_of_result": lambda x, y: (z := x + y, z.contiguous(), z.contiguous() is z, z.flatten(1) is z),
    "views": lambda x, y: (x[0], x.t(), x.view(-1)[2:], x.detach(), x.data, x[...], x[None]),
    "views_of_result": lambda x, y: (z := x * y, z[0], z.t(), z.detach()),
    "only_views_of_result": lambda x, y: ((z := x * y)[0], z[:, 1:], z.view(-1)),
    "equal_results": lambda x, y: (x + y, x + y, torch.zeros(2), torch.zeros(2)),
    "copies": lambda x, y: (x.clone(), x + 0, x * 1, x / 1, torch.cat([x]), x.to(copy=True), x.repeat(1, 1)),
    "copies_of_result": lambda x, y: (z := x + y, z.clone(), z * 1, z.double().float()),
    "dropout_off": lambda x, y: (torch.nn.functional.dropout(x, training=False), torch.dropout(y, 0.0, True)),
    "broadcast": lambda x, y: (torch.broadcast_tensors(x, y[0]), torch.atleast_2d(x), x.expand_as(y)),
    "as_tensor": lambda x, y: (torch.as_tensor(x), torch.asarray(y), x + 1),
    "base": lambda x, y: (x[0]._base is x, (x + y)._base, x[1].storage_offset()),
    "constants": lambda x, y: (torch.tensor([1, 2]), torch.tensor(3.0), torch.ones(1).expand(3)),
    "channels_last": lambda x, y: (
        z := x.expand(2, 2, 2, 3).contiguous(memory_format=torch.channels_last),
        (z + 1).stride(),
    ),
}
CASES = Cases({name: twice(function, two) for name, function in (WRITES | ALIASES).items()})
CASES["dropout_off_with_dynamic_sizes"] = twice(
    lambda x, y: (z := torch.nn.functional.dropout(x, training=False), z is x, z.add_(y)), two, dynamic=True
)


def bump_then_read(a, b):
    a.add_(1)
    return b * 2


@CASES
def inputs_that_come_to_overlap(jit):
    compiled, base = jit(bump_then_read), whole(8)
    pairs = [(whole(4), whole(4)), (base[:4], base[2:6]), (base[:4], base[4:]), (base[1:5], base[:4])]
    pairs += [(same := whole(4), same), (same, same.detach()), (whole(4), whole(4))]
    return [(compiled(*pair), base.clone()) for pair in pairs]


@CASES
def inputs_that_share_memory_through_numpy(jit):
    compiled, array = jit(bump_then_read), whole(8).numpy()
    pairs = [(whole(4), whole(4)), (torch.from_numpy(array[:4]), torch.from_numpy(array[2:6]))]
    return [compiled(*pair) for pair in pairs]


@CASES
def an_input_that_overlaps_a_global(jit):
    state = whole(4)
    compiled = jit(lambda x: bump_then_read(x, state))
    return compiled(whole(4)), compiled(state), compiled(state[:]), state


@CASES
def an_input_that_overlaps_itself(jit):
    return attempt(jit(lambda x: x.add_(1)), whole(3).expand(2, 3))


@CASES
def offsets_that_change(jit):
    compiled, base = jit(lambda x: (x[1:], x.add_(1), x.as_strided((2,), (1,)) + 0)), whole(12)
    return [compiled(base[start : start + 4]) for start in (0, 3, 5)], base


@CASES
def an_absolute_offset(jit):
    compiled, base = jit(lambda x: x.as_strided((2,), (1,), 4) * 2), torch.arange(12.0)
    return [compiled(base[start : start + 6]) for start in (0, 3, 1)]


@CASES
def views_of_inputs_that_are_views(jit):
    compiled, base = jit(lambda x: (x[1:], x.t(), x + 1)), whole(6, 3)
    return [compiled(x) for x in (whole(2, 3), base[2:4], base[4:])]


@CASES
def one_tensor_reshaped_under_two_names(jit):
    compiled = jit(lambda a, b: (a.unsqueeze_(0), b.shape, b + 1))
    return compiled(whole(3), whole(3)), compiled(same := whole(3), same)


@CASES
def a_history_that_reaches_another_input(jit):
    def function(a, b, weight):
        before = b.requires_grad
        a.add_(weight)
        return before, b.requires_grad, (b * 2).requires_grad

    compiled, base = jit(function), whole(3)
    return compiled(whole(3), whole(3), leaf(3)), compiled(base, base[:], leaf(3))


@CASES
def results_that_the_caller_changes(jit):
    compiled = jit(lambda x: (torch.tensor([1.0, 2.0]), torch.zeros(2), torch.arange(2), x * 1))
    return [[each.add_(1) for each in compiled(whole())] for _ in range(3)]


@CASES
def a_write_is_noticed_by_an_earlier_history(jit):
    x, weight = whole(), leaf()
    loss = (x * weight).sum()
    jit(lambda x: x.add_(1))(x)
    return attempt(loss.backward)[0]


@CASES
def a_write_through_data_is_not(jit):
    x, weight = whole(), leaf()
    loss = (x * weight).sum()
    jit(lambda x: x.data.add_(1))(x)
    return attempt(loss.backward), weight


@CASES.on(two)
def data_replaced(x, y):
    before = x + 1
    x.data = y.double().t()
    return before, x.shape, x + 1


@CASES.on(lambda: (leaf(), whole()), fullgraph=True)
def data_updated(w, x):
    w.data -= x
    return w * x


@CASES.on(two)
def data_given_back_in_another_shape(x, y):
    x.data = x.data.t_()
    y.data = x.data
    return x + y


@CASES.on(two)
def augmented_assignments(x, y):
    kept = x
    x += y
    x[0] *= 2
    x[:, 1], y[:, 1] = y[:, 1], x[:, 1]
    count = 1
    count += y
    return x is kept, count


@CASES.on(one)
def attributes(x):
    y = x + 1
    y.origin, x.seen = x, getattr(x, "seen", 0) + 1
    y.add_(1).note = "kept"
    x.gone = None
    del x.gone
    return y, hasattr(y.contiguous(), "note"), hasattr(y.view(-1), "note"), vars(x).keys() == {"seen"}


@CASES.on(one)
def an_attribute_on_what_may_be_a_copy(x):
    y = x + 1
    y.contiguous().note = 1
    return y


@CASES.on(one)
def known_values_that_are_overwritten(x):
    count = torch.tensor(3)
    count[...] = x.sum().long()
    other = torch.tensor(2)
    other.view(1).add_(1)
    third = torch.tensor(2)
    third.data.add_(1)
    return count.item(), int(other), third.item()


@CASES
def statistics_of_normalisation(jit):
    layers = torch.nn.BatchNorm1d(2, momentum=0.5), torch.nn.InstanceNorm1d(2, track_running_stats=True)
    compiled = jit(lambda x: [layer(x).shape for layer in layers])
    for _ in range(2):
        compiled(whole(2, 2, 4))
    return [buffer.mul(64).round() for layer in layers for buffer in layer.buffers()]


@CASES
def an_embedding_that_renormalises(jit):
    layer = torch.nn.Embedding.from_pretrained(torch.eye(3) * 4, max_norm=1.0)
    return jit(layer)(torch.tensor([0, 2])).round(), layer.weight.round()


@table(CASES)
def test_as_in_eager(case, backend):
    compare(case, backend)


@pytest.mark.parametrize("name", ["out_grown", "expanded"])
def test_what_a_compiler_cannot_trace_is_still_one_graph_if_it_must_be(name):
    assert compare(twice(WRITES[name], two, fullgraph=True), "aot_eager").graphs == 1


def test_a_backend_that_wraps_a_built_in_one_runs_overlapping_inputs():
    assert compare(lambda jit: jit(bump_then_read)(x := whole(4), x[:]), "aot_eager").ops == 2


def test_any_other_backend_does_not():
    compiled = graphlift.compile(bump_then_read, backend=lambda gm, examples: lambda *inputs: [None, None])
    x = torch.zeros(2)
    assert compiled(x, x[:]).tolist() == [2, 2]
