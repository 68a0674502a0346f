"""The peer: our guards, put one for one into the C++ tree that `torch.compile` checks.

Where torch has no exact match it gets the cheaper condition: a length for a key order, and nothing for
distinct modules.
"""

import torch
from torch._C._dynamo import guards as native
from torch._dynamo.guards import GuardManagerType

import graphlift_guards as ours
from graphlift_sources import Probe, Source

_WORDS = ([""], None)


class TorchGuards:
    def __init__(self, guards: list[ours.Guard], values: list[object]) -> None:
        self.root = native.RootGuardManager()
        self.values = values
        self.nodes: dict[Source, tuple[native.GuardManager, object]] = {}
        if any(isinstance(getattr(guard, "source", None), Probe) for guard in guards):
            self.root.add_global_state_guard(native.GlobalStateGuard(), *_WORDS)
            self.root.add_torch_function_mode_stack_guard([], *_WORDS)
        for guard in guards:
            if not isinstance(getattr(guard, "source", None), Probe):
                self.add(guard)

    def node(self, source: Source) -> tuple[native.GuardManager, object]:
        if source not in self.nodes:
            base, parent = (self.root, self.values) if source.base is None else self.node(source.base)
            value = source.get(parent)
            rest = ("", value, GuardManagerType.GUARD_MANAGER)
            match source.kind:
                case "local":
                    manager = base.list_getitem_manager(source.operand, *rest)
                case "item":
                    manager = base.tuple_getitem_manager(source.operand, *rest)
                case "instance_dict":
                    manager = base.get_generic_dict_manager(*rest)
                case "entry":
                    manager = base.dict_getitem_manager(source.operand, *rest)
                case "class_attribute":
                    manager = base.getattr_manager(source.operand, *rest)
                case "field":
                    manager = base.getattr_manager(source.operand.__name__, *rest)
                case "contents":
                    manager = base.getattr_manager("cell_contents", *rest)
                case "constant":
                    manager = base.lambda_manager(lambda _: value, *rest)
            self.nodes[source] = manager, value
        return self.nodes[source]

    def at(self, source: Source) -> native.GuardManager:
        return self.node(source)[0]

    def add(self, guard: ours.Guard) -> None:
        match guard:
            case ours.Absent(source) if source.kind == "entry":
                self.at(source.base).add_dict_contains_guard(False, source.operand, *_WORDS)
            case ours.Absent(source):
                self.at(source.base).add_no_hasattr_guard(source.operand, *_WORDS)
            case ours.TypeIs(source, cls):
                self.at(source).add_type_match_guard(id(cls), *_WORDS)
            case ours.Is(source, value):
                self.at(source).add_id_match_guard(id(value), *_WORDS)
            case ours.Equals(source, value):
                self.at(source).add_equals_match_guard(value, *_WORDS)
            case ours.Length(source) | ours.KeyOrder(source):
                self.at(source).add_dict_length_check_guard(len(self.node(source)[1]), *_WORDS)
            case ours.CodeIs(source, code):
                manager = self.at(source).code_manager("", code, GuardManagerType.GUARD_MANAGER)
                manager.add_id_match_guard(id(code), *_WORDS)
            case ours.Same(a, b):
                native.install_object_aliasing_guard(self.at(a), self.at(b), *_WORDS)
            case ours.Distinct(sources):
                if isinstance(self.node(sources[0])[1], torch.Tensor):
                    native.install_no_tensor_aliasing_guard(
                        [*map(self.at, sources)], [""] * len(sources), *_WORDS
                    )
            case ours.Holds(("le", size, limit)):
                self.at(size.base).add_lambda_guard(lambda t, dim=size.operand: t.size(dim) <= limit, *_WORDS)
            case ours.TensorMatches(source, kind, _, _, _, sizes, strides):
                manager, tensor = self.node(source)
                keys = torch._C._dispatch_keys(tensor)
                manager.add_tensor_match_guard(tensor, [*sizes], [*strides], "", *_WORDS, kind, keys)
            case _:
                raise NotImplementedError(guard)
