"""`Ensemble` on Ultralytics and torchvision models."""

from copy import deepcopy

import numpy as np
import pytest
import torch

pytest.importorskip("ultralytics")

from ultralytics import RTDETR, YOLO

import boxmeld as bm
from adapters.seeded_torchvision import seeded_detector
from adapters.seeded_yolo import SIZE, YAMLS, seeded_yolo
from adapters.seeding import as_tensor, picture
from boxmeld.adapting.protocol import adapter_for
from boxmeld_adapters import torchvision, ultralytics

IMAGES = [picture(7, 60, 110), picture(8, 130, 70)]
BGR_IMAGES = [image[..., ::-1] for image in IMAGES]


def small_yolo(task="v8"):
    model = seeded_yolo(YAMLS[task])
    model.overrides["imgsz"] = SIZE
    return model


def rows(table):
    columns = (table.scores, table.labels, table.boxes)
    return sorted(zip(*(column.tolist() for column in columns), strict=True))


@pytest.mark.parametrize("scale", [1, 4 / 3])
@pytest.mark.parametrize("task", ["v8", "segment", "obb"])
def test_ultralytics_candidates_include_all_that_predict_can_return(task, scale):
    model = small_yolo(task)
    tables = ultralytics.detector(model)(IMAGES, scale, 0.3)
    assert model.predictor is None
    results = model(BGR_IMAGES, imgsz=round(SIZE * scale), conf=0.3, iou=1.0)
    for table, result in zip(tables, results, strict=True):
        expected = rows(ultralytics.to_detections(result))
        assert expected
        assert all(row in rows(table) for row in expected)
        assert table.scores.min() > 0.3


@pytest.mark.parametrize("kind", ["rtdetr", "without_nms"])
def test_ultralytics_models_without_candidates_give_finished_boxes(kind):
    torch.manual_seed(0)
    model = RTDETR("yolov8n-rtdetr.yaml") if kind == "rtdetr" else small_yolo("detect")
    model.overrides |= {"imgsz": 160} if kind == "rtdetr" else {"nms": False}
    tables = ultralytics.detector(model)(IMAGES, 1, 0.001)
    for table, result in zip(tables, model(BGR_IMAGES, conf=0.001), strict=True):
        assert rows(table) == rows(ultralytics.to_detections(result)) != []


@pytest.mark.parametrize(("family", "scale"), [("mask_rcnn", 1.5), ("fcos", 0.75), ("ssd", 1)])
def test_torchvision_candidates_are_stock_outputs_without_nms(family, scale):
    model = seeded_detector(family)
    stock = deepcopy(model)
    stock.transform.min_size, stock.transform.max_size = (round(96 * scale),), round(160 * scale)
    settings = {"score_thresh": 0.4, "nms_thresh": 1.0, "detections_per_img": 10_000}
    vars(getattr(stock, "roi_heads", stock)).update(settings)
    bm.attach(model, bm.WBF())  # an ensemble looks behind it
    tables = torchvision.detector(model)(IMAGES, scale, 0.4)
    for table, output in zip(tables, stock(list(map(as_tensor, IMAGES))), strict=True):
        assert rows(table) == rows(torchvision.to_detections(output)) != []


def test_a_torchvision_model_is_left_as_it_was():
    model = seeded_detector("mask_rcnn").train()
    model.backbone.eval()
    inputs, twin = list(map(as_tensor, IMAGES)), deepcopy(model)
    assert len(bm.Ensemble([model], flip=True, scales=(0.5, 1))(IMAGES)[0]) > 0
    assert [m.training for m in model.modules()] == [m.training for m in twin.modules()]
    torch.testing.assert_close(model.eval()(inputs), twin.eval()(inputs), rtol=0, atol=0)


def test_ultralytics_and_torchvision_mixed():
    yolo, fcos = small_yolo(), seeded_detector("fcos", classes=4)
    yolo.model.names = {label: f"thing {label}" for label in range(80)}
    with pytest.raises(ValueError, match=r"model 1 has no class names.*'thing 0'"):
        bm.Ensemble([yolo, fcos])

    names = ["__background__", "thing_5", "other", "Thing 2"]
    ensemble = bm.Ensemble(
        [yolo, fcos],
        bm.WBF(weights=(1, 2)),
        class_names=[None, names],
        candidate_score=0.15,
        max_detections=None,
    )
    assert ensemble.class_names == {**yolo.names, 80: "other"}
    (found,) = ensemble(IMAGES[:1])

    def candidates(model, label):
        (table,) = adapter_for(model).detector(model)(IMAGES[:1], 1, 0.15)
        has_area = (table.boxes[:, 2:] > table.boxes[:, :2]).all(1)
        table = table[(table.labels == label) & has_area]
        return bm.Detections(table.boxes, table.scores)

    yolos_own = next(label for label in found.labels.tolist() if label not in (2, 5, 80))
    for label, expected in {
        5: bm.WBF(weights=(1, 2))(candidates(yolo, 5), candidates(fcos, 1)),
        2: bm.WBF(weights=(1, 2))(candidates(yolo, 2), candidates(fcos, 3)),
        80: bm.WBF()(candidates(fcos, 2)),
        yolos_own: bm.WBF()(candidates(yolo, yolos_own)),
    }.items():
        expected = expected[expected.scores > 0.25]
        assert len(expected) > 0
        torch.testing.assert_close(found[found.labels == label].boxes, expected.boxes)
        torch.testing.assert_close(found[found.labels == label].scores, expected.scores)
    assert "other" in ultralytics.to_results(found, IMAGES[0], ensemble.class_names).verbose()


@pytest.mark.parametrize("views", [{"flip": True}, {"scales": (1, 0.8)}])
def test_the_views_of_a_real_model_agree(data, views):
    model = YOLO(data / "models" / "yolox_nano_ultralytics.onnx")
    paths = sorted((data / "coco" / "images").iterdir())[:12]
    agreed = bm.Ensemble([model], bm.WBF(min_votes=2), **views)(paths)
    overlaps = []
    for found, result in zip(agreed, model(paths, conf=0.7), strict=True):
        sure = ultralytics.to_detections(result)
        matches = bm.ops.box_iou(sure.boxes, found.boxes) * (sure.labels[:, None] == found.labels)
        overlaps += [max(row, default=0) for row in matches.tolist()]
    assert len(overlaps) > 10
    assert min(overlaps) > 0.7
    assert np.mean(overlaps) > 0.9


@pytest.mark.parametrize("kind", ["v8", "obb", "fcos"])
def test_tiles_equal_stitching_by_hand(kind):
    model = seeded_detector(kind) if kind == "fcos" else small_yolo(kind)
    image, tiles, settings = picture(7, 150, 200), bm.Tiles(96), {"candidate_score": 0.1}
    ensemble = bm.Ensemble([model], tiles=tiles, batch_size=1, max_detections=None, **settings)
    plain = bm.Ensemble([model], min_score=0.1, max_detections=None, **settings)
    windows, tables = tiles.windows(200, 150), []
    for x1, y1, x2, y2 in windows.tolist():
        (own,) = plain([image[y1:y2, x1:x2]])
        shift = [x1, y1, 0, 0, 0] if kind == "obb" else [x1, y1, x1, y1]
        tables.append(own.replace(boxes=own.boxes + torch.tensor(shift)))
    expected = bm.stitch(tables, windows, (200, 150), bm.NMS(1.0))
    assert rows(ensemble([image])[0]) == rows(expected[expected.scores > 0.25]) != []
