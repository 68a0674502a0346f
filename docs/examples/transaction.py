"""A transaction over nested dicts and lists that rolls back, or prints and repeats what it did.

Needs only graphlift-effects.
"""

import functools
import operator

from graphlift_effects import Emitter, Existing, Journal, Literal, Write
from graphlift_sources import Local


def entries(container):
    return list(container.items() if isinstance(container, dict) else enumerate(container))


class New:
    """A dict or list that came in during the transaction. Each replay makes its own."""

    def __init__(self, kind):
        self.kind = kind
        self.contents = []

    def create(self, out):
        return "{}" if self.kind is dict else "[]"

    def fill(self, out, name):
        for key, item in self.contents:
            value = out.value(item)
            out.line(
                f"{name}[{out.constant(key)}] = {value}" if self.kind is dict else f"{name}.append({value})"
            )


class Transaction:
    """Writes take effect at once. Leaving the `with` block by an exception takes them back."""

    def __init__(self, root, name):
        self.root = root
        self.journal = Journal()
        self._containers = {}  # By id; each entry holds its container, so that the id stays its own.
        self._note_existing(root, Local(0, name))

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        if error is not None:
            self.journal.rollback()

    def set(self, path, key, value):
        target = self._at(path)
        if isinstance(target, dict) and key not in target:
            undo = functools.partial(operator.delitem, target, key)
        else:
            undo = functools.partial(operator.setitem, target, key, target[key])
        self._write(type(target).__setitem__, (target, key, value), undo)

    def append(self, path, value):
        target = self._at(path)
        self._write(list.append, (target, value), target.pop)

    def script(self):
        return self._emit().source("replay")

    def repeat(self, other):
        """Make the same changes to another structure with the same layout."""
        out = self._emit()
        replay = out.function("replay")
        replay([source.fetch([other]) for source in out.reads])

    def _at(self, path):
        return functools.reduce(operator.getitem, path, self.root)

    def _write(self, function, arguments, undo):
        described = [self._describe(argument) for argument in arguments]
        function(*arguments)
        self.journal.record(Write(function, described, undo))

    def _note_existing(self, value, source):
        if isinstance(value, dict | list) and id(value) not in self._containers:
            self._containers[id(value)] = value, Existing(source)
            for key, item in entries(value):
                self._note_existing(item, source.entry(key) if isinstance(value, dict) else source.item(key))

    def _describe(self, value):
        if not isinstance(value, dict | list):
            return Literal(value)
        if id(value) not in self._containers:
            new = New(type(value))
            self._containers[id(value)] = value, new
            new.contents = [(key, self._describe(item)) for key, item in entries(value)]
        return self._containers[id(value)][1]

    def _emit(self):
        out = Emitter()
        self.journal.replay(out)
        return out


def settings():
    return {"optimizer": {"name": "sgd"}, "layers": [64, 64]}


def main():
    config = settings()
    try:
        with Transaction(config, "config") as failed:
            failed.set(["optimizer"], "name", "adam")
            failed.append(["layers"], 128)
            raise RuntimeError("out of memory")
    except RuntimeError as error:
        print(f"rolled back after {error!r}: {config}\n")
    assert config == settings()

    with Transaction(config, "config") as change:
        change.set([], "head", {"widths": config["layers"], "owner": config})
        change.append(["head", "widths"], 10)
        change.set(["optimizer"], "name", "adam")
    print(change.script())

    other = settings()
    change.repeat(other)
    print(f"repeated on a copy: {other}")
    assert other["layers"] == [64, 64, 10] and other["optimizer"] == {"name": "adam"}
    assert other["head"]["widths"] is other["layers"] and other["head"]["owner"] is other


if __name__ == "__main__":
    main()
