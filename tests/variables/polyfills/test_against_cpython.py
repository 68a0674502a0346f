"""Every polyfill, run natively, does what the C callable does: result, exception, calls and mutations.

Arguments are source text, so that each side gets fresh objects. Their special methods write to LOG.
"""

import _heapq
import abc
import bisect
import builtins
import collections
import functools
import inspect
import itertools
import math
import operator
import os
import random
import re
import sys
import types
import typing  # noqa: F401 (used by the cases)
import warnings
import weakref
from collections import OrderedDict, defaultdict, deque
from types import SimpleNamespace

import pytest

from graphlift_variables.polyfills import POLYFILLS, REAL_CLASSES

LOG = []
KEYS, VALUES, ITEMS = type({}.keys()), type({}.values()), type({}.items())
NO = NotImplemented


def make(base=object, *args, **behaviours):
    """An instance of a new class whose special methods log, then return, raise or call what is given."""

    def method(name, behaviour):
        def special(self, *args):
            LOG.append((name, [type(arg).__name__ for arg in args]))
            if isinstance(behaviour, type) and issubclass(behaviour, BaseException):
                raise behaviour("on purpose")
            return behaviour(self, *args) if isinstance(behaviour, types.FunctionType) else behaviour

        return None if behaviour is ... else special

    namespace = {f"__{name}__": method(name, behaviour) for name, behaviour in behaviours.items()}
    return type("Made", (base,), namespace)(*args)


def spy(base, *args):
    """An instance of a subclass of `base` that logs the use of its overrides."""

    def forward(name):
        def override(self, *args):
            LOG.append(name)
            return getattr(base, name)(self, *args)

        return override

    names = ["__iter__", "__len__", "__getitem__", "__setitem__", "__contains__", "keys", "items", "get"]
    return type("Spy", (base,), {name: forward(name) for name in names if hasattr(base, name)})(*args)


def sub(base, *args):
    return type("Sub", (base,), {})(*args)


class Item:
    def __init__(self, value):
        self.value = value

    def __hash__(self):
        return self.value

    def __repr__(self):
        return f"Item({self.value})"

    def __eq__(self, other):
        LOG.append((self.value, "==", getattr(other, "value", other)))
        return self.value == getattr(other, "value", other)

    def __lt__(self, other):
        LOG.append((self.value, "<", other.value))
        return self.value < other.value

    def __gt__(self, other):
        LOG.append((self.value, ">", other.value))
        return self.value > other.value


def items(*values):
    return [Item(value) for value in values]


class Source:
    """An iterator that logs each pull, raises the exceptions among its items, and goes on afterwards."""

    def __init__(self, *values):
        self.values = list(values)

    def __iter__(self):
        LOG.append("iter")
        return self

    def __next__(self):
        LOG.append("next")
        value = self.values.pop(0) if self.values else StopIteration
        if isinstance(value, type) and issubclass(value, BaseException):
            raise value
        return value


class Mapping:
    def keys(self):
        LOG.append("keys")
        return Source("a", "b")

    def __getitem__(self, key):
        LOG.append(key)
        return key * 2


class Slotted:
    __slots__ = ("__dict__", "a", "b")

    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


Point = collections.namedtuple("Point", "x y")


def logged(function):
    def wrapper(*args):
        LOG.append(snapshot(args))
        return function(*args)

    return wrapper


def cyclic(container, insert):
    insert(container, container)
    return container


def snapshot(value, depth=0):
    """Plain data that describes `value`; an iterator is pulled well past its end."""
    cls = type(value)
    name = REAL_CLASSES.get(cls, cls).__name__
    if depth > 4:
        return name
    if isinstance(value, str) and cls is str:
        return re.sub("0x[0-9a-f]+", "0x", value)
    if cls in (int, float, complex, bool, bytes, type(None), range, Item, types.GenericAlias):
        return name, repr(value)
    if isinstance(value, type):
        return value.__name__
    for base in (OrderedDict, dict):
        if isinstance(value, base):
            return name, [snapshot(item, depth + 1) for item in base.items(value)]
    for base in (list, tuple, deque, set, frozenset):
        if isinstance(value, base):
            return name, [snapshot(item, depth + 1) for item in base.__iter__(value)]
    if cls is SimpleNamespace:
        return snapshot(vars(value), depth + 1)
    if cls is Source:
        return len(value.values)
    if hasattr(cls, "__next__") and name != "Made":
        return name, [outcome(lambda: next(value), depth + 1) for _ in range(14 if depth == 0 else 3)]
    return name


