"""Sends CPU tensors down the CUDA lowering, with a function of the test's in the place of cuDNN."""

import contextlib
from unittest import mock

from graphlift_quant import devices, weight
from graphlift_quant.cuda import lowering


@contextlib.contextmanager
def lowered(launch):
    def cudnn_bytes(layout):
        outputs, inputs, height, width, *_ = layout
        return outputs * weight.cudnn_depth(inputs) * height * width

    with (
        mock.patch.object(devices, "cpu", lowering),
        mock.patch.object(lowering, "launch", launch),
        mock.patch.object(weight._native, "packed_bytes", cudnn_bytes),
    ):
        yield
