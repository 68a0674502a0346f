"""A compiled module is still the module."""

import copy
import functools
import gc
import inspect
import io
import pickle
import types
import weakref

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

import graphlift
from graph_runs import RUNS, compiled_result, counting, twin_for
from graphlift.twin import compiled_functions, is_twin


class Net(nn.Module):
    """Two layers."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
        self.head = nn.Linear(4, 2)

    def forward(self, x, *, scale: float = 1.0):
        return self.head(self.body(x)) * scale

    def predict(self, x, top=1):
        return self(x).topk(top).indices

    def get_body(self):
        return self.body

    def set_body(self, body):
        self.body = body

    def get_head(self):
        return self.head

    def sibling(self):
        return type(self)()


class Doubled(nn.Module):
    def forward(self, weight):
        return weight * 2


@pytest.fixture
def net():
    torch.manual_seed(0)
    return Net()


@pytest.fixture
def x():
    return torch.randn(3, 4)


def test_it_looks_like_the_module(net):
    twin = twin_for(net)
    assert isinstance(twin, Net) and issubclass(type(twin), Net)
    assert is_twin(twin) and not is_twin(net)
    assert (str(type(twin)), repr(twin), twin.__doc__) == (str(Net), repr(net), net.__doc__)
    assert twin.__class__ is Net
    assert dir(twin) == dir(net)
    assert inspect.signature(twin.forward) == inspect.signature(net.forward)
    assert inspect.signature(twin.predict) == inspect.signature(net.predict)
    assert twin.body is net.body and twin.get_submodule("body") is net.body
    assert next(twin.modules()) is twin
    assert {net: "entry"}[twin] == "entry" and twin != Net()


def test_the_module_is_left_alone(net, x):
    before = dict(vars(net))
    twin = twin_for(net)
    twin(x), twin.forward(x), twin.get_body()(x)
    assert type(net) is Net and vars(net) == before
    RUNS.clear()
    net(x)
    assert not RUNS


def test_calls_forward_and_methods_run_compiled(net, x):
    twin = twin_for(net)
    assert torch.equal(compiled_result(twin, x, scale=2.0), net(x, scale=2.0))
    assert torch.equal(compiled_result(twin.__call__, x), net(x))
    assert torch.equal(compiled_result(twin.forward, x), net(x))
    assert torch.equal(compiled_result(twin.predict, x, top=2), net.predict(x, top=2))
    assert torch.equal(compiled_result(twin_for(net).predict, x), net.predict(x))


@pytest.mark.parametrize("use", [lambda m, x: m(x), lambda m, x: m.forward(x), lambda m, x: m.predict(x)])
def test_a_compiled_function_inlines_a_twin(net, x, use):
    outer = graphlift.compile(use, backend=counting, fullgraph=True)
    assert torch.equal(compiled_result(outer, twin_for(net), x), use(net, x))
    assert len(RUNS) == 1


def test_attribute_writes_reach_both(net):
    twin = twin_for(net)
    twin.extra, net.note = nn.Parameter(torch.ones(1)), "text"
    assert "extra" in net.state_dict() and twin.note == "text"
    del twin.extra
    assert not hasattr(net, "extra")
    with pytest.raises(AttributeError, match="'Net' object has no attribute 'extra'"):
        twin.extra


def test_a_method_stored_through_the_twin_belongs_to_the_module(net, x):
    twin = twin_for(net)
    twin.best = twin.predict
    assert net.best == net.predict
    assert torch.equal(compiled_result(twin.best, x), net.predict(x))


def test_state_dicts_load_in_both_directions(net, x):
    twin, other = twin_for(net), Net()
    twin(x)
    assert list(twin.state_dict()) == list(net.state_dict())
    twin.load_state_dict(other.state_dict())
    assert torch.equal(compiled_result(twin, x), other(x))
    third = Net()
    third.load_state_dict(twin.state_dict())
    assert torch.equal(third(x), other(x))


def test_a_sequential_can_be_indexed_and_extended(net, x):
    twin = twin_for(net.body)
    assert twin[0] is net.body[0] and list(twin) == list(net.body) and len(twin) == 2
    assert type(twin[:1]) is nn.Sequential
    twin(x)
    assert twin.append(nn.Tanh()) is twin
    assert torch.equal(compiled_result(twin, x), net.body[0](x).relu().tanh())


def test_to_and_train_return_the_twin_and_take_effect(x):
    dropout = nn.Sequential(nn.Linear(4, 64), nn.Dropout())
    twin = twin_for(dropout)
    assert (twin(x) == 0).any()
    assert twin.eval() is twin and not dropout[1].training
    assert twin.to(torch.float64) is twin
    assert torch.equal(compiled_result(twin, x.double()), dropout(x.double()))
    assert twin.train() is twin and dropout.training


@pytest.mark.parametrize("on_twin", [True, False])
def test_hooks_run_once_whenever_they_are_added(net, x, on_twin):
    twin, seen = twin_for(net), []
    plain = twin(x)

    def hook(module, args, output):
        seen.append(module)
        return output + 1

    handle = (twin if on_twin else net).register_forward_hook(hook)
    assert torch.equal(compiled_result(twin, x), plain + 1)
    assert len(seen) == 1 and seen[0] is net
    assert torch.equal(twin.forward(x), plain)
    handle.remove()
    assert torch.equal(twin(x), plain)


def test_a_hook_registered_through_the_twin_outlives_it(net):
    seen = []
    twin_for(net).register_load_state_dict_pre_hook(lambda module, *_: seen.append(module))
    net.load_state_dict(net.state_dict())
    assert seen[0] is net


def saved_and_loaded(module):
    file = io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


def pickled(module):
    return pickle.loads(pickle.dumps(module))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled, saved_and_loaded])
def test_a_copy_runs_its_own_weights_compiled(net, x, duplicate):
    twin = twin_for(net)
    expected = twin(x)
    clone = duplicate(twin)
    assert is_twin(clone) and isinstance(clone, Net)
    assert torch.equal(clone(x), expected)
    nn.init.zeros_(clone.head.weight)
    assert torch.equal(compiled_result(clone, x), clone.head.bias.expand(3, 2))
    assert torch.equal(twin(x), expected)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
def test_a_module_and_its_twin_stay_a_pair_when_copied(net, duplicate):
    twin = twin_for(net)
    net.owners = [twin]
    clone, module = duplicate([twin, net])
    assert vars(clone) is vars(module) and module.owners[0] is clone and not is_twin(module)


def test_a_shallow_copy_shares_weights_but_not_attributes(net, x):
    clone = copy.copy(twin_for(net))
    clone.note = "text"
    assert clone.head is net.head and not hasattr(net, "note")
    assert torch.equal(compiled_result(clone, x), net(x))


def test_a_compiled_forward_is_copied_with_the_weights_of_the_copy(net, x):
    net.forward = graphlift.compile(net.forward, backend=counting)
    expected = net(x)
    clone = copy.deepcopy(net)
    nn.init.zeros_(clone.head.weight)
    assert torch.equal(compiled_result(clone, x), clone.head.bias.expand(3, 2))
    assert torch.equal(net(x), expected)


@pytest.mark.parametrize("as_method", [True, False])
def test_forward_can_be_wrapped_in_place(net, x, as_method):
    twin, expected = twin_for(net), net(x)
    inner = twin.forward
    if as_method:
        twin.forward = types.MethodType(lambda self, x: inner.__func__(self, x) + 1, twin)
    else:
        twin.forward = functools.wraps(inner)(lambda x: inner(x) + 1)
    for call in (twin, twin.forward):
        assert torch.equal(compiled_result(call, x), expected + 1)
    del twin.forward
    assert torch.equal(twin.forward(x), expected)


@pytest.mark.parametrize("on_twin", [True, False])
def test_parametrizing_either_reaches_both(x, on_twin):
    linear = nn.Linear(4, 2, bias=False)
    twin, weight = twin_for(linear), linear.weight
    twin(x)
    parametrize.register_parametrization(twin if on_twin else linear, "weight", Doubled())
    assert torch.equal(twin.weight, weight * 2) and torch.equal(linear.weight, weight * 2)
    assert issubclass(type(twin), type(linear)) and type(linear) is not nn.Linear
    assert torch.equal(compiled_result(twin, x), linear(x))
    assert torch.equal(compiled_result(copy.deepcopy(twin), x), linear(x))

    parametrize.remove_parametrizations(linear if on_twin else twin, "weight")
    assert type(linear) is nn.Linear and twin.__class__ is nn.Linear
    assert torch.equal(compiled_result(twin, x), linear(x))


def test_a_lazy_module_materialises_for_both(x):
    lazy = nn.LazyLinear(2)
    twin = twin_for(lazy)
    assert torch.equal(twin(x), lazy(x))
    assert twin.__class__ is nn.Linear and not isinstance(twin, nn.LazyLinear)
    assert torch.equal(compiled_result(twin, x), lazy(x))


def test_a_block_that_a_method_hands_out_is_compiled_but_never_stored(net, x):
    twin, body = twin_for(net), net.body
    handed_out = twin.get_body()
    assert handed_out is twin.get_body() and twin.get_head() is net.head
    assert torch.equal(compiled_result(handed_out, x), body(x))
    assert set(compiled_functions(handed_out)) < set(compiled_functions(twin))
    twin.set_body(handed_out)
    assert net.body is body
    twin.body = handed_out
    assert net.body is body


def test_its_class_makes_ordinary_modules(net):
    assert type(twin_for(net).sibling()) is Net


def test_the_class_sees_no_subclass_and_no_early_finaliser(x):
    events = []

    class Watchful(nn.Linear):
        __slots__ = ("label",)

        def __init_subclass__(cls):
            events.append("subclassed")

        def __del__(self):
            events.append("finalised")

    module = Watchful(4, 2)
    twin = twin_for(module)
    twin.label = "text"
    assert module.label == "text" and torch.equal(twin(x), module(x))
    del twin
    gc.collect()
    assert events == []


def test_compiling_a_twin_again_starts_from_the_module(net, x):
    again = graphlift.compile(twin_for(net), backend="eager")
    RUNS.clear()
    assert torch.equal(again(x), net(x)) and not RUNS


def test_deleting_it_frees_the_compiled_code_and_the_weights(x):
    net = Net()
    twin = twin_for(net)
    twin(x), twin.get_body()(x)
    functions = [weakref.ref(function) for function in compiled_functions(twin)]
    weight = weakref.ref(net.head.weight)
    del twin
    gc.collect()
    assert not any(function() for function in functions)
    del net
    gc.collect()
    assert weight() is None


def test_a_twin_does_not_delay_freeing_until_a_collection():
    gc.disable()
    try:
        weight = weakref.ref(twin_for(Net()).head.weight)
        assert weight() is None
    finally:
        gc.enable()
