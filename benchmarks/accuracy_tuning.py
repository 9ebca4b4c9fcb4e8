"""What `tune` gains, cross-validated, and what it and its result cost. Needs BOXMELD_DATA."""

import sys
import time
from functools import partial

import numpy as np

import boxmeld as bm
import inputs
from boxmeld import files
from harness import DATA, duration, header, race, row, start, times

SMALL = ("yolov5n", "yolox_nano", "nanodet_m")
ENSEMBLES = {
    "YOLO11n, raw": ("raw", "yolo11n"),
    "YOLOv5n, raw": ("raw", "yolov5n"),
    "YOLOX-Nano, raw": ("raw", "yolox_nano"),
    "NanoDet-m, raw": ("raw", "nanodet_m"),
    "YOLO11n, YOLOv5n, YOLOX-Nano, raw": ("raw", "yolo11n", "yolov5n", "yolox_nano"),
    "YOLOv5n, YOLOX-Nano, NanoDet-m, finished": ("finished", *SMALL),
    "those and DETR, finished": ("finished", *SMALL, "detr_r50"),
    "YOLOv5n and its mirror image, finished": ("finished", "yolov5n", "yolov5n_flipped"),
}


def load(kind, *names):
    """The sources as `Detections`, on the images that all have, and their labels."""
    if kind == "raw":
        tables = [bm.Detections(*inputs.candidates(name)) for name in names]
    else:
        tables = [with_ids(files.read(DATA / f"predictions/{name}.json.gz")) for name in names]
    tables = [table[np.isin(table.image_ids, tables[0].image_ids)] for table in tables]
    return tables, files.read(DATA / f"coco/instances_{400 if kind == 'raw' else 1000}.json")


def with_ids(table):
    classes, images = ([entry.id for entry in own] for own in (table.classes, table.images))
    ids = np.take(classes, table.class_numbers), np.take(images, table.image_numbers)
    return bm.Detections(table.boxes, table.scores, *ids)


def main() -> None:
    if DATA is None:
        sys.exit("Set BOXMELD_DATA: accuracy cannot be measured on synthetic boxes.")
    start(
        "Tuning", "COCO mAP, the best 100 boxes an image, in ten folds; times at the default four"
    )
    gains = "Best alone", "Default", "Searched", "Fitted", "95% interval"
    header("Sources", *gains, "Calibration error", "`tune`", "Applying, over `WBF()`")
    for title, names in ENSEMBLES.items():
        tables, labels = load(*names)
        tuning = bm.tune(tables, labels, holdout=0.1)
        started = time.perf_counter()
        method = bm.tune(tables, labels).entrants["fitted"].method
        seconds, fitted = time.perf_counter() - started, tuning.entrants["fitted"]
        best = race({"fitted": partial(method, *tables), "plain": partial(bm.WBF(), *tables)})
        row(
            title,
            f"{max(tuning.sources).mAP:.2f}",
            *(f"{entrant.gain:+.2f}" for entrant in tuning.entrants.values()),
            "{:+.2f} to {:+.2f}".format(*fitted.interval),
            f"{fitted.calibration_error:.3f}",
            duration(seconds),
            times(best["fitted"] / best["plain"]),
        )


if __name__ == "__main__":
    main()
