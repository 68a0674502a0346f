"""The inside of `torch.autograd.Function`, of the engine, and of forward-mode differentiation."""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import Function, forward_ad
from torch.autograd.graph import get_gradient_edge
from torch.utils import checkpoint
from torch.utils._python_dispatch import TorchDispatchMode

APPLY = getattr(vars(Function)["apply"], "__func__", vars(Function)["apply"])
"""A function of the class and the arguments. From torch 2.14 it is written in C."""
CONTEXT_CLASS = "_backward_cls"
"""Where a Function keeps the class of its `ctx`, which is also its node in autograd's graph."""
SAVED, DIRTY, NOT_DIFFERENTIABLE = "to_save", "dirty_tensors", "non_differentiable"
MATERIALISES = "materialize_grads"
FIELDS = (SAVED, DIRTY, NOT_DIFFERENTIABLE, MATERIALISES, "saved_for_forward")
"""What the methods of `ctx` write to."""
OPTIONS = ("clear_saved_tensors_on_access", "boxed_grads_call")
"""Class attributes that change how `backward` is called."""
DUAL_LEVEL = vars(forward_ad), "_current_level"
"""A global that is negative outside `forward_ad.dual_level`."""

_QUICKER_TO_COPY = 4096
_pending = threading.local()


def _finish_forward(ctx: Any, *args: object) -> Any:
    attributes, outputs = _pending.call
    del _pending.call
    for name, value in attributes.items():
        setattr(ctx, name, value)
    return outputs


@functools.cache
def apply_takes_keywords() -> bool:
    probe: Any = type("Probe", (Function,), {"forward": staticmethod(lambda ctx, value: value)})
    try:
        probe.apply(value=None)
    except TypeError:
        return False
    return True


@functools.lru_cache(maxsize=256)
def history_giver(cls: Any) -> Callable[[Sequence[Any], dict[str, Any], Sequence[Any]], Any]:
    """`cls.apply` for a call whose `forward` has run already, leaving these on `ctx` and as outputs."""
    options = {name: getattr(cls, name) for name in OPTIONS if hasattr(cls, name)}
    stand_in = type(cls.__name__, (Function,), {"forward": staticmethod(_finish_forward), **options})
    setattr(stand_in, CONTEXT_CLASS, getattr(cls, CONTEXT_CLASS))
    apply = vars(torch._C._FunctionBase)["apply"].__get__(None, stand_in)

    def give_history(inputs: Sequence[Any], attributes: dict[str, Any], outputs: Sequence[Any]) -> Any:
        _pending.call = attributes, tuple(outputs)  # An argument more would show in `needs_input_grad`.
        return apply(*inputs)

    return give_history


def compiled_outputs(tensors: Sequence[torch.Tensor], outputs: Sequence[Any]) -> dict[int, int]:
    """If AOTAutograd made one node from just these inputs, where each output of that is among `outputs`."""
    nodes = [getattr(output, "grad_fn", None) for output in outputs]
    node = next((each for each in nodes if type(each).__name__ == "CompiledFunctionBackward"), None)
    edges = [get_gradient_edge(each)[:2] if each.requires_grad else (None, 0) for each in tensors]
    if node is None or list(node.next_functions) != edges:
        return {}
    return {outputs[at].output_nr: at for at, each in enumerate(nodes) if each is node}


def ends_recomputation(error: BaseException) -> bool:
    """Whether `checkpoint` raised it, from a hook, because it has all the tensors that it wanted again."""
    return type(error) is checkpoint._StopRecomputationError


def saved_tensors_are_hooked() -> bool:
    """Whether something such as checkpointing decides what is kept for the backward pass."""
    return torch._C._autograd._top_saved_tensors_default_hooks(True) is not None


backward_keeps_graph: Callable[[], bool] = torch._C._autograd._get_current_graph_task_keep_graph


class _Alias(Function):
    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, is_hollow: bool) -> torch.Tensor:
        ctx.materialize_grads = False
        return hollow(tensor.shape, tensor.dtype, tensor.device) if is_hollow else tensor.detach()

    @staticmethod
    def backward(ctx: Any, *grads: torch.Tensor) -> Any:
        return grads[0], None


