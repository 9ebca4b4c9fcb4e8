"""`stitch` against sahi's merge, and tiled runs of a real YOLO11n. Needs BOXMELD_DATA."""

import json
import os
import resource
import sys
import time
from functools import partial

os.environ.setdefault("YOLO_VERBOSE", "false")

import numpy as np
import supervision as sv
from PIL import Image
from sahi import AutoDetectionModel
from sahi.postprocess.combine import GreedyNMMPostprocess
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction
from ultralytics import YOLO
from ultralytics.engine.predictor import BasePredictor
from ultralytics.nn.autobackend import AutoBackend

import boxmeld as bm
from accuracy_tiles import load
from boxmeld import files
from harness import DATA, duration, header, race, row, start, times

CELL, TILE = 480, 640


def large_scene(count):
    """The set `small`, image beside image, until it has `count` boxes after each tile's NMS."""
    scenes = [([*map(bm.NMS(0.7), t[:-1])], w[:-1], s) for _, t, w, s in load("small", 0.01)[1]]
    tables, windows, side = [], [], max(max(size) for *_, size in scenes)
    for place in range(10**6):
        own, frames, _ = scenes[place % len(scenes)]
        shift = np.tile(divmod(place, 16), 2).astype("f") * side
        tables += [table.replace(boxes=table.boxes + shift) for table in own]
        windows += [frames + shift]
        if sum(map(len, tables)) >= count:
            return tables, np.concatenate(windows), np.concatenate(windows)[:, 2:].max(0)


def merging():
    header("Boxes", "`stitch`", "Per box", "sahi's merge", "Ratio")
    for count in (10_000, 100_000, 1_000_000):
        tables, windows, size = large_scene(count)
        found, contenders = bm.Detections.cat(tables), {}
        contenders["ours"] = partial(bm.stitch, tables, windows, size)
        if count <= 100_000:
            rows = zip(found.boxes.tolist(), found.labels.tolist(), found.scores, strict=True)
            objects = [ObjectPrediction(box, k, str(k), score=float(s)) for box, k, s in rows]
            contenders["sahi"] = partial(GreedyNMMPostprocess(0.5, "IOS", False), objects)
        best = race(contenders, rounds=3)
        ours, sahi = best["ours"], best.get("sahi")
        peer = (duration(sahi), times(sahi / ours)) if sahi else ("", "")
        row(f"{len(found):,}", duration(ours), duration(ours / len(found)), *peer)


def mosaics(names):
    """Twenty photographs each, shrunk into cells that no tile's edge lines up with."""
    coco = json.loads((DATA / "coco/instances_40.json").read_text())
    label_of = {name: label for label, name in names.items()}
    labels = {kind["id"]: label_of[kind["name"]] for kind in coco["categories"]}
    canvases, rows = [Image.new("RGB", (4 * CELL, 5 * CELL * 3 // 4)) for _ in range(2)], []
    for number, image in enumerate(coco["images"]):
        canvas, place = divmod(number, 20)
        corner = place % 4 * CELL, place // 4 * CELL * 3 // 4
        photo = Image.open(DATA / "coco/images" / image["file_name"]).convert("RGB")
        photo.thumbnail((CELL, CELL * 3 // 4))
        canvases[canvas].paste(photo, corner)
        for box in coco["annotations"]:
            if box["image_id"] == image["id"] and not box.get("iscrowd"):
                own = np.multiply(box["bbox"], photo.width / image["width"]) + (*corner, 0, 0)  # noqa: RUF005
                rows.append((own.tolist(), 1, labels[box["category_id"]], canvas))
    return list(map(np.array, canvases)), bm.Detections(*zip(*rows, strict=True), "xywh")


def with_sahi(model, kind, metric, image):
    merge = {"postprocess_type": kind, "postprocess_match_metric": metric}
    result = get_sliced_prediction(
        image, model, TILE, TILE, **merge, force_postprocess_type=True, verbose=0
    )
    found = result.object_prediction_list
    boxes, scores = [o.bbox.to_xyxy() for o in found], [o.score.value for o in found]
    return bm.Detections(boxes, scores, [o.category.id for o in found])


def with_supervision(model, conf, settings, image):
    def on_tile(tile):
        return sv.Detections.from_ultralytics(model(tile[..., ::-1], conf=conf)[0])

    found = sv.InferenceSlicer(on_tile, **settings)(image)
    return bm.Detections(found.xyxy, found.confidence, found.class_id)


def contenders_at(conf, path):
    model, ensemble = YOLO(path), partial(bm.Ensemble, [YOLO(path)], min_score=conf)
    sahi = AutoDetectionModel.from_pretrained("ultralytics", str(path), confidence_threshold=conf)
    plain, tiled = ensemble(), ensemble(tiles=TILE, max_detections=None)
    yield "no tiles", lambda image: plain([image])[0]
    for kind, metric in (("GREEDYNMM", "IOS"), ("NMS", "IOS"), ("NMS", "IOU")):
        yield f"sahi, {kind} on {metric}", partial(with_sahi, sahi, kind, metric)
    for title, settings in {
        "NMS on IOU": {},
        "NMS on IOS": {"overlap_metric": "IOS"},
        "NMM on IOS": {"overlap_metric": "IOS", "overlap_filter": "non_max_merge"},
    }.items():
        yield f"supervision, {title}", partial(with_supervision, model, conf, settings)
    yield "boxmeld", lambda image: tiled([image])[0]


def timed(method, spent):
    def call(*arguments, **keywords):
        started = time.perf_counter()
        result = method(*arguments, **keywords)
        spent.append(time.perf_counter() - started)
        return result

    return call


def live(path):
    images, labels, cells, spent = *mosaics(YOLO(path).names), {}, []
    BasePredictor.preprocess = timed(BasePredictor.preprocess, spent)
    AutoBackend.forward = timed(AutoBackend.forward, spent)
    for conf in (0.01, 0.25):
        for name, find in contenders_at(conf, path):
            find(images[0][:700, :700])
            spent.clear()
            started, found = time.perf_counter(), list(map(find, images))
            seconds = time.perf_counter() - started
            found = [own.numpy().replace(image_ids=[n] * len(own)) for n, own in enumerate(found)]
            mAP = files.evaluate(bm.Detections.cat(found), labels, max_detections=1000).mAP
            rest = f"{1 - sum(spent) / seconds:.1%}"
            cells.setdefault(name, []).extend([f"{mAP:.1f}", duration(seconds / len(images)), rest])
    header("Merge", *(f"{t} at {conf}" for conf in (0.01, 0.25) for t in ("mAP", "Time", "Rest")))
    for name, own in cells.items():
        row(name, *own)


def memory():
    """With a model that costs nothing, on an image that is in memory already."""
    image, found = np.full((20_000, 20_000, 3), 7, np.uint8), bm.Detections([[9, 9, 50, 50]], [0.9])
    ensemble = bm.Ensemble([lambda tile: found], tiles=TILE)
    before, started = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    ensemble([image])
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1000
    print(f"20,000 × 20,000: {duration(time.perf_counter() - started)}, and {grown:.0f} MB more.\n")


def main():
    if DATA is None:
        sys.exit("Set BOXMELD_DATA: this needs real detections and a real model.")
    start("Tiles", "YOLOX-Nano's candidates, then YOLO11n on two mosaics")
    memory()
    merging()
    print()
    live(DATA / "models/ultralytics/yolo11n.pt")


if __name__ == "__main__":
    main()
