"""Masks that are sums of a few prototypes, as YOLO's are, computed only inside their boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from boxmeld.core.errors import InputError
from boxmeld.core.masks import Patch
from boxmeld.kernels.cpu import masking
from boxmeld.kernels.cpu.jit import compiled


class Axis(NamedTuple):
    """For each pixel of the output: the first prototype pixel that it reads, and three weights."""

    firsts: np.ndarray
    weights: np.ndarray

    @staticmethod
    def identity(length: int) -> "Axis":
        return Axis(np.arange(length), np.eye(1, masking.TAPS, dtype=np.float32).repeat(length, 0))

    def part(self, start: int, stop: int) -> "Axis":
        return Axis(self.firsts[start:stop], self.weights[start:stop])

    def resized(self, length: int) -> "Axis":
        """Bilinear, as torch's. Twice in a row it still needs only three weights."""
        return self.at((np.arange(length) + 0.5) * (len(self.firsts) / length))

    def at(self, centres: np.ndarray) -> "Axis":
        """Bilinear samples at places that are measured from this axis's edge."""
        places = (centres - 0.5).clip(0, len(self.firsts) - 1)
        lows = places.astype(int)
        highs, shares = np.minimum(lows + 1, len(self.firsts) - 1), (places - lows)[:, None]
        upper, is_next = self.weights[highs], self.firsts[highs] > self.firsts[lows]
        upper = np.where(is_next[:, None], np.roll(upper, 1, 1), upper)
        weights = self.weights[lows] * (1 - shares) + upper * shares
        return Axis(self.firsts[lows], weights.astype(np.float32))


def dense_masks(
    prototypes: np.ndarray, coefficients: np.ndarray, boxes: np.ndarray, axes: Sequence[Axis]
) -> tuple[np.ndarray, np.ndarray]:
    """(N, H, W) uint8, and which have any pixel. `axes` are across and down."""
    count, (width, height) = len(boxes), (len(axis.firsts) for axis in axes)
    masks, filled = np.zeros((count, height, width), np.uint8), np.empty(count, bool)
    output = masks.reshape(-1), np.arange(count) * (width * height), np.full(count, width), filled
    _decode(prototypes, coefficients, _windows(np.ceil(boxes), width, height), axes, output)
    return masks, filled


def soft_masks(
    prototypes: np.ndarray, coefficients: np.ndarray, boxes: np.ndarray, axes: Sequence[Axis]
) -> list[Patch]:
    """Probabilities for the pixels whose centres are in the boxes."""
    width, height = (len(axis.firsts) for axis in axes)
    windows = _windows(np.rint(boxes), width, height)
    widths, heights = np.maximum(windows[:, 2:] - windows[:, :2], 0).T.copy()
    ends = np.cumsum(widths * heights)
    values = np.empty(ends[-1:].sum(), np.float32)
    starts = ends - widths * heights - windows[:, 1] * widths - windows[:, 0]
    output = values, starts, widths, np.empty(len(boxes), bool)
    _decode(prototypes, coefficients, windows, axes, output)
    values = np.tanh(values / 2) / 2 + 0.5
    places = zip(np.split(values, ends)[:-1], heights, widths, windows.tolist(), strict=True)
    return [Patch(own.reshape(h, w), at[0], at[1], (height, width)) for own, h, w, at in places]


def _windows(corners: np.ndarray, width: int, height: int) -> np.ndarray:
    return np.fmin(np.fmax(corners, 0), (width, height, width, height)).astype(np.int64, "C")


def _decode(
    prototypes: np.ndarray,
    coefficients: np.ndarray,
    windows: np.ndarray,
    axes: Sequence[Axis],
    output: tuple[np.ndarray, ...],
) -> None:
    if coefficients.shape != (len(windows), len(prototypes)):
        raise InputError(f"got {coefficients.shape} coefficients for {len(prototypes)} prototypes")
    # A network may leave them with channels last, and a copy would cost more than the masks.
    prototypes, is_binary = np.asarray(prototypes, np.float32), output[0].itemsize == 1
    kernel = compiled(masking.decode, is_binary, prototypes.flags.c_contiguous)
    given = prototypes, np.ascontiguousarray(coefficients, np.float32), windows
    kernel(given, *map(tuple, axes), output, is_binary)
