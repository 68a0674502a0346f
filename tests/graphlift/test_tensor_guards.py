"""Guards on real tensors, read directly and through the Python getters, and on torch's global modes."""

import contextlib
import itertools
import pickle
import weakref

import pytest
import torch
from torch.overrides import TorchFunctionMode

from graphlift.compat import tensor_access
from graphlift_guards import Check, Distinct, Equals, Holds, Is, KeyOrder, Present, TensorMatches, _native
from graphlift_sources import Constant, Local, Probe

X, Y = Local(0, "x"), Local(1, "y")


@pytest.fixture(autouse=True, params=["direct", "getters"])
def reading(request):
    tensor_access.install()
    if request.param == "getters":
        _native.set_tensor_layout(None)
    yield request.param
    if request.param == "getters":
        tensor_access.install.cache_clear()
        tensor_access.install()


def like(source, tensor):
    facts = (tensor.dtype, tensor.device, tensor.requires_grad, tuple(tensor.shape), tensor.stride())
    return TensorMatches(source, type(tensor), *facts, tensor.is_inference())


def inference(*sizes):
    with torch.inference_mode():
        return torch.ones(sizes)


class Loud(torch.Tensor):
    @classmethod
    def __torch_function__(cls, *arguments, **keywords):
        raise KeyboardInterrupt


class LoudMode(TorchFunctionMode):
    def __torch_function__(self, *arguments, **keywords):
        raise KeyboardInterrupt


def test_the_layout_of_this_torch_is_found(reading):
    assert (_native.read_tensor(torch.ones(2)) is not None) == (reading == "direct")


NOT_PLAIN = "x was a plain tensor, now sparse, nested, lazily conjugated or negated, or wrapped"
CHANGES = {
    "x.shape[0] was 4, now 1": lambda: torch.ones(1, 8),
    "x.ndim was 2, now 3": lambda: torch.ones(4, 8, 1),
    "x.stride(0) was 8, now 1": lambda: torch.ones(8, 4).t(),
    "x.dtype was torch.float32, now torch.int32": lambda: torch.ones(4, 8, dtype=torch.int32),
    "x.device was cpu, now meta": lambda: torch.ones(4, 8, device="meta"),
    "x.requires_grad was False, now True": lambda: torch.ones(4, 8, requires_grad=True),
    "x.is_inference() was False, now True": lambda: inference(4, 8),
    "type(x) was Tensor, now Parameter": lambda: torch.nn.Parameter(torch.ones(4, 8), requires_grad=False),
    "type(x) was Tensor, now NoneType": lambda: None,
    NOT_PLAIN: lambda: torch.ones(4, 8).to_sparse(),
}


@pytest.mark.parametrize("words", CHANGES)
def test_each_difference_fails_and_is_named(words):
    check = Check([like(X, torch.ones(4, 8))])
    assert check([torch.zeros(5, 8)[1:]]) == ()
    assert check([CHANGES[words]()]) is None
    assert str(check.explain([CHANGES[words]()])) == words


def test_each_tensor_matches_only_its_own_guard():
    tensors = [torch.ones(sizes) for sizes in [(), (0,), (1,), (2,) * 5, (2,) * 6, (2,) * 7, (2, 3), (3, 2)]]
    tensors += [
        torch.ones(2, 3, dtype=dtype) for dtype in (torch.half, torch.bfloat16, torch.bool, torch.cfloat)
    ]
    tensors += [torch.ones((2,) * 7).transpose(5, 6), torch.ones(3).expand(2, 3), inference(2, 3)]
    tensors += [torch.ones(2, 3, device="meta"), torch.ones(2, 3, requires_grad=True)]
    checks = [Check([like(X, tensor)]) for tensor in tensors]
    for (i, check), (j, tensor) in itertools.product(enumerate(checks), enumerate(tensors)):
        assert (check([tensor]) is not None) == (i == j)


def test_lazy_bits_and_transforms_are_not_plain():
    number = torch.ones(2, dtype=torch.cfloat)
    assert str(Check([like(X, number)]).explain([number.conj()])) == NOT_PLAIN
    assert str(Check([like(X, number.imag)]).explain([number.conj().imag])) == NOT_PLAIN
    check, seen = Check([like(X, torch.ones(2))]), []
    torch.vmap(lambda row: seen.append(str(check.explain([row]))) or row)(torch.ones(3, 2))
    assert seen == [NOT_PLAIN]


