"""The command line."""

from __future__ import annotations

import argparse
import functools
import logging
import math
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from graphlift import cache
from graphlift.cli import demo, explaining, scripts


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and give its exit status."""
    parser = _parser()
    words = list(sys.argv[1:] if arguments is None else arguments)
    options = parser.parse_args(words)
    if options.command == "demo":
        return demo.run(options.backend)
    if options.command == "cache":
        return _cache(options.action)
    try:
        options.script = options.script if options.module else _script(options.script)
    except argparse.ArgumentTypeError as error:
        parser.error(f"argument script: {error}")
    if words[-len(options.arguments) - 1] == "--":  # argparse drops one that follows the script.
        options.arguments.insert(0, "--")
    if options.verbose:
        _log_to_terminal(logging.INFO if options.verbose == 1 else logging.DEBUG)
    if options.command == "run":
        return scripts.run(options.script, options.arguments, background=options.background)
    if options.tolerance is not None and not options.check:
        parser.error("--tolerance needs --check")
    if options.check and not hasattr(os, "fork"):
        parser.error("--check copies the process with fork(), which this system does not have")
    for name in ("html", "json", "check"):
        if not getattr(options, name) and f"--{name}" in (
            word.partition("=")[0] for word in options.arguments
        ):
            print(
                f"graphlift: --{name} is passed to the script; graphlift's options go before it",
                file=sys.stderr,
            )
    return explaining.run(
        options.script, options.arguments, options.html, options.json, options.check, options.tolerance
    )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="graphlift", description="A just-in-time graph capturer for PyTorch."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    showing = commands.add_parser("demo", help="compile a small transformer, and compare it with eager")
    showing.add_argument("--backend", help="default: inductor, or eager where that cannot run")
    # With abbreviations, argparse would refuse an option of the script's that begins like two of ours.
    scripted = functools.partial(commands.add_parser, allow_abbrev=False)
    running = scripted("run", help="run a script with torch.compile routed to graphlift")
    running.add_argument("--background", action="store_true", help="run eager kernels while compiling")
    explain = scripted("explain", help="run a script likewise, then list its breaks and recompiles")
    explain.add_argument("--html", metavar="FILE", type=_output, help="write the full report as one page")
    explain.add_argument("--json", metavar="FILE", type=_output, help="write the report as JSON")
    explain.add_argument("--check", action="store_true", help="compare every compiled call with eager")
    explain.add_argument("--tolerance", type=_tolerance, help="the relative difference that --check allows")
    for command in (running, explain):
        command.add_argument(
            "-v", "--verbose", action="count", help="log breaks and recompiles; twice, generated code too"
        )
        command.add_argument("-m", dest="module", action="store_true", help="the script is a module's name")
        command.add_argument("script", help="a Python file")
        rest = command.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")
        rest.required = False
    stored = commands.add_parser("cache", help="describe the disk cache, or clear it")
    stored.add_argument("action", nargs="?", choices=["clear"])
    return parser


def _script(text: str) -> Path:
    if not os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"there is no file {text!r}")
    return Path(text).absolute()


def _output(text: str) -> Path:
    """Checked and made absolute now: the script may run for hours, and change the working directory."""
    path = Path(text).absolute()
    if path.suffix == ".py":
        raise argparse.ArgumentTypeError(f"expected the file to write, not the script {text!r}")
    if (
        path.is_dir()
        or not path.parent.is_dir()
        or not os.access(path if path.exists() else path.parent, os.W_OK)
    ):
        raise argparse.ArgumentTypeError(f"cannot write to {text!r}")
    return path


def _tolerance(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number that is 0 or more, not {text!r}")
    return value


def _log_to_terminal(level: int) -> None:
    handler, logger = logging.StreamHandler(), logging.getLogger("graphlift")
    handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
    logger.addHandler(handler)
    logger.setLevel(level)
    logger.propagate = False


def _cache(action: str | None) -> int:
    try:
        print(cache.clear() if action == "clear" else cache.describe())
    except (OSError, ValueError) as error:
        print(f"graphlift: {error}", file=sys.stderr)
        return 1
    return 0
