"""`nn.TransformerEncoder` in inference. Eager skips padding with nested tensors, and leaves zeros there."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from graphlift.rules.rulebook import RULES
from graphlift.tracing.recorder import TorchTracer
from graphlift_variables import Call, Variable
from graphlift_variables.extend import untraceable

__graphlift_polyfill__ = True
_FORWARD = torch.nn.TransformerEncoder.forward


@RULES.call(_FORWARD)
def _forward(tracer: TorchTracer, /, *args: Variable, **kwargs: Variable) -> Call | None:
    padding = kwargs.get("src_key_padding_mask") or (args[3] if len(args) > 3 else None)
    if padding is None or padding.is_singleton(None) or tracer.frame.program.code is _encode.__code__:
        return None
    return Call(tracer.wrap(_encode), args, kwargs)


def _encode(
    self: Any, src: Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
) -> Tensor:
    if mask is not None or not _would_nest(self, src):
        return _FORWARD(self, src, mask, src_key_padding_mask, is_causal)
    if src_key_padding_mask.dtype is not torch.bool or is_causal:
        untraceable("an encoder that skips padding, with this kind of mask")
    for module in self.layers.modules():
        if module._forward_hooks or module._forward_pre_hooks:
            untraceable("an encoder that shows nested tensors to hooks")
    output, padding = src, src_key_padding_mask
    for layer in self.layers:
        output = layer(output, src_key_padding_mask=padding)
    is_trailing = (padding[:, :-1] <= padding[:, 1:]).all()
    output = output.masked_fill((padding & is_trailing)[..., None], 0)
    return output if self.norm is None else self.norm(output)


def _would_nest(encoder: Any, src: Tensor) -> bool:
    """Whether eager does, if all padding is trailing. Without `mask_check` it is traced as it is."""
    first = encoder.layers[0]
    if first.training or src.dim() != 3 or torch.is_autocast_enabled():
        return False
    if not getattr(encoder, "use_nested_tensor", False) or not getattr(encoder, "mask_check", True):
        return False
    tensors = (src, *first.parameters())
    has_history = torch.is_grad_enabled() and any([each.requires_grad for each in tensors])  # noqa: C419
    is_plain = not has_history and not torch.overrides.has_torch_function(tensors)
    return is_plain and torch.backends.mha.get_fastpath_enabled()
