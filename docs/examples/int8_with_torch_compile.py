"""graphlift-quant alone, under stock torch.compile: first its backend, then its ops."""

import torch
from torch import nn

import graphlift_quant as gq


def relative_error(found: torch.Tensor, exact: torch.Tensor) -> float:
    return float((found - exact).norm() / exact.norm())


def whole_model() -> None:
    features = nn.Conv2d(3, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 64, 3)
    model = nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 10)).eval()
    # Convolutions need a few typical inputs, from which their activations' ranges are chosen.
    backend = gq.backend(calibration=[torch.randn(4, 3, 32, 32) for _ in range(4)])
    compiled = torch.compile(model, backend=backend)

    images = torch.randn(4, 3, 32, 32)
    print(f"model: {relative_error(compiled(images), model(images)):.1%} from float32")
    print(backend.report)


def single_ops() -> None:
    layer, x = nn.Linear(256, 128), torch.randn(8, 256)
    weight = gq.pack_linear(*gq.quantize_weight(layer.weight), layer.bias)
    inputs, outputs = gq.QParams.covering(-4, 4), gq.QParams.covering(0, 2.5)

    @torch.compile(fullgraph=True)
    def int8_layer(x: torch.Tensor) -> torch.Tensor:
        codes = gq.linear(gq.quantize(x, inputs), inputs, weight, outputs, relu=True)
        return gq.dequantize(codes, outputs)

    print(f"ops: {relative_error(int8_layer(x), layer(x).relu()):.1%} from float32")


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        whole_model()
        single_ops()
