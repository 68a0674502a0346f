"""The fx passes, driven by stock torch.compile and by fx's own tracer."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx

import graphlift_quant as gq
from graphlift_quant.passes import linears
from graphlift_quant.passes.ranges import least_error_range
from graphlift_quant.weight import MAX_DEPTH


@pytest.fixture(autouse=True)
def inference():
    torch.compiler.reset()
    with torch.no_grad():
        yield


class Lambda(nn.Module):
    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, nn.Parameter(part) if isinstance(part, torch.Tensor) else part)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def compiled(model, calibration=None, **options):
    backend = gq.backend(calibration)
    return torch.compile(model, backend=backend, **options), backend.report


def assert_near(found, expected, tolerance=0.04):
    """Close to float, but not equal to it: int8 really ran."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert 0 < (found - expected).float().norm() < tolerance * expected.float().norm()


def details(decisions):
    return [decision.detail for decision in decisions]


def conv(inputs=8, outputs=8, size=3, **options):
    return nn.Conv2d(inputs, outputs, size, **{"padding": size // 2} | options)


def norm(channels=8):
    layer = nn.BatchNorm2d(channels)
    for tensor in (layer.weight, layer.bias, layer.running_mean, layer.running_var):
        tensor.uniform_(0.5, 1.5)
    return layer


def images(batch=2):
    return torch.randn(batch, 8, 10, 10)


def test_linears_take_their_activations():
    layers = [nn.Linear(16, 32), nn.GELU(), nn.Linear(32, 32), nn.ReLU(True), nn.Linear(32, 8, bias=False)]
    model, x = nn.Sequential(*layers, nn.GELU("tanh")), torch.randn(2, 5, 16)
    run, report = compiled(model)
    assert_near(run(x), model(x))
    assert details(report.converted) == ["dynamic_linear + gelu", "dynamic_linear + relu", "dynamic_linear"]
    assert str(report).startswith("int8: 3 converted, 0 left in float\n  converted  graph 0")


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: torch.addmm(m.b, x, m.w),
        lambda m, x: m.b.addmm(x, m.w.t()),
        lambda m, x: F.linear(x, bias=m.b, weight=m.w.T),
        lambda m, x: F.linear(x, m.w.chunk(2)[1], m.b[8:]),
        lambda m, x: (y := F.linear(x, m.w)).relu() + y,
        lambda m, x: ((y := F.linear(x, m.w)).relu_(), y)[1],
    ],
)
def test_spellings_of_linear(function):
    model, x = Lambda(function, w=torch.randn(16, 16), b=torch.randn(16)), torch.randn(4, 16)
    run, report = compiled(model)
    assert_near(run(x), model(x))
    assert (len(report.converted), report.left) == (1, [])


@pytest.mark.parametrize(
    ("function", "weight", "reason"),
    [
        (lambda m, x: F.linear(x, m.w * 2), torch.randn(4, 4), "not a parameter"),
        (lambda m, x: F.linear(x, m.w[0]), torch.randn(4, 4), "not a matrix"),
        (lambda m, x: F.linear(x, m.w), torch.randn(4, 4).double(), "torch.float64"),
        (lambda m, x: F.linear(x, m.w), torch.randn(1, MAX_DEPTH + 1), "overflow int32"),
        (lambda m, x: torch.addmm(m.w[0], x, m.w, alpha=2), torch.randn(4, 4), "alpha or beta"),
        (lambda m, x: torch.addmm(m.w, x, m.w), torch.randn(4, 4), "one value for each output"),
        (lambda m, x: x @ m.w, torch.randn(4, 4), "no int8 kernel"),
        (lambda m, x: F.conv2d(x[None], m.w[None, None]), torch.randn(4, 4), "need calibration"),
    ],
)
def test_what_is_left_is_exact_and_explained(function, weight, reason):
    model, x = Lambda(function, w=weight), torch.randn(4, weight.shape[1], dtype=weight.dtype)
    run, report = compiled(model)
    assert torch.equal(run(x), model(x))
    assert not report.converted
    assert reason in report.left[0].detail


def test_half_precision_and_autocast_keep_their_dtypes():
    model, x = nn.Linear(16, 16), torch.randn(4, 16)
    with torch.autocast("cpu"):
        assert_near(compiled(model)[0](x), model(x))
    assert_near(compiled(model.bfloat16())[0](x.bfloat16()), model(x.bfloat16()))


def test_dynamic_sizes():
    model = nn.Sequential(conv(), nn.ReLU(), conv(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 4))
    run, _ = compiled(model, [torch.randn(5, 8, 12, 12)], dynamic=True)
    for x in (images(3), torch.randn(4, 8, 7, 7)):
        assert_near(run(x), model(x))


