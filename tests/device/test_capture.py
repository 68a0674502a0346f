"""The default backend against plain Python, on each device. The most telling tests come first."""

import copy
import os
import subprocess
import sys

import pytest
import torch
import transformers
from torch import nn

import graphlift

LOOSELY = {"rtol": 1e-3, "atol": 1e-3}
MODES = ["default", "reduce-overhead"]


def llama(device):
    sizes = {"vocab_size": 64, "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=3, pad_token_id=0, eos_token_id=None)
    return transformers.LlamaForCausalLM(config).eval().to(device), torch.randint(
        1, 64, (2, 8), device=device
    )


def perceptron(device):
    return nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Linear(32, 4)).to(device)


def is_whole(compiled):
    report = graphlift.explain(compiled)
    is_refused = any("cannot be traced" in each for each in report.eager_kernels)
    return bool(report.graphs) and not (report.breaks or report.warnings or is_refused)


def events_of(call):
    with torch.profiler.profile() as profile:
        call()
    return [event.name for event in profile.events()]


@pytest.mark.parametrize("mode", MODES)
def test_a_model_gives_eagers_results_and_gradients(device, mode):
    plain, ids = llama(device)
    compiled = graphlift.compile(copy.deepcopy(plain), mode=mode)
    for _ in range(4):
        seen = []
        for model in (plain, compiled):
            model.zero_grad()
            loss = model(ids, labels=ids, use_cache=False).loss
            loss.backward()
            seen.append([loss.detach().clone(), *(weight.grad.clone() for weight in model.parameters())])
        torch.testing.assert_close(*seen, **LOOSELY)
    assert is_whole(compiled)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["reduce-overhead", "max-autotune"])
@torch.no_grad()
def test_a_cuda_graph_is_replayed_and_its_weights_are_not_copied(mode):
    model, x = perceptron("cuda").eval(), torch.randn(8, 16, device="cuda")
    compiled = graphlift.compile(model, mode=mode)
    for _ in range(4):
        torch.testing.assert_close(compiled(x), model(x), **LOOSELY)
    events = events_of(lambda: [compiled(x).shape for _ in range(10)])
    assert events.count("cudaGraphLaunch") == 10
    assert events.count("aten::copy_") + events.count("aten::_foreach_copy_") <= 10


@pytest.mark.parametrize("mode", MODES)
def test_a_whole_step_follows_eager(device, mode):
    def training(model):
        optimizer = torch.optim.AdamW(model.parameters(), 1e-2, eps=1e-4)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

        def step(x):
            optimizer.zero_grad()
            loss = model(x).square().mean()
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            schedule.step()
            return loss.detach()

        return step

    ours = copy.deepcopy(theirs := perceptron(device))
    plain, compiled = training(theirs), graphlift.compile(training(ours), mode=mode, fullgraph=True)
    for x in torch.randn(6, 8, 16, device=device):
        torch.testing.assert_close(compiled(x), plain(x), **LOOSELY)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), **LOOSELY)
    assert is_whole(compiled)


@torch.no_grad()
def test_generate_with_a_static_cache(device):
    plain, ids = llama(device)
    compiled = graphlift.compile(copy.deepcopy(plain), mode="reduce-overhead")
    options = {"max_new_tokens": 8, "do_sample": False, "cache_implementation": "static"}
    expected = plain.generate(ids, **options, disable_compile=True)
    for _ in range(2):
        assert torch.equal(compiled.generate(ids, **options), expected)
    assert graphlift.explain(compiled).graphs


def test_autocast_gives_eagers_types_and_gradients(device):
    plain, x = perceptron(device), torch.randn(8, 16, device=device)
    seen = []
    for model in (plain, graphlift.compile(copy.deepcopy(plain))):
        with torch.autocast(device, torch.bfloat16):
            result = model(x)
        result.float().square().mean().backward()
        seen.append([result, *(weight.grad for weight in model.parameters())])
    torch.testing.assert_close(*seen, rtol=0.05, atol=0.02)


def test_dropout_draws_eagers_numbers(device):
    def dropping(x):
        return nn.functional.dropout(x, 0.3) + torch.rand_like(x)

    x, seen = torch.ones(64, 33, device=device), []
    for function in (dropping, graphlift.compile(dropping, backend="aot_eager")):
        torch.manual_seed(1)
        seen.append([function(x), function(x), torch.rand(3, device=device)])
    torch.testing.assert_close(*seen)


