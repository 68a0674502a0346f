"""Makes a joint graph functional, and rewrites the operators whose compiled form would not be exact."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import fx

from graphlift.backends.lowering.interpreting import has_strides, with_strides
from graphlift.backends.lowering.joint import Joint
from graphlift.backends.lowering.late_reads import READS
from graphlift.compat import fakes, lowering
from graphlift.runtime import draws

_FILLS = frozenset(
    [
        "bernoulli_",
        "normal_",
        "uniform_",
        "exponential_",
        "random_",
        "cauchy_",
        "log_normal_",
        "geometric_",
        "rand_like",
        "randn_like",
        "randint_like",
    ]
)
_INDEX_ARGUMENT = {
    "embedding": "indices",
    **dict.fromkeys(("nll_loss_forward", "nll_loss2d_forward"), "target"),
    **dict.fromkeys(("gather", "scatter", "scatter_add", "scatter_reduce", "take", "put"), "index"),
    **dict.fromkeys(("index_select", "index_add", "index_copy", "index_fill", "index_reduce"), "index"),
}
_SOURCE_POSITION = {"index_put": 2, "put": 2, "index_add": 3, "index_copy": 3, "index_reduce": 3}
_ROUND_THEIR_NUMBER = ("add", "sub", "rsub", "remainder", "fmod")
"""On the CPU these round a number to half precision first, which a generated kernel would not."""
_NEED_STRIDES = ("view", "_unsafe_view", "view_as_complex", "as_strided")
_COUNTS_FROM_THE_END = ("take", "put", "index_fill")

draws.register_fake()


class Functional(fx.Interpreter):
    """`result` gives the outputs, the contents of `written`, whether indexes were valid, the gradients."""

    def __init__(
        self,
        joint: Joint,
        mode: fakes.FakeMode,
        decompositions: Mapping[Any, Any] | None,
        *,
        keeps_draws: bool,
    ) -> None:
        super().__init__(joint.module)
        self.extra_traceback = False
        self._joint, self._keeps_draws, self._guards_indexes = joint, keeps_draws, decompositions is not None
        self._serials, self._checks = itertools.count(), list[torch.Tensor]()
        self._from_data: set[fx.Node] = set()
        self._reshaped = _reshaped_in(joint.module.graph)
        self.written: list[int] = []
        self.has_check = False
        inputs = [each.detach() if isinstance(each, torch.Tensor) else each for each in joint.inputs]
        with torch.no_grad(), lowering.with_python_rules():
            self.result = lowering.trace(mode, self._trace, [*inputs, *joint.tangents], decompositions)
        drawn = _count_draws(self.result)
        self.result.graph.eliminate_dead_code()
        if keeps_draws and _count_draws(self.result) < drawn:  # Every later draw would change.
            raise NotImplementedError("only the shape or the dtype of a random tensor is used")

    def _trace(self, *inputs: Any) -> list[Any]:
        self._inputs = inputs
        results, finals = lowering.functionally(self._run_checked, inputs)
        *results, check = results
        count, given = len(self._joint.outputs), len(self._joint.inputs)
        pairs = zip(results[:count], self._joint.outputs, strict=True)
        outputs = [self._laid_out_as(ours, eagers) for ours, eagers in pairs]
        self.written = [at for at in range(given) if finals[at] is not inputs[at]]
        self.has_check = check is not None
        return [*outputs, *(finals[at] for at in self.written), *[check] * self.has_check, *results[count:]]

    def _run_checked(self, *inputs: Any) -> list[Any]:
        results = self.run(*inputs, enable_io_processing=False)
        check = None
        for each in self._checks:
            check = each if check is None else check & each.to(check.device)
        return [*results, check]

    def run_node(self, node: fx.Node) -> Any:
        if (
            (node.op == "placeholder" and isinstance(node.meta.get("val"), torch.Tensor))
            or not self._from_data.isdisjoint(node.all_input_nodes)
            or lowering.is_seeded(node.target)
        ):
            self._from_data.add(node)
        if node.op != "call_function":
            return super().run_node(node)
        graph = lowering.graph_being_traced()
        last = next(iter(reversed(graph.nodes)), None)
        result = self._rewritten(node, *self.fetch_args_kwargs_from_env(node))
        if node in self._reshaped and isinstance(result, torch.Tensor):
            result = self._laid_out_as(result, node.meta["val"])
        for made in itertools.takewhile(lambda each: each is not last, reversed(graph.nodes)):
            if node in self._joint.regions:
                lowering.recompute(made, self._joint.regions[node])
            elif node in self._joint.backward_nodes:
                made.meta[READS] = self._joint.values_read_by([node])
        return result

    def _rewritten(self, node: fx.Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        target: Any = node.target
        name, args = lowering.operator_name(target), list(args)
        if self._keeps_draws and lowering.is_seeded(target):
            if name in _FILLS and all(type(each) in (int, float) for each in args[1:]):
                return self._draw(node, name, args)
            for position, each in enumerate(node.args):
                if isinstance(args[position], torch.Tensor) and not name.endswith("_"):
                    args[position] = self._laid_out_as(args[position], each.meta["val"])  # type: ignore[union-attr]
        elif name.removesuffix("_") in _ROUND_THEIR_NUMBER:
            args[1] = _rounded(args[1], node.meta["val"])
        elif self._guards_indexes and node not in self._joint.backward_nodes:
            self._guard_indexes(node, name.removesuffix("_"), args)
            if (at := _SOURCE_POSITION.get(name.removesuffix("_"))) and node.args[at] in self._from_data:
                args[at] = _set_apart(args[at])
        return target(*args, **kwargs)

    def _laid_out_as(self, tensor: torch.Tensor, eagers: torch.Tensor) -> torch.Tensor:
        if has_strides(tensor, eagers.stride()):
            return tensor
        return with_strides(tensor, lowering.computed_from(self._inputs, eagers.stride()))

    def _draw(self, node: fx.Node, name: str, args: Sequence[Any]) -> torch.Tensor:
        like = node.meta["val"]
        op = str(node.target).removeprefix("aten.")
        sizes, strides = args[0].shape, lowering.computed_from(self._inputs, like.stride())
        drawn: torch.Tensor = draws.DRAW(
            op, sizes, strides, like.dtype, like.device, args[1:], next(self._serials)
        )
        if name == "bernoulli_":  # A mask is then saved in a quarter of the memory.
            drawn = (drawn != 0).to(like.dtype)
        return args[0].copy_(drawn) if name.endswith("_") else drawn

    def _guard_indexes(self, node: fx.Node, name: str, args: list[Any]) -> None:
        """A generated kernel wraps negative indexes, skips unused ones, and aborts on a thread."""
        if name in ("index", "index_put"):
            dims = itertools.accumulate(
                (1 if each is None or each.dtype is not torch.bool else each.ndim for each in args[1]),
                initial=0,
            )
            args[1] = [
                self._within(index, -args[0].shape[dim], args[0].shape[dim])
                if source in self._from_data
                else index
                for index, source, dim in zip(args[1], node.args[1], dims, strict=False)  # type: ignore[arg-type]
            ]
        elif name in _INDEX_ARGUMENT:
            names = lowering.argument_names(node.target)
            given, position = dict(zip(names, args, strict=False)), names.index(_INDEX_ARGUMENT[name])
            table, dim = args[0], given.get("dim", int(name.startswith("nll") and args[0].ndim > 1))
            size = table.numel() if name in ("take", "put") or not table.ndim else table.shape[dim]
            least = -size if name in _COUNTS_FROM_THE_END else 0
            if node.args[position] in self._from_data:
                args[position] = self._within(args[position], least, size, given.get("ignore_index"))

    def _within(self, index: torch.Tensor, least: Any, end: Any, ignored: int | None = None) -> torch.Tensor:
        if index.dtype not in (torch.int64, torch.int32):
            return index
        is_valid = (index >= least) & (index < end)
        if ignored is not None:
            is_valid = is_valid | (index == ignored)
        self._checks.append(is_valid.all())
        return torch.where(is_valid, index, 0)


def _reshaped_in(graph: fx.Graph) -> set[fx.Node]:
    """The new tensors whose strides a later view depends on. A decomposition may give them others."""
    found = set()
    for node in graph.nodes:
        if lowering.operator_name(node.target) in _NEED_STRIDES:
            base = node.args[0]
            while lowering.is_view(base) or lowering.operator_name(base.target).endswith("_"):
                base = base.args[0]
            found.add(base)
    return found


def _set_apart(source: torch.Tensor) -> torch.Tensor:
    """Inductor drops a `clone`, and then writes in place over what it has yet to read. This copy it keeps."""
    return torch.where(source == source, source, source)


def _count_draws(module: fx.GraphModule) -> int:
    return sum(lowering.is_seeded(node.target) for node in module.graph.nodes)


def _rounded(number: Any, result: Any) -> Any:
    if type(number) is not float or not result.is_cpu or result.dtype not in (torch.float16, torch.bfloat16):
        return number
    with lowering.outside_tracing():
        return torch.tensor(number, dtype=torch.float64, device="cpu").to(result.dtype).item()
