"""What a compiled call, and a hop across a graph break, cost beyond plain Python."""

import peers
import torch

import graphlift

_HOPS = 10


def _add(a, b):
    return a + b


def _chain(pause):
    """Eleven additions in a straight line, where both compilers can resume, with `pause` between them."""
    namespace = {"pause": pause, "__name__": __name__}
    exec("def chain(x):\n" + "    x = x + 1\n    pause()\n" * _HOPS + "    return x + 1", namespace)
    return namespace["chain"]


def _beyond_plain(plain, ours, theirs, *arguments):
    compiled = graphlift.compile(ours, backend="eager"), torch.compile(theirs, backend="eager")
    calls = [lambda each=each: each(*arguments) for each in (plain, *compiled)]
    base, *seconds = peers.best_seconds(*calls, number=200, rounds=100)
    return [(each - base) * 1e6 for each in seconds]


def calls():
    x = torch.ones(4)
    peers.heading("Beyond the plain call", "us")
    entry = _beyond_plain(_add, _add, _add, x, x + 1)
    peers.row("a + b", *entry)
    chains = map(_chain, (lambda: None, graphlift.graph_break, torch._dynamo.graph_break))
    whole = _beyond_plain(*chains, x)
    peers.row("a hop across a break", *[(a - b) / _HOPS for a, b in zip(whole, entry, strict=True)])
