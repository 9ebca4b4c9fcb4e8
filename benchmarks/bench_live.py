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
from harness import DATA, duration, header, row, start


def main() -> None:
    if DATA is None:
        sys.exit("Set BOXMELD_DATA: this needs a real model.")
    start("Live", "YOLO11n on 40 COCO images at conf 0.25; the median frame of three passes")
    fitted = bm.tune(*load("raw", "yolo11n"), trials=1).entrants["fitted"].method
    methods = {"stock": None, "`NMS()`": bm.NMS(), "`WBF()`": bm.WBF(), "fitted": fitted}
    models = {name: YOLO(DATA / "models/ultralytics/yolo11n.pt") for name in methods}
    for name, method in methods.items():
        if method is not None:
            bm.attach(models[name], method)
    frames = [cv2.imread(str(path)) for path in sorted((DATA / "coco/images").iterdir())]
    speeds = {name: [] for name in models}
    for frame in frames * 3:  # in turns, so that noise falls on all
        for name, model in models.items():
            speed = model(frame)[0].speed
            speeds[name].append((speed["postprocess"] / 1000, sum(speed.values()) / 1000))
    stock, frame = np.median(speeds["stock"], 0)
    header("Method", '`speed["postprocess"]`', f"Added to a frame of {duration(frame)}")
    for name, own in speeds.items():
        step = np.median(own, 0)[0]
        row(name, duration(step), f"{(step - stock) / frame:+.1%}")


if __name__ == "__main__":
    main()