def hollow(sizes: Sequence[int], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """A tensor that is there only to have a history."""
    return torch.empty_strided(sizes, [0] * len(sizes), dtype=dtype, device=device)


def history_of(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor whose gradient goes to `tensor` as it now stands, but that does not keep its memory."""
    if tensor.is_cpu and tensor.numel() <= _QUICKER_TO_COPY:
        return tensor.clone()
    return _alias(tensor, True)  # type: ignore[no-any-return]


def as_it_stands(tensor: torch.Tensor) -> torch.Tensor:
    """`tensor` with its present history. A later one could lead back to its holder, in a cycle."""
    if not tensor.requires_grad:
        return tensor.detach()
    if tensor.is_leaf:
        return tensor
    with torch.enable_grad():
        return _alias(tensor, False)  # type: ignore[no-any-return]


raw_apply: Callable[..., Any] = vars(torch._C._FunctionBase)["apply"].__get__
"""Given None and a class: its `apply`, without the Python that prepares for `torch.func`."""
_alias = raw_apply(None, _Alias)
bump_versions: Callable[[Sequence[torch.Tensor]], None] = torch._C._increment_version
_KEYS: Any = torch._C.DispatchKey
_ABOVE_KERNELS = functools.reduce(
    operator.or_,
    [
        torch._C.DispatchKeySet(getattr(_KEYS, name))
        for name in dir(_KEYS)
        if name.startswith(("Autocast", "AutogradFunctionality", "AutogradOther", "ADInplaceOrView"))
    ],
)
only_kernels: Callable[[], Any] = functools.partial(torch._C._ExcludeDispatchKeyGuard, _ABOVE_KERNELS)
"""A context in which no call is recorded, cast, tracked as a view or counted as a write."""
_DENSE = functools.reduce(
    operator.or_,
    [torch._C.DispatchKeySet(getattr(_KEYS, name)) for name in ("CPU", "CUDA", "XPU", "MPS", "Meta")],
    _ABOVE_KERNELS,
).raw_repr()


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether compiled code can read it: it is not sparse, batched, lazily zero or otherwise wrapped."""
    return not torch._C._dispatch_keys(tensor).raw_repr() & ~_DENSE


def order_of(node: Any) -> int:
    """Autograd runs nodes from the highest of these down."""
    return int(node._sequence_nr())


def gradient_forms(node: Any) -> Sequence[Any]:
    """The `shape` and `dtype` of each gradient that `node` takes."""
    return node._input_metadata  # type: ignore[no-any-return]


def call_node(node: Any, grads: Sequence[torch.Tensor | None]) -> Sequence[torch.Tensor | None]:
    """What `node` passes along each of its `next_functions`."""
    if not isinstance(node, torch._C._FunctionBase):
        results = node(*grads)
        return results if isinstance(results, tuple) else (results,)
    like = next(each for each in grads if each is not None)
    given = [
        like.new_zeros(form.shape, dtype=form.dtype) if grad is None else grad
        for grad, form in zip(grads, gradient_forms(node), strict=True)
    ]
    results = node.apply(*given)  # type: ignore[attr-defined]
    results = results if isinstance(results, tuple) else (results,)
    needed = iter([result for result, needs in zip(results, node.needs_input_grad, strict=False) if needs])
    return [None if following is None else next(needed) for following, _ in node.next_functions]


def gradients_needed(node: Any) -> list[bool | None]:
    """Whether the backward pass that is running needs each gradient of `node`. None where there is none."""
    answers: list[bool | None] = []
    for following, _ in node.next_functions:
        try:
            answers.append(following and torch._C._will_engine_execute_node(following))
        except RuntimeError:  # It is a leaf that `autograd.grad` was asked about.
            answers.append(True)
    return answers


@functools.lru_cache(maxsize=1024)
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def saved_slots(node: Any) -> list[Any]:
    """The `data` of each is a saved tensor, even one changed since. A custom node raises once it is freed."""
    entries = [getattr(node, name) for name in _saved_names(node.__class__)]
    slots = [each for entry in entries for each in (entry if isinstance(entry, tuple) else [entry])]
    return [each for each in slots if each is not None and each.data is not None]


def hides_what_it_saves(node: Any) -> bool:
    """That of a write to a view holds another node, which Python cannot get at."""
    return "CopySlices" in node.name()


def can_run_again(nodes: Sequence[Any]) -> bool:
    """Whether a backward pass frees nothing that `nodes` need."""
    try:
        return not any(saved_slots(node) or hides_what_it_saves(node) for node in nodes)
    except RuntimeError:  # One has freed it.
        return False


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class _Errand(Function):
    @staticmethod
    def forward(ctx: Any, leaf: torch.Tensor, errand: Callable[[], None]) -> torch.Tensor:
        ctx.errand = errand
        return leaf.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[None, None]:
        ctx.errand()
        return None, None


def outside_this_pass(function: Callable[[], Any]) -> Any:
    """A node that is called during a backward pass leaves out the gradients which that pass does not need."""
    if not is_in_backward():
        return function()
    results, records = [], torch.is_grad_enabled()

    def errand() -> None:
        with torch.set_grad_enabled(records):
            results.append(function())

    with torch.enable_grad():
        leaf = torch.zeros((), device="cpu", requires_grad=True)
        _Errand.apply(leaf, errand).backward()  # type: ignore[no-untyped-call]
    return results.pop()


class AsWhenTraced(TorchDispatchMode):
    """Changes nothing. But under any mode, torch's composite operations take the paths that they trace."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))
