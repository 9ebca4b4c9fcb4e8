"""Computes masks from prototypes and coefficients, each only inside its window."""

import numpy as np

TAPS = 3  # prototype pixels that make one of the output, along each axis


def decode(given: tuple, across: tuple, down: tuple, output: tuple, is_binary: bool) -> None:
    """`across` and `down` have, for each output pixel, its first prototype pixel and the weights.

    A mask's row y starts at `starts[mask] + y * strides[mask]` of `out`, which gets logits, or
    whether they are positive. `filled` gets whether any is.
    """
    (prototypes, coefficients, windows), (out, starts, strides, filled) = given, output
    (x_firsts, x_weights), (y_firsts, y_weights) = across, down
    channels, height, width = prototypes.shape
    logits = np.zeros(width + TAPS, np.float32)
    lines = np.empty((4, len(x_firsts)), np.float32)  # the latest rows, already widened
    for mask in range(len(windows)):
        left, top, right, bottom = windows[mask]
        filled[mask] = False
        if right <= left or bottom <= top:
            continue
        firsts, weights, is_filled = x_firsts[left:right], x_weights[left:right], False
        first, last, row = firsts[0], min(firsts[-1] + TAPS, width), y_firsts[top]
        sums = logits[first:last]
        for y in range(top, bottom):
            upper = y_firsts[y]
            while row < upper + TAPS:
                sums[:] = 0
                for channel in range(channels if row < height else 0):
                    source, factor = (
                        prototypes[channel, row, first:last],
                        coefficients[mask, channel],
                    )
                    for x in range(len(sums)):
                        sums[x] += factor * source[x]
                line, row = lines[row & 3], row + 1
                for x in range(len(firsts)):
                    at = np.uint64(firsts[x])  # unsigned, so that no index is tested for wrapping
                    line[x] = (
                        weights[x, 0] * logits[at]
                        + weights[x, 1] * logits[at + np.uint64(1)]
                        + weights[x, 2] * logits[at + np.uint64(2)]
                    )
            start = starts[mask] + y * strides[mask]
            target, (u, v, w) = out[start + left : start + right], y_weights[y]
            a, b, c = lines[upper & 3], lines[upper + 1 & 3], lines[upper + 2 & 3]
            for x in range(len(target)):
                logit = u * a[x] + v * b[x] + w * c[x]
                is_filled |= logit > 0
                target[x] = np.float32(logit > 0) if is_binary else logit
        filled[mask] = is_filled
