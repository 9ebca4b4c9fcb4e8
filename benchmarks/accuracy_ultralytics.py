"""mAP through `model.val`, for the real YOLOX-Nano, stock and with each method."""

import json
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

os.environ.setdefault("YOLO_VERBOSE", "false")

from ultralytics import YOLO
from ultralytics.data.converter import coco80_to_coco91_class
from ultralytics.utils import YAML

import boxmeld as bm
import harness

METHODS = {
    "`NMS()`": bm.NMS(),
    "`SoftNMS()`": bm.SoftNMS(),
    '`SoftNMS(decay="linear")`': bm.SoftNMS(decay="linear"),
    "`WBF()`": bm.WBF(),
    '`WBF(rule="avg", iou_threshold=0.55)`': bm.WBF(rule="avg", iou_threshold=0.55),
    "`NMW()`": bm.NMW(),
}


def write_data_set(coco: Path, folder: Path, names: dict[int, str]) -> Path:
    """The images and their boxes in Ultralytics' layout, which has no place for crowds."""
    truth = json.loads((coco / "instances_40.json").read_text())
    label_of = {category: label for label, category in enumerate(coco80_to_coco91_class())}
    boxes = defaultdict(list)
    for annotation in truth["annotations"]:
        if not annotation.get("iscrowd"):
            boxes[annotation["image_id"]].append((annotation["category_id"], *annotation["bbox"]))
    shutil.copytree(coco / "images", folder / "images", copy_function=shutil.copyfile)
    (folder / "images").chmod(0o755)
    (folder / "labels").mkdir()
    for image in truth["images"]:
        width, height = image["width"], image["height"]
        lines = [
            f"{label_of[category]} {(x + w / 2) / width} {(y + h / 2) / height} "
            f"{w / width} {h / height}\n"
            for category, x, y, w, h in boxes[image["id"]]
        ]
        (folder / "labels" / image["file_name"]).with_suffix(".txt").write_text("".join(lines))
    config = {"path": str(folder), "train": "images", "val": "images", "names": names}
    YAML.save(folder / "data.yaml", config)
    return folder / "data.yaml"


def main() -> None:
    if harness.DATA is None:
        sys.exit("Set BOXMELD_DATA: mAP needs the real model and images.")
    model = YOLO(harness.DATA / "models" / "yolox_nano_ultralytics.onnx")
    harness.start("mAP in Ultralytics", "YOLOX-Nano on 40 COCO val2017 images")
    harness.header("Post-processing", "mAP50-95", "mAP50")
    # Nothing is drawn, so Ultralytics need not download a font.
    with tempfile.TemporaryDirectory() as folder, patch("ultralytics.data.utils.check_font"):
        data = write_data_set(harness.DATA / "coco", Path(folder), model.names)
        for name, method in {"stock": None, **METHODS}.items():
            if method is not None:
                bm.attach(model, method)
            box = model.val(data=str(data), project=folder, plots=False).box
            harness.row(name, f"{100 * box.map:.2f}", f"{100 * box.map50:.2f}")


if __name__ == "__main__":
    main()
