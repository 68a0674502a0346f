"""The twin of a module: the same module, whose calls run compiled.

A twin shares its module's `__dict__` and is an instance of a subclass of its class. Attributes are read
and written on the module, `__class__` included, and the module never refers to the twin. What is the
twin's own lives on that subclass, which is made for this one twin.
"""

import copy
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, SupportsIndex, TypeVar, cast

import torch
from torch import nn

from graphlift.compat import prefixes
from graphlift.interception import Interception

Function = Callable[..., Any]
CompileFunction = Callable[[Function], Function]
ModuleT = TypeVar("ModuleT", bound=nn.Module)

_OWN_ATTRIBUTES = frozenset({"__call__", "__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__"})
# These yield the module itself, and callers skip that entry with `is self`.
_YIELD_SELF = frozenset({"modules", "named_modules"})


def twin_of(module: ModuleT, compile_function: CompileFunction) -> ModuleT:
    """A new twin of `module`, which is left as it is. The twin of a twin is one of the same original."""
    original = _state(module).module if is_twin(module) else module
    state = _State(original, compile_function)
    twin: object = object.__new__(_class_for(state))
    object.__setattr__(twin, "__dict__", original.__dict__)
    # Only the cycle collector frees a class, and weights should not have to wait for it.
    state.watch = weakref.ref(twin, lambda _: vars(state).clear())
    return cast(ModuleT, twin)


def is_twin(value: object) -> bool:
    return issubclass(type(value), _Twin)


def compiled_functions(twin: nn.Module) -> list[Function]:
    """The compiled functions of `twin` and of the submodules that it has handed out, its call first."""
    state = _state(twin)
    own = [state.call, *(compiled for _, compiled in state.forwards.values())]
    own += state.interception.compiled_functions()
    return own + [function for child in state.children.values() for function in compiled_functions(child)]


