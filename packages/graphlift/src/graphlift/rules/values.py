"""Devices, dtypes and operators are constants."""

from __future__ import annotations

import torch

from graphlift.compat import names
from graphlift.rules.rulebook import RULES

RULES.values.add(torch.device)
RULES.singletons |= {torch.dtype, torch.layout, torch.memory_format, torch.finfo, torch.iinfo}
RULES.singletons |= {*names.OPERATOR_TYPES, *names.OPERATOR_HOLDERS}
RULES.fold(torch.finfo, torch.iinfo, torch.dtype.to_real, torch.dtype.to_complex)
RULES.fold(torch.dtype.__repr__, *names.PURE_FUNCTIONS)
