"""Run under torchrun: train each case compiled and uncompiled, and write what each rank saw to a folder."""

import contextlib
import functools
import itertools
import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.nn.parallel import DistributedDataParallel

import graphlift
from compiled import Counting

STEPS = 6


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.norm, self.down = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 4)

    def forward(self, x):
        return x + self.down(nn.functional.dropout(self.norm(self.up(x)).tanh(), 0.1))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.head = nn.ModuleList(Block() for _ in range(3)), nn.Linear(4, 4)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def shard(model, **options):
    mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for block in model.blocks:
        fully_shard(block, mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def shard_in_bfloat16(model):
    for block in model.blocks:
        block.norm = nn.LayerNorm(6)  # Batch norm cannot mix dtypes.
    return shard(model, mp_policy=MixedPrecisionPolicy(torch.bfloat16))


WRAPPERS = {
    "ddp": DistributedDataParallel,
    "ddp-finding-unused": functools.partial(DistributedDataParallel, find_unused_parameters=True),
    "fsdp": shard,
    "fsdp-in-bfloat16": shard_in_bfloat16,
}
PLACES = ("blocks", "inside", "outside", "step")
SETS = {
    "usual": [*itertools.product(("ddp", "fsdp"), PLACES, ["eager"])],
    "others": [
        *itertools.product(("ddp-finding-unused", "fsdp-in-bfloat16"), PLACES, ["eager"]),
        *itertools.product(("ddp", "fsdp"), PLACES, ["aot_eager"]),
    ],
}


def step(model, optimizer, x):
    total = 0
    for is_last, part in enumerate(x.chunk(2)):
        waits = not is_last and isinstance(model, DistributedDataParallel)
        with model.no_sync() if waits else contextlib.nullcontext():
            loss = (model(part).float() - part.flip(1)).square().mean()
            loss.backward()
        total += loss.detach()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(total)
    return total.item()


def train(wrapper, place, backend):
    compiled = []

    def at(where, target):
        if where == place:
            compiled.append(target := graphlift.compile(target, backend=backend))
        return target

    torch.manual_seed(0)
    model = Net()
    model.blocks = nn.ModuleList(at("blocks", block) for block in model.blocks)
    model = at("outside", WRAPPERS[wrapper](at("inside", model)))
    optimizer, run = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9), at("step", step)
    torch.manual_seed(dist.get_rank())
    losses, captures = [], []
    for _ in range(STEPS):
        losses.append(run(model, optimizer, torch.randn(16, 4)))
        captures.append(sum(report.captures + report.loads for report in map(graphlift.explain, compiled)))
    state = [getattr(each, "full_tensor", each.detach)() for each in model.state_dict().values()]
    weights = torch.cat([each.flatten().float() for each in state]).tolist()
    return {"losses": losses, "weights": weights, "captures": captures}


def main(cases, folder):
    dist.init_process_group("gloo")
    expected = {wrapper: train(wrapper, None, None) for wrapper in sorted({each[0] for each in cases})}
    results = {}
    for wrapper, place, backend in cases:
        counting = Counting(backend)
        found = train(wrapper, place, counting) | {"operations": counting.ops, "graphs": counting.graphs}
        results[" ".join((wrapper, place, backend))] = expected[wrapper], found
    (folder / f"{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.destroy_process_group()


if __name__ == "__main__":
    main(SETS[sys.argv[1]], Path(sys.argv[2]))
