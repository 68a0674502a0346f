"""Compiles pieces with Inductor. Importing this module imports that."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from graphlift.backends.kernels.artifacts import Artifact, Batch, Built, Native, Order, Refusal
from graphlift.backends.kernels.building import lower_each
from graphlift.backends.kernels.native import Library, selection
from graphlift.backends.kernels.reinplacing import keep_apart
from graphlift.backends.lowering.lowered import Lowered, Rewrites, lowering_alone
from graphlift.compat import higher_order, inductor
from graphlift.ir.pieces import Piece
from graphlift.runtime.wiring import Kernel

_NEED_STOCK_RUNTIME = (
    "triton.cudagraphs",
    "cpp_wrapper",
    "max_autotune",
    "max_autotune_gemm",
    "profile_bandwidth",
)


class Stock:
    """Inductor's own compiled graph, as for a GPU. The graphs of one piece share `device_index`."""

    def __init__(self, compiled: Any, settings: Mapping[str, Any], device_index: Any) -> None:
        self._compiled, self._settings, self._device_index = compiled, settings, device_index

    def __getstate__(self) -> dict[str, Any]:
        stored = self._compiled if type(self._compiled) is bytes else inductor.dumped(self._compiled)
        if stored is None:
            raise TypeError("this kernel cannot be stored")
        return {**vars(self), "_compiled": stored}

    def load(self, fetch: Callable[[str], bytes]) -> Kernel:
        if type(self._compiled) is not bytes:
            return self._compiled  # type: ignore[no-any-return]
        with inductor.configured(self._settings, builds_apart=False):
            return inductor.loaded(self._compiled, self._device_index)  # type: ignore[no-any-return]


def build_with_inductor(orders: Sequence[Order], settings: Mapping[str, Any]) -> Batch:
    devices = {device.type for piece, _ in orders for device in piece.devices()}
    with lowering_alone(), inductor.configured(settings, builds_apart=False):
        is_native = devices <= {"cpu"} and inductor.setting("cpu_backend") == "cpp"
        is_native &= not any(map(inductor.setting, _NEED_STOCK_RUNTIME))
        library = Library() if is_native else None
        if is_native and any(_attends(piece) for piece, _ in orders):
            settings = {"epilogue_fusion": False, **settings}  # Its kernel for the CPU takes none.
        with inductor.configured(settings, builds_apart=is_native):
            rewrites = Rewrites(
                inductor.decompositions(), inductor.optimise_joint, inductor.setting("fallback_random")
            )
            with inductor.without_building() if is_native else contextlib.nullcontext():
                results = [
                    _generate(piece, each, settings, library) if isinstance(each, Lowered) else each
                    for piece, each in lower_each(orders, rewrites)
                ]
            libraries = library.build() if library else {}
    return Batch([_linked(each, next(iter(libraries), "")) for each in results], libraries)


def _attends(piece: Piece) -> bool:
    return any(getattr(node.target, "function", None) is higher_order.attended for node in piece.graph.nodes)


def _generate(piece: Piece, lowered: Lowered, settings: Mapping[str, Any], library: Library | None) -> Built:
    device_index = inductor.shared_device_index()

    strides: list[Any] = []

    def generate(module: fx.GraphModule, role: str, visible: int, static: Sequence[int]) -> Artifact:
        if not any(node.op == "call_function" for node in module.graph.nodes):
            return selection(module)
        keep_apart(module)
        compiled = inductor.compile_graph(
            module, lowered.mode, visible=visible, static=static, role=role, device_index=device_index
        )
        if role == "forward":
            strides.extend(inductor.result_strides(compiled, lowered.mode))
        source = inductor.source_of(compiled) if library else None
        return library.add(*source) if library and source else Stock(compiled, settings, device_index)

    graph, stages = piece.graph, lowered.wiring().stages
    is_recorded = inductor.setting("triton.cudagraphs")  # Otherwise the alignment of these is taken on trust.
    weights = [position for position, node in enumerate(graph.inputs) if node.is_weight and is_recorded]
    forward = generate(
        lowered.forward, "forward" if any(lowered.backwards) else "inference", len(graph.outputs), weights
    )
    backwards: list[Artifact | None] = []
    for module, stage in zip(lowered.backwards, stages, strict=True):
        placeholders = module.graph.find_nodes(op="placeholder") if module and strides else ()
        for node, value in zip(placeholders[len(stage.sizes) :], stage.saved, strict=False):
            if value >= len(graph.inputs):  # Inductor has chosen the layout of what is saved.
                with lowered.mode:
                    fake = node.meta["val"]
                    node.meta["val"] = fake.new_empty_strided(fake.shape, strides[value - len(graph.inputs)])
        kept = [  # Any other may be copied to a new address in each call.
            len(stage.sizes) + place
            for place, value in enumerate(stage.saved)
            if (value in weights and place in stage.late) or value >= len(graph.inputs) + len(graph.outputs)
        ]
        backwards.append(
            generate(module, "backward", len(stage.sources), kept if is_recorded else ()) if module else None
        )
    return Built(lowered.wiring(), forward, backwards)


def _linked(result: Built | Refusal, library: str) -> Built | Refusal:
    def link(artifact: Any) -> Any:
        return artifact._replace(library=library) if type(artifact) is Native else artifact

    if isinstance(result, Refusal):
        return result
    return Built(result.wiring, link(result.forward), [*map(link, result.backwards)])
