"""The int8 backend and ops under graphlift.compile. The CUDA half needs a GPU, and has never run."""

import pytest
import torch
from torch import nn

import graphlift
import graphlift_quant as gq
from tests.quant import cases

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
INDUCTOR_DEVICES = [pytest.param("cpu", marks=pytest.mark.slow), DEVICES[1]]


@pytest.fixture(autouse=True)
def inference():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def assert_near(found, expected):
    """Close to float, but not equal to it: int8 really ran."""
    assert (found.shape, found.dtype, found.device) == (expected.shape, expected.dtype, expected.device)
    assert 0 < (found - expected).norm() < 0.05 * expected.norm()


def perceptron():
    return nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 16)).eval()


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(True), nn.MaxPool2d(2))
        self.branch = nn.Sequential(nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16))
        self.head = nn.Linear(16, 10)
        self.eval()

    def forward(self, x):
        x = self.stem(x)
        y = self.branch(x)
        y += x
        return self.head(y.relu().mean((2, 3)))


@pytest.mark.parametrize("device", DEVICES)
def test_the_backend_by_name_as_sizes_change(device):
    model = perceptron().to(device)
    compiled = graphlift.compile(model, backend="int8", fullgraph=True, options={"fuse": False})
    for rows in (4, 4, 7, 9):
        x = torch.randn(rows, 32, device=device)
        assert_near(compiled(x), model(x))
    assert len(graphlift.explain(compiled).graphs) == 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_calibrated_network_stays_in_int8(device, dynamic):
    model = Residual().to(device)
    backend = gq.backend([torch.randn(8, 3, 16, 16)])
    compiled = graphlift.compile(model, backend=backend, fullgraph=True, dynamic=dynamic)
    for batch in (2, 2, 5):
        x = torch.randn(batch, 3, 16, 16, device=device)
        assert_near(compiled(x), model(x))
    assert [decision.detail for decision in backend.report.converted if decision.graph == 0] == [
        "conv2d + batch_norm + relu",
        "max_pool2d",
        "conv2d + batch_norm + add + relu",
        "dynamic_linear",
    ]
    assert not backend.report.left


def test_addmm_on_a_parameter_and_linear_on_a_buffer():
    class Projections(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight, self.bias = nn.Parameter(torch.randn(16, 16)), nn.Parameter(torch.randn(16))
            self.register_buffer("basis", torch.randn(16, 16))

        def forward(self, x):
            return nn.functional.linear(torch.addmm(self.bias, x, self.weight), self.basis.T)

    model, backend, x = Projections(), gq.backend(), torch.randn(4, 16)
    assert_near(graphlift.compile(model, backend=backend)(x), model(x))
    assert [decision.op for decision in backend.report.converted] == ["addmm", "linear"]


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.head.weight.neg_(),
        lambda model: model.stem[1].running_mean.sub_(2),
        lambda model: setattr(model.branch[0], "weight", nn.Parameter(torch.randn(16, 16, 3, 3))),
        lambda model: model.load_state_dict(Residual().state_dict()),
        lambda model: (model.head.weight.data.neg_(), model.stem[0].weight.data.mul_(3), gq.repack()),
    ],
)
def test_changed_weights_are_repacked(change):
    model, x = Residual(), torch.randn(2, 3, 16, 16)
    compiled = graphlift.compile(model, backend=gq.backend([x]))
    compiled(x)
    change(model)
    assert_near(compiled(x), model(x))


def test_layers_that_share_a_graph_keep_their_own_weights():
    layers, x = [nn.Linear(32, 32) for _ in range(4)], torch.randn(4, 32)

    def forward(x):
        for layer in layers:
            x = layer(x)
            graphlift.graph_break()
        return x

    compiled = graphlift.compile(forward, backend="int8", options={"fuse": False})
    for _ in range(2):
        assert_near(compiled(x), forward(x))


def test_a_like_convolution_after_a_break_is_not_calibrated_on_the_models_input():
    first, second, x = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 1), torch.randn(2, 8, 6, 6)

    def forward(x):
        x = first(x) * 100
        graphlift.graph_break()
        return second(x)

    with pytest.warns(UserWarning, match="1 convolutions stay in float"):
        assert_near(graphlift.compile(forward, backend=gq.backend([x]))(x), forward(x))


def test_a_call_that_needs_gradients_is_refused():
    compiled, x = graphlift.compile(perceptron(), backend="int8", options={"fuse": False}), torch.randn(4, 32)
    compiled(x)
    with torch.enable_grad(), pytest.raises(RuntimeError, match=r"no gradients.*torch\.no_grad"):
        compiled(x)


@pytest.mark.parametrize(
    "name", ["quantize", "dequantize", "add", "linear", "dynamic_linear, gelu", "conv2d, residual"]
)
def test_an_op_is_captured_whole(name):
    case = cases.ALL[name]()
    compiled = graphlift.compile(case.bind(), backend="aot_eager", fullgraph=True)
    case.check(compiled())
    assert len(graphlift.explain(compiled).graphs) == 1


@pytest.mark.parametrize("device", INDUCTOR_DEVICES)
def test_inductor_compiles_a_model_and_an_int8_op_after_it(device):
    model, x = Residual().to(device), torch.randn(4, 3, 16, 16, device=device)
    last = nn.Linear(10, 32).to(device)
    packed = gq.pack_linear(*gq.quantize_weight(last.weight), last.bias)

    def forward(x):
        logits = model(x)
        return logits, gq.dynamic_linear(logits, packed)

    logits, found = graphlift.compile(forward, backend="inductor", fullgraph=True)(x)
    torch.testing.assert_close(logits, model(x), atol=1e-2, rtol=1e-2)  # a GPU may convolve in TF32
    assert_near(found, last(logits))


@pytest.mark.parametrize("device", INDUCTOR_DEVICES)
def test_inductor_trains_a_model_across_a_break_as_sizes_change(device):
    model = perceptron().to(device)

    def loss(x):
        y = model(x)
        return y.square().mean() if y.sum() > -1e9 else y.mean()

    compiled = graphlift.compile(loss, backend="inductor")
    for rows in (4, 7, 9):
        x = torch.randn(rows, 32, device=device)
        with torch.enable_grad():
            found, expected = (torch.autograd.grad(run(x), [*model.parameters()]) for run in (compiled, loss))
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-3)
    assert len(graphlift.explain(compiled).graphs) == 4


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(32, 64), nn.Linear(32, 64, bias=False), nn.Linear(64, 32)

    def forward(self, x):
        normed = x * x.square().mean(-1, keepdim=True).rsqrt()
        return x + self.down(nn.functional.silu(self.gate(normed)) * self.up(normed)).relu_()


@pytest.mark.parametrize("device", DEVICES)
def test_inductor_compiles_what_lies_between_the_linears(device):
    model, backend = nn.Sequential(*[Gated() for _ in range(12)]).to(device), gq.backend()
    compiled = graphlift.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for rows in (4, 7):
        x = torch.randn(rows, 32, device=device)
        assert_near(compiled(x), model(x))
        model[3].up.weight.neg_()
    assert len(backend.report.converted) == 36
    assert graphlift.explain(compiled).shared_blocks == 1  # Blocks this small are taken six at a time.


def test_a_frozen_model_is_one_graph():
    model, x, backend = nn.Sequential(Gated(), Gated()), torch.randn(4, 32), gq.backend(fuse=False)
    expected = model(x)
    gq.freeze(model)
    assert_near(graphlift.compile(model, backend=backend, fullgraph=True)(x), expected)
    assert len(backend.report.converted) == 6
