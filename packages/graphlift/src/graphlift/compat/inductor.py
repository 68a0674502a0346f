"""Inductor, from a functional graph of ATen's operators on. Importing this module imports it."""

import contextlib
import copy
import functools
import pickle
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import fx
from torch._inductor import (
    async_compile,
    codecache,
    compile_fx,
    config,
    cpp_builder,
    cpu_vec_isa,
    fx_utils,
    output_code,
)
from torch._inductor import lowering as loops
from torch._inductor.codegen import cpp, cpp_utils
from torch._inductor.cudagraph_utils import BoxedDeviceIndex
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.exc import InvalidCxxCompiler
from torch._inductor.fx_passes import post_grad
from torch._inductor.select_algorithm import extern_kernels
from torch._inductor.utils import BoxedBool
from torch._inductor.virtualized import V

from graphlift.compat import compilers, lowering

_HEADER = "torch/csrc/inductor/cpp_prefix.h"
_CPU_ATTENTION = lowering.aten._scaled_dot_product_flash_attention_for_cpu.default
_PARSED_ALIKE = re.compile(r"(Optional\[)?(Tensor|float|bool|int)]?")
_select_tiling = cpp.TilingSelect.select_tiling
_mutate_to: Any = loops.mutate_to
_MOST_FUSED_NORMS = 32
_FOR_OUR_BUILD = {
    "fx_graph_cache": False,
    "fx_graph_remote_cache": False,
    "compile_threads": 1,
    "alignment_asserts": False,
    "graph_partition": False,
}


@contextlib.contextmanager
def configured(settings: Mapping[str, Any], *, builds_apart: bool) -> Iterator[None]:
    ours = {name: value for name, value in _FOR_OUR_BUILD.items() if builds_apart and hasattr(config, name)}
    if builds_apart and config.cpp.vec_isa_ok is None and torch.backends.cpu.get_cpu_capability() == "AVX2":
        ours["cpp.vec_isa_ok"] = True  # Any compiler that builds torch's headers knows AVX2.
    if settings.get("fallback_random") and not hasattr(post_grad, "_chain_random_ops_for_ordering"):
        ours |= {"reorder_for_locality": False, "reorder_for_peak_memory": False}  # They would reorder draws.
    try:
        with (
            config.patch({**ours, **settings}),
            mock.patch.object(cpp.TilingSelect, "select_tiling", _tiling),
            mock.patch.object(loops, "mutate_to", _write),
        ):
            yield
    except Exception as error:
        if not isinstance(getattr(error, "inner_exception", error), InvalidCxxCompiler):
            raise
        raise RuntimeError(compilers.NO_COMPILER) from error


def _tiling(self: Any, functions: Any, sizes: Any) -> Any:
    """A loop that is tiled in two dimensions adds its scattered values at wrong addresses."""
    factors, dimensions, *rest = _select_tiling(self, functions, sizes)
    if len(dimensions) > 1:
        bodies = cpp_utils._get_loop_body(functions)
        graphs = [block.graph for body in bodies for block in (body.root_block, *body.subblocks.values())]
        stores = [node for graph in graphs for node in graph.nodes if node.target == "store"]
        if any("atomic_add" in (*node.args, *node.kwargs.values()) for node in stores):
            return [], [], *rest
    return factors, dimensions, *rest


def _write(target: Any, value: Any, unsafe_alias: bool = False) -> Any:
    """A `foreach` operation is computed straight into its target, even if it reads other places of that."""
    if unsafe_alias:
        own = loops.clone(target).get_reads()
        names = {each.name for each in own}
        if any(each.name in names and each not in own for each in value.get_reads()):
            value.realize()
            unsafe_alias = False
    return _mutate_to(target, value, unsafe_alias)


def setting(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), config)


def decompositions() -> Mapping[Any, Any]:
    """Inductor's, two for operators that it would call one by one, and one for decoding."""
    return {
        **select_decomp_table(),
        lowering.aten._is_all_true.default: torch.all,
        lowering.aten._foreach_norm.Scalar: _norms,
        _CPU_ATTENTION: _attention_by_groups,
    }


