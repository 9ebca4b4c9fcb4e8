"""Real detectors' output, against torchvision and ensemble-boxes."""

import gzip
import json

import numpy as np
import pytest
import torch
import torchvision.ops

import boxmeld as bm
from scenes import RULES

DETECTORS = ["yolov5n", "yolox_nano", "nanodet_m"]


@pytest.mark.parametrize("threshold", [0.45, 0.7])
@pytest.mark.parametrize("detector", DETECTORS)
def test_nms_equals_torchvision_class_by_class(data, detector, threshold):
    arrays = np.load(data / "candidates" / f"{detector}.npz")
    table = bm.Detections(*(arrays[name] for name in ("boxes", "scores", "labels", "image_ids")))
    table = table.to("cpu")
    boxes, scores, image_ids = table.boxes, table.scores, table.image_ids
    groups, order = (image_ids * 100 + table.labels).sort(stable=True)
    kept = [
        rows[torchvision.ops.nms(boxes[rows], scores[rows], threshold)]
        for rows in order.split(groups.unique_consecutive(return_counts=True)[1].tolist())
    ]
    kept = torch.cat(kept).numpy()
    expected = kept[np.lexsort((kept, -scores[kept].numpy(), image_ids[kept].numpy()))]
    np.testing.assert_array_equal(bm.NMS(threshold)(table).indices, expected)


@pytest.fixture(scope="module")
def predictions(data):
    """For 25 images, each detector's boxes (within 0..1), scores (without ties) and labels."""
    rng, images = np.random.default_rng(0), {}
    for detector in DETECTORS:
        for row in json.loads(
            gzip.decompress((data / f"predictions/{detector}.json.gz").read_bytes())
        ):
            x, y, w, h = row["bbox"]
            if w * h > 0 and (row["image_id"] in images or len(images) < 25):
                box = [x / 700, y / 700, (x + w) / 700, (y + h) / 700]
                rows = images.setdefault(row["image_id"], {name: [] for name in DETECTORS})
                rows[detector].append((box, row["score"] + rng.random() / 1e6, row["category_id"]))
    return [[list(zip(*rows, strict=True)) for rows in image.values()] for image in images.values()]


@pytest.mark.parametrize(
    "method", [*(bm.WBF(0.55, rule) for rule in RULES[1:]), bm.NMW()], ids=[*RULES[1:], "nmw"]
)
def test_fusion_equals_ensemble_boxes(predictions, method):
    theirs, weights = pytest.importorskip("ensemble_boxes"), [2, 1, 1]
    for models in predictions:
        given = list(zip(*models, strict=True))
        if isinstance(method, bm.NMW):
            boxes, scores, labels = theirs.non_maximum_weighted(*given, weights)
        else:
            boxes, scores, labels = theirs.weighted_boxes_fusion(
                *given, weights, conf_type=method.rule
            )
        sources = [bm.Detections(*map(np.array, model)) for model in models]
        output = method.replace(weights=weights)(*sources)
        found = np.column_stack([output.labels, output.boxes, output.scores])
        expected = np.column_stack([labels, boxes, scores.clip(max=1)])
        distances = np.abs(found[:, None] - expected).max(-1)  # near-ties may change places
        assert len(found) == len(expected)
        assert max(distances.min(0).max(), distances.min(1).max()) < 1e-6
