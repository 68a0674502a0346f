"""The private functions and classes of torch that tracing has to recognise or call."""

import inspect
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import _ops
from torch.amp import autocast_mode
from torch.autograd import grad_mode
from torch.nn.modules import module
from torch.nn.parallel import DistributedDataParallel
from torch.utils import hooks

_C: Any = torch._C

TensorBase: Any = _C.TensorBase
OP_NAMESPACES = (_C._VariableFunctions, _C._nn, _C._linalg, _C._fft, _C._special)
OPERATOR_TYPES = (_ops.OpOverload, _ops.OpOverloadPacket)
OPERATOR_HOLDERS = (type(torch.ops), _ops._OpNamespace)
QUANTIZED_DTYPES = (torch.qint8, torch.quint8, torch.qint32, torch.quint4x2, torch.quint2x4)
LEGACY_CLASSES: frozenset[Any] = frozenset(torch._tensor_classes)
data_of: Callable[..., Any] = _C._autograd._get_data_attr
write_count: Callable[[torch.Tensor], int] = vars(TensorBase)["_version"].__get__
"""How often a tensor was changed in place. It raises for an inference tensor, which keeps no count."""
scale_each: Callable[..., Any] = torch._foreach_mul

set_grad_enabled = _C._set_grad_enabled
InferenceMode: Any = _C._InferenceMode
enter_inference_mode, exit_inference_mode = grad_mode._enter_inference_mode, grad_mode._exit_inference_mode
enter_autocast, exit_autocast = autocast_mode._enter_autocast, autocast_mode._exit_autocast
is_any_autocast_enabled = _C._is_any_autocast_enabled
AUTOCAST_DEVICES: tuple[str, ...] = tuple(_C._autocast_supported_devices())
AUTOCAST_UNREPORTED = ("mps",) if torch.backends.mps.is_built() else ()
"""The devices of this build that `is_any_autocast_enabled` leaves out."""

FOREIGN_MODES: dict[Callable[[], object], str] = {
    _C._len_torch_dispatch_stack: "a TorchDispatchMode",
    _C._are_functorch_transforms_active: "a torch.func transform",
    _C._is_tracing: "torch.jit.trace",
}
"""While one of these gives something true, every op must really be called."""
FALSE_OUTSIDE_FOREIGN_MODES = {
    _C._get_tracing_state: None,
    _C._is_tracing: False,
    _C._are_functorch_transforms_active: False,
    _C._len_torch_dispatch_stack: 0,
}

SETTINGS = (torch.get_default_dtype, _C._get_deterministic_algorithms)
"""What every op depends on, besides the modes that a trace can switch."""
_precision = _C._get_fp32_precision_getter
BUILT_IN_FLAGS = ((torch.get_num_threads,), (_precision, "mkldnn", "matmul"), (_precision, "cuda", "matmul"))
"""What a compiler builds into any code, each as a getter and its arguments."""
BUILT_IN_CUDA_FLAGS = (
    (_precision, "cuda", "conv"),
    (_C._get_cublas_allow_fp16_reduced_precision_reduction,),
    (_C._get_cublas_allow_bf16_reduced_precision_reduction,),
    (_C._get_cublas_allow_fp16_accumulation,),
)
ATTENTION_FLAGS = (
    _C._get_flash_sdp_enabled,
    _C._get_math_sdp_enabled,
    _C._get_mem_efficient_sdp_enabled,
    _C._get_cudnn_sdp_enabled,
)
KERNEL_FLAGS = (_C._get_cudnn_enabled, _C._get_mkldnn_enabled)
HAS_CUDA = torch.backends.cuda.is_built()

STATE_QUERIES = (
    *SETTINGS,
    *ATTENTION_FLAGS,
    *KERNEL_FLAGS,
    _C._get_deterministic_algorithms_warn_only,
    _C._get_float32_matmul_precision,
    _C._get_cublas_allow_tf32,
    _C._get_cudnn_allow_tf32,
    _C._get_privateuse1_backend_name,
    _C._get_default_device,
    _C._is_fwd_grad_enabled,
    torch.get_num_threads,
    torch.is_anomaly_enabled,
)
PURE_FUNCTIONS = (_C._is_autocast_available, _C._log_api_usage_once)

