"""Dicts of every kind, with keys of every kind."""

import functools
import math
import sys
from collections import ChainMap, Counter, OrderedDict, defaultdict
from types import MappingProxyType, ModuleType

from exactness import attempt, exact, scenario
from fuzzing.library import Colour, Frozen, Key, LoggedDict, Output


@exact(lambda: [{1: "a"}])
def test_equal_numbers_are_one_key(entries):
    entries[1.0] = "b"
    entries[True] += "c"
    return {1.0: 0, 1: 1, True: 2}, entries[1]  # noqa: F601


@exact()
def test_keys_of_every_hashable_kind():
    keys = [
        None,
        (1, ("a", len)),
        Colour.RED,
        int,
        attempt,
        math,
        functools.partial(len),
        object(),
        Frozen(1),
    ]
    entries = {key: position for position, key in enumerate(keys)}
    return [entries[key] for key in keys], Frozen(1) in entries, Frozen(2) in entries


@exact(lambda: [{Key(1): "a", Key(4): "b", 1: "c"}])
def test_keys_with_their_own_hash_and_eq(entries):
    entries[Key(7)] = entries.pop(Key(4))
    return entries[Key(1)], entries.get(Key(10)), entries[1]


@exact(lambda: [{"a": 1}])
def test_errors(entries):
    return [
        attempt(lambda: entries[1, 2]),
        attempt(lambda: entries[[]]),
        attempt(entries.pop, "b"),
        attempt({}.popitem),
        attempt(OrderedDict().popitem),
        attempt(OrderedDict().move_to_end, 1),
        attempt(entries.update, [1]),
    ]


@exact(lambda: [{"a": 1, "b": 2}])
def test_views_are_live(entries):
    keys, values, items = entries.keys(), entries.values(), entries.items()
    entries["c"] = 3
    del entries["a"]
    return list(keys), 3 in values, len(items), keys & {"b"}, keys == {"b", "c"}, list(reversed(items)), items


@exact(lambda: [{"a": 1, "b": 2}], lambda: [OrderedDict(a=1, b=2)], captures=2)
def test_mutation_during_iteration(entries):
    def grow():
        for key in entries:
            entries[key * 2] = 0

    for key in entries:
        entries[key] += 1
    return attempt(grow)


@exact(lambda: [OrderedDict(a=1, b=2, c=3), defaultdict(list), Counter("aab")])
def test_the_kinds_in_collections(ordered, lists, counts):
    ordered.move_to_end("a")
    ordered.move_to_end("c", last=False)
    lists["x"].append(ordered.popitem(last=False))
    counts.update("bc")
    chain = ChainMap({}, ordered)
    chain["z"] = chain["a"]
    return counts.most_common(2), counts - Counter("a"), dict(chain), MappingProxyType(lists)["x"]


@exact(lambda: [LoggedDict(a=1), Output(a=1)])
def test_replay_bypasses_overrides(logged, output):
    logged["b"] = logged["absent"]
    output["b"] = 2
    return LoggedDict(logged), Output(c=output.b)


@scenario(captures=2)
def test_a_lookup_guards_that_one_key(wrap):
    lookup = wrap(lambda entries: (entries["a"], "x" in entries))
    return [lookup(each) for each in ({"a": 1}, {"b": 2, "a": 1}, {"a": 1, "c": []}, {"a": 1, "x": 0})]


@scenario(captures=1)
def test_an_unrelated_import_does_not_recompile(wrap):
    is_loaded = wrap(lambda: "not a module" in sys.modules)
    before = is_loaded()
    sys.modules["something else"] = ModuleType("something else")
    try:
        return before, is_loaded()
    finally:
        del sys.modules["something else"]


@exact(lambda: [{"a": 1, "b": 2}], lambda: [{"b": 2, "a": 1}], captures=2)
def test_an_order_that_was_observed_is_guarded(entries):
    return list(entries)


@exact(lambda: [[], []])
def test_bound_methods_as_keys(left, right):
    table = {left.append: "left", right.append: "right", left.pop: "pop"}
    return table[left.append], table[right.append], table.get(right.pop), len(table)


@exact(lambda: [[], []], lambda: [[]] * 2, captures=2)
def test_methods_of_one_object_are_one_key(left, right):
    return len({left.append, right.append})


@exact(lambda: [{"a": 1}])
def test_proxies_of_any_mapping(entries):
    proxy = MappingProxyType(ChainMap({}, entries))
    view = entries.keys().mapping
    entries["b"] = 2
    return proxy.get("b"), list(proxy.items()), {"c": 3} | view, repr(view), "{a}{b}".format_map(proxy)


@exact(lambda: [OrderedDict(a=1)])
def test_the_key_errors_of_an_ordered_dict(entries):
    methods = entries.pop, entries.move_to_end, entries.__delitem__, entries.__getitem__
    return [attempt(method, key) for method in methods for key in ((0, 1), (), None, "b")]


@exact(breaks=None)
def test_an_update_from_a_dict_that_it_empties():
    source = {}

    class Emptying:
        def __hash__(self):
            return 0

        def __eq__(self, other):
            source.clear()
            return False

    source[Emptying()] = 0
    return attempt({Emptying(): 0}.update, source)
