"""MMDetection models inside `Ensemble`."""

import pytest

from with_mmdet import tiny  # first, since it skips where MMDetection is missing

# isort: split
import mmcv
from mmdet.apis import init_detector

import boxmeld as bm


@pytest.fixture(scope="module")
def yolox(data):
    config = tiny.SHIPPED / "configs" / tiny.CONFIGS["yolox"]
    return init_detector(config, str(data / "models" / "yolox_nano_mmdet.pth"), "coco", "cpu")


def test_mirrored_and_rescaled_boxes_land_on_the_models_own(yolox, data):
    path = data / "demo" / "coffee.jpg"
    height, width = mmcv.imread(path).shape[:2]
    assert height != width
    best = tiny.predict(yolox, str(path))[0]
    ensemble = bm.Ensemble([yolox], bm.WBF(min_votes=6), flip=True, scales=(0.8, 1.0, 1.25))
    (found,) = ensemble([path])
    cup = found[found.labels == best.labels][0]
    assert ensemble.class_names[cup.labels.item()] == "cup"
    assert bm.ops.box_iou(cup.boxes, best.bboxes) > 0.9


def test_one_and_two_stage_models_and_one_without_nms_all_vote():
    models = [tiny.build(tiny.config(name)) for name in ("retinanet", "mask_rcnn", "detr")]
    images, settings = [tiny.IMAGE[..., ::-1]], {"min_score": 0.0, "max_detections": None}
    settings["candidate_score"] = 0.05
    alone = [
        bm.Ensemble([model], bm.NMS(iou_threshold=1), **settings)(images)[0] for model in models
    ]
    (together,) = bm.Ensemble(models, bm.WBF(), **settings)(images)
    assert all(len(source) for source in alone)
    assert together.scores.tolist() == pytest.approx(bm.WBF()(*alone).scores.tolist())


def test_a_model_that_pads_nothing_gets_whole_strides(data):
    """As MMYOLO's, whose necks fail on any other size."""
    config = tiny.SHIPPED / "configs" / tiny.CONFIGS["yolox"]
    model = init_detector(config, str(data / "models" / "yolox_nano_mmdet.pth"), "coco", "cpu")
    model.data_preprocessor.pad_size_divisor = 1
    (found,) = bm.Ensemble([model], scales=(0.83,))([data / "demo" / "coffee.jpg"])
    assert found.scores[0] > 0.5


def test_masks_are_the_model_s_own():
    model = tiny.build(tiny.config("mask_rcnn"))
    stock = tiny.predict(model)[:3]
    ensemble = bm.Ensemble([model], bm.NMS(0.5), min_score=0.05, max_detections=3)
    (found,) = ensemble([tiny.IMAGE[..., ::-1]])
    assert stock.masks.any()
    assert (found.masks.dense() == stock.masks.numpy()).all()
