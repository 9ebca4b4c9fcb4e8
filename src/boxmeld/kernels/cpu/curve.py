"""Orders boxes so that neighbours in the order are alike in place and in size."""

import numpy as np

from boxmeld.kernels.cpu.arithmetic import bit_length
from boxmeld.kernels.cpu.lanes import maximum, minimum
from boxmeld.kernels.cpu.memory import load_row
from boxmeld.kernels.cpu.sorting import Sorter, sort
from boxmeld.kernels.cpu.subroutines import helper, inline
from boxmeld.kernels.formulas import UPRIGHT_BOX, Box

_BITS = 8
_CELLS = 2**_BITS


def _hilbert_curve() -> np.ndarray:
    """The step at which a Hilbert curve visits each cell of the grid."""
    steps = np.zeros((1, 1), np.uint16)
    for _ in range(_BITS):
        n = steps.size
        steps = np.block([[steps.T, steps + n], [steps[::-1, ::-1].T + 3 * n, steps + 2 * n]])
    return np.ascontiguousarray(steps)


_CURVE = _hilbert_curve()


@helper
def order_by_place(
    order: np.ndarray, boxes: np.ndarray, like: Box, run: int, ends: np.ndarray, sorter: Sorter
) -> None:
    """Fills `order` with row numbers, such that each `run` of them lies close together.

    A crowded cell is sorted again on a grid of its own, so outliers and tight clumps do no harm.
    `ends[start]` is where the stretch from `start` ends, or 0 once that row is settled.
    """
    for row in range(len(order)):
        order[row] = row
    start, ends[0] = 0, len(order)
    while start < len(order):
        if ends[start] == 0:
            start += 1
            continue
        stop = np.int64(ends[start])
        _write_keys(order[start:stop], boxes, like, run, sorter.keys)
        sort(order[start:stop], sorter)
        for i in range(start, stop):
            ends[i] = 0
        # A cell with more than two runs holds two of these samples.
        first = start
        while first + run < stop:
            key, last = sorter.keys[order[first]], first + run
            if sorter.keys[order[last]] == key:
                while first > start and sorter.keys[order[first - 1]] == key:
                    first -= 1
                while last < stop and sorter.keys[order[last]] == key:
                    last += 1
                if last - first < stop - start:
                    ends[first] = last
            first = last


@inline
def _centre_and_size(box: Box) -> Box:
    if len(box) == UPRIGHT_BOX:
        return (box[0] + box[2]) * 0.5, (box[1] + box[3]) * 0.5, box[2] - box[0], box[3] - box[1]
    else:
        c, s = abs(np.cos(box[4])), abs(np.sin(box[4]))
        return box[0], box[1], c * box[2] + s * box[3], s * box[2] + c * box[3]


@inline
def _cell(position: float, size: float, fine_bits: int) -> tuple[int, int]:
    """A size class, and a cell no finer than that class: a long box has no one place."""
    bits = bit_length(int(minimum(maximum(size, 0.0), _CELLS))) - 1
    size_class = bits >> 1 if bits > fine_bits else 0
    return size_class, int(position) >> 2 * size_class << 2 * size_class


@inline
def _write_keys(rows: np.ndarray, boxes: np.ndarray, like: Box, run: int, keys: np.ndarray) -> None:
    left = top = np.inf
    right = bottom = -np.inf
    for i in range(len(rows)):
        x, y, _, _ = _centre_and_size(load_row(boxes, rows[i], like))
        left, right = minimum(left, x), maximum(right, x)
        top, bottom = minimum(top, y), maximum(bottom, y)
    scale = (_CELLS - 0.5) / maximum(maximum(right - left, bottom - top), 1e-200)
    fine_bits = _BITS - (bit_length(len(rows) // run) >> 1)  # about the side of one run
    for i in range(len(rows)):
        x, y, width, height = _centre_and_size(load_row(boxes, rows[i], like))
        x_class, column = _cell((x - left) * scale, width * scale, fine_bits)
        y_class, line = _cell((y - top) * scale, height * scale, fine_bits)
        keys[rows[i]] = (x_class * 5 + y_class) << 2 * _BITS | _CURVE[column, line]
