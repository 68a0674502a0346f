"""torch's layers and functions, each as one graph, on batches and lengths that vary."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import graphlift
from compiled import check

SIZES = [(3, 8), (5, 11), (2, 4), (1, 9), (4, 6)]
"""A batch and a length. There are always four channels between them."""

LAYERS = {
    "conv": lambda: nn.Conv1d(4, 2, 3, stride=2, padding=1, padding_mode="reflect"),
    "conv_same": lambda: nn.Conv1d(4, 4, 3, padding="same", groups=2),
    "conv_transpose": lambda: nn.ConvTranspose1d(4, 2, 3, stride=2, output_padding=1),
    "conv2d": lambda: nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2)),
    "norms": lambda: nn.Sequential(nn.GroupNorm(2, 4), nn.InstanceNorm1d(4), nn.LocalResponseNorm(2)),
    "pools": lambda: nn.Sequential(nn.MaxPool1d(2, ceil_mode=True), nn.AvgPool1d(2, 1), nn.LPPool1d(2, 1)),
    "adaptive": lambda: nn.Sequential(nn.AdaptiveAvgPool1d(3), nn.AdaptiveMaxPool1d(2), nn.Flatten()),
    "upsample": lambda: nn.Sequential(
        nn.Upsample(scale_factor=1.5, mode="linear"), nn.Upsample(scale_factor=2)
    ),
    "pads": lambda: nn.Sequential(nn.CircularPad1d(2), nn.ReplicationPad1d(1), nn.ZeroPad1d((0, -1))),
    "activations": lambda: nn.Sequential(nn.PReLU(4), nn.RReLU(), nn.GLU(1), nn.SiLU(inplace=True)),
    "dropouts": lambda: nn.Sequential(nn.Dropout(), nn.Dropout1d(), nn.AlphaDropout()),
    "spectral_norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Conv1d(4, 2, 1)),
}
SEQUENCE_LAYERS = {
    "lstm": lambda: nn.LSTM(4, 3, batch_first=True),
    "gru": lambda: nn.GRU(4, 3, bidirectional=True),
    "rms_norm": lambda: nn.Sequential(nn.RMSNorm(4), nn.Linear(4, 2), nn.LayerNorm(2)),
    "encoder": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
}
FUNCTIONS = {
    "windows": lambda x: (x.unfold(2, 3, 2), functional.unfold(x[:, None], 2), x.diff(), x.roll(3, 2)),
    "pieces": lambda x: (
        *x.tensor_split(3, 2),
        *x.chunk(3, 2),
        x.narrow(2, 1, 3),
        x[..., 5:],
        x[..., -7:-1:2],
    ),
    "orders": lambda x: (*x.topk(min(5, x.size(2))), *x.sort(), *x.median(2), *x.cummax(2), x.flip(0)),
    "shapes": lambda x: (x.squeeze(), x.tile(2), x.movedim(0, 2).flatten(1), x.repeat_interleave(2, 0)),
    "matrices": lambda x: (x.triu(1), x.diagonal(1, 1, 2), x.diag_embed(), torch.cdist(x, x), x.mT @ x),
    "einsum": lambda x: (
        torch.einsum("bcl,dcl->bd", x, x),
        torch.kron(x[0], x[0]),
        torch.outer(x[0, 0], x[0, 1]),
    ),
    "ranges": lambda x: (torch.arange(1, x.size(2), 3), torch.linspace(0, 1, len(x)), torch.eye(x.size(2))),
    "spectra": lambda x: (torch.fft.rfft(x).abs(), torch.fft.irfft(torch.fft.rfft(x))),
    "statistics": lambda x: (
        *torch.var_mean(x, 2),
        x.logsumexp(0),
        x.norm(dim=1),
        x.sum(2) / x.size(2) ** 0.5,
    ),
    "losses": lambda x: (functional.cross_entropy(x, x.argmax(1), reduction="none", label_smoothing=0.1),),
    "attention": lambda x: (functional.scaled_dot_product_attention(*[x.mT[:, None]] * 3, is_causal=True),),
    "indices": lambda x: (x[torch.arange(len(x)), 0], x.gather(2, x.argsort()), x[:, [0, 2], None, 1:]),
}


def seen_inside(results):
    tensors = [
        each for each in (results if isinstance(results, tuple) else [results]) if torch.is_tensor(each)
    ]
    return tensors, [(each.shape, each.dtype, each.requires_grad) for each in tensors]


def batches(*extra):
    return [
        lambda size=size: (torch.randn(size[0], 4, size[1]), *[make() for make in extra]) for size in SIZES
    ]


@pytest.mark.parametrize("training", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize("name", LAYERS | SEQUENCE_LAYERS)
def test_a_layer(name, training):
    def function(x, layer):
        return seen_inside(layer(x.mT if name in SEQUENCE_LAYERS else x))

    with torch.set_grad_enabled(training):
        check(function, *batches(lambda: (LAYERS | SEQUENCE_LAYERS)[name]().train(training)))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function(name):
    check(lambda x: seen_inside(FUNCTIONS[name](x)), *batches(), dynamic=True)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("grad", [False, True])
def test_an_encoder_leaves_padded_positions_as_eager_does(backend, grad):
    layer = torch.nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    encoder, x = torch.nn.TransformerEncoder(layer, 2, torch.nn.LayerNorm(4)).eval(), torch.randn(2, 3, 4)
    compiled = graphlift.compile(encoder, backend=backend, fullgraph=True)
    for rows in ([[0, 0, 1], [0, 0, 0]], [[1, 0, 0], [0, 0, 1]], [[0, 1, 1], [0, 0, 1]]):
        with torch.set_grad_enabled(grad):
            found, expected = (
                each(x, src_key_padding_mask=torch.tensor(rows).bool()) for each in (compiled, encoder)
            )
        torch.testing.assert_close(found, expected)
