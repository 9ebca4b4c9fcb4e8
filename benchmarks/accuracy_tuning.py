"""The mAP of `fuse` before and after `tune`, on real predictions. Needs BOXMELD_DATA."""

import sys

from boxmeld import files
from harness import DATA, header, row, start

SMALL = ("yolov5n", "yolox_nano", "nanodet_m")
ENSEMBLES = {"YOLOv5n, YOLOX-Nano, NanoDet-m": SMALL, "those and DETR": (*SMALL, "detr_r50")}


def main() -> None:
    if DATA is None:
        sys.exit("Set BOXMELD_DATA: accuracy cannot be measured on synthetic boxes.")
    start("Tuning", "COCO mAP on 1,000 val2017 images, with tune's defaults")
    labels = files.read(DATA / "coco/instances_1000.json")
    header("Sources", "Images", "Best source", "Default", "Tuned")
    methods = []
    for title, names in ENSEMBLES.items():
        sources = [files.read(DATA / f"predictions/{name}.json.gz") for name in names]
        tuning = files.tune(sources, labels)
        held_out = max(tuning.sources), tuning.default, tuning.tuned
        row(title, f"{tuning.held_out_images} held out", *(f"{a.mAP:.2f}" for a in held_out))
        best = max(files.evaluate(source, labels) for source in sources)
        for limit, images in ((None, "all"), (100, "all, best 100 boxes each")):
            fused = (files.fuse(sources, m, max_detections=limit) for m in (None, tuning.method))
            overall = best, *(files.evaluate(table, labels) for table in fused)
            row(title, images, *(f"{accuracy.mAP:.2f}" for accuracy in overall))
        methods.append(f"- {title}: {tuning.method}")
    print("", *methods, sep="\n")


if __name__ == "__main__":
    main()
