import numpy as np
import pytest
import torch

from with_mmdet import tiny  # first, since it skips where MMDetection is missing

# isort: split
from mmcv.transforms import Compose
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from mmengine.dataset import pseudo_collate

import boxmeld as bm
from boxmeld_adapters.mmdet import detector, to_detections

WBF = {"type": "boxmeld.WBF", "iou_threshold": 0.3}
AXES = {"horizontal": (1,), "vertical": (0,), "diagonal": (0, 1)}


def run_tta(model, tta_cfg, direction="horizontal", kind="BoxmeldTTAModel", **packing):
    """Two views of two copies of the image: as it is, and mirrored."""
    flips = [{"type": "RandomFlip", "prob": prob, "direction": direction} for prob in (0.0, 1.0)]
    resize = {"type": "Resize", "scale": (128, 128), "keep_ratio": True}
    transforms = [flips, [resize], [dict(type="PackDetInputs", **packing)]]
    pipeline = Compose(
        [{"type": "LoadImageFromNDArray"}, {"type": "TestTimeAug", "transforms": transforms}]
    )
    batch = pseudo_collate([pipeline({"img": tiny.IMAGE, "img_id": n}) for n in range(2)])
    tta_model = MODELS.build(ConfigDict(type=kind, module=model, tta_cfg=tta_cfg))
    with torch.no_grad():
        results = tta_model.test_step(batch)
    assert [result.img_id for result in results] == [0, 1]
    return results[1].pred_instances


def mirrored_back(detections, axes):
    boxes = detections.boxes.clone()
    for axis in axes:
        columns = [0, 2] if axis == 1 else [1, 3]
        boxes[:, columns] = tiny.IMAGE.shape[axis] - boxes[:, columns[::-1]]
    return bm.Detections(boxes, detections.scores, detections.labels)


def test_each_views_candidates_are_a_source():
    model = tiny.build(tiny.config("retinanet"))
    rgb = tiny.IMAGE[..., ::-1]
    plain, mirrored = detector(model)([rgb, rgb[:, ::-1]], 1.0, model.test_cfg.score_thr)
    nms = dict(WBF, weights=[2, 1], min_votes=2)
    expected = bm.Method.from_dict(nms)(plain, mirrored_back(mirrored, (1,)), max_detections=9)
    tiny.assert_same(run_tta(model, {"nms": nms, "max_per_img": 9}), expected, atol=1e-3)


@pytest.mark.parametrize("direction", AXES)
def test_finished_boxes_are_fused_and_masks_follow(direction):
    cfg = tiny.config("rtmdet_ins")
    cfg.model.data_preprocessor.pad_size_divisor = 32
    del cfg.test_dataloader.dataset.pipeline[2]  # its Pad, which the views lack
    model, axes = tiny.build(cfg), AXES[direction]
    plain, mirrored = tiny.predict(model), tiny.predict(model, np.flip(tiny.IMAGE, axes).copy())
    sources = to_detections(plain), mirrored_back(to_detections(mirrored), axes)
    expected = bm.Method.from_dict(WBF)(*sources, max_detections=100)
    masks = torch.cat([plain.masks, mirrored.masks.flip([axis + 1 for axis in axes])])

    result = run_tta(model, {"nms": WBF}, direction)

    tiny.assert_same(result, expected, atol=1e-2)
    assert (expected.indices >= len(plain)).any()
    assert (result.masks != masks[expected.indices]).float().mean() < 1e-3


def test_nms_of_finished_boxes_is_stock_tta():
    model = tiny.build(tiny.config("faster_rcnn"))
    limits = {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100}
    stock = run_tta(model, limits, kind="DetTTAModel")
    ours = dict(limits, nms={"type": "boxmeld.NMS"})
    tiny.assert_same(run_tta(model, dict(ours, candidates=False)), stock)


def test_the_stock_tta_model_takes_our_types():
    model = tiny.build(tiny.config("faster_rcnn"))
    everything = run_tta(model, {"nms": None, "max_per_img": None}, kind="DetTTAModel")
    expected = bm.Method.from_dict(WBF)(to_detections(everything), max_detections=100)
    tiny.assert_same(run_tta(model, {"nms": WBF, "max_per_img": 100}, kind="DetTTAModel"), expected)


def test_a_model_without_nms_and_a_model_that_finds_nothing():
    assert 0 < len(run_tta(tiny.build(tiny.config("detr")), None)) < 100
    cfg = tiny.config("mask_rcnn")
    cfg.model.test_cfg.rcnn.score_thr = 1.1
    nothing = run_tta(tiny.build(cfg), None)
    assert (nothing.bboxes.shape, len(nothing.masks)) == ((0, 4), 0)


@pytest.mark.parametrize(
    ("tta_cfg", "packing", "message"),
    [
        ({"nms": {"type": "nms", "iou_threshold": 0.5}}, {}, "needs a boxmeld method"),
        ({"max_per_image": 10}, {}, "no key 'max_per_image'"),
        ({"nms": dict(WBF, weights=[1, 1, 1])}, {}, "3 weights for 2"),
        (None, {"meta_keys": ("img_shape", "ori_shape", "scale_factor")}, "meta_keys"),
    ],
)
def test_bad_settings(tta_cfg, packing, message):
    with pytest.raises(ValueError, match=message):
        run_tta(tiny.build(tiny.config("retinanet")), tta_cfg, **packing)
