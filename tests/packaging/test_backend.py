"""What the build backend writes into a wheel. No test here reaches the URL that it gives its clone."""

import re
import shutil
import subprocess
import zipfile

import pytest

import _backend
from automation.layers import ROOT


def git(*arguments):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


@pytest.fixture
def clone(tmp_path, monkeypatch):
    """Makes a clone of two layers in the folder `name`, and enters the upper one."""

    def make(name, origin):
        for layer in ("sources", "effects"):
            shutil.copytree(ROOT / "packages" / layer, tmp_path / name / "packages" / layer)
        git("init", "--quiet", str(tmp_path / name))
        monkeypatch.chdir(tmp_path / name / "packages/effects")
        git("commit", "--quiet", "--allow-empty", "--message=first")
        git("remote", "add", "origin", origin)

    return make


def wheel_files(folder, metadata=None):
    with zipfile.ZipFile(folder / _backend.build_wheel(str(folder), None, metadata)) as wheel:
        return "\n".join(wheel.read(name).decode() for name in wheel.namelist())


def requirements(text):
    return re.findall(r"(?m)^Requires-Dist: (.*)", text)


@pytest.mark.parametrize(
    ("origin", "recorded"),
    [
        ("https://SECRET-user:SECRET@example.invalid/a/b.git", "https://example.invalid/a/b.git"),
        ("https://SECRET@example.invalid:8443/b", "https://example.invalid:8443/b"),
        ("https://git:SECRET@SECRET@example.invalid/b", "https://example.invalid/b"),
        ("https://example.invalid/b.git?private_token=SECRET#SECRET", "https://example.invalid/b.git"),
        ("ssh://git:SECRET@example.invalid/b.git", "ssh://git@example.invalid/b.git"),
        ("ssh://SECRET@example.invalid/b.git", "ssh://example.invalid/b.git"),
        ("file:///srv/b", "file://localhost/srv/b"),
        ("/srv/b", "file://localhost/srv/b"),
    ],
)
@pytest.mark.parametrize("prepared", [True, False], ids=["prepared", "direct"])
def test_from_pips_clone_siblings_come_from_the_origin_without_its_credentials(
    clone, tmp_path, origin, recorded, prepared
):
    clone("pip-req-build-x", origin)
    metadata = None
    if prepared:
        metadata = str(tmp_path / _backend.prepare_metadata_for_build_wheel(str(tmp_path)))
    text = wheel_files(tmp_path, metadata)
    assert "SECRET" not in text
    commit = git("rev-parse", "HEAD")
    assert requirements(text) == [
        f"graphlift-sources @ git+{recorded}@{commit}#subdirectory=packages/sources"
    ]


def test_a_rule_that_rewrites_the_origin_is_not_recorded(clone, tmp_path):
    clone("pip-install-x", "https://example.invalid/b")
    git("config", "url.https://example.invalid/SECRET/.insteadOf", "https://example.invalid/")
    text = wheel_files(tmp_path)
    assert "SECRET" not in text and "git+https://example.invalid/b@" in text


def test_from_any_other_clone_siblings_are_its_folders(clone, tmp_path):
    clone("mine", "https://SECRET@example.invalid/b")
    text = wheel_files(tmp_path)
    assert "SECRET" not in text
    assert requirements(text) == [f"graphlift-sources @ {(tmp_path / 'mine/packages/sources').as_uri()}"]


def test_an_sdist_by_another_route_names_the_right_one(tmp_path):
    with pytest.raises(SystemExit, match="nox -s build"):
        _backend.build_sdist(str(tmp_path))