def test_fused_dropout_uses_one_mask_in_both_directions_and_a_new_one_in_each_call(device):
    compiled, masks = graphlift.compile(lambda x: nn.functional.dropout(x), mode="reduce-overhead"), []
    for _ in range(4):
        x = torch.ones(4096, device=device, requires_grad=True)
        masks.append((result := compiled(x)).detach().clone())
        result.sum().backward()
        assert torch.equal(x.grad, masks[-1]) and 0.9 < masks[-1].mean() < 1.1
    assert not torch.equal(*masks[-2:])


def test_a_restart_loads_and_compiles_nothing(device):
    program = f"""
import sys, torch, graphlift
torch.manual_seed(0)
model, x = torch.nn.Linear(8, 8, device={device!r}), torch.randn(4, 8, device={device!r})
compiled = graphlift.compile(lambda x: model(x).relu().sum())
torch.testing.assert_close(compiled(x), model(x).relu().sum())
print(graphlift.explain(compiled).captures, "graphlift.backends.lowering.joint" in sys.modules)
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    outputs = [subprocess.check_output([sys.executable, "-c", program], env=environment) for _ in range(2)]
    assert [each.split() for each in outputs] == [[b"1", b"True"], [b"0", b"False"]]


@pytest.mark.gpu
def test_work_follows_the_current_stream():
    compiled, side = graphlift.compile(lambda x: (x @ x).relu() + 1), torch.cuda.Stream()
    x = torch.zeros(256, 256, device="cuda")
    compiled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)
        result = compiled(x.fill_(1))
    side.synchronize()
    assert result.unique().tolist() == [257]


@pytest.mark.gpu
def test_a_stream_that_the_function_switches_to_is_used():
    side, x = torch.cuda.Stream(), torch.zeros(1024, device="cuda")

    def switching(x):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            y, stream = x + 1, torch.cuda.current_stream()
        torch.cuda.current_stream().wait_stream(side)
        return y * 2, stream

    result, stream = graphlift.compile(switching)(x)
    assert (result.unique().tolist(), stream) == ([2], side)


def test_statistics_and_a_varying_float_need_no_synchronisation(device):
    model, x = perceptron(device), torch.randn(8, 16, device=device)
    plain, compiled = copy.deepcopy(model), graphlift.compile(lambda x, scale: model(x) * scale)
    for scale in (0.5, 0.25, 0.125):
        torch.testing.assert_close(compiled(x, scale), plain(x) * scale, **LOOSELY)
    assert "cudaStreamSynchronize" not in events_of(lambda: compiled(x, 0.3))
    plain(x)
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), **LOOSELY)


@torch.no_grad()
def test_a_change_of_matmul_precision_is_followed(device):
    compiled, x = graphlift.compile(lambda x: x @ x + 1), torch.randn(256, 256, device=device)
    try:
        for precision in ("high", "highest"):
            torch.set_float32_matmul_precision(precision)
            found = compiled(x)
    finally:
        torch.set_float32_matmul_precision("highest")
    torch.testing.assert_close(found, x @ x + 1, rtol=1e-4, atol=1e-4)
    assert graphlift.explain(compiled).captures == 2


@pytest.mark.parametrize("outer", ["torch", "graphlift"])
def test_the_two_compilers_nest(device, outer):
    first, second = (torch.compile, graphlift.compile)[:: 1 if outer == "torch" else -1]
    inner, x = second(lambda x: x.sin() + 1), torch.randn(8, device=device)
    torch.testing.assert_close(first(lambda x: inner(x) * 2)(x), (x.sin() + 1) * 2)


@pytest.mark.gpu
@torch.no_grad()
def test_int8_is_recorded_in_a_cuda_graph():
    model, x = perceptron("cuda").eval(), torch.randn(32, 16, device="cuda")
    compiled = graphlift.compile(model, backend="int8", mode="reduce-overhead")
    for _ in range(4):
        assert 0 < (compiled(x) - model(x)).norm() < 0.05 * model(x).norm()
    assert "cudaGraphLaunch" in events_of(lambda: compiled(x))
