"""Tells rounding from a fault, by running plain Python again with other rounding.

No fixed tolerance would do: a cancellation, a `floor` or a comparison turns the last bit into anything,
while elsewhere a small difference is a real one. So each element may stray as far as noise can move it.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

# These move or pick numbers, and round none.
_EXACT = frozenset(
    """
    abs neg sign sgn relu threshold_backward clamp clamp_min clamp_max maximum minimum max min amax amin sort
    argmax argmin floor ceil round trunc eq ne gt ge lt le where masked_fill clone cat stack flip roll repeat
    tril triu index index_select gather embedding constant_pad_nd fill zero zeros zeros_like ones ones_like
    new_ones new_zeros full full_like new_full scalar_tensor empty empty_like empty_strided new_empty
    new_empty_strided slice_backward select_backward diagonal_backward _unsafe_view _local_scalar_dense
    resize set
    """.split()
)
_COPIES = frozenset({"_to_copy", "copy"})
_HALVES = (torch.float16, torch.bfloat16)
_MARGIN = 3


class OtherRounding(TorchDispatchMode):
    """Shakes the last bits of what goes into and comes out of arithmetic, in `function` and backward passes.

    A compiler that `fuses` keeps half-precision intermediates in float32. Any other runs eager's kernels, so
    that a half-precision forward pass must be eager's exactly. With no `seed`, nothing is shaken.
    """

    def __init__(self, seed, fuses):
        super().__init__()
        self.generator = None if seed is None else torch.Generator().manual_seed(seed)
        self.fuses, self.is_inside = fuses, False

    def within(self, function):
        def shaken(*arguments):
            self.is_inside = True
            try:
                return function(*arguments)
            finally:
                self.is_inside = False

        return shaken

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        is_backward = torch._C._current_graph_task_id() != -1
        if self.generator is None or not (self.is_inside or is_backward) or not _rounds(op, args, kwargs):
            return op(*args, **kwargs)
        shakes_halves = self.fuses or is_backward

        def shake(tensor):
            if not (tensor.is_floating_point() or tensor.is_complex()) or tensor.layout != torch.strided:
                return tensor.clone()
            if tensor.dtype in _HALVES and not shakes_halves:
                return tensor.clone()
            size = torch.finfo(tensor.dtype).eps * (1 if tensor.dtype in _HALVES else 8)
            noise = torch.rand(tensor.shape, generator=self.generator, dtype=torch.float64) * 2 - 1
            return (tensor * (1 + noise * size)).to(tensor.dtype)

        other_args, other_kwargs = tree_map_only(torch.Tensor, shake, (args, kwargs))
        # The real call comes too, since it decides the layout and makes the writes.
        result = op(*args, **kwargs)
        other = op(*other_args, **other_kwargs)
        for real, shaken in zip(_written(op, args, result), _written(op, other_args, other)):
            if isinstance(real, torch.Tensor) and real.layout == torch.strided and real.shape == shaken.shape:
                real.copy_(shake(shaken))
        return result


def _rounds(op, args, kwargs):
    name = op.overloadpacket.__name__.removesuffix("_")
    if name in _COPIES:
        return args[0].dtype != (args[1].dtype if name == "copy" else kwargs.get("dtype", args[0].dtype))
    changes_no_number = op.is_view or torch.Tag.inplace_view in op.tags
    return not (name in _EXACT or changes_no_number or torch.Tag.nondeterministic_seeded in op.tags)


def _written(op, args, result):
    name = op.overloadpacket.__name__
    statistics = args[3:5] if name == "native_batch_norm" and args[5] else ()  # Its schema does not say so.
    return tree_leaves((args[0] if name.startswith("_foreach") and result is None else result, statistics))


def is_last_bits(expected, actual):
    if expected.dtype not in (torch.float32, torch.float64):
        return False
    return torch.allclose(actual, expected, rtol=2 * torch.finfo(expected.dtype).eps, atol=0, equal_nan=True)


def explains(expected, actual, others):
    """Whether the tensor `actual` is about as near to `expected` as those of `others` are."""
    expected, actual, *others = (x.double() for x in (expected, actual, *others))
    spread = torch.stack([_distance(expected, other) for other in others]).amax(0)
    return bool((_distance(expected, actual) <= _MARGIN * spread).all())


def _distance(a, b):
    agree = (a == b) | (a.isnan() & b.isnan())
    return (a - b).abs().nan_to_num(torch.inf, torch.inf).masked_fill(agree, 0)
