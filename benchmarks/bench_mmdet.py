"""MMDetection's NMS call, stock and switched, on real candidates.

Needs MMDetection and BOXMELD_DATA. Exits with 1 if a method is under its floor.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from mmcv.ops import batched_nms as mmcv_batched_nms
from mmdet.models.dense_heads import base_dense_head
from mmengine.config import ConfigDict

import boxmeld_adapters.mmdet  # noqa: F401
import harness

IMAGES = 40
# Detector, and the score_thr of MMDetection's configs for RetinaNet, YOLOX and RTMDet.
LOADS = [("yolov5n", 0.05), ("yolox_nano", 0.01), ("nanodet_m", 0.05), ("yolov5n", 0.001)]
NMS = {"type": "nms", "iou_threshold": 0.65}
SOFT_NMS = {"type": "soft_nms", "method": "gaussian", "sigma": 0.5}
# Our config, mmcv's that it is held against, and the floor.
METHODS = {
    "NMS": ({**NMS, "type": "boxmeld.NMS"}, NMS, 5),
    "Soft-NMS": ({"type": "boxmeld.SoftNMS", "sigma": 0.5}, SOFT_NMS, 10),
}

Image = tuple[torch.Tensor, ...]


def load(data: Path, detector: str, score_thr: float) -> list[Image]:
    """Each image's boxes, scores and labels. Heads make no call for an image without any."""
    table = dict(np.load(data / "candidates" / f"{detector}.npz"))
    types = {"boxes": torch.float32, "scores": torch.float32, "labels": torch.int64}
    images = []
    for image_id in np.unique(table["image_ids"])[:IMAGES]:
        rows = (table["image_ids"] == image_id) & (table["scores"] > score_thr)
        if rows.any():
            images.append(tuple(torch.tensor(table[name][rows]).to(types[name]) for name in types))
    return images


def run(function: Callable[..., object], images: list[Image], nms: ConfigDict) -> None:
    for image in images:
        function(*image, nms)


def main() -> int:
    if harness.DATA is None:
        sys.exit("set BOXMELD_DATA to the folder that holds candidates/")
    harness.start("MMDetection's NMS call", f"Real candidates of {IMAGES} images, time per image")
    harness.header("Candidates", "Boxes", "Method", "mmcv", "boxmeld", "Speed-up", "Floor")
    misses = 0
    for detector, score_thr in LOADS:
        images = load(harness.DATA, detector, score_thr)
        boxes = round(np.mean([len(image[0]) for image in images]))
        for name, (ours, stock, floor) in METHODS.items():
            best = harness.race(
                {
                    "mmcv": partial(run, mmcv_batched_nms, images, ConfigDict(stock)),
                    "boxmeld": partial(run, base_dense_head.batched_nms, images, ConfigDict(ours)),
                }
            )
            ratio = best["mmcv"] / best["boxmeld"]
            is_missed = ratio < floor
            misses += is_missed
            harness.row(
                f"{detector} over {score_thr}",
                f"{boxes:,}",
                name,
                *(harness.duration(seconds / len(images)) for seconds in best.values()),
                harness.times(ratio),
                f"{floor}×{', missed' if is_missed else ''}",
            )
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
