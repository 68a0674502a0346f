"""A pickler as a disk cache would have it: classes, modules, functions and code are named, not copied."""

import io
import pickle
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType

_PINNED = (type, ModuleType, FunctionType, BuiltinFunctionType, CodeType, CellType)


def stored_and_loaded(value, replacements=()):
    """`replacements` pairs an object with the one that the loading side finds in its place."""
    found = {id(old): new for old, new in replacements}

    class Pickler(pickle.Pickler):
        def persistent_id(self, item):
            if id(item) not in found and not issubclass(type(item), _PINNED):
                return None
            found.setdefault(id(item), item)
            return id(item)

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key):
            return found[key]

    file = io.BytesIO()
    Pickler(file).dump(value)
    return Unpickler(io.BytesIO(file.getvalue())).load()
