"""The cuDNN ops beside torch in float16, on one GPU. It needs torch and the `cuda` extra, and no network."""

import argparse
import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.utils.benchmark import Timer

import graphlift_quant as gq

PARAMS = gq.QParams(0.05)
Pair = tuple[Callable[[], object], Callable[[], object]]


def linear(m: int, k: int, n: int, device: str, dynamic: bool = False) -> Pair:
    x, weight, bias = (torch.randn(shape, device=device).half() for shape in ((m, k), (n, k), (n,)))
    packed = gq.pack_linear(*gq.quantize_weight(weight), bias)
    on_codes = partial(gq.linear, gq.quantize(x, PARAMS), PARAMS, packed, PARAMS)
    return partial(gq.dynamic_linear, x, packed) if dynamic else on_codes, partial(F.linear, x, weight, bias)


def conv2d(batch: int, inputs: int, outputs: int, size: int, pixels: int, device: str) -> Pair:
    x = torch.randn(batch, pixels, pixels, inputs, device=device).half().movedim(-1, 1)
    weight = torch.randn(outputs, size, size, inputs, device=device).half().movedim(-1, 1)
    bias = torch.randn(outputs, device=device).half()
    packed = gq.pack_conv2d(*gq.quantize_weight(weight), bias, padding=size // 2)
    ours = partial(gq.conv2d, gq.quantize(x, PARAMS), PARAMS, packed, PARAMS, relu=True)
    return ours, lambda: F.conv2d(x, weight, bias, padding=size // 2).relu_()


def add(count: int, device: str) -> Pair:
    a, b = torch.randn(2, count, device=device).half()
    ours = partial(gq.add, gq.quantize(a, PARAMS), PARAMS, gq.quantize(b, PARAMS), PARAMS, PARAMS)
    return ours, partial(torch.add, a, b)


ROWS = {
    "linear 4096x4096x4096": partial(linear, 4096, 4096, 4096),
    "dynamic_linear 4096x4096x4096": partial(linear, 4096, 4096, 4096, dynamic=True),
    "conv2d 3x3, 64 to 64, 56 px, batch 128": partial(conv2d, 128, 64, 64, 3, 56),
    "conv2d 1x1, 1024 to 256, 14 px, batch 128": partial(conv2d, 128, 1024, 256, 1, 14),
    "linear 128x768x3072": partial(linear, 128, 768, 3072),
    "add 2^26": partial(add, 2**26),
}
ROWS_ON_CPU = {
    "linear 128x768x3072": ROWS["linear 128x768x3072"],
    "conv2d 3x3, 64 to 64, 56 px, batch 1": partial(conv2d, 1, 64, 64, 3, 56),
}


def microseconds(call: Callable[[], object]) -> float:
    call()  # builds the plan
    return Timer("call()", globals={"call": call}).blocked_autorange(min_run_time=1).median * 1e6


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--json", type=Path)
    options, results = parser.parse_args(), {}
    if options.device == "cuda" and not torch.cuda.is_available():
        sys.exit("This benchmark needs an NVIDIA GPU and a CUDA build of torch.")
    torch.backends.cudnn.benchmark = True
    for name, make in (ROWS if options.device == "cuda" else ROWS_ON_CPU).items():
        try:
            ours, half = map(microseconds, make(options.device))
            results[name] = {
                "int8_us": round(ours, 1),
                "fp16_us": round(half, 1),
                "ratio": round(half / ours, 2),
            }
        except RuntimeError as error:
            results[name] = {"error": str(error)}
        print(f"{name:<44}", results[name], flush=True)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))
    return any("error" in row for row in results.values())


if __name__ == "__main__":
    sys.exit(main())
