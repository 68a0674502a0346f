"""The parts of AOTAutograd that lowering is made of. Importing this module imports them."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher, no_python_dispatcher
from torch._functorch import config, partitioners
from torch._guards import TracingContext, tracing
from torch._subclasses.fake_tensor import FakeTensorMode
from torch._subclasses.functional_tensor import FunctionalTensor, FunctionalTensorMode
from torch.fx._lazy_graph_module import _LazyGraphModule, _use_lazy_graph_module
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis
from torch.utils.checkpoint import CheckpointPolicy

aten: Any = torch.ops.aten
assert_async = aten._assert_async.msg
outside_tracing: Callable[[], Any] = _disable_current_modes
with_python_rules: Callable[[], Any] = enable_python_dispatcher


def fake_mode(shape_env: Any) -> FakeTensorMode:
    with config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
        return FakeTensorMode(shape_env=shape_env, allow_fallback_kernels=True)


@contextlib.contextmanager
def in_context(mode: FakeTensorMode) -> Iterator[None]:
    with tracing(TracingContext(mode)), _use_lazy_graph_module(True):
        yield


def trace(
    mode: FakeTensorMode,
    function: Callable[..., Any],
    inputs: Sequence[Any],
    decompositions: Mapping[Any, Any] | None = None,
) -> fx.GraphModule:
    with mode:
        module: fx.GraphModule = proxy_tensor.make_fx(lambda *args: function(*args), decompositions)(*inputs)
    for node in module.graph.find_nodes(op="call_function", target=operator.mul):
        while len(node.args) > 2:  # Torch rebuilds a product of sizes so, and its code would use only two.
            with module.graph.inserting_before(node):
                pair = module.graph.call_function(operator.mul, node.args[:2])
            pair.meta["val"] = math.prod(fx.node.map_arg(pair.args, lambda each: each.meta["val"]))
            node.args = (pair, *node.args[2:])
            module.recompile()
    return module


def graph_being_traced() -> fx.Graph:
    mode: Any = proxy_tensor.get_proxy_mode()
    return mode.tracer.graph  # type: ignore[no-any-return]


def node_of(tensor: torch.Tensor) -> fx.Node:
    """The node that stands for `tensor` in the graph being traced."""
    mode: Any = proxy_tensor.get_proxy_mode()
    return proxy_tensor.get_proxy_slot(tensor, mode.tracer).proxy.node


def computed_from(inputs: Sequence[Any], sizes: Sequence[Any]) -> list[Any]:
    """Sizes of an earlier trace, worked out from the int `inputs` so that the present trace knows them."""
    known = {each.node.expr: each for each in inputs if type(each) is torch.SymInt}
    return [
        size if type(size) is int else sympy_interp(PythonReferenceAnalysis, known, size.node.expr)
        for size in sizes
    ]


def functionally(
    function: Callable[..., Sequence[Any]], inputs: Sequence[Any]
) -> tuple[list[Any], list[Any]]:
    """The results of a call that is kept from changing any tensor, and what each input would then hold."""
    no_native = torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C.DispatchKey.Functionalize))

    def unwrap(tensor: FunctionalTensor) -> torch.Tensor:
        torch._sync(tensor)  # type: ignore[attr-defined, no-untyped-call]
        return torch._from_functional_tensor(tensor.elem)

    with no_native, FunctionalTensorMode():
        wrapped = _pytree.tree_map_only(torch.Tensor, FunctionalTensor.to_functional, list(inputs))
        results = list(function(*wrapped))
        return _pytree.tree_map_only(FunctionalTensor, unwrap, (results, wrapped))  # type: ignore[no-any-return]


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [each for each in _pytree.tree_leaves(value) if isinstance(each, torch.Tensor)]


def is_seeded(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload) and torch.Tag.nondeterministic_seeded in target.tags


def is_view(node: fx.Node) -> bool:
    """Of its first argument. That may give several."""
    if node.target is operator.getitem:
        return isinstance(node.args[0], fx.Node) and is_view(node.args[0])
    return bool(getattr(node.target, "is_view", False))


def operator_name(target: Any) -> str:
    """Such as "index_add_", or empty for anything but an operator of ATen."""
    return (
        str(target._opname)
        if isinstance(target, torch._ops.OpOverload) and target.namespace == "aten"
        else ""
    )


def argument_names(target: Any) -> list[str]:
    return [each.name for each in target._schema.arguments]


def recompute(node: fx.Node, region: int) -> None:
    """Ask that the backward pass make this value again, unless it was drawn or another region needs it."""
    draws = (
        [node, *node.all_input_nodes] if node.target is aten.ne.Scalar else [node]
    )  # A mask is kept as bools.
    if not any(is_seeded(each.target) for each in draws):
        node.meta["recompute"], node.meta["ac_graph_id"] = CheckpointPolicy.PREFER_RECOMPUTE, region


def partition(joint: fx.GraphModule, results: int) -> tuple[fx.GraphModule, fx.GraphModule]:
    """The forward half gives `results` values and then what the backward half takes before its tangents."""
    inputs = [node.meta.get("val") for node in joint.graph.find_nodes(op="placeholder")]
    seeded = [node.target for node in joint.graph.nodes if is_seeded(node.target)]
    alike = [each for each in seeded if seeded.count(each) > 1 and each.namespace == "aten"]
    with config.patch(cse=not alike):  # It would merge some kinds of draw.
        return partitioners.min_cut_rematerialization_partition(joint, inputs, num_fwd_outputs=results)


def boxed(module: fx.GraphModule) -> Callable[[list[Any]], Any]:
    """What runs `module` on a list of inputs, which it empties."""
    module.graph.set_codegen(fx.graph._BoxedCodeGen())
    module.recompile()
    _LazyGraphModule.force_recompile(module)  # Or its first call would go through the hooks of all modules.
    return module.forward


without_python_rules = no_python_dispatcher