def outcome(thunk, depth=0):
    try:
        return snapshot(thunk(), depth)
    except NotImplementedError:
        raise
    except Exception as error:
        notes = getattr(error, "__notes__", None)
        context = None if isinstance(error, StopIteration) else type(error.__context__)
        return type(error), snapshot(str(error)), context, notes


@functools.cache
def compiled(arguments):
    return compile(f"(lambda *args, **keywords: (args, keywords))({arguments})", "<case>", "eval")


def observe(function, arguments, then):
    args, keywords = eval(compiled(arguments))
    LOG.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = outcome(lambda: then(function(*args, **keywords)))
    return result, list(LOG), [str(warning.message) for warning in caught], snapshot(args, 1)


CASES = collections.defaultdict(list)
FOLLOW_UPS = {}


def cases(originals, *pools):
    """Call each of `originals` on the product of the pools; an empty string leaves an argument out."""
    texts = [", ".join(filter(None, choice)) for choice in itertools.product(*pools)]
    for original in originals if isinstance(originals, list) else [originals]:
        CASES[original] += texts


def pool(text):
    return [part.strip() for part in text.replace("\n", ";").split(";") if part.strip()]


def optional(text):
    return ["", *pool(text)]


def methods(owners, names):
    return [vars(owner)[name] for owner in owners for name in names.split() if name in vars(owner)]


def related(left, right, base=object):
    """Two operands, the second of a subclass of the first's class."""
    first = make(base, **left)
    return first, make(type(first), **right)


for name in "add sub mul truediv floordiv mod matmul pow lshift rshift and or xor divmod".split():
    own, reflected, in_place = f"**{{'{name}': %s}}", f"r{name}=%s", f"i{name}=%s"
    operands = ["2", "None", "make()", f"make({own % 1})", f"make({own % 'NO'})", f"make({reflected % 2})"]
    operands += [f"make({reflected % 'NO'})", f"make({in_place % 3})", f"make({in_place % 'NO'}, {own % 1})"]
    if name in ("add", "mul"):
        operands += pool(
            "[1]; (1,); 'a'; deque([1]); sub(list, [1]); sub(tuple, [1]); make(index=2); 1.5; {}"
        )
        operands += [f"make(list, [1], {reflected % 2})", f"make(list, [1], {own % 'NO'})"]
    if name == "or":
        operands += pool("{1: 2}; OrderedDict(a=1); defaultdict(int); {1}; int")
    functions = [vars(operator)[key] for key in (f"__{name}__", f"i{name}") if key in vars(operator)]
    functions += {"divmod": [divmod], "pow": [pow]}.get(name, [])
    cases(functions, operands, operands)
    for first, second in itertools.product(["1", "NO"], ["{}", f"dict(r{name}=2)", f"dict(r{name}=NO)"]):
        cases(functions, [f"*related({{'{name}': {first}, 'r{name}': 4}}, {second})"])
cases(pow, pool("make(pow=1); make(pow=NO); 2"), ["3"], pool("5; None"))
cases([operator.concat, operator.iconcat], pool("[1]; (1,); 1"), pool("[2]; (2,); make(radd=1)"))
UNARY = [operator.neg, operator.pos, operator.invert, operator.inv, operator.abs, abs]
cases(UNARY, pool("3; 'a'; make(neg=1, pos=2, invert=3, abs=4)"))

RELATIONS = "__eq__ __ne__ __lt__ __le__ __gt__ __ge__"
COMPARED = pool("None; 1; 'a'; make(); make(eq=1, lt=2, ge=3); make(eq=NO, ne=NO, gt=NO, le=NO); object()")
cases(methods([operator], RELATIONS + " is_ is_not"), COMPARED, COMPARED)
cases(
    methods([operator], RELATIONS), pool("*related(dict(eq=1, lt=NO), {}); *related({}, dict(eq=NO, gt=1))")
)
cases(methods([operator], "is_none is_not_none"), pool("None; 0"))

