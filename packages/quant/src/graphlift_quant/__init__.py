"""int8 ops on plain tensors, for CPU and cuDNN, and a compiler backend that uses them."""

from graphlift_quant import reference
from graphlift_quant.cpu import cpu_kernels
from graphlift_quant.cuda.frontend import CudnnError
from graphlift_quant.ops import add, conv2d, dequantize, dynamic_linear, linear, quantize
from graphlift_quant.packing import pack_conv2d, pack_linear
from graphlift_quant.passes.backend import backend
from graphlift_quant.passes.report import Report
from graphlift_quant.passes.weight_cache import repack
from graphlift_quant.qparams import QParams
from graphlift_quant.storing import freeze, load, save
from graphlift_quant.weight import PackedWeight
from graphlift_quant.weight_codes import quantize_weight

__all__ = [
    "CudnnError",
    "PackedWeight",
    "QParams",
    "Report",
    "add",
    "backend",
    "conv2d",
    "cpu_kernels",
    "dequantize",
    "dynamic_linear",
    "freeze",
    "linear",
    "load",
    "pack_conv2d",
    "pack_linear",
    "quantize",
    "quantize_weight",
    "reference",
    "repack",
    "save",
]