@pytest.fixture(params=["linear", "conv2d"])
def layer(request):
    """A layer, its compiled form after one call, and an input."""
    model, x = (nn.Linear(16, 16), torch.randn(4, 16)) if request.param == "linear" else (conv(), images())
    run, _ = compiled(model, [x])
    run(x)
    return model, run, x


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.weight.mul_(-5),
        lambda m: m.bias.add_(3),
        lambda m: setattr(m, "weight", nn.Parameter(torch.randn_like(m.weight))),
        lambda m: setattr(m.weight, "data", torch.randn_like(m.weight)),
        lambda m: m.load_state_dict({name: -value for name, value in m.state_dict().items()}),
    ],
)
def test_changed_weights_are_repacked(layer, change):
    model, run, x = layer
    change(model)
    assert_near(run(x), model(x))


def test_repeated_calls_notice_what_has_changed():
    """With no compiler's guards in front, every call reaches the same layers."""
    first = Lambda(lambda m, x: F.linear(x, m.w), w=torch.randn(16, 16))
    x = torch.randn(4, 16)
    run = gq.backend()(torch.fx.symbolic_trace(nn.Sequential(first)), [x])
    negated = torch.complex(x, x).conj().imag
    for each in (x, x[:3], x.T.contiguous().T, negated, torch.randn(2, 4, 16)):
        once, again = run(each), run(each)
        assert_near(once, first(each))
        assert torch.equal(once, again)
    with torch.autocast("cpu"):
        assert_near(run(x), first(x))
    first.w.t_()
    assert_near(run(x), first(x))
    for bad, message in ((x.double(), "torch.float64"), (x[:, :8], "shape"), (x.to_sparse(), "dense")):
        with pytest.raises((TypeError, ValueError), match=message):
            run(bad)
    with torch.enable_grad(), pytest.raises(RuntimeError, match="no gradients"):
        run(x)


def test_a_repeated_call_can_still_be_recorded():
    model = Lambda(
        lambda m, x: F.linear(torch.max_pool2d(F.conv2d(x, m.k), 2), m.w),
        k=torch.randn(8, 8, 1, 1),
        w=torch.randn(4, 5),
    )
    x, other = images(), images()
    run = gq.backend([x, other])(torch.fx.symbolic_trace(nn.Sequential(model)), [x])
    run(x)
    assert torch.equal(make_fx(lambda x: run(x))(x)(other), run(other))


def test_a_write_that_torch_does_not_count_is_seen(layer):
    model, run, x = layer
    run(x)
    model.weight.data.neg_()
    assert_near(run(x), model(x))


def test_repack_sees_a_write_to_a_small_part_of_a_large_weight():
    model, x = nn.Linear(256, 256), torch.ones(1, 256)
    run, _ = compiled(model)
    run(x)
    model.weight.data[1, 1] = 20
    gq.repack()
    assert_near(run(x), model(x))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_convolutions_do_not_make_a_sample_finite(bad):
    model, x = nn.Sequential(conv(), nn.ReLU(), conv(), nn.ReLU()).eval(), images()
    run, _ = compiled(model, [images()])
    x[1, 0, 5, 5] = bad
    assert run(x)[1, :, 5, 5].isnan().all()
    assert_near(run(x)[0], model(x)[0])


def test_a_call_that_needs_gradients_is_refused(layer):
    _, run, x = layer
    with torch.enable_grad(), pytest.raises(RuntimeError, match=r"no gradients.*torch\.no_grad"):
        run(x)


def test_inference_mode(layer):
    model, run, x = layer
    with torch.inference_mode():
        assert_near(run(x.clone()), model(x))


def test_a_weight_is_packed_once_and_freed_with_its_model(monkeypatch):
    packed = []

    def pack(matrices, stock=linears.matrices.pack):
        made = stock(matrices)
        packed.extend(map(weakref.ref, made))
        return made

    monkeypatch.setattr(linears.matrices, "pack", pack)
    model = nn.Linear(8, 8)
    run, _ = compiled(model, dynamic=False)
    for rows in (1, 2, 2):
        run(torch.randn(rows, 8))
    assert len(packed) == 1
    del model, run
    torch.compiler.reset()
    gc.collect()
    assert packed[0]() is None


def residual_block(m, x):
    x = m.pool(F.relu(m.norm(m.stem(x)), inplace=True))
    y = m.second(m.first(x).relu())
    y += x
    return torch.relu_(y)


def test_a_residual_network_stays_in_int8():
    parts = {"stem": conv(), "norm": norm(), "pool": nn.MaxPool2d(3, 2, 1), "first": conv(groups=8)}
    model, x = Lambda(residual_block, second=conv(size=1), **parts), images()
    run, report = compiled(model, [images(7), (images(), torch.tensor([0, 1]))])
    found, expected = run(x), model(x)
    assert_near(found, expected)
    assert found.stride() == expected.stride()
    assert details(report.converted) == [
        "conv2d + batch_norm + relu",
        "max_pool2d",
        "conv2d + relu",
        "conv2d + add + relu",
    ]
    assert not report.left