def _attention_by_groups(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: torch.Tensor | None = None,
    scale: float | None = None,
) -> Any:
    """For one token, the heads that share their keys become the rows of one head, which reads those once."""
    (batch, heads, tokens, width), groups = query.shape, key.shape[1]
    of_mask = () if attn_mask is None else attn_mask.shape[-3:-1]
    if any(type(each) is not int for each in (heads, tokens, groups, *of_mask)):
        return NotImplemented
    if dropout_p or is_causal or {tokens, *of_mask} != {1} or not 0 < groups < heads or heads % groups:
        return NotImplemented
    if groups < min(heads, torch.get_num_threads()):  # The kernel gives each thread whole heads.
        return NotImplemented
    rows = query.reshape(batch, groups, heads // groups, width)
    result, log_sums = _CPU_ATTENTION(rows, key, value, attn_mask=attn_mask, scale=scale)
    return result.reshape(batch, heads, 1, value.shape[3]), log_sums.reshape(batch, heads, 1)


def _norms(tensors: Sequence[torch.Tensor], ord: Any = 2, dtype: Any = None) -> Any:
    if len(tensors) > _MOST_FUSED_NORMS or not all(each.is_cpu for each in tensors):
        return NotImplemented
    return [torch.linalg.vector_norm(each, ord, dtype=dtype) for each in tensors]


def optimise_joint(module: fx.GraphModule) -> fx.GraphModule:
    with V.set_fake_mode(torch._guards.TracingContext.get().fake_mode), lowering.with_python_rules():
        return compile_fx._recursive_joint_graph_passes(module) or module


def copied_by(node: fx.Node) -> fx.Node | None:
    """The operand that Inductor may put in the place of `node`, as that changes no value."""
    if node.op != "call_function" or node.target not in post_grad.noop_registry:
        return None
    changes_nothing, place = post_grad.noop_registry[node.target]
    operand: Any = node.args[place] if isinstance(place, int) else place(node.args)
    is_known, args, kwargs = fx_utils.get_fake_args_kwargs(node)
    is_alike = isinstance(operand, fx.Node) and is_known and post_grad.same_meta(node, operand)
    return operand if is_alike and changes_nothing(*args, **kwargs) else None


def compile_graph(
    module: fx.GraphModule, mode: Any, *, visible: int, static: Sequence[int], role: str, device_index: Any
) -> Any:
    """The first `visible` results keep their strides. `role` is "inference", "forward" or "backward"."""
    output: Any = module.graph.output_node()
    shown = [at for at, node in enumerate(output.args[0][:visible]) if isinstance(node, fx.Node)]
    output.meta["user_visible_output_idxs"] = shown
    inputs = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
    with lowering.in_context(mode), V.set_fake_mode(mode), lowering.with_python_rules(), torch.no_grad():
        return compile_fx.compile_fx_inner(
            module,
            inputs,
            static_input_idxs=static,
            cudagraphs=BoxedBool(config.triton.cudagraphs),
            is_inference=role == "inference",
            is_backward=role == "backward",
            boxed_forward_device_index=device_index,
            cpp_wrapper=config.cpp_wrapper,
        )


def result_strides(compiled: Any, mode: Any) -> list[Any]:
    parse = mode.shape_env.deserialize_symexpr
    return [each and [*map(parse, each)] for each in compiled.output_strides]


def shared_device_index() -> Any:
    """What tells a backward graph whether its forward graph was recorded as a CUDA graph."""
    return BoxedDeviceIndex(None)


@contextlib.contextmanager
def without_building() -> Iterator[None]:
    """Inductor would run the C++ compiler once for each kernel. Inside, only for one that is called."""
    stock = async_compile.AsyncCompile.cpp_pybinding

    def later(self: Any, argtypes: list[str], source_code: str) -> Callable[..., Any]:
        build = functools.cache(
            lambda: codecache.CppPythonBindingsCodeCache.load_pybinding(argtypes, source_code)
        )
        return lambda *arguments: build()(*arguments)

    async_compile.AsyncCompile.cpp_pybinding = later  # type: ignore[method-assign]
    try:
        yield
    finally:
        async_compile.AsyncCompile.cpp_pybinding = stock  # type: ignore[method-assign]


def source_of(compiled: Any) -> tuple[str, dict[str, Any]] | None:
    """The Python that calls the kernels, and the constants that it names. None if it computes nothing."""
    if not isinstance(compiled, output_code.CompiledFxGraph):
        return None
    return compiled.source_code, dict(compiled.constants or {})


def extern_name(name: str) -> str | None:
    """The name in `torch` of what generated code calls `extern_kernels.<name>`, if it has one."""
    return name if getattr(extern_kernels, name, None) is getattr(torch, name, False) else None


def has_binding(name: str) -> bool:
    """Whether `torch.<name>` is the operator `aten.<name>.default` and no other. It is quicker to call."""
    binding, packet = getattr(torch._C._VariableFunctions, name, False), getattr(lowering.aten, name)
    if getattr(torch, name, None) is not binding or packet.overloads() != ["default"]:
        return False
    return all(_PARSED_ALIKE.fullmatch(str(each.real_type)) for each in packet.default._schema.arguments)


def build_library(source: Path, *, precompiles: bool) -> Path:
    """With Inductor's compiler and flags. Precompiling its header costs as much as three builds save."""
    command: dict[str, Any] = {
        "device_type": "cpu",
        "vec_isa": cpu_vec_isa.pick_vec_isa(),
        "include_pytorch": False,
        "shared": True,
    }
    options = cpp_builder.CppTorchDeviceOptions(**command, extra_flags=("-w", "-Wno-all", "-g0", "-s"))
    if precompiles and config.cpp_cache_precompile_headers:
        line = cpp_builder.CppBuilder(
            "o", "i", cpp_builder.CppTorchDeviceOptions(**command)
        ).get_command_line()
        options.precompiled_header = codecache._precompile_header(_HEADER, line, **command)
    builder = cpp_builder.CppBuilder(source.stem, str(source), options, output_dir=str(source.parent))
    builder.build()
    return Path(builder.get_target_file_path())


def dumped(compiled: Any) -> bytes | None:
    """As Inductor's own cache stores it, with its Triton kernels."""
    if not isinstance(compiled, output_code.CompiledFxGraph) or compiled.constants is None:
        return None
    stored = copy.copy(compiled)
    stored.prepare_for_serialization()
    return pickle.dumps(stored)


def loaded(stored: bytes, device_index: Any) -> Any:
    graph, constants = pickle.loads(stored), output_code.CompiledFxGraphConstants()
    graph = codecache.FxGraphCache.cache_hit_post_compile(graph, {}, constants)[0] or graph
    recording = {
        "cudagraphs": BoxedBool(config.triton.cudagraphs),
        "boxed_forward_device_index": device_index,
    }
    options: Any = {**graph.fx_kwargs, **recording}
    graph.post_compile([], constants, options)
    return graph
