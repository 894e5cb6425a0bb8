"""Reads the caller's numbers, without ever waiting for a device or another rank."""

import math
import numbers
from typing import Any, Optional

_STEPS = range(2**64)


def step_number(value: object) -> Optional[int]:
    """The value as a step's number, or None if it is no whole number that gpuvet can hold."""
    try:
        plain = _plain(value)
        number = int(plain)
        return number if number == plain and number in _STEPS else None
    except Exception:
        return None


def finite(value: object) -> Optional[float]:
    """The value as a float that JSON can hold, or None."""
    if value is None:
        return None
    try:
        number = float(_plain(value))
    except Exception:
        return None
    return number if math.isfinite(number) else None


def _plain(value: Any) -> Any:
    """The number in `value`, or None if it cannot be had at once."""
    if isinstance(value, numbers.Real):
        return value
    # Only these very types: a subclass, such as DTensor, may need a collective to be read.
    kind = (type(value).__module__, type(value).__name__)
    if kind == ("numpy", "ndarray") or (kind == ("torch", "Tensor") and value.device.type == "cpu"):
        return value.item()
    return None
