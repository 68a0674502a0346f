"""DDP and FSDP2 on two processes, compiled inside and outside the wrapper, against uncompiled training."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import distributed_cases


def on_two_ranks(*script):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": loopback, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [*torchrun, *meeting, *script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr


def test_tensor_parallelism_and_collectives_are_whole():
    on_two_ranks(Path(distributed_cases.__file__).with_name("parallel_cases.py"))


@pytest.mark.parametrize("cases", ["usual", pytest.param("others", marks=pytest.mark.slow)])
def test_two_processes_train_as_they_do_uncompiled(cases, tmp_path):
    on_two_ranks(distributed_cases.__file__, cases, tmp_path)
    for rank in (0, 1):
        results = json.loads((tmp_path / f"{rank}.json").read_text())
        assert len(results) == len(distributed_cases.SETS[cases])
        for case, (expected, found) in results.items():
            tolerance = 1e-5 if case.endswith("aot_eager") else 0
            for key in ("losses", "weights"):
                assert found[key] == pytest.approx(expected[key], rel=0, abs=tolerance), case
            assert found["captures"][1] == found["captures"][-1], case
            assert found["operations"] >= distributed_cases.STEPS * 2 * 3 * 6, case
