"""A real SIGINT, in a kernel's first call and in later ones, is a KeyboardInterrupt."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs os.kill")

PROGRAM = """
import os, signal, sys, threading, numpy as np, boxmeld as bm
from boxmeld.inference.images import mirrored
from boxmeld.kernels.cpu import picking

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
rng = np.random.default_rng(0)
corners = rng.random((40_000, 2), "f") * 4000
boxes, scores = np.hstack([corners, corners + 30]), rng.random(40_000, "f")
table = bm.Detections(boxes, scores, None, rng.integers(3, size=40_000))
head, image = rng.random((1, 24, 20_000), "f"), np.zeros((2000, 2000, 3), np.uint8)
calls = {
    "nms": lambda: bm.NMS()(table).scores,
    "soft_nms": lambda: bm.SoftNMS()(table).scores,
    "wbf": lambda: bm.WBF()(table).scores,
    "box_iou": lambda: bm.ops.box_iou(boxes[:2000], boxes[:2000]),
    "paired_iou": lambda: bm.ops.paired_iou(boxes, boxes),
    "scan": lambda: picking.positions_over(head.ravel(), 0.5),
    "from_yolo": lambda: bm.from_yolo(head * 1, 0.9).scores,
    "stitch": lambda: bm.stitch([table] * 2, [[0, 0, 4030, 4030]] * 2, (4030, 4030)).scores,
    "mirror": lambda: mirrored(image),
}
for name in sys.argv[2:]:
    for delay in [float(sys.argv[1])] + [0.003, 0.01, 0.02] * 4:
        try:
            threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
            while True:
                calls[name]()
        except KeyboardInterrupt:
            pass
        print(name, float(calls[name]().sum()))
"""
KERNELS = [
    "nms",
    "soft_nms",
    "wbf",
    "box_iou",
    "paired_iou",
    "scan",
    "from_yolo",
    "stitch",
    "mirror",
]


def interrupt(delay, kernels, **environment):
    command = [sys.executable, "-c", PROGRAM, str(delay), *kernels]
    done = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=600
    )
    assert (done.returncode, done.stderr) == (0, "")
    return set(done.stdout.splitlines())


def test_every_kernel(tmp_path):
    """It compiles, then loads from the cache. After each signal the result must be the same."""
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    results = interrupt(0.5, KERNELS, **cache)
    assert len(results) == len(KERNELS)
    for delay in (0.005, 0.2):
        assert interrupt(delay, KERNELS, **cache) == results
