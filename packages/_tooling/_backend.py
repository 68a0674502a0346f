"""poetry-core, as the build backend of a checkout. A layer's siblings never come from an index by name.

Each layer that needs it has a link to this file, since a backend must be found inside its project.
"""

import re
import subprocess
from pathlib import Path
from typing import NoReturn

from poetry.core.masonry.api import (
    build_editable,
    build_wheel,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_wheel,
)
from poetry.core.packages.directory_dependency import DirectoryDependency

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]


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


def _take_siblings_from_origin() -> None:
    """pip deletes its clone, so a path into it would break every later install."""
    # Older pips reject a file URL with no host.
    origin = re.sub(r"^(file://)?/", "file://localhost/", _git("remote", "get-url", "origin"))
    url = f"git+{origin}@{_git('rev-parse', 'HEAD')}"
    DirectoryDependency.base_pep_508_name = property(  # type: ignore[assignment, method-assign]
        lambda sibling: f"{sibling.name} @ {url}#subdirectory=packages/{sibling.full_path.name}"
    )


if _in_clone_made_by_pip():
    _take_siblings_from_origin()