RESULTS = pool(
    "0; 1; -1; True; 1.5; 'a'; None; NO; 2**70; sub(int, 2); sub(float, 2); sub(str, 'é'); KeyError"
)
for functions, names in [
    ([bool, operator.truth, operator.not_], "bool len"),
    ([len], "len"),
    ([operator.length_hint], "len length_hint"),
    ([hash], "hash"),
    ([operator.index, int], "index int"),
    ([float, math.floor, math.ceil], "float index floor ceil"),
    ([round, math.trunc], "round trunc"),
    ([repr, str, ascii, format, object.__str__], "repr str format"),
]:
    cases(functions, [f"make({name}={result})" for name in names.split() for result in RESULTS])
    cases(functions, pool("make(hash=1); []; [1]; True; 2.5; sub(int, 3); sub(float, 2.5); 'a'; make(eq=1)"))
cases([bool, len], pool("make(bool=...); make(len=make(index=2))"))
cases(round, pool("make(round=1); 2.55"), pool("None; 1"))
cases([format, object.__format__], pool("make(); make(str='s'); 1.5"), pool("''; '>5'; 1"))
cases(tuple.__hash__, pool("(); (1, 'a', None); (Item(3), (Item(-1), 2.5)); ([],); Point(1, 2)"))
ERRORS = [
    f"{cls}({args})" for cls in ("KeyError", "AttributeError", "NameError") for args in optional("'a'; 1, 2")
]
cases([BaseException.__str__, BaseException.__repr__], ERRORS)
cases(KeyError.__str__, ERRORS[:3])
cases(AttributeError.__str__, ERRORS[3:6])
cases(NameError.__str__, ERRORS[6:])

ITERABLES = pool("""
    []; [3, 1, 2]; (0, 1); 'ab'; {1: 2, 9: 1}; {8, 0}; 5; range(3); Source(2, 0, 1); Source(1, KeyError, 2)
    Source([], 1); spy(list, [2, 1]); spy(tuple, [2, 1]); spy(set, [2, 1]); spy(dict, {2: 1}); items(2, 1, 2)
    make(iter=...); make(iter=1); make(iter=TypeError); make(iter=lambda _: Source(1), length_hint=1)
    make(getitem=lambda _, i: [1, 2][i]); make(iter=lambda _: Source(1), len=KeyError); frozenset([1, 2])
""")
cases([iter, reversed, tuple, frozenset, any, all, sum, min, max, sorted, math.prod, math.fsum], ITERABLES)
cases([iter, reversed], pool("make(reversed=1); make(reversed=...); make(getitem=KeyError, len=2)"))
cases([iter, reversed], pool("make(getitem=lambda _, i: 'ab'[i], len=2); make(getitem=StopIteration, len=1)"))
cases(iter, pool("Source(1, KeyError, 2, 3).__next__; Source(*items(1, 2)).__next__; 1"), pool("2; 7"))
cases(next, pool("Source(); Source(1); Source(KeyError); []"), optional("0"))
cases([operator.contains, operator.countOf, operator.indexOf], ITERABLES, pool("1; Item(1)"))
cases(operator.contains, pool("make(contains=0); make(contains='a'); make(contains=...)"), ["1"])
SUBSCRIPTED = pool("[1]; (1,); {0: 1}; 1; {1}; make(); make(getitem=1); make(setitem=1); make(delitem=1)")
cases([operator.getitem, operator.delitem], SUBSCRIPTED, pool("0; 'a'; make(index=0)"))
cases(operator.getitem, pool("list; int; type; type(make())"), ["int"])
cases(operator.setitem, SUBSCRIPTED, pool("0; 'a'; make(index=0)"), ["5"])
POSITIONS = pool("True; 'a'; make(index=1); make(index=7); 1.0")
cases([list.__getitem__, list.__delitem__], ["[1, 2]"], POSITIONS)
cases(tuple.__getitem__, ["(1, 2)"], POSITIONS)
cases(list.__setitem__, ["[1, 2, 3]"], [*POSITIONS, "slice(1, 2)", "slice(0, 3, 2)"], ITERABLES[:10])

CLASSES = pool("""
    int; bool; (str, (int,)); int | str; collections.abc.Sized; typing.Hashable; (); 1
    make(instancecheck=1, subclasscheck=0); SimpleNamespace(__bases__=())
""")
POSERS = pool("1; []; True; int; bool; list; SimpleNamespace(__bases__=(int,))")
POSERS += ["type('Poser', (), {'__class__': bool})()"]
cases([isinstance, issubclass], POSERS, CLASSES)
cases(methods([type], "__instancecheck__ __subclasscheck__"), pool("int; object"), POSERS)

