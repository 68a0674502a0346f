"""Finds a cuDNN engine config that builds for a fusion, and remembers it.

A config that fails is routine, so it is logged at debug level and nothing is printed.
"""

import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from graphlift_quant.cuda import frontend
from graphlift_quant.cuda.fusion import Fusion, Operand, Step

logger = logging.getLogger("graphlift_quant.cudnn")


class Plan(NamedTuple):
    graph: Any  # a cudnn.pygraph
    config: int
    workspace_bytes: int
    turn: threading.Lock  # cuDNN's frontend does not promise that two threads may launch one plan at once


def uid_of(node_index: int) -> int:
    """cuDNN's name for an operand, or for the output if the node is the last. It does not accept 0."""
    return node_index + 1


def build_plan(fusion: Fusion, **target: object) -> Plan:
    """`target` is a `handle`, or a `device_property` to build without a GPU."""
    cudnn = frontend.load()
    refusals = (cudnn.cudnnGraphNotSupportedError, RuntimeError, ValueError)
    failures: list[str] = []

    def note(attempt: str, reason: object) -> None:
        failures.append(f"{attempt}: {' '.join(str(reason).split())}")
        logger.debug("%s: %s", fusion, failures[-1])

    for mode in ("A", "FALLBACK"):
        try:
            graph = _describe(cudnn, fusion, target)
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([getattr(cudnn.heur_mode, mode)])
        except refusals as error:
            note(f"heuristic {mode}", error)
            continue
        if not (count := graph.get_execution_plan_count()):
            note(f"heuristic {mode}", "no engine configs were offered")
        for config in range(count):
            try:
                graph.build_plan_at_index(config)
                return Plan(graph, config, graph.get_workspace_size_plan_at_index(config), threading.Lock())
            except refusals as error:
                note(f"heuristic {mode}, config {config}", error)
    version = frontend.version_name(cudnn.backend_version())
    raise frontend.CudnnError("\n  ".join([f"cuDNN {version} has no working engine for {fusion}", *failures]))


def _describe(cudnn: Any, fusion: Fusion, target: dict[str, object]) -> Any:
    types = cudnn.data_type
    graph = cudnn.pygraph(intermediate_data_type=types.FLOAT, compute_data_type=types.FLOAT, **target)
    values: list[Any] = []
    for index, node in enumerate(fusion.nodes):
        if isinstance(node, Operand):
            shape, strides = list(node.shape), list(node.strides)
            values.append(graph.tensor(dim=shape, stride=strides, data_type=node.dtype, uid=uid_of(index)))
        else:
            values.append(_apply(graph, node, [values[i] for i in node.inputs], types.INT32))
    result, output = values[-1], fusion.output
    result.set_output(True).set_data_type(output.dtype)
    result.set_dim(list(output.shape)).set_stride(list(output.strides)).set_uid(uid_of(len(values) - 1))
    return graph


def _apply(graph: Any, step: Step, inputs: list[Any], int32: object) -> Any:
    if step.geometry is not None:
        # cuDNN works out the groups from the channels of the two operands.
        stride, padding, dilation = map(list, step.geometry[:3])
        sums = graph.conv_fprop(
            *inputs, padding=padding, stride=stride, dilation=dilation, compute_data_type=int32
        )
    elif step.op == "matmul":
        sums = graph.matmul(*inputs, compute_data_type=int32)
    else:
        return getattr(graph, step.op)(*inputs)
    return sums.set_data_type(int32)


class PlanCache:
    """Keeps the most recently used plans. Each is built once, and a build does not hold up hits."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._plans: OrderedDict[Hashable, Plan] = OrderedDict()
        self._lock = threading.Lock()
        self._build_lock = threading.Lock()

    def get(self, key: Hashable, build: Callable[[], Plan]) -> Plan:
        if (plan := self._find(key)) is not None:
            return plan
        with self._build_lock:
            if (plan := self._find(key)) is None:
                plan = build()
                with self._lock:
                    self._plans[key] = plan
                    if len(self._plans) > self._capacity:
                        self._plans.popitem(last=False)
        return plan

    def _find(self, key: Hashable) -> Plan | None:
        with self._lock:
            if (plan := self._plans.get(key)) is not None:
                self._plans.move_to_end(key)
            return plan
