"""Reads a convolution, and the batch norm after it, as one float layer."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from graphlift_quant.geometry import Geometry
from graphlift_quant.packing import pack_conv2d
from graphlift_quant.passes.calls import Call
from graphlift_quant.passes.report import Unconvertible
from graphlift_quant.passes.weights import Weights
from graphlift_quant.weight import PackedWeight, check_weight_shape
from graphlift_quant.weight_codes import quantize_weight


class Convolution(NamedTuple):
    weight: Tensor
    bias: Tensor
    geometry: Geometry

    @classmethod
    def read(cls, call: Call, weights: Weights) -> Self:
        arguments = call.arguments
        weight = weights.value("weight", arguments.get("weight")).detach().float()
        bias = weights.optional("bias", arguments.get("bias"))
        padding = arguments.get("padding", 0)
        try:
            geometry = Geometry.of(
                arguments.get("stride", 1),
                0 if isinstance(padding, str) else padding,
                arguments.get("dilation", 1),
                arguments.get("groups", 1),
            )
            check_weight_shape(tuple(weight.shape), geometry)
        except ValueError as error:
            raise Unconvertible(str(error)) from error
        if padding == "same":
            rows, columns = (
                d * (size - 1) for d, size in zip(geometry.dilation, weight.shape[2:], strict=True)
            )
            if rows % 2 or columns % 2:
                raise Unconvertible("its 'same' padding differs between the two sides")
            geometry = geometry._replace(padding=(rows // 2, columns // 2))
        return cls(weight, weight.new_zeros(len(weight)) if bias is None else bias.detach().float(), geometry)

    def with_batch_norm(self, call: Call, weights: Weights) -> Self:
        arguments = call.arguments
        eps = arguments.get("eps", 1e-5)
        if arguments.get("training", False) is not False:
            raise Unconvertible("it uses the statistics of each batch; call model.eval()")
        if not isinstance(eps, (int, float)):
            raise Unconvertible("its eps is not a constant")
        mean = weights.value("mean", arguments.get("running_mean")).detach().float()
        gain = torch.rsqrt(weights.value("variance", arguments.get("running_var")).detach().float() + eps)
        if (scale := weights.optional("weight", arguments.get("weight"))) is not None:
            gain = gain * scale.detach()
        bias = (self.bias - mean) * gain
        if (shift := weights.optional("bias", arguments.get("bias"))) is not None:
            bias = bias + shift.detach()
        return self._replace(weight=self.weight * gain[:, None, None, None], bias=bias)

    def pack(self) -> PackedWeight:
        codes, scales = quantize_weight(self.weight)
        return pack_conv2d(codes, scales, self.bias, **self.geometry._asdict())
