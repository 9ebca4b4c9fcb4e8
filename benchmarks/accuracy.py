"""COCO mAP of each method, on raw candidates and on finished predictions. Needs BOXMELD_DATA."""

import contextlib
import gzip
import io
import json
import sys

import hotcoco
import numpy as np
import torch

import boxmeld as bm
import harness
import inputs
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


def predictions(name):
    rows = json.loads(gzip.decompress((DATA / "predictions" / f"{name}.json.gz").read_bytes()))
    columns = ([row[key] for row in rows] for key in ("bbox", "score", "category_id", "image_id"))
    return bm.Detections(*columns, box_format="xywh")


def mean_average_precision(output, images):
    """Of the boxes clipped to their images."""
    path = DATA / "coco" / f"instances_{images}.json"
    sizes = {i["id"]: [i["width"], i["height"]] * 2 for i in json.loads(path.read_text())["images"]}
    limits = torch.tensor([sizes[image] for image in output.image_ids.tolist()])
    boxes = output.boxes.clamp(min=0).minimum(limits)
    boxes[:, 2:] -= boxes[:, :2]
    rows = np.column_stack([output.image_ids, boxes, output.scores, output.labels])
    with contextlib.redirect_stdout(io.StringIO()):
        labels = hotcoco.COCO(str(path))
        evaluation = hotcoco.COCOeval(labels, labels.loadRes(rows), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * evaluation.stats[0]


def report(title, sources, images, best_alone):
    outputs = (method(*sources, max_detections=100) for method in METHODS.values())
    scores = [mean_average_precision(output, images) for output in outputs]
    harness.row(title, f"{best_alone or scores[0]:.2f}", *(f"{score:.2f}" for score in scores))
    return scores[0]


def main():
    if DATA is None:
        sys.exit("Set BOXMELD_DATA: accuracy needs real detections and labels.")
    harness.header("Input", "Best model alone", *METHODS)
    raw = {title: bm.Detections(*inputs.candidates(name)) for name, title in NAMES.items()}
    alone = [report(f"{title}, raw", [table], 400, None) for title, table in raw.items()]
    report("those three, raw", raw.values(), 400, max(alone))
    for title, names in (
        ("those three, finished", list(NAMES)),
        ("those three and DETR, finished", [*NAMES, "detr_r50"]),
        ("YOLOv5n and its mirrored view, finished", ["yolov5n", "yolov5n_flipped"]),
    ):
        sources = [predictions(name) for name in names]
        report(title, sources, 1000, max(mean_average_precision(s, 1000) for s in sources))


if __name__ == "__main__":
    main()
