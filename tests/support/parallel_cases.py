"""Tensor parallelism and functional collectives on two ranks. It is run by torchrun, and asserts."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import _functional_collectives as collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import graphlift
from compiled import Counting


def trained(mesh, wrap):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.GELU(), nn.Linear(8, 4), nn.Linear(4, 8), nn.Linear(8, 4))
    styles = {"0": ColwiseParallel(), "2": RowwiseParallel(), "3": ColwiseParallel(), "4": RowwiseParallel()}
    run, results = wrap(parallelize_module(model, mesh, styles)), []
    for rows in (3, 3, 5):
        results.append(run(torch.randn(rows, 4)) * 1)
        results[-1].square().sum().backward()
    return results, [each.grad.full_tensor() for each in model.parameters()]


def exchanged(mesh, wrap):
    @wrap
    def function(x):
        total = collectives.all_reduce(x * 2, "sum", dist.group.WORLD) + 1
        gathered = collectives.all_gather_tensor(total + x, 0, mesh).sin()
        spread = DTensor.from_local(gathered, mesh, [Shard(0)]).cos()
        return (spread @ spread.redistribute(mesh, [Replicate()]).T).full_tensor() + 1, spread

    result, spread = function(torch.ones(2, 2) * dist.get_rank())
    assert spread.placements == (Shard(0),)
    return result, spread.to_local()


def main():
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (2,))
    for case, graphs in ((trained, 2), (exchanged, 1)):
        expected = case(mesh, lambda target: target)
        for backend in ("eager", "aot_eager"):
            counting = Counting(backend)
            torch.testing.assert_close(
                case(mesh, graphlift.compile(backend=counting, fullgraph=True)), expected
            )
            assert counting.graphs == graphs
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
