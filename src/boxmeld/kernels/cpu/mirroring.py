"""Mirrors an RGB image."""

import numpy as np


def mirror(image: np.ndarray, out: np.ndarray) -> None:
    last = np.uint64(3 * (image.shape[1] - 1))  # unsigned, so that no index is tested for wrapping
    for line in range(len(image)):
        source, target = image[line].reshape(-1), out[line].reshape(-1)
        for pixel in range(image.shape[1]):
            at = np.uint64(3 * pixel)
            for colour in range(3):
                target[at + np.uint64(colour)] = source[last - at + np.uint64(colour)]