FEW = pool("[]; 'abc'; Source(1, 0, 2, 3); Source(1, KeyError, 0, 2); Source(1, StopIteration, 2); 5")
PREDICATES = pool("None; logged(bool); logged(lambda x: 1 / x)")
cases(map, ["logged(lambda *args: args)"], FEW, ["", *FEW], optional("strict=True"))
cases(zip, ["", *FEW], ["", *FEW], optional("'ab'"), optional("strict=True"))
cases(enumerate, ITERABLES, optional("5; start=make(index=2); 'a'"))
cases([filter, itertools.filterfalse], PREDICATES, FEW)
cases([itertools.takewhile, itertools.dropwhile], PREDICATES[1:], FEW)
cases([itertools.cycle, itertools.pairwise], FEW)
cases([itertools.chain, itertools.compress], FEW, FEW)
cases(itertools.zip_longest, ["", *FEW], ["", *FEW], optional("fillvalue=9"))
cases(
    vars(itertools.chain)["from_iterable"],
    ["itertools.chain"],
    [*FEW, "Source('ab', Source(1), KeyError, 'c')"],
)
cases(itertools.count, optional("2; 0.1; True; 'a'"), optional("step=-2; step=0.1; step=1.0"))
cases(itertools.repeat, ["1"], optional("2; -1; times=0; 'a'"))
BOUNDS = pool("None; 0; 2; 5; -1")
cases(itertools.islice, [*FEW, "Source(*range(9))"], BOUNDS, ["", *BOUNDS], optional("1; 3"))
cases(itertools.starmap, ["logged(pow)"], [*FEW, "[(2, 3), Source(3, 2)]"])
cases(itertools.accumulate, FEW, optional("None; logged(operator.truediv)"), optional("initial=4"))
cases(itertools.groupby, [*FEW, "items(1, 1, 2, 1)", "'aabccc'"], optional("logged(bool)"))
cases(itertools.tee, FEW, optional("0; 1; 3"))
cases(methods([itertools], "batched"), FEW, pool("0; 1; 2"), optional("strict=True"))
cases(itertools.product, ["", *FEW], optional("'xy'; []"), optional("repeat=0; repeat=2"))
SELECTIONS = [itertools.combinations, itertools.combinations_with_replacement, itertools.permutations]
cases(SELECTIONS, FEW, optional("0; 1; 2; 3; 4; 5; -1"))

