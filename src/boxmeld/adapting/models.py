"""What several adapters do with a torch model."""

from copy import copy
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from boxmeld.core.errors import InputError

if TYPE_CHECKING:
    from torch import nn

_Module = TypeVar("_Module", bound="nn.Module")
_GREY = 114


def stand_in(module: _Module) -> _Module:
    """A copy of a torch module, whose attributes and children can be replaced on their own."""
    twin = copy(module)
    twin._modules = twin._modules.copy()
    return twin


def device_of(module: "nn.Module") -> str:
    return next((str(weight.device) for weight in module.parameters()), "cpu")


def shrink_by_padding(image: np.ndarray, scale: float) -> np.ndarray:
    """For a model of fixed input size: a grey margin makes objects smaller, but moves no box."""
    if scale > 1:
        raise InputError(
            f"this model's input size is fixed, so scales must be at most 1, not {scale}"
        )
    if scale == 1:
        return image
    height, width = image.shape[:2]
    padded = np.full((round(height / scale), round(width / scale), 3), _GREY, np.uint8)
    padded[:height, :width] = image
    return padded
