"""Random graphs of objects, guards that hold of them, and single changes to them."""

import gc
from collections import OrderedDict, deque
from types import CellType, FunctionType, MappingProxyType

import graphlift_guards as g
from graphlift_sources import Local, Missing, reads
from source_cases import Slotted, having
from toy_tensors import Toy

NAMES = "abcd"
KEYS = (*NAMES, 1, None)
LEAVES = (
    "0 1 True 1.0+n -0.0*(n+1) 0.0*n float('nan') 10**6+n None 'a' 'ab'*(n+2) (1,n) (1.0,n) frozenset([n])"
)
_LEAVES = [eval(f"lambda n=0: {text}") for text in LEAVES.split()]


class World:
    """It holds nothing but `values`, so an object that a change drops is freed, and its address reused."""

    def __init__(self, random):
        self.random = random
        parent = type("Parent", (), {"a": 0})
        self.classes = [parent, type("Child", (parent,), {}), type("Other", (), {})]
        self.roots = [Local(index, f"v{index}") for index in range(3)]
        made = []
        self.values = [self.make(4, made) for _ in self.roots]

    def make(self, depth, made):
        random = self.random
        if made and random.random() < 0.1:
            return random.choice(made)
        if depth <= 0 or random.random() < 0.1:
            return Toy(random.randrange(2)) if random.random() < 0.1 else random.choice(_LEAVES)()

        def one():
            return self.make(depth - 1, made)

        def table(keys=KEYS):
            return {key: one() for key in random.sample(keys, random.randrange(5))}

        makers = [
            table,
            lambda: OrderedDict(table()),
            lambda: MappingProxyType(table()),
            lambda: random.choice([list, list, tuple, deque])(table().values()),
            lambda: having(random.choice(self.classes)(), **table(NAMES)),
            lambda: having(random.choice(self.classes)(), **table(NAMES)),
            lambda: having(Slotted(), slot=one()),
            lambda: having(eval("lambda a: 0"), __defaults__=(one(),), __kwdefaults__=table(NAMES)),
            lambda: CellType(one()),
            lambda: set(random.sample(KEYS, 2)),
            lambda: iter([one(), one()]),
        ]
        made.append(random.choice(makers)())
        return made[-1]

    def steps(self, source, value):
        """Steps that suit the value, whether or not they lead anywhere."""
        kind = type(value)
        if kind in (dict, OrderedDict):
            position = self.random.randrange(3)
            keyed = source.lookup(self.random.choice(self.roots))
            return [*map(source.entry, KEYS), source.key_at(position), source.value_at(position), keyed]
        if kind in (list, tuple, deque):
            return map(source.item, (0, 1, 2, -1))
        if kind in (set, frozenset):
            return [source.member("a"), source.member(0), source.key_at(0)]
        if kind in self.classes:
            return [*map(source.attribute, NAMES), source.type()]
        if kind is type:
            return [source.class_attribute("a"), source.class_entry("b")]
        if kind is FunctionType:
            return [source.default(0), source.field(FunctionType.__kwdefaults__)]
        only = {
            MappingProxyType: source.proxied,
            Slotted: lambda: source.field(Slotted.slot),
            CellType: source.contents,
            Toy: lambda: source.size(0),
            type(iter([])): self.random.choice([source.next_item, source.iterated]),
        }
        return [only[kind]()] if kind in only else []

    def walk(self):
        """The sources that lead to a value, with those values; and the sources that lead nowhere."""
        found, missing = list(zip(self.roots, self.values, strict=False)), []
        for source, value in found:
            for step in self.steps(source, value) if len(found) < 120 else ():
                try:
                    found.append((step, _taken(step, source, value, self.values)))
                except Missing:
                    missing.append(step)
        return found, missing

    def check(self):
        random = self.random
        found, missing = self.walk()
        guards = [g.Absent(source) for source in missing]
        for source, value in found:
            guards += _true_of(source, value)
        for (a, x), (b, y) in (random.choices(found, k=2) for _ in range(len(found) // 2)):
            guards.append(
                g.Same(a, b) if x is y else random.choice([g.Distinct([a, b]), g.Distinct([a], [b])])
            )
        share = random.choice([0.05, 0.3, 1])
        guards = random.sample(guards, int(share * len(guards)))
        return g.Check(guards, [source for source, _ in random.choices(found, k=4)])

    def change(self):
        random = self.random
        target = random.choice([self.values, *(value for _, value in self.walk()[0] if _is_mutable(value))])
        kind, name, key = type(target), random.choice(NAMES), random.choice(KEYS)
        new = [lambda: self.make(random.randrange(3), []), lambda: random.choice(self.walk()[0])[1]]
        statements = _CHANGES.get(kind, _INSTANCE_CHANGES)
        scope = {"x": target, "name": name, "key": key, "new": random.choice(new), "classes": self.classes}
        try:
            exec(random.choice(statements), scope)
        except (AttributeError, LookupError, StopIteration, TypeError):
            pass  # There was nothing there to change.
        if random.random() < 0.1:
            gc.collect(0)


def _taken(step, source, value, values):
    return step.get(value) if step.base is source and step.kind != "lookup" else step.fetch(values)


def _true_of(source, value):
    kind = type(value)
    guards = [g.TypeIs(source, kind), g.Present(source) if value is None else g.IsNot(source, None)]
    if kind in (int, bool, float, str, frozenset):
        guards.append(g.Equals(source, eval(repr(value), {"nan": float("nan")})))
    elif kind is tuple and all(type(item) in (int, float) for item in value):
        guards.append(g.Equals(source, (*value,)))
    elif value is None or kind.__weakrefoffset__:
        guards.append(g.Is(source, value))
    if kind in (int, float):
        guards.append(g.Holds(("gt", ("add", source, 1), 1), value > 0))
    if kind in (dict, OrderedDict, set):
        guards.append(g.KeyOrder(source, tuple(reads.keys(value))))
    if kind in (dict, OrderedDict, set, list, tuple, deque, str):
        guards.append(g.Length(source, len(value)))
    if kind is FunctionType:
        guards.append(g.CodeIs(source, value.__code__))
    if kind is Toy:
        guards.append(g.TensorMatches(source, Toy, *value.facts[:3], *value.facts[5:7]))
    return guards


def _is_mutable(value):
    return type(value) in _CHANGES or hasattr(value, "__dict__")


_DICT_CHANGES = [
    "x[key] = new()",
    "del x[key]",
    "x[key] = x.pop(key)",
    "x.clear()",
    "x[key] = 0; x[key] = new()",
]
_SEQUENCE_CHANGES = ["x[0] = new()", "x[-1] = 0; x[-1] = new()", "x.append(new())", "x.reverse()"]
_INSTANCE_CHANGES = [
    "x.a = new()",
    "x.b = 0; x.b = new()",
    "delattr(x, name)",
    "x.__dict__ = {**x.__dict__, name: new()}",
    "x.__class__ = classes[ord(name) % 3]",
]
_CHANGES = {
    dict: _DICT_CHANGES,
    OrderedDict: [*_DICT_CHANGES, "x.move_to_end(key)", "x.move_to_end(key, False)"],
    list: _SEQUENCE_CHANGES,
    deque: [*_SEQUENCE_CHANGES, "x.popleft()"],
    set: ["x ^= {key}"],
    type: ["setattr(x, name, new())", "delattr(x, name)"],
    Slotted: ["x.slot = new()", "x.slot = 0; x.slot = new()", "del x.slot"],
    CellType: ["x.cell_contents = new()", "del x.cell_contents"],
    FunctionType: [
        "x.__defaults__ = (new(),)",
        "x.__kwdefaults__ = None",
        "x.__code__ = x.__code__.replace()",
    ],
    Toy: ["x.facts = type(x)(2).facts"],
    type(iter([])): ["next(x)"],
}
