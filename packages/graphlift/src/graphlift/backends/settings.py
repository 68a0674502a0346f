"""`mode` and `options` as Inductor's configuration. A name or type that Inductor lacks is an error."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Any

from graphlift.compat import compilers


def unknown_name(kind: str, name: object, known: Iterable[str]) -> str:
    """A sentence that rejects `name`, and another that offers the nearest known one, if any is near."""
    nearest = difflib.get_close_matches(str(name), list(known), n=1)
    return f"Unknown {kind} {name!r}." + (f" Did you mean {nearest[0]!r}?" if nearest else "")


def inductor_config(mode: str | None, options: Mapping[str, Any] | None) -> dict[str, Any]:
    """The settings that differ from Inductor's own. `options` overrides `mode`."""
    config: dict[str, Any] = {"fallback_random": True}  # dropout then draws eager's numbers
    if mode:
        modes = compilers.inductor_modes()
        if mode not in modes:
            raise ValueError(f"{unknown_name('mode', mode, modes)} Known modes: {', '.join(modes)}.")
        config |= modes[mode]
    if options:
        types = compilers.inductor_option_types()
        for key, value in options.items():
            name = str(key).replace("-", "_")
            if name not in types:
                raise ValueError(unknown_name("Inductor option", key, types))
            if not isinstance(value, types[name]):
                raise TypeError(f"option {key!r} must be of type {types[name].__name__}, not {value!r}")
            config[name] = value
    return config
