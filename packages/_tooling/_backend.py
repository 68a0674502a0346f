"""poetry-core, as the build backend of a checkout. A layer's siblings never come from an index by name.

Each layer that needs it has a link to this file, since a backend must be found inside its project.
"""

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlsplit

from poetry.core.masonry import api
from poetry.core.masonry.api import build_editable, get_requires_for_build_wheel

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: dict[str, Any] | None = None
) -> str:
    name = api.prepare_metadata_for_build_wheel(metadata_directory, config_settings)
    if _in_clone_made_by_pip():
        _take_siblings_from_origin(Path(metadata_directory, name, "METADATA"))
    return name


def build_wheel(
    wheel_directory: str, config_settings: dict[str, Any] | None = None, metadata_directory: str | None = None
) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        if metadata_directory is None:
            metadata_directory = f"{scratch}/{prepare_metadata_for_build_wheel(scratch, config_settings)}"
        return api.build_wheel(wheel_directory, config_settings, metadata_directory)


def build_sdist(sdist_directory: str, config_settings: object = None) -> NoReturn:
    raise SystemExit(
        "An sdist made here would lack its C++ and point into this checkout. "
        "Run `nox -s build` at the top of the repository."
    )


def _git(*arguments: str) -> str:
    return subprocess.check_output(["git", *arguments], text=True).strip()


def _in_clone_made_by_pip() -> bool:
    here = Path.cwd()
    top = next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), None)
    return top is not None and re.search(r"pip-(req-build|install|wheel|download)-", str(top)) is not None


def _take_siblings_from_origin(metadata: Path) -> None:
    """pip deletes its clone, so a path into it would break every later install."""
    # Not `git remote get-url`: that applies the user's `insteadOf` rules, which often add a token.
    origin = _without_credentials(_git("config", "--get", "remote.origin.url"))
    url = f"git+{origin}@{_git('rev-parse', 'HEAD')}"
    text = re.sub(
        r"(?m)^Requires-Dist: graphlift-(\w+) @ file:\S+",
        lambda sibling: f"Requires-Dist: graphlift-{sibling[1]} @ {url}#subdirectory=packages/{sibling[1]}",
        metadata.read_text(encoding="utf-8"),
    )
    metadata.write_text(text, encoding="utf-8")


def _without_credentials(url: str) -> str:
    """Its scheme, host and path. The one user that is kept is ssh's `git`, which is everybody's."""
    parts = urlsplit(url)
    user = "git@" if parts.scheme == "ssh" and parts.username == "git" else ""
    host = parts.netloc.rpartition("@")[2] or "localhost"  # Older pips reject a file URL with no host.
    return f"{parts.scheme or 'file'}://{user}{host}{parts.path}"
