"""Subclasses that intercept dispatch and can be flattened."""

import copy

import pytest
import torch
from torch import nn
from torch.testing._internal.two_tensor import TwoTensor

import graphlift
from compiled import Counting


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_wrapper_is_an_operand_and_a_result(backend):
    def function(pair, x):
        result = (pair * x.sin()).t()[1:]
        pair.add_(1)
        return result, result.b.sum() + x.cos()

    compiled, seen = graphlift.compile(function, backend=backend, fullgraph=True), []
    for side in (function, compiled):
        torch.manual_seed(0)
        for dtype in (torch.float32, torch.float32, torch.float64):
            pair = TwoTensor(torch.randn(2, 3, dtype=dtype), torch.randn(2, 3, dtype=dtype))
            result, total = side(pair, torch.randn(3))
            assert type(result) is TwoTensor
            seen.append([result.a, result.b, total, pair.a, pair.b])
    torch.testing.assert_close(seen[:3], seen[3:])


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("config", ["Int8WeightOnlyConfig", "Int8DynamicActivationInt8WeightConfig"])
def test_a_model_quantized_by_torchao_is_one_graph(config, backend):
    quantization = pytest.importorskip("torchao.quantization")
    model, counting = nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8)), Counting(backend)
    quantization.quantize_(model, getattr(quantization, config)(set_inductor_config=False))
    compiled, x = (
        graphlift.compile(copy.deepcopy(model), backend=counting, fullgraph=True),
        torch.randn(4, 32),
    )
    with torch.no_grad():
        torch.testing.assert_close(model(x), compiled(x))
    assert counting.graphs == 1
