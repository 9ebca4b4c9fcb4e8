"""A small ReLU network under AdamW, in NumPy."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

_RATE, _WARM_UP = 0.01, 50


class Trainee:
    """Each layer is a matrix whose last row is its biases. The last layer starts at zero."""

    def __init__(
        self, widths: Sequence[int], steps: int, decay: float, rng: np.random.Generator
    ) -> None:
        shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise(widths)]
        ends = np.cumsum([rows * columns for rows, columns in shapes])
        self._state = np.zeros((5, ends[-1]), np.float32)  # values, slopes, decays, two moments
        self.layers, self._slopes, decays = (
            [
                part.reshape(shape)
                for part, shape in zip(np.split(row, ends[:-1]), shapes, strict=True)
            ]
            for row in self._state[:3]
        )
        for layer in self.layers[:-1]:
            layer[:-1] = rng.standard_normal(layer[:-1].shape) / np.sqrt(len(layer) - 1)
        for layer in decays:
            layer[:-1] = decay
        self._step, self._steps = 0, steps

    def forward(self, x: np.ndarray) -> np.ndarray:
        self._inputs = [x]
        for layer in self.layers[:-1]:
            self._inputs.append(np.maximum(self._inputs[-1] @ layer[:-1] + layer[-1], 0))
        return self._inputs[-1] @ self.layers[-1][:-1] + self.layers[-1][-1]

    def learn(self, slopes: np.ndarray) -> None:
        """From the loss's slopes at the outputs of the last `forward`."""
        for depth, x in reversed(list(enumerate(self._inputs))):
            self._slopes[depth][:-1], self._slopes[depth][-1] = x.T @ slopes, slopes.sum(0)
            if depth:
                slopes = (slopes @ self.layers[depth][:-1].T) * (x > 0)
        t = self._step = self._step + 1
        values, slopes, decays, mean, square = self._state
        mean += 0.1 * (slopes - mean) + 1e-20  # dead units would sink into slow subnormals
        square += 0.01 * (slopes * slopes - square) + 1e-20
        direction = mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.99**t)) + 1e-8)
        rate = _RATE * min(t / _WARM_UP, 1) * (1 - t / self._steps)
        values -= rate * (direction + decays * values)
