"""AOTAutograd, Inductor and torch's backend registry. Importing this module imports none of them."""

import contextlib
import functools
import hashlib
import inspect
import os
import threading
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch import fx
from torch._guards import GuardSource, Source, TracingContext, detect_fake_mode, tracing

Compiled = Callable[..., Any]
NO_COMPILER = (
    "The inductor backend needs a C++ compiler and found none. Install one (`apt install g++`, "
    "`dnf install gcc-c++` or `xcode-select --install`) or name yours in the variable CXX. "
    "The backends 'aot_eager' and 'eager' need none."
)
_tracing_alone = threading.RLock()
os.register_at_fork(after_in_child=_tracing_alone._at_fork_reinit)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class Label(Source):
    """Torch wants to be told where a symbol or an input came from. Any distinct text will do."""

    text: str

    @property
    def _name_template(self) -> str:
        return self.text

    @property
    def name(self) -> str:
        return self.text

    @property
    def guard_source(self) -> GuardSource:
        return GuardSource.LOCAL


def torch_backend_names(*, debug: bool) -> list[str]:
    """The names registered with torch, with or without its debugging and experimental ones."""
    return torch.compiler.list_backends(exclude_tags=()) if debug else torch.compiler.list_backends()


def torch_backend(name: str) -> Callable[..., Any]:
    from torch._dynamo.backends.registry import lookup_backend

    return lookup_backend(name)


def inductor_modes() -> dict[str, dict[str, Any]]:
    from torch._inductor import list_mode_options

    return list_mode_options()


@functools.cache
def inductor_option_types() -> dict[str, type]:
    """Each option's type, or `object` where `isinstance` cannot test it."""
    from torch._inductor import list_options

    declared = {name: _inductor_settings().get_type(name) for name in list_options()}
    return {
        name: kind if isinstance(kind, type) and kind not in (Any, type(None)) else object
        for name, kind in declared.items()
    }


def inductor_freezes(config: Mapping[str, Any]) -> bool:
    return bool(_setting(config, "freezing")) and not torch.is_grad_enabled()


def was_folded(weight: torch.Tensor) -> bool:
    """Whether the compilation just made froze `weight`. One that the graph writes to stays an input."""
    return all(kept is not weight for kept in TracingContext.get().params_flat or ())


def write_count(tensor: torch.Tensor) -> int:
    """How often `tensor` was changed in place. Inference tensors keep no count."""
    return 0 if tensor.is_inference() else tensor._version


def tracing_alone() -> contextlib.AbstractContextManager[object]:
    """fx patches `nn.Module` for the whole process while it traces, so two tracers must take turns."""
    return _tracing_alone


@contextlib.contextmanager
def compiling(example_inputs: Sequence[Any]) -> Iterator[None]:
    """Run a tracing compiler: alone, with a fake mode, and leaving this thread's modes as they were.

    fx patches `nn.Module` for the whole process while it traces, and two tracers at once would undo each
    other's patches out of order. A backward pass is usually compiled later, outside the lock, so other
    threads than the main one compile theirs at once.
    """
    from torch._functorch import config
    from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    context = TracingContext.try_get() or TracingContext(
        detect_fake_mode(example_inputs) or FakeTensorMode(shape_env=ShapeEnv())
    )
    fake_mode = typing.cast(FakeTensorMode, context.fake_mode)
    is_worker = threading.current_thread() is not threading.main_thread()
    backward = config.patch(force_non_lazy_backward_lowering=True) if is_worker else contextlib.nullcontext()
    with _tracing_alone, backward, tracing(context), _modes_restored():
        # AOTAutograd makes every size of an unseen tensor symbolic. The mode remembers a fake only while
        # it lives, and returns the caller's own where there is one.
        with torch._C.DisableTorchFunctionSubclass():  # An input may be a view of a subclass's instance.
            fakes = [
                fake_mode.from_tensor(value, static_shapes=True)
                for value in example_inputs
                if isinstance(value, torch.Tensor) and not is_fake(value)
            ]
        yield
        del fakes
        # A weak reference to a tensor makes `torch.utils.swap_tensors` refuse it.
        context.tensor_to_context.clear()
        fake_mode.fake_tensor_converter.meta_converter.describer.lookup_tensor.clear()


