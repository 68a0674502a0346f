"""The same demands on each device. The CUDA half needs a GPU, and has never run."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import graphlift_quant as gq
from tests.quant import cases

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def check_closely(case, result):
    """A GPU may fuse a multiply with an add, which moves a value that is almost a tie by one code."""
    found, expected = result.cpu(), case.expected()
    if expected.is_floating_point():
        tolerance = max(1e-4, 2 * torch.finfo(expected.dtype).eps)
        torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)
    else:
        torch.testing.assert_close(found, expected, atol=1, rtol=0)
        assert (found != expected).sum() <= 1 + expected.numel() // 100


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", cases.ALL)
def test_an_op_matches_the_reference_silently(name, device, capfd):
    case = cases.ALL[name]()
    result = case.bind(device)()
    assert result.device.type == device
    if "ties" in name or "overflow" in name:
        case.check(result)
    else:
        check_closely(case, result)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("device", DEVICES)
def test_threads_may_call_ops_at_once(device):
    work = [cases.linear((40 + 8 * index, 256), 192) for index in range(3)]
    work += [cases.conv2d((1, 32, 14, 14), 64, 3, padding=1), cases.add((100_000,))]
    calls = [case.bind(device) for case in work]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: call(), calls * 4))
    for case, result in zip(work * 4, results, strict=True):
        check_closely(case, result)


@pytest.mark.parametrize("device", DEVICES)
def test_the_backend_converts_a_model(device):
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 16, 3)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(400, 10)).eval().to(device)
    x = torch.randn(4, 3, 16, 16, device=device)
    backend = gq.backend([x])
    with torch.no_grad():
        found, expected = torch.compile(model, backend=backend, fullgraph=True)(x), model(x)
    assert (len(backend.report.converted), backend.report.left) == (4, [])
    assert (found - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["add", "linear", "dynamic_linear", "conv2d, residual"])
def test_a_result_is_laid_out_as_its_fake_is(name, device):
    call = cases.ALL[name]().bind(device)
    graph = make_fx(call, tracing_mode="fake", _allow_non_fake_inputs=True)().graph
    fake, real = graph.output_node().args[0].meta["val"], call()
    assert (real.shape, real.stride(), real.dtype) == (fake.shape, fake.stride(), fake.dtype)


@pytest.mark.gpu
def test_work_follows_the_current_stream():
    case = cases.linear((256, 256), 256)
    x, params, weight, out = cases.moved(case.arguments, "cuda")
    late = torch.zeros_like(x)
    gq.linear(late, params, weight, out)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)  # on any other stream, the op would still see zeros
        result = gq.linear(late.copy_(x), params, weight, out)
    torch.cuda.synchronize()
    check_closely(case, result)


@pytest.mark.gpu
def test_each_thread_may_have_its_own_stream():
    work = [cases.linear((256, 256), 256) for _ in range(4)]  # one plan, with different values

    def run(case):
        with torch.cuda.stream(torch.cuda.Stream()):
            call = case.bind("cuda")
            return [call().cpu() for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        for case, results in zip(work, pool.map(run, work), strict=True):
            for result in results:
                check_closely(case, result)


@pytest.mark.gpu
def test_devices_may_not_be_mixed():
    with pytest.raises(ValueError, match="x is on cuda:0 but the weight is on cpu"):
        gq.dynamic_linear(torch.ones(2, 8, device="cuda"), cases.Layer.random(4, 8).pack())
