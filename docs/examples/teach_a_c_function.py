"""Teach graphlift two of NumPy's C callables, so that code which calls them is captured whole."""

import numpy as np
import torch

import graphlift
from graphlift import rules


def attention(queries: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    temperature = np.interp(keys.shape[0], [1, 100], [1.0, 4.0])
    return torch.softmax(queries @ np.swapaxes(keys, 0, 1) / temperature, dim=-1)


def report(title: str) -> graphlift.Report:
    queries, keys = torch.randn(2, 16), torch.randn(12, 16)
    compiled = graphlift.compile(attention, backend="eager")
    torch.testing.assert_close(compiled(queries, keys), attention(queries, keys))
    found = graphlift.explain(compiled)
    print(f"{title}\n{found}\n")
    return found


if __name__ == "__main__":
    assert report("Before:").breaks

    # This one only computes with numbers, so it can run during capture.
    rules.pure(np.interp)

    # This one is given a tensor, so it needs a stand-in that does the same with torch.
    @rules.traced_as(np.swapaxes, when=torch.Tensor)
    def swapaxes(x: torch.Tensor, first: int, second: int) -> torch.Tensor:
        return x.transpose(first, second)

    assert not report("After:").breaks
