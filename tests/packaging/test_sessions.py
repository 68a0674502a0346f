"""What nox's sessions pass on to their tools."""

import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from automation.layers import LAYERS

Request = pytest.importorskip("automation.request", reason="needs nox").Request


@pytest.mark.parametrize(("words", "kept"), [(["--system"], ["/host/libraries"]), ([], [])])
def test_only_the_hosts_python_keeps_the_hosts_path(monkeypatch, words, kept):
    monkeypatch.setenv("PYTHONPATH", "/host/libraries")
    session = mock.Mock(posargs=words)
    Request.of(session).run(Path(sys.executable))
    path = session.run.call_args.kwargs["env"]["PYTHONPATH"].split(os.pathsep)
    assert path == [*(str(layer.package.parent) for layer in LAYERS), *kept]
