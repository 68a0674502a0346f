"""What a program has told `torch.compile` to do everywhere. Reading it imports nothing of Dynamo."""

from __future__ import annotations

import logging
import os
import sys
from typing import Any

import torch

from graphlift_interpreter.extend import Policy

_VARIABLES = ("GRAPHLIFT_DISABLE", "TORCH_COMPILE_DISABLE", "TORCHDYNAMO_DISABLE")
BREAKS_ARE_ERRORS = "_error_on_graph_break"
"""The global that `error_on_graph_break` sets."""


def is_turned_off() -> bool:
    return any(os.environ.get(name) == "1" for name in _VARIABLES)


def policy(limit: int | None) -> Policy:
    """`limit` is the compiled object's own, which comes first."""
    config, frames = sys.modules.get("torch._dynamo.config"), sys.modules.get("torch._dynamo.eval_frame")
    if config is None or not hasattr(frames, "_stance"):
        return Policy(limit=limit)
    stance, errors = frames._stance.stance, sys.modules["torch._dynamo.exc"]  # type: ignore[union-attr]
    if limit is None and config.recompile_limit != config._config["recompile_limit"].default:
        limit = config.recompile_limit
    return Policy(
        captures=not config.disable and stance not in ("force_eager", "eager_on_recompile"),
        limit=limit,
        capture_error=RuntimeError if stance == "fail_on_recompile" else None,
        recompile_error=errors.RecompileError if config.error_on_recompile else None,
        limit_error=errors.FailOnRecompileLimitHit if config.fail_on_recompile_limit_hit else None,
        refuses_breaks=bool((holder_of_break_switch() or {}).get(BREAKS_ARE_ERRORS)),
    )


def holder_of_break_switch() -> dict[str, Any] | None:
    return getattr(sys.modules.get("torch._dynamo.utils"), "__dict__", None)


def artifact_logger(name: str) -> logging.Logger | None:
    """Where to log, if `TORCH_LOGS` or `set_logs` has asked for the artifact `name`."""
    if not torch._logging._internal.log_state.is_artifact_enabled(name):
        return None
    return torch._logging._internal.getArtifactLogger("torch._dynamo.graphlift", name)