@contextlib.contextmanager
def _modes_restored() -> Iterator[None]:
    """A compiler that fails midway has run the graph's mode switches, but not those that undo them."""
    autocast = {
        device: (torch.is_autocast_enabled(device), torch.get_autocast_dtype(device))
        for device in torch._C._autocast_supported_devices()
    }
    try:
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            yield
    finally:
        for device, (enabled, dtype) in autocast.items():
            torch.set_autocast_enabled(device, enabled)
            torch.set_autocast_dtype(device, dtype)


def run_aot_eager(gm: fx.GraphModule, example_inputs: Sequence[Any]) -> Compiled:
    return typing.cast(Compiled, torch_backend("aot_eager")(gm, list(example_inputs)))


def run_inductor(
    gm: fx.GraphModule,
    example_inputs: Sequence[Any],
    *,
    config: Mapping[str, Any],
    cacheable: Mapping[Callable[..., Any], tuple[ModuleType, ...]],
) -> Compiled:
    """Compile `gm`, which is changed.

    A Python function in a graph turns torch's disk cache off, unless it is in `cacheable`, with the modules
    whose source decides what it does.
    """
    from torch._inductor.compile_fx import compile_fx
    from torch._inductor.exc import InvalidCxxCompiler

    if _setting(config, "triton.cudagraphs"):
        _declare_static_inputs(gm)
    if not _setting(config, "pre_grad_fusion_options"):
        _declare_methods_cacheable(gm)
    marked = {f"{fn.__module__}.{fn.__name__}": _source_digest(modules) for fn, modules in cacheable.items()}
    option = "unsafe_marked_cacheable_functions"
    patches = {**config, option: {**_setting(config, option), **marked}}
    try:
        return typing.cast(Compiled, compile_fx(gm, list(example_inputs), config_patches=patches))
    except Exception as error:
        if not isinstance(getattr(error, "inner_exception", error), InvalidCxxCompiler):
            raise
        raise RuntimeError(NO_COMPILER) from error


def _declare_static_inputs(gm: fx.GraphModule) -> None:
    """Spare CUDA graphs a copy of each weight on every call; they record again if an address changes.

    Only for them, since Inductor also takes a static input's alignment on trust.
    """
    owned = [*gm.named_parameters(remove_duplicate=False), *gm.named_buffers(remove_duplicate=False)]
    gm.meta["dynamo_compile_id"] = None
    vars(gm)["_param_name_to_source"] = {name: Label(f"owned_{name}") for name, _ in owned}
    for index, node in enumerate(gm.graph.find_nodes(op="placeholder")):
        node._dynamo_source = Label(f"input_{index}")
        if node.meta.get("graphlift_static"):
            node.meta["tensor_dict"] = {"_dynamo_static_input_type": "unguarded"}


def _declare_methods_cacheable(gm: fx.GraphModule) -> None:
    """The cache takes a method call only on a node with this key. Only optional fusions read its value."""
    for node in gm.graph.nodes:
        if node.op == "call_method":
            node.args[0].meta.setdefault("example_value", None)


@functools.cache
def _source_digest(modules: tuple[ModuleType, ...]) -> str:
    return hashlib.sha256("".join(map(inspect.getsource, modules)).encode()).hexdigest()


def _inductor_settings() -> Any:
    from torch._inductor import config

    return config


def _setting(config: Mapping[str, Any], name: str) -> Any:
    return config[name] if name in config else getattr(_inductor_settings(), name)


def data_pointer_reader() -> int:
    """The address of the C function through which Inductor's kernels are given a tensor."""
    return int(torch._C._dynamo.guards._torchinductor_pyobject_tensor_data_ptr)  # type: ignore[attr-defined]


def is_being_traced() -> bool:
    """Whether this thread's calls are made on fake tensors, or recorded."""
    modes = (torch._C._TorchDispatchModeKey.FAKE, torch._C._TorchDispatchModeKey.PROXY)
    return torch._C._is_tracing() or any(torch._C._get_dispatch_mode(each) for each in modes)
