"""Train on two processes, with DistributedDataParallel and with FSDP2, and compare with uncompiled training.

python distributed_training.py                          starts torchrun itself
torchrun --nproc-per-node 2 distributed_training.py     or under your own launcher
"""

import os
import socket
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import graphlift


def shard(model: nn.Sequential) -> nn.Module:
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for block in model:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def step(model: nn.Module, optimizer: torch.optim.Optimizer, x: torch.Tensor) -> float:
    loss = nn.functional.mse_loss(model(x), x.flip(1))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss = loss.detach()
    dist.all_reduce(loss)
    return loss.item() / dist.get_world_size()


def train(distribute: Callable[[Any], nn.Module], step: Callable[..., float]) -> list[float]:
    torch.manual_seed(0)
    blocks = [nn.Sequential(nn.Linear(8, 32), nn.GELU(), nn.Linear(32, 8)) for _ in range(3)]
    model = distribute(nn.Sequential(*blocks))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
    torch.manual_seed(dist.get_rank())
    return [step(model, optimizer, torch.randn(64, 8)) for _ in range(20)]


def work() -> None:
    dist.init_process_group("gloo")
    for name, distribute in (("DDP", DistributedDataParallel), ("FSDP2", shard)):
        compiled = graphlift.compile(step, backend="aot_eager")
        losses = train(distribute, compiled)
        torch.testing.assert_close(torch.tensor(losses), torch.tensor(train(distribute, step)))
        graphs = len(graphlift.explain(compiled).graphs)
        assert graphs
        if dist.get_rank() == 0:
            print(f"{name}: loss {losses[0]:.3f} -> {losses[-1]:.3f}, as uncompiled, with {graphs} graphs")
    dist.destroy_process_group()


def launch() -> int:
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    return subprocess.call(
        [*torchrun, *meeting, __file__], env={**os.environ, "GLOO_SOCKET_IFNAME": loopback}
    )


if __name__ == "__main__":
    sys.exit(work() if "RANK" in os.environ else launch())
