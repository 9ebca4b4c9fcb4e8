import gzip
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from boxmeld import files

SMALL = ("yolov5n", "yolox_nano", "nanodet_m")


def by_pycocotools(labels, records):
    truth = COCO(labels)
    run = COCOeval(truth, truth.loadRes(records), "bbox")
    run.evaluate()
    run.accumulate()
    run.summarize()
    return tuple(100 * run.stats[:3])


def scene(put, seed, noises, images=30):
    """Labels with crowds and unordered ids, and a source with tied scores for each noise."""
    chance = np.random.default_rng(seed)
    ids = chance.permutation(1000)[:images].tolist()
    objects = [
        {"image_id": id, "category_id": int(chance.integers(1, 4)), "bbox": box.tolist()}
        for id in ids[1:]
        for box in chance.integers(30, 200, (4, 4))
    ]
    labels = {
        "info": {},
        "images": [{"id": id} for id in ids],
        "categories": [{"id": id, "name": f"kind {id}"} for id in range(1, 5)],
        "annotations": [
            {**item, "id": n + 1, "iscrowd": int(n % 17 == 0), "area": 100}
            for n, item in enumerate(objects)
        ],
    }
    sources = [
        [
            {
                **item,
                "bbox": (item["bbox"] + chance.uniform(-noise, noise, 4).round(1))
                .round(1)
                .tolist(),
                "score": round(chance.uniform(0.1, 1), 1),
            }
            for item in [*objects, {**objects[0], "image_id": ids[0]}]
        ]
        for noise in noises
    ]
    paths = [put(f"{n}.json", json.dumps(source)) for n, source in enumerate(sources)]
    return put("labels.json", json.dumps(labels)), paths


@pytest.mark.parametrize("seed", range(3))
def test_equals_pycocotools(seed, put):
    labels, (path,) = scene(put, seed, [10])
    expected = by_pycocotools(labels, json.loads(path.read_text()))
    assert files.evaluate(files.read(path), files.read(labels)) == pytest.approx(expected, 1e-9)


def test_equals_pycocotools_on_real_predictions(data):
    labels, path = data / "coco/instances_40.json", data / "predictions/detr_r50.json.gz"
    truth = files.read(labels)
    ids = {image.id for image in truth.images}
    records = [r for r in json.loads(gzip.decompress(path.read_bytes())) if r["image_id"] in ids]
    ours = files.evaluate(files.read(path), truth, unlabelled="skip")
    assert ours == pytest.approx(by_pycocotools(labels, records), 1e-9)


def test_predictions_on_unlabelled_images(put):
    labels = files.read(put("labels/a.txt", "0 .5 .5 .2 .2").parent)
    put("found/a.txt", "0 .5 .5 .2 .2 .6")
    found = files.read(put("found/b.txt", "0 .5 .5 .2 .2 .9").parent)
    with pytest.raises(ValueError, match=r"'b'.*unlabelled='skip'"):
        files.evaluate(found, labels)
    assert files.evaluate(found, labels, unlabelled="skip").mAP == pytest.approx(100)
    assert files.evaluate(found, labels, unlabelled="background").mAP == pytest.approx(50)
    assert files.evaluate(files.read(put("none.json", "[]")), labels) == (0, 0, 0)


@pytest.mark.parametrize(("names", "floor"), [(SMALL, 25.1), ((*SMALL, "detr_r50"), 31.3)])
def test_real_ensembles_reach_their_floors(names, floor, data):
    labels = files.read(data / "coco/instances_1000.json")
    sources = [files.read(data / f"predictions/{name}.json.gz") for name in names]
    assert files.evaluate(files.fuse(sources, max_detections=100), labels).mAP >= floor
