"""How 8-bit codes stand for real numbers."""

from dataclasses import dataclass
from typing import Self

import torch

CODE_RANGES = {torch.int8: (-128, 127), torch.uint8: (0, 255)}
FLOAT_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
# Between these, a scale and its reciprocal are both ordinary float32 numbers.
SMALLEST_SCALE, LARGEST_SCALE = 1e-30, 1e30


@dataclass(frozen=True)
class QParams:
    """A code `q` of type `dtype` stands for `(q - zero_point) * scale`."""

    scale: float
    zero_point: int = 0
    dtype: torch.dtype = torch.int8

    def __post_init__(self) -> None:
        if self.dtype not in CODE_RANGES:
            raise TypeError(f"dtype must be torch.int8 or torch.uint8, not {self.dtype}")
        if not isinstance(self.scale, (int, float)):
            raise TypeError(f"scale must be a Python float, not {type(self.scale).__name__}")
        if not isinstance(self.zero_point, int):
            raise TypeError(f"zero_point must be a Python int, not {type(self.zero_point).__name__}")
        if not SMALLEST_SCALE <= self.scale <= LARGEST_SCALE:
            raise ValueError(
                f"scale must be positive and finite ({SMALLEST_SCALE} to {LARGEST_SCALE}), not {self.scale}"
            )
        lowest, highest = CODE_RANGES[self.dtype]
        if not lowest <= self.zero_point <= highest:
            raise ValueError(f"zero_point {self.zero_point} is outside {self.dtype}'s {lowest} to {highest}")

    @classmethod
    def covering(cls, low: float, high: float, dtype: torch.dtype = torch.uint8) -> Self:
        """Spread the codes from `low` to `high`, widened to include zero, which is represented exactly."""
        low, high = float(low), float(high)
        if not -LARGEST_SCALE <= low <= high <= LARGEST_SCALE:
            raise ValueError(f"a range must be finite and in order, not {low} to {high}")
        low, high = min(low, 0.0), max(high, 0.0)
        scale = max((high - low) / 255, SMALLEST_SCALE) if high > low else 1.0
        return cls(scale, round(-low / scale) - (128 if dtype == torch.int8 else 0), dtype)


def unit_of(params: QParams | None) -> float:
    """The real value of one step of an output. A float output, which has no QParams, counts in ones."""
    return 1.0 if params is None else params.scale


def add_ratio(term: QParams, out: QParams) -> float:
    """Output steps for each step of a term of `add`, rounded to 16 significant bits.

    Its product with a code is then exact in float32, so a fused multiply-add gives the same bits.
    """
    ratio = term.scale / out.scale
    split = ratio * (2.0**37 + 1)  # Veltkamp's splitting drops 37 of a double's 53 bits
    return split - (split - ratio)
