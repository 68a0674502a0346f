import functools
import gc
import inspect
import weakref

import pytest

from graphlift_guards import Check, Dispatcher, Entry, Transfer
from graphlift_sources import Local


class Subclass(Entry):
    pass


@pytest.fixture(params=[Entry, Subclass])
def kind(request):
    return request.param


def echo(values):
    return values


def add(a, b=1):
    """Adds."""
    return a + b


def test_the_dispatcher_gets_function_args_and_kwargs(kind):
    entry = kind(add, echo, print)
    assert entry() == (add, (), {})
    assert entry(1, 2, self=3, b=4) == (add, (1, 2), {"self": 3, "b": 4})
    assert list(entry(z=1, a=2)[2]) == ["z", "a"]


def test_kwargs_are_never_the_callers_own_dict(kind):
    partial = functools.partial(kind(add, lambda values: values[2].clear(), print), b=2)
    partial()
    assert partial.keywords == {"b": 2}


def test_through_a_native_dispatcher(kind):
    dispatcher = Dispatcher(lambda values: "miss")
    args = Local(1, "args")
    dispatcher.add(Check([], [args.item(0), args.item(1)]), add)
    entry = kind(add, dispatcher, print)
    assert (entry(2, 3), entry(2)) == (5, "miss")


def test_a_transfer_goes_to_proceed_after_the_values_are_dropped(kind):
    class Marker: ...

    def dispatch(values):
        values[2]["marker"] = marker = Marker()
        return Transfer("point", [weakref.ref(marker)])

    entry = kind(add, dispatch, lambda transfer: (transfer.point, transfer.values[0]()))
    assert entry() == ("point", None)


def test_a_transfer_can_give_up_its_values():
    transfer = Transfer(point=1, values=[2])
    transfer.values = None
    assert (transfer.point, transfer.values) == (1, None)
    with pytest.raises(TypeError, match="not an acceptable base"):
        type("Lookalike", (Transfer,), {})


def test_it_binds_like_a_function(kind):
    entry = kind(add, echo, print)
    owner = type("Owner", (), {"method": entry, "static": staticmethod(entry), "shared": classmethod(entry)})
    instance = owner()
    instance.own = entry
    assert owner.method is entry
    assert inspect.ismethod(instance.method)
    for _ in range(50):  # The interpreter specialises method calls.
        assert instance.method(1, b=2) == (add, (instance, 1), {"b": 2})
        assert instance.static(1) == instance.own(1) == (add, (1,), {})
        assert instance.shared(1) == (add, (owner, 1), {})


def test_it_can_wrap_a_function(kind):
    entry = functools.wraps(add)(kind(add, echo, print))
    assert (entry.__name__, entry.__doc__, str(inspect.signature(entry))) == ("add", "Adds.", "(a, b=1)")


def test_its_parts_can_be_replaced_even_during_a_call(kind):
    def dispatch(values):
        entry.function, entry.dispatcher, entry.proceed = len, echo, lambda transfer: "new"
        return Transfer(None, ())

    entry = kind(add, dispatch, print)
    assert (entry(), entry()) == ("new", (len, (), {}))


def test_a_subclass_can_override_init_and_call():
    class Loud(Entry):
        def __init__(self, name):
            super().__init__(add, echo, print)
            self.name = name

        def __call__(self, *args):
            return self.name, super().__call__(*args)

    assert Loud("loud")(1) == ("loud", (add, (1,), {}))


def test_a_missing_part_is_named(kind):
    with pytest.raises(AttributeError, match="'function'"):
        kind.__new__(kind)()
    entry = kind(add, lambda values: Transfer(0, 0), print)
    del entry.proceed
    with pytest.raises(AttributeError, match="'proceed'"):
        entry()


@pytest.mark.parametrize("attribute", ["function", "dispatcher", "proceed", "anything"])
def test_cycles_are_collected(kind, attribute):
    entry = kind(add, echo, print)
    setattr(entry, attribute, Transfer(entry, entry))
    watched = weakref.ref(entry)
    del entry
    gc.collect()
    assert watched() is None