@pytest.mark.parametrize(
    "change",
    [
        "model.weight.data = torch.ones(3, 3)",
        "model.weight.requires_grad_(False)",
        "model.double()",
        "model.weight.data = model.weight.data.t()",
        "torch.utils.swap_tensors(model.weight, torch.nn.Parameter(torch.ones(1)))",
        "model.weight = torch.nn.Parameter(torch.ones(1))",
        "del model.weight",
    ],
)
def test_a_parameter_is_never_skipped(change):
    model = torch.nn.Linear(2, 2)
    check = Check([like(X.parameter(name), value) for name, value in model.named_parameters()])
    for _ in range(8):
        assert check([model]) == ()
    assert check.steps_run == 3  # The root, and each tensor.
    exec(change, {"model": model, "torch": torch})
    assert check([model]) is None
    assert "x.weight" in str(check.explain([model]))


def test_free_sizes_and_conditions_on_them():
    guard = TensorMatches(X, torch.Tensor, torch.float32, torch.device("cpu"), False, (None, 8), (None, 1))
    sources = [X.size(0), X.stride(-2), X.offset()]
    check = Check([guard, Holds(("le", X.size(0), 5))], sources)
    tensor = torch.ones(6, 9)[1:, 1:]
    assert check([tensor]) == tuple(source.fetch([tensor]) for source in sources) == (5, 9, 10)
    assert str(check.explain([torch.ones(6, 8)])) == "x.shape[0] <= 5 was True, now x.shape[0] is 6"
    assert str(Check([], [X.size(2)]).explain([tensor])) == "x.shape[2] is now missing"


def test_no_torch_function_sees_a_check():
    plain = torch.ones(2)
    loud = plain.as_subclass(Loud)
    guard = TensorMatches(X, Loud, torch.float32, torch.device("cpu"), False, (2,), (1,))
    grad, storage = X.field(vars(torch._C.TensorBase)["grad"]), X.query(tensor_access.storage_of)
    check = Check([guard, like(Y, plain), Is(grad, None), Present(storage)], [X.size(0)])
    with LoudMode():
        assert check([loud, plain]) == (2,)
        assert str(check.explain([loud, loud])) == "type(y) was Tensor, now Loud"
        assert grad.fetch([loud]) is None


def test_shared_storage_and_storing_the_guards():
    storages = [source.query(tensor_access.storage_of) for source in (X, Y)]
    base = torch.ones(4)
    check = pickle.loads(pickle.dumps(Check([like(X, base), Distinct(storages)])))
    assert check([base, torch.ones(4)]) == ()
    words = "untyped_storage(x) and untyped_storage(y) were two objects, now one"
    assert str(check.explain([base, base[1:]])) == words


def test_tensors_are_keys_by_identity_only():
    one, other = torch.ones(1), torch.ones(1)
    check = Check([], [X.lookup(Y)])
    assert (check([{one: "state"}, one]), check([{one: "state"}, other])) == (("state",), None)
    with pytest.raises(TypeError, match="cannot be compared by value"):
        Check([KeyOrder(X, [one])])


def test_torchs_constants_compare_by_value():
    check = Check([Equals(X, torch.device("cuda", 0)), Equals(Y, torch.Size([2]))])
    assert check([torch.device("cuda:0"), torch.Size([2])]) == ()
    assert str(check.explain([torch.device("cuda:0"), (2,)])) == "y was Size(2), now (2,)"
    assert str(check.explain([torch.device("cuda"), torch.Size([2])])) == (
        "x was device(type='cuda', index=0), now device(type='cuda')"
    )


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    yield
    torch.set_default_dtype(torch.float32)


MODES = {
    "is_grad_enabled() was True, now False": (Probe(torch.is_grad_enabled), torch.no_grad),
    "is_inference_mode_enabled() was False, now True": (
        Probe(torch.is_inference_mode_enabled),
        torch.inference_mode,
    ),
    "is_autocast_enabled('cpu') was False, now True": (
        Probe(torch.is_autocast_enabled, "cpu"),
        lambda: torch.autocast("cpu"),
    ),
    "get_default_dtype() was torch.float32, now torch.float64": (
        Probe(torch.get_default_dtype),
        lambda: default_dtype(torch.float64),
    ),
    "_len_torch_function_stack() was 0, now 1": (Probe(torch._C._len_torch_function_stack), LoudMode),
}


@pytest.mark.parametrize("words", MODES)
def test_global_modes(words):
    probe, mode = MODES[words]
    check = Check([Equals(probe, probe.fetch())])
    with mode():
        assert (check(()), str(check.explain(()))) == (None, words)
    assert check(()) == ()


def test_a_check_keeps_neither_model_nor_weights():
    model = torch.nn.Linear(2, 2)
    weight = Constant(model).parameter("weight")
    check = Check([Is(X, model), Is(weight, model.weight), like(weight, model.weight)], [weight])
    for _ in range(8):
        assert check([model])[0] is model.weight
    watched = [weakref.ref(model), weakref.ref(model.weight)]
    del model
    assert ([reference() for reference in watched], check.alive) == ([None, None], False)
