"""The operations that formulas are built from, for torch. Each back end supplies its own set."""

from typing import Any

import torch

atan2, cos, divide, exp = torch.atan2, torch.cos, torch.divide, torch.exp
floor, sin, where = torch.floor, torch.sin, torch.where


def minimum(a: Any, b: Any) -> Any:
    return torch.minimum(a, b) if torch.is_tensor(b) else a.clamp(max=b)


def maximum(a: Any, b: Any) -> Any:
    return torch.maximum(a, b) if torch.is_tensor(b) else a.clamp(min=b)


def sqrt(a: Any) -> Any:
    """A square root whose gradient at 0 is 0, where torch's is infinite."""
    return where(a > 0, where(a > 0, a, 1.0).sqrt(), 0.0)