def writes_through_a_view(m, x):
    y = m.a(x)
    view = y.view(-1)
    y.relu_()
    return m.b(y).flatten() + view


def float_op_writes_between(m, x):
    y = m.a(x)
    first = m.b(y)
    y.mul_(-3)
    return first + m.b(y)


def adds_into_the_input(m, x):
    x += m.a(x)
    return m.b(x)


def adds_into_the_shortcut(m, x):
    y = m.a(x)
    y += m.b(y)
    return y


@pytest.mark.parametrize(
    "function",
    [
        writes_through_a_view,
        float_op_writes_between,
        adds_into_the_input,
        adds_into_the_shortcut,
        lambda m, x: m.a(x) + m.b(x),
        lambda m, x: (y := m.a(x)) + y,
        lambda m, x: (y := m.a(x)) + m.b(y.relu()) + y,
        lambda m, x: torch.add(m.a(x), m.b(x), alpha=2),
        lambda m, x: m.a(x) + m.b(x[:1]) + 1,
        lambda m, x: m.a(x).view(2, -1),
        lambda m, x: m.a(x).sigmoid().view(2, -1),
        lambda m, x: m.b(F.max_pool2d(m.a(x), 3, ceil_mode=True)),
        lambda m, x: F.conv2d(x, m.a.weight, padding="same", dilation=2),
    ],
)
def test_chains_keep_the_meaning_of_the_graph(function):
    model, x = Lambda(function, a=conv(), b=conv()), images()
    ours, theirs = x.clone(), x.clone()
    assert_near(compiled(model, [x])[0](ours), model(theirs))
    torch.testing.assert_close(ours, theirs, atol=0.1, rtol=0)


def test_calibration_leaves_the_model_and_the_random_stream_alone():
    model, x = nn.Sequential(conv(), norm(), nn.Dropout()).train(), images()
    run, report = compiled(model, [images(), images()])
    torch.manual_seed(1)
    found = run(x)
    assert model[1].num_batches_tracked == 1
    assert "call model.eval()" in report.left[0].detail
    torch.manual_seed(1)
    assert_near(found, model(x))


def test_batches_are_matched_to_arguments_by_name():
    model = nn.ModuleList([conv(), conv()])

    def forward(small, large):
        return model[1](large) / 100 + model[0](small)

    batch = {"large": images() * 100, "small": images()}
    assert_near(compiled(forward, [batch])[0](**batch), forward(**batch))


def test_convolutions_after_a_graph_break_stay_in_float():
    def broken(m, x):
        x = m.a(x)
        torch._dynamo.graph_break()
        return m.b(x)

    model, x = Lambda(broken, a=conv(), b=conv()), images()
    run, report = compiled(model, [x])
    with pytest.warns(UserWarning, match="1 convolutions stay in float"):
        assert_near(run(x), model(x))
    assert (len(report.converted), len(report.left)) == (1, 1)


def test_a_model_whose_weights_have_all_moved_is_still_calibrated():
    model, x = conv(), images()
    run, report = compiled(model, [x], dynamic=False)
    run(x)
    model.double().float()
    assert_near(run(x[:1]), model(x[:1]))
    assert (len(report.converted), report.left) == (2, [])


def test_a_calibrated_graph_that_is_shared_among_layers_warns():
    first, second, x = conv(), conv(), images()
    run, _ = compiled(lambda layer, x: layer(x), [x])
    y = run(first, x)
    with pytest.warns(UserWarning, match="several sets of weights"):
        run(second, y)


def test_a_graph_from_symbolic_trace():
    model = Lambda(
        lambda m, x: F.linear(F.conv2d(x, m.k), m.w), k=torch.randn(8, 8, 1, 1), w=torch.randn(4, 10)
    )
    x = images()
    assert_near(gq.backend([x])(torch.fx.symbolic_trace(nn.Sequential(model)), [x])(x), model(x))


@pytest.mark.parametrize(
    ("calibration", "message"),
    [
        (images(), "list of batches"),
        ([], "no batches"),
        (["cat.png"], "batch 0 must be a tensor"),
        ([torch.ones(2, 3, 10, 10)], "fits none of the model's inputs"),
        ([images() * torch.inf], "NaN or infinity during calibration"),
    ],
)
def test_bad_calibration_is_named(calibration, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compiled(conv(), calibration)[0](images())


def test_a_rare_outlier_is_clipped():
    histogram = torch.zeros(2048, dtype=torch.float64)
    histogram[:200], histogram[-1] = 1e6, 1
    assert 9 < least_error_range(histogram, 0, 100)[1] < 20
