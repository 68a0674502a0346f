"""A source is a root, or one raw step from exactly one base. The same step on the same base is one object.

A base owns its steps and nothing else does, so a whole tree is freed with its root.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from pickle import PicklingError
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from graphlift_sources import reads
from graphlift_sources.naming import name_chain
from graphlift_sources.reads import Missing
from graphlift_sources.steps import STEPS, show_call
from graphlift_sources.weak import Call

_DEFAULTS = FunctionType.__dict__["__defaults__"]
_KEYWORD_DEFAULTS = FunctionType.__dict__["__kwdefaults__"]
_new = object.__new__
_type = type
# Entries, the commonest step, are interned under the bare key; this keeps all other steps apart from them.
_STEP = object()
_INSTANCE_DICT = object()
_TYPE = object()


class Source:
    """Where a value came from. Start at a root, such as `Local`, and take steps with the methods.

    `kind` is the name of the method that made a step, and `operand` is its argument as stored. Only `label`
    may be written: it replaces this source's name, and the start of its descendants' names.
    """

    __slots__ = ("_steps", "base", "kind", "label", "operand")

    base: Source | None
    kind: str
    operand: Any
    label: str | None
    _steps: dict[object, Source] | None

    def __init__(self) -> None:
        raise TypeError("start from a root (Local, Constant, Global, Cell or Probe) and take steps from it")

    def get(self, parent: object) -> object:
        """This source's value, given its base's. A root's parent is the sequence of values."""
        return STEPS[self.kind].read(parent, self.operand)

    def fetch(self, values: Sequence[object] = ()) -> object:
        """This source's value, read from its root. Raises `Missing`, naming the first step that is absent."""
        value: object = values
        for source in self.chain():
            try:
                if source.kind == "lookup":
                    value = reads.lookup(value, source.operand.fetch(values))
                else:
                    value = source.get(value)
            except Missing as error:
                raise Missing(f"{source.name} is missing: {error}") from error.__cause__
        return value

    def render(self, parent: str) -> str:
        """The Python expression that this step stands for, given one for its base."""
        if self.kind == "query":
            return show_call(self.operand, parent)
        step = STEPS[self.kind]
        return step.template.format(parent, step.show(self.operand))

    def chain(self) -> list[Source]:
        """The sources from the root down to this one."""
        chain = [self]
        while (base := chain[-1].base) is not None:
            chain.append(base)
        chain.reverse()
        return chain

    @property
    def name(self) -> str:
        """What the user would call this value."""
        return self.name_given(())

    def name_given(self, values: Sequence[object]) -> str:
        """As `name`, but able to look up what the closure cells and defaults under a `Local` are called."""
        return name_chain(self.chain(), values)

    @property
    def path(self) -> Hashable:
        """Equal for the same route in any tree of this process; keeps none of the user's objects alive."""
        return tuple((source.kind, source._token()) for source in self.chain())

    @property
    def arguments(self) -> tuple[object, ...]:
        """What remakes it: `getattr(base, kind)(*arguments)`, or for a root `type(root)(*arguments)`."""
        if _type(self.operand) is Call:
            return self.operand.arguments
        return (self.operand,) if self.operand is not None or self.kind in ("entry", "member") else ()

    def __repr__(self) -> str:
        return f"<source {self.name}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Loading takes the same step again, so it is interned. Weakly held objects appear as themselves."""
        try:
            recipe = self._recipe()
        except Missing:
            raise PicklingError(f"cannot store {self.name}: an object in it no longer exists") from None
        return recipe if self.label is None else (*recipe, (None, {"label": self.label}))

    def _recipe(self) -> tuple[Callable[..., Source], tuple[object, ...]]:
        if self.kind != "field":
            return getattr(Source, self.kind), (self.base, *self.arguments)
        # Pickle would look the descriptor up with `getattr`, which for `__name__` gives the class's own name.
        owner, name = self.operand.__objclass__, self.operand.__name__
        if reads.class_dict(owner).get(name) is not self.operand:
            raise PicklingError(f"cannot store {self.name}: its class no longer has that descriptor")
        return _field_named, (self.base, owner, name)

    def _token(self) -> Hashable:
        return STEPS[self.kind].token(self.operand)

    def _step(self, key: object, kind: str, operand: object) -> Source:
        steps = self._steps
        if steps is None:
            steps = self._steps = {}
        elif key in steps:
            return steps[key]
        # Inlined construction: a capture makes ten thousand of these.
        steps[key] = source = _new(Source)
        source.base = self
        source.kind = kind
        source.operand = operand
        source.label = source._steps = None
        return source

    def instance_dict(self) -> Source:
        """The real `__dict__` of an instance, module or function; of a `threading.local`, this thread's."""
        return self._step(_INSTANCE_DICT, "instance_dict", None)

    def entry(self, key: object) -> Source:
        """The value under `key` in a dict or a subclass, whatever that overrides.

        It holds `key` strongly; `lookup(Constant(key))` does not.
        """
        return self._step(key, "entry", key)

    def attribute(self, name: str) -> Source:
        return self._step(_INSTANCE_DICT, "instance_dict", None)._step(name, "entry", name)

    def item(self, index: int) -> Source:
        """An element of a list, tuple, deque or a subclass."""
        return self._step((_STEP, "item", index), "item", index)

    def key_at(self, position: int) -> Source:
        """A key of a dict, or a member of a set, by its position in true order."""
        return self._step((_STEP, "key_at", position), "key_at", _checked_position(position))

    def value_at(self, position: int) -> Source:
        return self._step((_STEP, "value_at", position), "value_at", _checked_position(position))

    def member(self, key: object) -> Source:
        """`key` itself, present exactly when it is in the set."""
        return self._step((_STEP, "member", key), "member", key)

    def lookup(self, key: Source) -> Source:
        """The dict entry whose key is another source's value: a scalar by value, all else by identity.

        `get` can resolve only a key that needs no values; use `fetch` for a key under a `Local`.
        """
        return self._step((_STEP, "lookup", key), "lookup", key)

    def field(self, descriptor: object) -> Source:
        """What a C member or getset descriptor reads, such as a slot or `function.__code__`."""
        kind = _type(descriptor)
        if kind is not MemberDescriptorType and kind is not GetSetDescriptorType:
            raise TypeError(f"field() needs a member or getset descriptor, not {kind.__name__}")
        return self._step((_STEP, descriptor), "field", descriptor)

    def type(self) -> Source:
        return self._step(_TYPE, "type", None)

    def class_attribute(self, name: str) -> Source:
        """What the MRO of a class holds under `name`, unbound."""
        return self._step((_STEP, "class_attribute", name), "class_attribute", name)

    def class_dict(self) -> Source:
        """The real dict behind `cls.__dict__`."""
        return self._step((_STEP, "class_dict"), "class_dict", None)

    def class_entry(self, name: str) -> Source:
        return self.class_dict().entry(name)

    def proxied(self) -> Source:
        """The mapping behind a mappingproxy, or the dict behind a view."""
        return self._step((_STEP, "proxied"), "proxied", None)

    def contents(self) -> Source:
        """What a cell holds."""
        return self._step((_STEP, "contents"), "contents", None)

    def default(self, index: int) -> Source:
        return self.field(_DEFAULTS).item(index)

    def keyword_default(self, name: str) -> Source:
        return self.field(_KEYWORD_DEFAULTS).entry(name)

    def next_item(self) -> Source:
        """What a list, tuple or range iterator would give next. The iterator does not advance."""
        return self._step((_STEP, "next_item"), "next_item", None)

    def iterated(self) -> Source:
        """The list behind a list iterator."""
        return self._step((_STEP, "iterated"), "iterated", None)

    def query(self, function: Callable[..., object], *arguments: object) -> Source:
        """`function(parent, *arguments)`, for a side-effect-free C callable. If it raises, it is missing."""
        call = Call(function, arguments)
        source = self._step((_STEP, "query", call.token), "query", call)
        if source.operand.alive or self._steps is None:
            return source
        # A new class has taken the address of a dead one.
        del self._steps[_STEP, "query", call.token]
        return self.query(function, *arguments)

    def size(self, dim: int) -> Source:
        return self._step((_STEP, "size", dim), "size", dim)

    def stride(self, dim: int) -> Source:
        return self._step((_STEP, "stride", dim), "stride", dim)

    def offset(self) -> Source:
        return self._step((_STEP, "offset"), "offset", None)

    def parameter(self, name: str) -> Source:
        return self.attribute("_parameters").entry(name)

    def buffer(self, name: str) -> Source:
        return self.attribute("_buffers").entry(name)

    def child(self, name: str) -> Source:
        return self.attribute("_modules").entry(name)


def _field_named(base: Source, owner: type, name: str) -> Source:
    return base.field(reads.class_dict(owner)[name])


def _checked_position(position: int) -> int:
    if position < 0:
        raise ValueError(f"a position counts from the start, so it cannot be {position}")
    return position
