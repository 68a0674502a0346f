"""Runs a program while it is written, once for each of its calls, so that the writer sees what fits."""

import torch

from . import library


class Trial:
    """The variables of each call that has not raised so far."""

    def __init__(self, calls):
        self.scopes = [vars(library) | call | {"see": lambda label, **things: None} for call in calls]
        self._saved = {}
        self._noting_saves = torch.autograd.graph.saved_tensors_hooks(self._note_save, lambda x: x)

    def run(self, source, contexts=(), *, keep_failure=False):
        """Whether `source` ran in every call. With `keep_failure`, the calls in which it raises end there."""
        for context in reversed(contexts):
            source = f"with {context}:\n    " + source.replace("\n", "\n    ")
        code = compile(source, "<trial>", "exec")
        for scope in list(self.scopes):
            try:
                with self._noting_saves:
                    exec(code, scope)
            except Exception:
                if not keep_failure or len(self.scopes) == 1:
                    return False
                self.scopes = [other for other in self.scopes if other is not scope]
        return True

    def values(self, name):
        head, _, rest = name.partition(".")
        if rest:
            return [getattr(scope[head], rest) for scope in self.scopes]
        head, _, key = name.partition('["')
        return [scope[head][key[:-2]] if key else scope[head] for scope in self.scopes]

    def requires_grad(self, name):
        return all(x.requires_grad for x in self.values(name))

    def takes_a_hook(self, name):
        """torch itself can crash on a hook for a view that has been written to."""
        return self.requires_grad(name) and not any(x._is_view() and x._version for x in self.values(name))

    def keep_calls_that_differentiate(self, name):
        """Whether that drops any. If it would drop all, all stay."""
        kept = [scope for scope, x in zip(self.scopes, self.values(name)) if x.requires_grad]
        drops = 0 < len(kept) < len(self.scopes)
        self.scopes = kept or self.scopes
        return drops

    def is_saved(self, name):
        """Whether a write to it would spoil a backward pass."""
        return any(_storage(x) in self._saved for x in self.values(name))

    def may_overlap(self, first, second):
        return any(_storage(a) == _storage(b) for a, b in zip(self.values(first), self.values(second)))

    def overlaps_itself(self, name):
        return any(map(_overlaps_itself, self.values(name)))

    def are_alike(self, first, second):
        pairs = zip(self.values(first), self.values(second))
        return all(a.shape == b.shape and a.dtype == b.dtype for a, b in pairs)

    def _note_save(self, x):
        self._saved[_storage(x)] = x.untyped_storage()  # Kept, so that no other gets its id.
        return x.detach()


def _storage(x):
    return id(x.untyped_storage())


def _overlaps_itself(x):
    reach = 1
    for stride, size in sorted(zip(x.stride(), x.shape)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False
