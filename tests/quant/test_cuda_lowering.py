"""What the CUDA path does around cuDNN, checked on the CPU. Here torch evaluates each fused graph."""

import contextlib
import itertools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.nn.functional as F

from graphlift_quant import CudnnError
from graphlift_quant.cuda import frontend, launch
from graphlift_quant.cuda.fusion import ALIGNMENT, Operand
from graphlift_quant.cuda.plans import Plan, PlanCache, uid_of
from tests.quant import cases
from tests.quant.lowered import lowered

POINTWISE = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "max": torch.maximum,
    "min": torch.minimum,
    "relu": torch.relu,
    "gelu": F.gelu,
}


def evaluate(call):
    values = []
    for index, node in enumerate(call.nodes):
        if isinstance(node, Operand):
            value = call.tensors[index] if index in call.tensors else torch.tensor(call.scalars[index])
            assert value.dtype is not torch.uint8, "cuDNN takes no uint8 inputs"
            assert value.data_ptr() % ALIGNMENT == 0
        elif node.op == "matmul":
            value = torch.matmul(*(values[i].double() for i in node.inputs))
        elif node.op == "conv_fprop":
            image, filters = (values[i].double() for i in node.inputs)
            value = F.conv2d(image, filters, None, *node.geometry[:3], image.shape[1] // filters.shape[1])
        else:
            value = POINTWISE[node.op](*(values[i].float() for i in node.inputs))
        values.append(value)
    call.output.copy_(values[-1])
    if not call.output.is_floating_point():
        assert torch.equal(call.output.float(), values[-1]), "the result would depend on how cuDNN rounds"


def calls_of(case):
    calls = []
    with lowered(calls.append):
        case.bind()()
    return calls


@pytest.mark.parametrize("name", cases.ALL)
def test_the_lowering_computes_the_reference_result(name):
    case = cases.ALL[name]()
    with lowered(evaluate):
        result = case.bind()()
    case.check(result)
    assert result.stride() == case.bind()().stride() or result.numel() <= max(result.shape)
    assert len(calls_of(case)) == (name in cases.FUSED)


def test_a_misaligned_input_is_copied():
    a = cases.codes((65,))[1:]
    case = cases.Case("add", a, cases.SIGNED, a, cases.SIGNED, cases.SHIFTED)
    with lowered(evaluate):
        case.check(case.bind()())


def test_plans_are_keyed_by_form_and_not_by_scales():
    def key(*arguments, **options):
        return calls_of(cases.linear(*arguments, **options))[0].fusion()

    assert key((30, 64), 8) == key((31, 64), 8, x=cases.SHIFTED, out=cases.SIGNED)
    others = (
        key((64, 64), 8),
        key((30, 64), 9),
        key((30, 64), 8, out=cases.UNSIGNED),
        key((30, 64), 8, out=None),
    )
    assert len({key((30, 64), 8), *others}) == 5


def test_the_cache_drops_the_least_recently_used_plan():
    cache, built = PlanCache(capacity=2), []
    for key in "abacab":
        cache.get(key, lambda: built.append(key) or key)
    assert built == list("abcb")


def test_a_plan_is_built_once_and_hits_do_not_wait_for_it():
    cache, started, finish, builds = PlanCache(capacity=4), threading.Event(), threading.Event(), []
    cache.get("ready", lambda: "first")

    def slow():
        builds.append(started.set())
        assert finish.wait(30)
        return "second"

    with ThreadPoolExecutor(4) as pool:
        waiting = [pool.submit(cache.get, "slow", slow) for _ in range(4)]
        assert started.wait(30)
        assert cache.get("ready", slow) == "first"
        finish.set()
    assert [future.result() for future in waiting] == ["second"] * 4
    assert len(builds) == 1


@pytest.fixture
def runtime(monkeypatch):
    """Stand-ins for torch.cuda and the frontend, which record what a launch asks of them."""
    cudnn = mock.Mock(create_handle=itertools.count(1).__next__)
    plan = Plan(mock.Mock(), config=3, workspace_bytes=64, turn=threading.Lock())
    monkeypatch.setattr(frontend, "load", lambda: cudnn)
    monkeypatch.setattr(launch, "build_plan", lambda fusion, handle: plan)
    monkeypatch.setattr(launch, "_PLANS", PlanCache(4))
    monkeypatch.setattr(launch, "_THREAD", launch._PerThread())
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda self, stream: None)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=77))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Tesla T4")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (8, 0))
    yield SimpleNamespace(cudnn=cudnn, execute=plan.graph.execute_plan_at_index)
    launch._THREAD.handles.clear()
    launch._IDLE_HANDLES.clear()


def test_a_launch_gives_every_operand_an_address_on_the_current_stream(runtime):
    (call,) = calls_of(cases.linear((4, 16), 8))
    launch.launch(call)
    (addresses, _, config), options = runtime.execute.call_args
    operands = [index for index, node in enumerate(call.nodes) if isinstance(node, Operand)]
    assert set(addresses) == {uid_of(index) for index in (*operands, len(call.nodes) - 1)}
    assert not any(address % ALIGNMENT for address in addresses.values())
    assert config == 3
    runtime.cudnn.set_stream.assert_called_once_with(handle=options["handle"], stream=77)


def test_a_recorded_launch_fills_its_scalars_in_place_of_copying_them(runtime, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    monkeypatch.setattr(launch, "_on_device", None)
    (call,) = calls_of(cases.linear((4, 16), 8))
    launch.launch(call)
    assert call.scalars and call.scalars.keys() <= {
        uid - uid_of(0) for uid in runtime.execute.call_args[0][0]
    }


def test_live_threads_never_share_a_handle_and_later_ones_reuse_them(runtime):
    (call,) = calls_of(cases.add((8,)))
    together = threading.Barrier(3)

    def work(_):
        launch.launch(call)
        together.wait(30)

    for _ in range(2):
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, range(3)))
    handles = [options["handle"] for _, options in runtime.execute.call_args_list]
    assert sorted(handles[:3]) == sorted(handles[3:]) == [1, 2, 3]


def test_an_old_gpu_is_named(runtime, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    with pytest.raises(CudnnError, match=r"8\.0 or newer, and Tesla T4 has 7\.5"):
        launch.launch(*calls_of(cases.add((8,))))


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, "`cuda` extra"),
        (SimpleNamespace(backend_version=lambda: 90100), r"cuDNN 9\.1\.0: its int8 matmul fails"),
        (SimpleNamespace(backend_version=lambda: 8907), r"cuDNN 8\.9\.7: it is older than 9\.0"),
    ],
)
def test_an_unusable_cudnn_is_explained(monkeypatch, module, message):
    monkeypatch.setitem(sys.modules, "cudnn", module)
    with pytest.raises(CudnnError, match=message):
        frontend.load.__wrapped__()
