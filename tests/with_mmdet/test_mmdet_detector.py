"""A model as a source for `Ensemble`."""

import copy

import numpy as np
import pytest
import torch

from with_mmdet import tiny  # first, since it skips where MMDetection is missing

# isort: split
import mmcv
from mmdet.apis import init_detector
from mmdet.registry import MODELS

import boxmeld as bm
from boxmeld_adapters.mmdet import detector, to_detections

RGB = tiny.IMAGE[..., ::-1]


def over(min_score, result):
    detections = to_detections(result)
    return detections[detections.scores > min_score]


@pytest.mark.parametrize(
    "name",
    ["retinanet", "fcos", "yolox", "rtmdet_ins", "condinst", "mask_rcnn", "cascade_rcnn", "htc"],
)
def test_candidates_are_those_that_nms_would_get(name):
    cfg = tiny.config(name)
    tiny.final_test_cfg(cfg).update(score_thr=0.99, max_per_img=1)
    (found,) = detector(tiny.build(cfg))([RGB], 1.0, 0.1)
    tiny.assert_same(found, over(0.1, tiny.raw_candidates(name, score_thr=0.1)), atol=1e-4)


@pytest.mark.parametrize("name", ["paa", "panoptic_fpn"])
def test_candidates_come_before_voting_and_panoptic_fusion(name):
    (found,) = detector(tiny.build(tiny.config(name)))([RGB], 1.0, 0.1)
    assert 0 < len(bm.NMS(iou_threshold=0.6)(found)) < len(found)


@pytest.mark.parametrize("name", ["mask_rcnn", "htc", "condinst"])
def test_no_masks_are_computed(name):
    model = tiny.build(tiny.config(name))
    calls = []
    for path, module in model.named_modules():
        if "mask_head" in path:
            module.register_forward_hook(lambda *_: calls.append(1))
    detector(model)([RGB], 1.0, 0.1)
    assert not calls
    tiny.predict(model)
    assert calls


@pytest.mark.parametrize("name", ["detr", "centernet", "yolact"])
def test_finished_boxes_where_there_are_no_candidates(name):
    model = tiny.build(tiny.config(name))
    finished = tiny.predict(model)
    min_score = finished.scores.median().item()
    tiny.assert_same(detector(model)([RGB], 1.0, min_score)[0], over(min_score, finished))


def test_a_model_in_training_with_a_method_attached_is_left_as_it_was():
    model = tiny.build(tiny.config("mask_rcnn"))
    (expected,) = detector(model)([RGB], 1.0, 0.1)
    bm.attach(model, bm.WBF(iou_threshold=0.3))
    fused = tiny.predict(model)
    model.train()
    model.backbone.layer4[0].bn1.train()  # the config freezes all batch norms

    def state():
        modes = [module.training for module in model.modules()]
        return modes, model.cfg.to_dict(), copy.deepcopy(model.roi_head.test_cfg)

    before, weights = state(), copy.deepcopy(model.state_dict())
    source = detector(model)
    source([RGB], 1.5, 0.1)
    tiny.assert_same(source([RGB], 1.0, 0.1)[0], expected)
    assert state() == before
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)
    tiny.assert_same(tiny.predict(model.eval()), fused)


@pytest.mark.parametrize(
    ("name", "scale", "shape"),
    [
        ("retinanet", 2.0, (192, 256)),
        ("yolox", 0.5, (64, 64)),
        ("rtmdet", 1.3, (192, 192)),  # pads to a fixed size, which must suit its neck
        ("centernet", 2.0, (128, 160)),  # has no Resize
    ],
)
def test_scale_multiplies_the_input_size(name, scale, shape):
    model = tiny.build(tiny.config(name))
    shapes = []
    model.backbone.register_forward_pre_hook(lambda _, args: shapes.append(args[0].shape[2:]))
    found = detector(model)([RGB, RGB], scale, 0.0)
    assert shapes == [shape] * len(found) == [shape] * 2


def test_boxes_of_a_model_without_resize_are_scaled_back():
    model = tiny.build(tiny.config("centernet"))
    doubled = tiny.predict(model, mmcv.imrescale(tiny.IMAGE, 2.0))
    doubled.bboxes /= 2
    tiny.assert_same(detector(model)([RGB], 2.0, 0.0)[0], doubled)


def test_real_boxes_land_in_the_same_place_at_every_scale(data):
    config = tiny.SHIPPED / "configs" / tiny.CONFIGS["yolox"]
    model = init_detector(config, str(data / "models" / "yolox_nano_mmdet.pth"), "coco", "cpu")
    image = mmcv.imread(data / "demo" / "coffee.jpg")
    best = tiny.predict(model, image)[0]
    source = detector(model)
    assert source.class_names[best.labels.item()] == "cup"
    for scale in (0.8, 1.0, 1.25):
        (found,) = source([np.ascontiguousarray(image[..., ::-1])], scale, 0.01)
        cup = bm.NMS()(found[found.labels == best.labels], max_detections=1)
        assert bm.ops.box_iou(cup.boxes, best.bboxes) > 0.85


def test_class_names_are_not_guessed():
    model = tiny.build(tiny.config("cascade_rcnn"))
    assert detector(model).class_names is None  # init_detector has put in COCO's 80
    model.dataset_meta = {"classes": ("ant", "bee", "fly")}
    assert detector(model).class_names == {0: "ant", 1: "bee", 2: "fly"}


def test_unsuitable_models_are_refused():
    with pytest.raises(ValueError, match="init_detector"):
        detector(MODELS.build(tiny.config("retinanet").model))
    with pytest.raises(ValueError, match="no boxes"):
        detector(MODELS.build(tiny.config("solo").model))
