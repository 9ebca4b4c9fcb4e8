"""mAP of `stitch` and of the peers' merges, on YOLOX-Nano's candidates. Needs BOXMELD_DATA."""

import sys
from functools import cache

import numpy as np

import boxmeld as bm
from boxmeld import files
from harness import DATA, header, row, start

SETS = ("small", "mixed", "big")


@cache
def load(name, cut):
    """The labels, and for each image its id, its tables, its windows and its size."""
    arrays, labels = (
        dict(np.load(DATA / f"tiles/{name}.npz")),
        files.read(DATA / f"tiles/{name}.json.gz"),
    )
    found = bm.Detections(*(arrays[key] for key in ("boxes", "scores", "labels", "views")))
    found = found[found.scores > cut]
    found = found[found.image_ids.argsort(kind="stable")]
    edges = found.image_ids.searchsorted(np.arange(len(arrays["windows"]) + 1))
    scenes = []
    for image in labels.images:
        views = np.flatnonzero(arrays["view_image_ids"] == image.id)
        tables = [found[edges[view] : edges[view + 1]].replace(image_ids=None) for view in views]
        scenes.append((image.id, tables, arrays["windows"][views], image.size))
    return labels, scenes


def accuracy(merge, name, cut, images=slice(None)):
    labels, scenes = load(name, cut)
    outputs = [(id, merge(*scene)) for id, *scene in scenes[images]]
    found = bm.Detections.cat(own.replace(image_ids=[id] * len(own)) for id, own in outputs)
    chosen = labels.take(np.isin(labels.image_numbers, np.arange(len(scenes))[images]))
    return files.evaluate(found, chosen, max_detections=1000).mAP


def overview(tables, windows, size):
    return bm.NMS(0.7)(tables[-1])


def plain_nms(tables, windows, size):
    """As sahi's and supervision's, on each tile's own output."""
    return bm.NMS(0.5)(bm.Detections.cat(map(bm.NMS(0.7), tables)))


def without_overview(tables, windows, size):
    return bm.stitch(tables[:-1], windows[:-1], size)


def main():
    if DATA is None:
        sys.exit("Set BOXMELD_DATA: accuracy needs real detections and labels.")
    start("Tiles", "COCO mAP with candidates over 0.01, and over 0.25")
    header("Set", "Images", "Overview alone", "NMS 0.5", "`stitch`, no overview", "`stitch`")
    for name in SETS:
        for title, images in (("all", slice(None)), ("the others", slice(1, None, 2))):
            merges = overview, plain_nms, without_overview, bm.stitch
            cells = ([accuracy(m, name, cut, images) for cut in (0.01, 0.25)] for m in merges)
            row(name, title, *("{:.1f}, {:.1f}".format(*cell) for cell in cells))


if __name__ == "__main__":
    main()
