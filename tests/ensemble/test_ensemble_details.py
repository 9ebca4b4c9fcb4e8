"""Masks and keypoints in an `Ensemble`: of a function whose answers are known, and real models."""

import numpy as np
import pytest
from PIL import Image

import boxmeld as bm

SHAPE = np.zeros((130, 200), bool)
SHAPE[20:100, 30:170] = True
SHAPE[40:60, 50:70] = False
IMAGE = np.repeat(SHAPE[..., None], 3, 2).astype(np.uint8) * 255


def find_white(image):
    """Its keypoints are the top left and the top right corner."""
    pixels = image[..., 0] > 127
    if (box := Image.fromarray(pixels).getbbox()) is None:
        return bm.Detections([], [], keypoints=[], masks=[])
    sure = [0.9 * (box[1] > 0 and 0 < x < image.shape[1]) for x in box[::2]]
    points = [[box[0], box[1], sure[0]], [box[2], box[1], sure[1]]]
    return bm.Detections([box], [0.8], keypoints=[points], masks=[pixels])


@pytest.mark.parametrize("method", [bm.WBF(), bm.NMS()])
@pytest.mark.parametrize("tiles", [None, 64, bm.Tiles(64, whole=False)])
@pytest.mark.parametrize("views", [{}, {"flip": True}, {"flip": True, "scales": (1, 2)}])
def test_they_come_back_in_place(views, tiles, method):
    ensemble = bm.Ensemble([find_white], method, **views, tiles=tiles, flip_keypoints=[1, 0])
    nothing, found = ensemble([IMAGE * 0, IMAGE])
    assert (len(nothing), len(found), dict(found.fields)) == (0, 1, {})
    assert (found.masks.dense() == SHAPE).all()
    np.testing.assert_allclose(found.keypoints[0, :, :2], [[30, 20], [170, 20]], atol=1e-6)


def test_a_flip_needs_to_know_left_from_right(monkeypatch):
    for order in (None, [0, 0], [1, 0, 2]):
        with pytest.raises(bm.InputError, match="flip_keypoints"):
            bm.Ensemble([find_white], flip=True, flip_keypoints=order)([IMAGE])
    monkeypatch.setattr(find_white, "keypoint_names", ["top_left", "top_right"], raising=False)
    (found,) = bm.Ensemble([find_white], bm.WBF(), flip=True)([IMAGE])
    np.testing.assert_allclose(found.keypoints, [[[30, 20, 0.9], [170, 20, 0.9]]])


def test_a_model_without_them_votes_on_boxes():
    def boxes_only(image):
        return bm.Detections([[30, 20, 170, 100]], [1.0])

    (found,) = bm.Ensemble([boxes_only, find_white])([IMAGE])
    assert (found.scores.tolist(), found.masks.areas.tolist()) == ([0.9], [SHAPE.sum()])


@pytest.mark.parametrize("task", ["seg", "pose"])
def test_real_yolo(task, data):
    model = pytest.importorskip("ultralytics").YOLO(data / f"models/ultralytics/yolo11n-{task}.pt")
    from boxmeld_adapters.ultralytics import to_results

    for path in sorted((data / "coco/people").iterdir())[:3]:
        stock = model(path, retina_masks=True)[0][:1]
        plain, flipped = (
            to_results(bm.Ensemble([model], *own)([path])[0], path, model.names)
            for own in ([bm.NMS(0.7)], [bm.WBF(), True])
        )
        if task == "pose":
            assert plain.keypoints.data[:1].allclose(stock.keypoints.data, atol=0.01)
            shifts = (flipped.keypoints.xy - stock.keypoints.xy).norm(dim=2)[
                :, stock.keypoints.conf[0] > 0.8
            ]
            assert shifts.mean(1).min() < 0.05 * stock.boxes.xywh[0, 2:].max()
        for result, least in ((plain, 0.98), (flipped, 0.85)) if task == "seg" else ():
            ours, theirs = result.masks.data, stock.masks.data
            assert ((ours & theirs).sum((1, 2)) / (ours | theirs).sum((1, 2))).max() > least
        assert flipped.plot().shape == stock.orig_img.shape


@pytest.mark.parametrize("family", ["mask_rcnn", "keypoint_rcnn"])
def test_torchvision_gives_stock_s(family):
    pytest.importorskip("torchvision")
    from adapters.seeded_torchvision import seeded_detector
    from adapters.seeding import as_tensor, picture

    model, image = seeded_detector(family), picture(7, 60, 110)
    method = bm.NMS(model.roi_heads.nms_thresh)
    (found,), (stock,) = (
        bm.Ensemble([model], method, max_detections=5)([image]),
        model([as_tensor(image)]),
    )
    assert found.boxes.allclose(stock["boxes"][:5], atol=1e-3)
    if family == "mask_rcnn":
        expected = (stock["masks"][:5, 0] > 0.5).numpy()
        assert expected.any()
        assert (found.masks.dense() == expected).mean() > 0.999
    else:
        assert (
            found.keypoints[..., :2]
            .isclose(stock["keypoints"][:5, :, :2], atol=0.01)
            .float()
            .mean()
            > 0.98
        )
