"""Fills the holes of templates with the variables at hand, and keeps what runs."""

import re

from . import grammar

_HOLE = re.compile(r"\$([a-z]+)(\d?)")
_ATTEMPTS = 8


class NothingFits(Exception):
    pass


class Filler:
    def __init__(self, random, trial):
        self.random, self.trial = random, trial
        self.tensors = []
        """The names that may be used, oldest first."""
        self.results = []
        """Those of them that `$r` stands for."""
        self.contexts = []
        self.words = dict(grammar.WORDS)
        self._count = 0

    def chance(self, probability):
        return self.random.random() < probability

    def lines(self, templates, *, must_run=True):
        """One of `templates`, filled in and run. No lines if none fits."""
        for _ in range(_ATTEMPTS):
            try:
                text, new = self.fill(self.random.choice(templates))
            except NothingFits:
                continue
            if self.trial.run(text, self.contexts, keep_failure=self.chance(0.02)):
                self.tensors += new
                return text.split("\n")
            if not must_run:
                return text.split("\n")
        return []

    def fill(self, template):
        """The text, and the variables that it makes."""
        chosen = {}

        def word(hole):
            if hole[0] not in chosen:
                chosen[hole[0]] = self._choose(hole[1], chosen)
            return chosen[hole[0]]

        if "$t" in template:  # First, because `$y` depends on it.
            chosen["$t"] = self._target()
        text = _HOLE.sub(word, template).replace("; ", "\n").replace(", )", ")")
        return text, [name for hole, name in chosen.items() if hole.rstrip("23") == "$v"]

    def _choose(self, kind, chosen):
        if kind == "v":
            self._count += 1
            return f"v{self._count}"
        if kind == "x":
            return self._recent(self.tensors)
        if kind in ("g", "r"):
            names = self.tensors if kind == "g" else self.results
            return self._recent([name for name in names if self.trial.requires_grad(name)])
        if kind == "h":
            return self._recent([name for name in self.tensors if self.trial.takes_a_hook(name)])
        if kind == "y":  # A write that overlaps what it reads has no defined result.
            name = self._recent(self.tensors)
            return f"{name}.clone()" if self.trial.may_overlap(name, chosen["$t"]) else name
        if kind == "loss":
            loss = self.fill(self.random.choice(grammar.LOSSES))[0]
            return f"({loss})" if " + " in loss else loss
        return self.random.choice(self.words[kind])

    def _target(self):
        may_spoil = self.chance(0.06)
        for _ in range(_ATTEMPTS):
            name = self.random.choice(self.tensors)
            if not self.trial.overlaps_itself(name) and (may_spoil or not self.trial.is_saved(name)):
                return name
        raise NothingFits

    def _recent(self, names):
        if not names:
            raise NothingFits
        return self.random.choice(names[-3:] if self.chance(0.55) else names)
