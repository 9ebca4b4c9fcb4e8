"""A real YOLO11n in `predict`, by its own clock: stock, plain methods, and a fitted one."""

import os
import sys

os.environ.setdefault("YOLO_VERBOSE", "false")

import cv2
import numpy as np
import torchvision  # noqa: F401 (with it imported, stock takes its faster NMS)
from ultralytics import YOLO

import boxmeld as bm
from accuracy_tuning import load
from harness import DATA, duration, header, row, start, times


def speeds_of(models, **settings):
    """Each model's median post-processing and whole frame, in seconds."""
    frames = [cv2.imread(str(path)) for path in sorted((DATA / "coco/images").iterdir())]
    speeds = {name: [] for name in models}
    for frame in frames * 2:  # in turns, so that noise falls on all
        for name, model in models.items():
            speed = model(frame, **settings)[0].speed
            speeds[name].append((speed["postprocess"] / 1000, sum(speed.values()) / 1000))
    return {name: np.median(own, 0) for name, own in speeds.items()}


def attached(file, methods):
    models = {name: YOLO(DATA / "models/ultralytics" / file) for name in ("stock", *methods)}
    for name, method in methods.items():
        bm.attach(models[name], method)
    return models


def boxes():
    fitted = bm.tune(*load("raw", "yolo11n"), trials=1).entrants["fitted"].method
    methods = {"`NMS()`": bm.NMS(), "`WBF()`": bm.WBF(), "fitted": fitted}
    speeds = speeds_of(attached("yolo11n.pt", methods))
    stock, frame = speeds["stock"]
    header("Method", '`speed["postprocess"]`', f"Added to a frame of {duration(frame)}")
    for name, (step, _) in speeds.items():
        row(name, duration(step), f"{(step - stock) / frame:+.1%}")


def masks():
    models = attached("yolo11n-seg.pt", {"ours": bm.NMS()})
    header("YOLO11n-seg", "Stock", "`NMS()`", "Speed-up")
    for retina_masks in False, True:
        for conf in 0.25, 0.01:
            (stock, _), (ours, _) = speeds_of(models, conf=conf, retina_masks=retina_masks).values()
            title = f"`conf={conf}`" + ", `retina_masks`" * retina_masks
            row(title, duration(stock), duration(ours), times(stock / ours))


def main() -> None:
    if DATA is None:
        sys.exit("Set BOXMELD_DATA: this needs a real model.")
    start("Live", "YOLO11n on 40 COCO images; the median frame of two passes")
    boxes()
    print()
    masks()


if __name__ == "__main__":
    main()