def call_module(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    """Explanations call the module by this parameter's name."""
    return self(*args, **kwargs)


class _State:
    """What a twin has and its module has not."""

    watch: weakref.ref[object]

    def __init__(self, module: nn.Module, compile_function: CompileFunction) -> None:
        self.module = module
        self.compile_function = compile_function
        self.call = compile_function(call_module)
        self.captures = hasattr(self.call, "__graphlift__")
        if cache := getattr(self.call, "__graphlift__", None):
            cache.name = type(module).__qualname__
        self.forwards: dict[bool, tuple[Function, Function]] = {}
        self.methods: dict[Function, Function] = {}
        self.children: dict[int, nn.Module] = {}
        self.interception = Interception(compile_function)
        self.forward()  # now, so that a traced `twin.forward` has only to look it up

    def forward(self) -> Function:
        """The module's `forward` as it is now, compiled. A wrapper put in its place can still call it."""
        module = self.module
        current = module.forward
        function = _function_bound_to(module, current)
        target = current if function is None else function
        patched = "forward" in module.__dict__
        entry = self.forwards.get(patched)
        if entry is None or entry[0] is not target:
            entry = self.forwards[patched] = (target, self.compile_function(target))
        return entry[1] if function is None else types.MethodType(entry[1], module)

    def method(self, function: Function) -> Function:
        """`function`, as a method of the twin."""
        if function not in self.methods:
            from_torch = (function.__module__ or "").startswith("torch.")
            adapt = _run_on_module if from_torch and function.__name__ not in _YIELD_SELF else _run_on_twin
            self.methods[function] = functools.wraps(function)(adapt(prefixes.accepted_by(function)))
        return self.methods[function]

    def fetched(self, value: Any) -> Any:
        """What the twin gives for an attribute of its module that is no method of that."""
        if isinstance(value, nn.Module):
            if self.interception.is_listening():
                self.interception.reach(value)
        elif type(value) is types.MethodType and isinstance(value.__self__, nn.Module):
            return _run_on_submodule(self.interception, value)
        return value

    def hand_out(self, value: Any) -> Any:
        """A submodule that a method returns is fetched to be called, so it is compiled as well.

        Not a single layer, which has nothing to gain and is fetched to be inspected or replaced.
        """
        if not isinstance(value, nn.Module) or is_twin(value) or value is self.module:
            return value
        if next(value.children(), None) is None or type(value).forward is nn.Module.forward:
            return value
        if id(value) not in self.children:
            present = {id(submodule) for submodule in self.module.modules()}
            if id(value) not in present:
                return value
            kept = {key: child for key, child in self.children.items() if key in present}
            self.children = {**kept, id(value): twin_of(value, self.compile_function)}
        return self.children[id(value)]

    def take_back(self, value: Any) -> Any:
        """Undo `hand_out`, so that no such twin ends up inside the module."""
        if is_twin(value) and self.children.get(id(_state(value).module)) is value:
            return _state(value).module
        return value


def _run_on_module(function: Function) -> Function:
    """Torch's methods never call the module, and some keep `self` or change `type(self)`."""

    def method(twin: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        module = _state(twin).module
        result = function(module, *args, **kwargs)
        return twin if result is module else result

    return method


def _run_on_twin(function: Function) -> Function:
    """With the twin as `self`, a method such as `generate` reaches the compiled call."""

    def method(twin: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        state = _state(twin)
        if state.children:
            args = tuple(map(state.take_back, args))
            kwargs = {name: state.take_back(value) for name, value in kwargs.items()}
        if torch.compiler.is_compiling():
            return state.hand_out(function(twin, *args, **kwargs))
        return state.hand_out(state.interception.during(function, twin, *args, **kwargs))

    return method


def _run_on_submodule(interception: Interception, method: types.MethodType) -> Function:
    """A wrapper passes on the methods of the model inside it."""

    def run(*args: Any, **kwargs: Any) -> Any:
        if interception.is_listening():
            interception.reach(cast(nn.Module, method.__self__))
        return method(*args, **kwargs)

    return functools.wraps(method)(lambda *args, **kwargs: interception.during(run, *args, **kwargs))


class _Twin:
    """The first base of every twin's class. The second is the module's class."""

    __slots__ = ()
    _twin_state: ClassVar[_State]

    def __init_subclass__(cls) -> None:
        """Keep the module's class from registering the twin's as a new model."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """`type(self)(...)` makes an ordinary module."""
        return cls.__bases__[1](*args, **kwargs)

    def __del__(self) -> None:
        """The module's finaliser waits for the module."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        state = type(self)._twin_state
        if state.captures and torch.compiler.is_dynamo_compiling():
            return state.module(*args, **kwargs)
        if state.interception.thread and state.interception.is_listening():
            return state.interception.unheard(state.call, state.module, *args, **kwargs)
        return state.call(state.module, *args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        state = type(self)._twin_state
        module = state.module
        if type(module) is not type(self).__bases__[1]:
            object.__setattr__(self, "__class__", _class_for(state))
        if name == "forward":
            return state.forward()
        if name in _OWN_ATTRIBUTES:
            return object.__getattribute__(self, name)
        if name == prefixes.ORIGINAL:
            return module
        value = getattr(module, name)
        if function := _function_bound_to(module, value):
            return types.MethodType(state.method(function), self)
        return value if torch.compiler.is_compiling() else state.fetched(value)

    def __setattr__(self, name: str, value: Any) -> None:
        state = _state(self)
        if name == prefixes.ORIGINAL:
            if value is not state.module:
                raise AttributeError("a compiled module cannot be given another original; compile that one")
            return
        if function := _function_bound_to(self, value):
            adapted = function in state.methods.values()
            value = types.MethodType(vars(function)["__wrapped__"] if adapted else function, state.module)
        setattr(state.module, name, state.take_back(value))

    def __delattr__(self, name: str) -> None:
        delattr(_state(self).module, name)

    def __eq__(self, other: object) -> bool:
        """Tables keyed by module, such as FSDP's, find one entry by either."""
        return _state(self).module == (_state(other).module if is_twin(other) else other)

    def __hash__(self) -> int:
        return hash(_state(self).module)

    def __copy__(self) -> nn.Module:
        state = _state(self)
        return twin_of(copy.copy(state.module), state.compile_function)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        state = _state(self)
        module, compile_function = copy.deepcopy((state.module, state.compile_function), memo)
        # A module that refers to its twin has just copied it.
        return memo[id(self)] if id(self) in memo else twin_of(module, compile_function)

    def __reduce__(self) -> tuple[Any, ...]:
        state = _state(self)
        return twin_of, (state.module, state.compile_function)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        return self.__reduce__()


def _state(twin: object) -> _State:
    return cast("type[_Twin]", type(twin))._twin_state


def _class_for(state: _State) -> type:
    base = type(state.module)
    namespace = {
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
        "_twin_state": state,
    }
    return types.new_class(base.__name__, (_Twin, base), exec_body=lambda body: body.update(namespace))


def _function_bound_to(owner: object, value: Any) -> Function | None:
    bound = type(value) is types.MethodType and value.__self__ is owner
    return value.__func__ if bound and type(value.__func__) is types.FunctionType else None
