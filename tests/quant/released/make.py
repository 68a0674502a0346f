"""Wrote this folder's files, under commit 1c0da8a on an AVX2 processor. They must never be written again."""

from pathlib import Path

import torch
from torch import nn

import graphlift_quant as gq

HERE = Path(__file__).parent
CODES, OUT = gq.QParams(0.04, 121, torch.uint8), gq.QParams(0.03, -7)


def weight(*shape, **geometry):
    pack = gq.pack_linear if len(shape) == 2 else gq.pack_conv2d
    return pack(*gq.quantize_weight(torch.randn(shape) / 8), torch.randn(shape[0]), **geometry)


def codes(*shape):
    return torch.randint(0, 256, shape, dtype=torch.uint8)


def calls():
    matrix = weight(20, 70)
    uniform = gq.pack_linear(torch.randint(-128, 128, (16, 256), dtype=torch.int8), 0.001)
    every = {
        "linear": ("linear", codes(5, 70), CODES, matrix, OUT),
        "linear, one row": ("linear", codes(1, 70), CODES, matrix, None),
        "linear, uniform codes": ("linear", codes(3, 256), CODES, uniform, OUT),
        "dynamic_linear": ("dynamic_linear", torch.randn(9, 70), matrix),
        "conv2d": ("conv2d", codes(1, 4, 6, 6), CODES, weight(6, 4, 3, 3, stride=2, padding=1), OUT),
        "conv2d, depthwise": ("conv2d", codes(1, 3, 4, 4), CODES, weight(3, 1, 2, 2, groups=3), OUT),
    }
    return {name: (op, rest, getattr(gq, op)(*rest)) for name, (op, *rest) in every.items()}


def backends():
    image = torch.randn(1, 2, 5, 5)
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.Flatten(), nn.Linear(36, 3)).eval()
    return model, image, gq.backend(), gq.backend([image])


if __name__ == "__main__":
    torch.manual_seed(0)
    torch.save(calls(), HERE / "calls.pt")
    torch.save(backends(), HERE / "backends.pt")
