"""COCO mAP of each method, on raw candidates and on finished predictions. Needs BOXMELD_DATA."""

import sys
from dataclasses import replace

import numpy as np

import boxmeld as bm
import harness
import inputs
from boxmeld import files
from boxmeld.files.aligning import align
from boxmeld.files.table import Layout, factorize
from harness import DATA

METHODS = {
    "NMS 0.7": bm.NMS(0.7),
    "Soft-NMS": bm.SoftNMS(),
    "Soft-NMS linear": bm.SoftNMS("linear"),
    "NMW": bm.NMW(),
    "WBF `avg` 0.55": bm.WBF(0.55, "avg"),
    "WBF": bm.WBF(),
}
NAMES = {"yolov5n": "YOLOv5n", "yolox_nano": "YOLOX-Nano", "nanodet_m": "NanoDet-m"}


def candidates(name):
    boxes, scores, labels, image_ids = inputs.candidates(name)
    image_numbers, images = factorize(image_ids.tolist())
    class_numbers, classes = factorize(labels.tolist())
    entries = ([files.Entry(id) for id in ids] for ids in (images, classes))
    columns = boxes.astype(float), scores.astype(float), image_numbers, class_numbers
    return files.BoxTable(name, *columns, *entries, Layout("coco-results"))


def mean_average_precision(table, labels):
    """Of the boxes clipped to their images."""
    _, table = align([labels, table])
    limits = np.tile(table.image_sizes()[table.image_numbers], 2)
    return files.evaluate(replace(table, boxes=table.boxes.clip(0, limits)), labels).mAP


def report(title, sources, labels, best_alone):
    outputs = (files.fuse(sources, method, max_detections=100) for method in METHODS.values())
    scores = [mean_average_precision(output, labels) for output in outputs]
    harness.row(title, f"{best_alone or scores[0]:.2f}", *(f"{score:.2f}" for score in scores))
    return scores[0]


def main():
    if DATA is None:
        sys.exit("Set BOXMELD_DATA: accuracy needs real detections and labels.")
    harness.header("Input", "Best model alone", *METHODS)
    few, many = (files.read(DATA / "coco" / f"instances_{n}.json") for n in (400, 1000))
    raw = {title: candidates(name) for name, title in NAMES.items()}
    alone = [report(f"{title}, raw", [table], few, None) for title, table in raw.items()]
    report("those three, raw", list(raw.values()), few, max(alone))
    for title, names in (
        ("those three, finished", list(NAMES)),
        ("those three and DETR, finished", [*NAMES, "detr_r50"]),
        ("YOLOv5n and its mirrored view, finished", ["yolov5n", "yolov5n_flipped"]),
    ):
        sources = [files.read(DATA / "predictions" / f"{name}.json.gz") for name in names]
        report(title, sources, many, max(mean_average_precision(s, many) for s in sources))


if __name__ == "__main__":
    main()