RANDOM = random.Random(0)
SHUFFLES = [
    [RANDOM.randrange(size // 2 + 2) for _ in range(size)] for size in [*range(12)] * 8 + [40, 63, 64, 200]
]
SHUFFLES += [sorted(values, reverse=True) + values[:2] for values in SHUFFLES[:40]]
cases([list.sort, sorted], [f"items(*{values})" for values in SHUFFLES], optional("reverse=True"))
cases(
    list.sort,
    [str(values) for values in SHUFFLES],
    pool("key=lambda x: -x // 3; key=lambda x: (x % 2, Item(x))"),
)
cases(
    list.sort,
    pool("[3, 1, 2, 'a', 0]; [1, 0]; spy(list, [2, 1])"),
    optional("key=lambda x: 1 / x; reverse=1"),
)
cases(list.sort, ["data := [2, 1]"], ["key=lambda x: 0", "reverse=None"])
cases(list.sort, ["*(lambda d: (d.extend(make(lt=lambda *_: d.append(1)) for _ in 'ab'), [d])[1])([])"])
cases(
    [min, max],
    pool("[]; items(1, 3, 3, 1); 1, 2; [1, 'a']"),
    optional("key=logged(str); default=0; key=None"),
)
ADDENDS = pool(
    "0.1; 1e100; -1e100; 1; True; 2**63; -2**63; 0.1j; math.inf; -0.0; sub(float, 0.1); make(radd=0.1)"
)
SUMS = ["[" + ", ".join(RANDOM.choices(ADDENDS, [9, 2, 2, 2, *[0.3] * 8], k=12)) + "]" for _ in range(150)]
cases([sum, math.fsum, math.prod], SUMS)
cases(sum, ["[]", "[[1]]", *SUMS[:10]], pool("[]; ''; b''; bytearray(); 0.5; start=1j"))
cases(functools.reduce, ["logged(operator.sub)"], FEW, optional("None; 7"))
cases(str.join, ["'-'"], [*ITERABLES[:16], "Source('a', sub(str, 'b'))", "['a', 1]"])

cases([list.__init__, list.extend, list.__iadd__], pool("[0]; spy(list, [0])"), ITERABLES)
cases([list.extend, list.__iadd__], ["*[spy(list, [1])] * 2"])
cases(tuple.__new__, pool("tuple; Point"), ["", *ITERABLES])
cases(frozenset.__new__, pool("frozenset; type(sub(frozenset))"), ["", *ITERABLES])
cases(deque.__init__, pool("deque([0]); spy(deque, [0])"), ["", *ITERABLES], optional("maxlen=1; maxlen=-1"))
cases([deque.extend, deque.extendleft, deque.__iadd__], ["deque([0], 3)"], ITERABLES)
cases([deque.extend, deque.extendleft], ["*[deque([1, 2])] * 2"])
for base in (list, tuple, deque):
    kind = base.__name__
    selves = [f"{kind}(items(1, 2, 1))", f"{kind}(items(1, 2))", f"{kind}()", f"spy({kind}, items(1, 3))"]
    cases(methods([base], "__contains__ count remove"), selves, pool("Item(1); Item(2); 7"))
    cases(base.index, selves, pool("Item(1); 7"), optional("1; -1; -9; None"), optional("2; -1"))
    cases(methods([base], RELATIONS), selves, [*selves, "1"])

MAPPINGS = pool("""
    {}; {1: 2, 'b': 3}; OrderedDict(b=1, a=2); spy(dict, {1: 5}); sub(dict, {1: 5}); spy(OrderedDict, {1: 5})
    defaultdict(list, a=[]); Mapping(); [(1, 2), 'ab']; [(1,)]; [()]; [(1, 2, 3)]; [(1, 2), 3]; 5
    Source(Source(1, 2)); [Source(TypeError)]; SimpleNamespace(keys=int)
    SimpleNamespace(items=lambda: ['ab']); {1: Item(1), 'b': Item(2)}; OrderedDict({'b': Item(2), 1: Item(1)})
    OrderedDict({1: Item(1), 'b': Item(3)})
""")
for base, first in [(dict, ""), (OrderedDict, ""), (defaultdict, "list, ")]:
    entries = first + "{1: Item(1), 'b': Item(2)}"
    selves = [f"{base.__name__}({entries})", f"spy({base.__name__}, {entries})"]
    cases(
        methods([base], "update __init__"),
        selves,
        optional(first.strip(", ")),
        ["", *MAPPINGS],
        optional("self=1"),
    )
    cases(methods([base], "__eq__ __ne__ __or__ __ror__ __ior__"), selves, MAPPINGS)
    cases(methods([base], "setdefault"), selves, pool("1; 2; []"), optional("5"))
    cases(methods([base], "fromkeys"), [f"type({text})" for text in selves], FEW, optional("5"))
    cases(vars(collections)["_count_elements"], [base.__name__ + "()", f"spy({base.__name__})"], FEW)
cases(OrderedDict.copy, pool("OrderedDict(b=1, a=2); spy(OrderedDict, {1: 2})"))
DEFAULTS = pool("defaultdict(); defaultdict(logged(list), a=1); spy(defaultdict, int, {1: 2})")
cases(defaultdict.__missing__, DEFAULTS, pool("1; (1, 2); []"))
cases([defaultdict.copy, defaultdict.__copy__, defaultdict.__reduce__], DEFAULTS)
cases(SimpleNamespace.__init__, ["SimpleNamespace(a=0, b=1)"], optional("a=1, self=2"))
SPACES = pool("SimpleNamespace(a=Item(1)); SimpleNamespace(a=Item(2)); sub(SimpleNamespace)")
cases([SimpleNamespace.__eq__, SimpleNamespace.__ne__], SPACES, [*SPACES, "1"])

VIEWED = pool("{}; {1: 2, 9: 3, 17: 4}; {1: 2}; spy(dict, {1: 2, 8: 3}); OrderedDict({9: 3, 1: 2}); {1: []}")
VIEWS = {KEYS: [f"{text}.keys()" for text in VIEWED], ITEMS: [f"{text}.items()" for text in VIEWED]}
ALGEBRA = "__sub__ __rsub__ __or__ __ror__ __xor__ __rxor__ __and__ __rand__ isdisjoint " + RELATIONS
for base, selves in VIEWS.items():
    others = pool("{1, 9, 17, 25}; {(1, 2)}; [9, 1]; Source(1, 7); 5; spy(set, [1])")
    cases(methods([base], ALGEBRA), selves, [*VIEWS[KEYS][:4], *VIEWS[ITEMS][1:], *others])
    cases(base.__contains__, selves, pool("1; 2; []; (1, 2); (1, Item(2)); [1, 2]; ([], 1)"))
for base in (set, frozenset):
    selves = [f"{base.__name__}([1, 2, 9])", f"spy({base.__name__}, [1])", f"{base.__name__}()"]
    sources = [*ITERABLES[3:15], "Source({1})", "Source(1, 2, 9, 4)"]
    names = "update union intersection intersection_update difference difference_update"
    cases(methods([base], names), selves, sources, optional("Source(1, 5)"))
    names = "__init__ symmetric_difference symmetric_difference_update issubset issuperset isdisjoint"
    cases(methods([base], names), selves, sources)

SHOWN = pool("""
    []; [1, 'a', None, (2.5,), (), int]; [Item(1)]; cyclic([], list.append); sub(list, [{1: {2}}]); (1,)
    (1, []); {}; cyclic({}, lambda d, v: d.update(a=v, b=[v])); set(); {1, 2}; frozenset(); frozenset([(1,)])
    deque([1], 2); cyclic(deque(), deque.append); OrderedDict()
    cyclic(OrderedDict(a=1), lambda d, v: d.update(b=v)); defaultdict(list, a=[1])
    cyclic(defaultdict(), lambda d, v: d.update(b=v)); SimpleNamespace(a=1, b=[])
    cyclic(SimpleNamespace(), lambda n, v: setattr(n, 'a', v)); {1: 2}.keys(); {1: 2}.values()
    {1: []}.items(); OrderedDict(a=1).keys(); [[1]] * 2; [defaultdict(int)]; sub(deque, [1], 2)
    sub(OrderedDict); sub(OrderedDict, {1: 2}); sub(defaultdict, list); sub(SimpleNamespace)
""")
for base in (
    list,
    tuple,
    dict,
    set,
    frozenset,
    deque,
    OrderedDict,
    defaultdict,
    SimpleNamespace,
    KEYS,
    VALUES,
    ITEMS,
):
    cases(base.__repr__, [text for text in SHOWN if isinstance(eval(text), base)])

REDUCED = pool("""
    make(); Item(1); Slotted(); Slotted(a=1); Slotted(b=1, c=2); Point(1, 2); spy(list, [1])
    spy(dict, {1: 2}); make(getstate=5); make(reduce=1); make(getnewargs=(1,)); make(getnewargs=1)
    make(getnewargs_ex=((1,), {'a': 2})); make(getnewargs_ex=1); make(getnewargs_ex=())
    make(getnewargs_ex=(1, {})); make(getnewargs_ex=((), 1)); OrderedDict(a=1); spy(OrderedDict, {1: 2}); {1}
    spy(frozenset, [1]); deque([1]); deque([1], 2); SimpleNamespace(a=1); sub(int, 1); sub(str, 'a')
    sub(float, 2); sub(bytes, b'a'); iter([])
""")
cases(object.__reduce_ex__, REDUCED, pool("2; 4; 1"))
cases(object.__getstate__, REDUCED)
cases(tuple.__getnewargs__, pool("(1,); Point(1, 2)"))
for base in (set, frozenset, deque, OrderedDict, SimpleNamespace):
    cases(base.__reduce__, [text for text in REDUCED if isinstance(eval(text), base)])

cases(operator.call, ["logged(max)"], pool("1, 2; 1"))
cases(operator.itemgetter, pool("0; 1, 0; 5"))
cases(operator.attrgetter, pool("'x'; 'y.real', 'x'; 'z'; 1"))
cases(operator.methodcaller, pool("'count', 1; '_replace', x=5; 'z'"))
for getter in (operator.itemgetter, operator.attrgetter, operator.methodcaller):
    FOLLOW_UPS[getter] = lambda get: get(Point(1, 2))
cases(functools.cmp_to_key, pool("logged(operator.sub); logged(operator.rshift); lambda a, b: None"))
FOLLOW_UPS[functools.cmp_to_key] = lambda key: [
    outcome(lambda: relation(key(1), other))
    for relation in methods([operator], RELATIONS)
    for other in (key(0), key(1), key(2), 1)
]
HEAPS = [f"items(*{values})" for values in SHUFFLES[:24]]
for spelling in ("heap{}", "heap{}_max", "_heap{}_max"):
    cases(methods([_heapq], " ".join(map(spelling.format, ["pop", "ify"]))), HEAPS)
    cases(
        methods([_heapq], " ".join(map(spelling.format, ["push", "replace", "pushpop"]))), HEAPS, ["Item(2)"]
    )
BISECTIONS = [bisect.bisect_left, bisect.bisect_right, bisect.insort_left, bisect.insort_right]
cases(
    BISECTIONS,
    pool("[]; items(1, 2, 2, 4); spy(list, items(2))"),
    pool("Item(2); Item(5)"),
    optional("1; -1; 0, 2"),
)
cases(BISECTIONS, ["[3, 2, 1]"], ["2"], ["key=logged(operator.neg)"])

cases(methods([slice], RELATIONS), ["slice(1, Item(2))"], pool("slice(1, Item(2)); slice(1, Item(3)); 1"))
cases(weakref.ref.__hash__, ["weakref.ref(Item)"])
cases(weakref.ref.__eq__, *[pool("weakref.ref(Item); weakref.ref(Item(1)); weakref.ref(Source, id)")] * 2)
DEQUES = pool("deque([1, 2], 3); sub(deque, [1]); spy(deque, [1], 2)")
cases(deque.__add__, DEQUES, pool("deque([3, 4]); [1]; spy(deque, [5])"))
cases([deque.copy, deque.__copy__], DEQUES)
cases([deque.__mul__, deque.__rmul__], DEQUES, pool("0; 2; 1.0"))
cases(
    str.__mod__,
    pool("'%s'; '%-9r|%d%%'; '%a %5.1f'; '%(a)s'; '%'; 'a'; '%*d'"),
    pool("Item(1); (Item(1), 2); ('é', 2.5); {'a': 1}; (); make(str=ValueError); Point(1, 2)"),
)
cases(
    str.format,
    TEMPLATES := pool("""
        '{}'; '{1!r:>9}{0}{{'; '{a:x}'; '{}{0}'; '{0.value}'; '{'; '{!z}'; '{:{}}'; '{.value}{}'; '{0[0]}'
        '{a[b]}'; '{0.}'; '{:{:{}}}'; '{0!s:{a}}'; '{a}{b}'
    """),
    pool("Item(1); Item(1), 'b'; a=make(format='made'); make(format=1); 1, 2; [3], a=5; a=Mapping()"),
)
cases(str.format_map, TEMPLATES, pool("Mapping(); {'a': Item(1)}; defaultdict(list); 1"))
for base, value in [(int, "5"), (float, "2.5"), (str, "'a'")]:
    made = [f"sub({base.__name__}, {value})", f"make({base.__name__}, {value}, str='own')"]
    cases(base.__format__, made, pool("''; '>4'; 'd'; 'q'"))
cases([list.__add__], ["[1]"], pool("(1,); Item(1)"))
cases([tuple.__add__], ["(1,)"], pool("[1]; None"))
cases([str.__add__], ["'a'"], pool("1; b'a'"))
cases([slice.__repr__, slice.__reduce__], pool("slice(1); slice(Item(1), [], 'a')"))
cases(types.MappingProxyType.__repr__, pool("types.MappingProxyType(OrderedDict(a=Item(1)))"))
cases(OSError.__str__, pool("OSError(); OSError('a'); FileNotFoundError(Item(1)); OSError(2, 'a')"))
PLACES = optional("('a/b.py', 1, 1, 'x'); (None, 2, 1, 'x'); ('a', None, 1, 'x'); (1, True, 1, 'x')")
cases(SyntaxError.__str__, [f"SyntaxError(Item(1), {place})" for place in PLACES] + ["SyntaxError()"])
cases(ImportError.__str__, pool("ImportError(); ImportError('a'); ImportError(1); ImportError('a', 'b')"))
cases(os.fspath, pool("'a'; sub(bytes, b'a'); make(fspath='a'); make(fspath=1); make(fspath=...); 1"))
cases(bytes, pool("make(bytes=b'a'); make(bytes='a'); sub(bytes, b'a'); make()"))
CONVERTED = pool("make(index=1); make(float=0.5); make(float=1); sub(int, 1); sub(float, 0.5); 'a'; True")
for function in [hex, oct, bin, range, *vars(math).values()]:
    if callable(function):
        cases(function, CONVERTED, optional("make(index=2); make(float=KeyError)"))
LISTED = pool("Item(1); Slotted(a=1, z=2); 1; make(dir=['b', 'a']); make(dir=1); Item; math; Point")
cases([dir, object.__dir__], LISTED)
cases(vars(type)["__dir__"], pool("Item; Point; int"))
cases(types.ModuleType.__dir__, pool("math; collections"))

# Classes that Python code cannot usefully call; their stand-ins are reached through other polyfills.
INDIRECT = {"iterator", "callable_iterator", "KeyWrapper", "_grouper", "_tee"}
# These make classes and import modules, so tests/interpreter compares them as whole statements.
STATEMENTS = {type.__new__, builtins.__build_class__, __import__, abc._abc_init, abc._abc_instancecheck}


def binds(polyfill, arguments):
    args, keywords = eval(compiled(arguments))
    if isinstance(polyfill, type):
        polyfill, args = polyfill.__init__, (None, *args)
    try:
        inspect.signature(polyfill).bind(*args, **keywords)
    except TypeError:
        return False
    return True


@pytest.mark.parametrize(
    "original",
    [original for original in POLYFILLS if original.__name__ not in INDIRECT and original not in STATEMENTS],
    ids=lambda original: original.__qualname__,
)
def test_polyfill_matches_cpython(original):
    polyfill = POLYFILLS[original]
    then = FOLLOW_UPS.get(original, lambda result: result)
    compared = 0
    differences = []
    for arguments in CASES[original]:
        if not binds(polyfill, arguments):
            continue
        try:
            actual = observe(polyfill, arguments, then)
        except NotImplementedError:
            assert not LOG, f"user code ran before untraceable() for {arguments}"
            continue
        compared += 1
        expected = observe(original, arguments, then)
        for ours, theirs in zip(actual, expected, strict=True):
            if ours != theirs:
                differences.append(f"({arguments})\n    polyfill {ours}\n    CPython  {theirs}")
                break
    assert not differences, f"{len(differences)} differ\n" + "\n".join(differences[:3])
    assert compared


def rebuild(stand_in):
    args, keywords = [], {}
    for field in stand_in.rebuilt_from:
        value = getattr(stand_in, field.strip("*="))
        if field.endswith("="):
            keywords[field[:-1]] = value
        else:
            args += value if field.startswith("*") else [value]
    return REAL_CLASSES[type(stand_in)](*args, **keywords)


@pytest.mark.parametrize("steps", range(5))
@pytest.mark.parametrize(
    "stand_in", [cls for cls in REAL_CLASSES if hasattr(cls, "rebuilt_from")], ids=lambda cls: cls.__name__
)
def test_a_rebuilt_object_carries_on_where_its_stand_in_stopped(stand_in, steps):
    real = REAL_CLASSES[stand_in]

    def after_steps(made):
        for _ in range(steps if hasattr(real, "__next__") else 0):
            outcome(lambda: next(made))
        made = made if type(made) is real else rebuild(made)
        return FOLLOW_UPS.get(real, lambda result: result)(made)

    compared = 0
    for arguments in CASES[real]:
        try:
            actual = observe(stand_in, arguments, after_steps)[0] if binds(stand_in, arguments) else None
        except NotImplementedError:
            continue
        if actual is not None:
            compared += 1
            assert actual == observe(real, arguments, after_steps)[0], arguments
    assert compared


def test_every_polyfill_lives_in_a_module_marked_as_such():
    modules = {sys.modules[polyfill.__module__] for polyfill in POLYFILLS.values()}
    assert [module for module in modules if not vars(module).get("__graphlift_polyfill__")] == []
