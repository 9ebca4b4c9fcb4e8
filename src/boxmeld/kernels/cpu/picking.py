"""Runs the scanning kernels on contiguous, writable float32 arrays."""

import numpy as np

from boxmeld.core.arrays import FLOAT32, INT64
from boxmeld.kernels.cpu import scanning
from boxmeld.kernels.cpu.jit import compiled


def positions_over(scores: np.ndarray, threshold: float) -> np.ndarray:
    """Where the flat `scores` are over `threshold`, or NaN."""
    hits = np.empty(len(scores), INT64)
    return hits[: compiled(scanning.scan)(scores, threshold, hits)]


def pick(
    head: np.ndarray, classes: int, threshold: float, multi_label: bool, to_corners: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Boxes, scores, labels and anchors from one image's (4 + classes + extra, anchors) head."""
    work = np.empty((1 + classes) * head.shape[1], INT64)
    found, n = compiled(scanning.scan_head)(head, classes, threshold, multi_label, work)
    out = np.empty((n, 4), FLOAT32), np.empty(n, FLOAT32), np.empty(n, INT64), np.empty(n, INT64)
    if n:
        compiled(scanning.gather_head)(head, work, found, multi_label, to_corners, out)
    return out


def warm_up_scans() -> None:
    positions_over(np.ones(1, FLOAT32), 0.0)
    pick(np.ones((5, 2), FLOAT32), 1, 0.0, False, True)
