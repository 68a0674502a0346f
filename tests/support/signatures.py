"""The public names of the packages as lines of text, and whether such a line is still honoured.

`python tests/support/signatures.py` prints the lines of the graphlift that it imports.
"""

import importlib
import inspect
import pkgutil
from inspect import Parameter

PACKAGES = (
    "graphlift",
    "graphlift_sources",
    "graphlift_guards",
    "graphlift_effects",
    "graphlift_variables",
    "graphlift_interpreter",
    "graphlift_quant",
)
_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class _Shown(str):
    __repr__ = str.__str__


def _signature(value):
    """Without annotations, and with `...` for each default that is not a literal."""
    if not (inspect.isroutine(value) or inspect.isclass(value)) or getattr(value, "_is_protocol", False):
        return None
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:
        return None
    return inspect.Signature([p.replace(annotation=p.empty, default=_literal(p.default)) for p in parameters])


def _literal(default):
    if default is Parameter.empty or type(default) in (type(None), bool, int, float, str, tuple):
        return default
    return _Shown("...")


def _members(cls):
    """The public names that our own classes give it, annotated fields included."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("graphlift")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    return {name for name in names if not name.startswith("_")}


def lines(module_name):
    module = importlib.import_module(module_name)
    exported = {name: getattr(module, name) for name in sorted(module.__all__)}
    for name, value in exported.items():
        yield f"{module_name}.{name}{_signature(value) or ''}"
        if inspect.ismodule(value):
            yield from lines(f"{module_name}.{name}")
        elif inspect.isclass(value):
            bases = [base for base in value.__mro__[1:] if any(base is each for each in exported.values())]
            builtin = [base for base in value.__bases__ if issubclass(base, (BaseException, tuple))]
            for base in bases[:1] or builtin:
                home = module_name if bases else base.__module__
                yield f"{module_name}.{name} < {home}.{base.__name__}"
            for member in sorted(_members(value).difference(*map(_members, bases))):
                yield f"{module_name}.{name}.{member}{_signature(getattr(value, member, None)) or ''}"


def broken_by(line):
    """How a program that relied on `line` would now fail, or None."""
    head, _, base = line.partition(" < ")
    path, _, arguments = head.partition("(")
    owner_path, _, name = path.rpartition(".")
    try:
        owner = pkgutil.resolve_name(owner_path)
    except (AttributeError, ImportError):
        return f"{owner_path} is gone"
    if name not in (owner.__all__ if inspect.ismodule(owner) else _members(owner)):
        return "it is gone"
    value = getattr(owner, name, None)
    if base and not issubclass(value, pkgutil.resolve_name(base)):
        return "it has lost that base"
    if not arguments:
        return None
    if (now := _signature(value)) is None:
        return "it no longer has a signature"
    difference = narrowed(parse(f"({arguments}"), now)
    return difference and f"{difference}: it is now {now}"


def parse(text):
    function = eval(f"lambda {text[1:-1]}: None")
    return _signature(function)


def narrowed(old, new):
    """Why a call that fitted `old` may not mean the same to `new`, or None."""
    positional = [p for p in new.parameters.values() if p.kind in _POSITIONAL]
    matched = set()
    for index, before in enumerate(old.parameters.values()):
        if before.kind in _VARIADIC:
            if not any(p.kind == before.kind for p in new.parameters.values()):
                return f"{before} is gone"
            if before.kind == Parameter.VAR_POSITIONAL and len(positional) != index:
                return f"{before} has moved"
            continue
        by_position = positional[index] if index < len(positional) else None
        after = by_position if before.kind in _POSITIONAL else new.parameters.get(before.name)
        if after is None or (
            before.kind != Parameter.POSITIONAL_ONLY
            and (after.name != before.name or after.kind in (Parameter.POSITIONAL_ONLY, *_VARIADIC))
        ):
            return f"{before.name} is gone or has moved"
        if before.default is not Parameter.empty and repr(before.default) != repr(after.default):
            return f"the default of {before.name} has changed"
        matched.add(after.name)
    for after in new.parameters.values():
        if after.name not in matched and after.kind not in _VARIADIC and after.default is Parameter.empty:
            return f"{after.name} is new and required"
    return None


if __name__ == "__main__":
    print("\n".join(line for package in PACKAGES for line in lines(package)))
