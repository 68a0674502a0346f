"""`graphlift demo`: compiles a small transformer, made on the spot, and compares it with eager."""

from __future__ import annotations

import math
import sys
import timeit
from collections.abc import Callable

import torch
from torch import Tensor, nn

from graphlift import api
from graphlift.backends import lookup_backend
from graphlift.report import explain
from graphlift.report.collecting import segments_of
from graphlift.report.text import counted, duration, size

_VOCABULARY, _WIDTH, _HEADS, _LAYERS, _LENGTH = 1000, 64, 4, 4, 16
_ROUNDS, _CALLS_PER_ROUND = 10, 20
_TOLERANCE = 1e-4


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm, self.mlp_norm = nn.LayerNorm(_WIDTH), nn.LayerNorm(_WIDTH)
        self.projection, self.output = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(nn.Linear(_WIDTH, 4 * _WIDTH), nn.GELU(), nn.Linear(4 * _WIDTH, _WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        parts = self.projection(self.attention_norm(x)).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (_HEADS, -1)).transpose(1, 2) for part in parts)
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.output(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x))  # type: ignore[no-any-return]


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(_VOCABULARY, _WIDTH), nn.Embedding(_LENGTH, _WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(_LAYERS))
        self.norm, self.head = nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, _VOCABULARY)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))  # type: ignore[no-any-return]


@torch.no_grad()
def run(backend: str | None) -> int:
    """The exit status, which is 1 if the compiled model does not match eager."""
    try:
        lookup_backend(backend or "inductor")
    except ValueError as error:
        print(f"graphlift: {error}", file=sys.stderr)
        return 2
    torch.manual_seed(0)
    torch.set_num_threads(1)  # At this size, more threads add only noise.
    model, ids = Transformer().eval(), torch.randint(_VOCABULARY, (1, _LENGTH))
    weights = sum(parameter.numel() for parameter in model.parameters())
    _row(
        "model",
        f"a transformer of {_LAYERS} layers and {weights:,} weights, on {_LENGTH} tokens and one thread",
    )
    try:
        compiled = _compiled(model, ids, backend or "inductor")
    except Exception as error:
        if backend is not None:
            raise
        _row("", f"That cannot run here. {error}".partition("\n")[0])
        compiled = _compiled(model, ids, "eager")
    gap = float((compiled(ids) - model(ids)).abs().max())
    report = explain(compiled)
    guards = sum(len(each.check) for cache in api.caches_of(compiled) for _, each in segments_of(cache))
    _row("captured", f"{size(report)}, under {counted(guards, 'guard')}")
    _row(
        "result", f"{'matches' if gap <= _TOLERANCE else 'DIFFERS from'} eager: the largest gap is {gap:.1e}"
    )
    capture = (
        f"{'loading from the disk cache' if report.loads else 'capture'} {duration(report.capture_seconds)}"
    )
    _row("first call", f"{capture}, backend {duration(report.backend_seconds)}")
    eager, fast = _best_times(lambda: model(ids), lambda: compiled(ids))
    _row("later calls", f"eager {eager * 1e6:.0f} us, compiled {fast * 1e6:.0f} us ({eager / fast:.2f}x)")
    return 0 if gap <= _TOLERANCE else 1


def _compiled(model: nn.Module, ids: Tensor, backend: str) -> nn.Module:
    _row("backend", backend)
    compiled = api.compile(model, backend=backend, fullgraph=True)
    compiled(ids)
    return compiled


def _row(name: str, text: str) -> None:
    print(f"{name:<13}{text}", flush=True)


def _best_times(*calls: Callable[[], object]) -> list[float]:
    """The seconds of each one's fastest call. They take turns, so that a busy machine slows all alike."""
    best = [math.inf] * len(calls)
    for _ in range(_ROUNDS):
        for position, call in enumerate(calls):
            best[position] = min(best[position], *timeit.repeat(call, number=1, repeat=_CALLS_PER_ROUND))
    return best