module_call = vars(torch.nn.Module)["_wrapped_call_impl"]
module_call_with_hooks = vars(torch.nn.Module)["_call_impl"]
COMPILED_CALL = "_compiled_call_impl"
MODULE_GLOBALS = vars(module)
HOOK_TABLES = ("_backward_hooks", "_backward_pre_hooks", "_forward_hooks", "_forward_pre_hooks")
MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
BACKWARD_HOOK_SETUP = (hooks.BackwardHook.setup_input_hook, hooks.BackwardHook.setup_output_hook)
"""These look for their own node in autograd's graph."""
ASSERT_WITH = torch._check_with
CONSTRAINTS = vars(torch.distributions.constraints)
"""Where a test in here is false, the data are invalid, and a distribution goes on to raise."""
LAZY_PROPERTY_OF_CLASS = torch.distributions.utils._lazy_property_and_property

UNLIKELY_BRANCHES = {torch.amp.GradScaler._maybe_opt_step.__code__: False}
"""Code that branches on a number from a tensor, and the truth that this has in nearly every call."""
ZERO_GRAD = {inspect.unwrap(each.zero_grad).__code__ for each in (torch.optim.Optimizer, torch.nn.Module)}
OPTIMIZERS = "torch.optim."
group_tensors = _C._group_tensors_by_device_and_dtype
OPTIMIZER_CHECKS = [
    each for name, each in vars(torch.optim.Optimizer).items() if name.endswith("health_check")
]
WARNED_OF_CAPTURE = "_warned_capturable_if_run_uncaptured"
SCHEDULER_COUNTS = ("last_epoch", "_step_count")
"""The attributes of a scheduler that change in every step."""

EAGER_MODULES = (
    "torch.optim.lbfgs",
    "torch.optim.sparse_adam",
    "torch.profiler",
    "torch.random",
    "torch.serialization",
    "torch.autograd.functional",
    "torch.autograd.profiler",
    "torch.utils.checkpoint",
    "torch.utils.data",
    "torch.distributed.distributed_c10d",
    "torch.distributed.fsdp",
    "torch.distributed.tensor",
    "torch._dynamo",
    "torch._functorch",
    "torch._higher_order_ops",
    "torch._tensor_str",
)
"""Python code that drives torch's C++ state. Tracing it would only give a chain of breaks."""


def current_cuda_device() -> int:
    """Unlike `torch.cuda.current_device`, this does not start CUDA."""
    return int(_C._cuda_getDevice()) if torch.cuda.is_initialized() else 0


DDP_RUNTIME = (DistributedDataParallel._pre_forward, DistributedDataParallel._post_forward)
"""The same holds for what DDP does before and after it calls its module."""


def never_changes(target: Any) -> bool:
    """A user's operator can be defined anew, and a user's function can depend on anything."""
    if isinstance(target, OPERATOR_TYPES):
        return str(target).startswith("aten.")
    homes = ("torch.", "graphlift.compat.kernel_flags")
    return type(target) is not types.FunctionType or str(target.__module__).startswith(homes)


def intercepts_dispatch(cls: Any) -> bool:
    return cls.__torch_dispatch__ is not _C._disabled_torch_dispatch_impl


def operator_name(operator: Any) -> str:
    """The path from `torch.ops` to an operator or a namespace; empty for `torch.ops` itself."""
    if isinstance(operator, _ops._OpNamespace):
        return str(operator.name)
    return str(operator) if isinstance(operator, OPERATOR_TYPES) else ""


def spelling_in_graphs(target: Callable[..., Any]) -> str:
    """The dotted name under which fx's generated code will look `target` up."""
    return torch.fx.node._get_qualified_name(target)


INFERENCE_CONTEXT = "_inference_mode_context"
"""Where `torch.inference_mode` keeps its `InferenceMode`."""


def enter_context(context: Any) -> None:
    context.__enter__()
