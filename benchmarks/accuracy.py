"""COCO mAP of each method, on raw candidates and on finished predictions. Needs BOXMELD_DATA."""

import sys

import numpy as np

import boxmeld as bm
import harness
from accuracy_tuning import ENSEMBLES, load
from boxmeld import files
from harness import DATA

METHODS = {
    "NMS 0.7": bm.NMS(0.7),
    "Soft-NMS": bm.SoftNMS(),
    "Soft-NMS linear": bm.SoftNMS("linear"),
    "NMW": bm.NMW(),
    "WBF `avg` 0.55": bm.WBF(0.55, "avg"),
    "WBF": bm.WBF(),
}


def mean_average_precision(found, labels):
    """Of the boxes clipped to their images, on the images that the sources have."""
    sizes = {image.id: image.size * 2 for image in labels.images}
    limits = np.array([sizes[id] for id in found.image_ids.tolist()])
    is_shown = np.isin([image.id for image in labels.images], found.image_ids)
    shown = labels.take(is_shown[labels.image_numbers])
    return files.evaluate(found.replace(boxes=found.boxes.clip(0, limits)), shown).mAP


def main():
    if DATA is None:
        sys.exit("Set BOXMELD_DATA: accuracy needs real detections and labels.")
    harness.header("Input", "Best model alone", *METHODS)
    for title, names in ENSEMBLES.items():
        sources, labels = load(*names)
        own_nms = bm.NMS(0.7 if names[0] == "raw" else 1.0)
        alone = max(mean_average_precision(own_nms(s, max_detections=100), labels) for s in sources)
        outputs = (method(*sources, max_detections=100) for method in METHODS.values())
        gains = (mean_average_precision(output, labels) - alone for output in outputs)
        harness.row(title, f"{alone:.2f}", *(f"{gain:+.2f}" for gain in gains))


if __name__ == "__main__":
    main()
