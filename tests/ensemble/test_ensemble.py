"""`Ensemble` on plain functions, whose answers are known."""

import math

import numpy as np
import pytest
from PIL import Image

import boxmeld as bm

A, B = [10.0, 10, 30, 30], [50.0, 10, 70, 30]
BLANK = np.zeros((60, 100, 3), np.uint8)


def painted(height=60, width=100, box=(12, 8, 40, 24)):
    image = np.zeros((height, width, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2], 0] = 255
    return image


def find_red(image):
    ys, xs = np.nonzero(image[..., 0] > 127)
    if len(xs) == 0:
        return bm.Detections([], [])
    return bm.Detections([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]], [0.8])


def says(*rows, names=None):
    """A model that finds these (box, score, label) in `painted()` and in its mirror image."""

    def model(image):
        boxes, scores, labels = zip(*rows, strict=True) if rows else ([], [], [])
        if image[10, 70, 0]:
            boxes = [[100 - x2, y1, 100 - x1, y2] for x1, y1, x2, y2 in boxes]
        return bm.Detections(boxes, scores, labels)

    model.class_names = names
    return model


def answer(models, *args, **kwargs):
    """(box, score, name or label) for each output."""
    ensemble = bm.Ensemble(models, *args, **kwargs)
    (found,) = ensemble([painted()])
    names = [ensemble.class_names.get(label, label) for label in found.labels.tolist()]
    boxes = found.boxes.round(2).tolist()
    return list(zip(boxes, (round(s, 4) for s in found.scores.tolist()), names, strict=True))


@pytest.mark.parametrize("batch_size", [1, 2, 8])
def test_every_view_lands_on_the_original_box(batch_size):
    boxes = [(12, 8, 40, 24), (4, 60, 20, 96)]
    images = [painted(60, 100, boxes[0]), BLANK, painted(120, 48, boxes[1])]
    method = bm.WBF(iou_threshold=0.99, min_votes=6)
    ensemble = bm.Ensemble([find_red], method, True, (0.5, 1, 2), batch_size=batch_size)
    wide, blank, tall = ensemble(iter(images))
    assert len(blank) == 0
    for found, box in zip((wide, tall), boxes, strict=True):
        assert found.boxes.tolist() == [pytest.approx(box)]
        assert found.scores.tolist() == [pytest.approx(0.8)]
        assert found.image_ids.tolist() == [0]


def test_a_mirrored_rotated_box_turns_back():
    def tilted(image):
        is_mirrored = image[10, 70, 0] > 0
        box = [70, 30, 40, 4, -0.5] if is_mirrored else [30, 30, 40, 4, 0.5]
        return bm.Detections([box], [0.5], box_format="rotated")

    assert answer([tilted], bm.NMS(), flip=True) == [([30, 30, 40, 4, 0.5], 0.5, 0)]


@pytest.mark.parametrize("flip", [False, True])
def test_weights_are_per_model(flip):
    models = [says((A, 0.8, 0)), says((A, 0.4, 0), (B, 0.8, 0))]
    found = answer(models, bm.WBF(weights=(3, 1)), flip, min_score=0.1)
    assert found == [(A, 0.7, 0), (B, 0.2, 0)]


def test_a_model_of_weight_0_is_not_run():
    def broken(image):
        raise AssertionError

    assert answer([broken, says((A, 0.8, 0))], bm.WBF(weights=(0, 1))) == [(A, 0.8, 0)]


def test_a_weak_vote_counts_but_is_no_output():
    models = [says((A, 0.48, 0)), says((A, 0.04, 0), (B, 0.3, 0))]
    assert answer(models) == [(A, 0.26, 0)]
    assert answer(models, candidate_score=0.1) == []


@pytest.mark.parametrize("limit", [1, 300])
def test_min_votes_counts_models_not_their_views(limit):
    models = [says((B, 1.0, 0), (A, 0.3, 0)), says((A, 0.3, 0))]
    assert len(answer(models, flip=True)) == 2
    assert answer(models, bm.WBF(min_votes=2), True, max_detections=limit) == [(A, 0.3, 0)]
    assert answer([says(), says()], bm.WBF(min_votes=2), True) == []


def test_min_votes_counts_the_views_of_a_lone_model():
    def one_sided(image):
        return bm.Detections([A], [0.9])

    assert len(answer([one_sided], flip=True)) == 2
    assert answer([one_sided], bm.WBF(min_votes=2), flip=True) == []


@pytest.mark.parametrize("method", [bm.WBF(), bm.WBF(rule="avg"), bm.WBF(min_votes=2)])
def test_a_model_that_does_not_know_a_class_does_not_vote_against_it(method):
    first = says((A, 0.5, 0), (B, 0.9, 1), names=["person", "dog"])
    second = says((A, 0.7, 1), (B, 0.4, 0), names=["kite", "Person"])
    expected = [(B, 0.9, "dog"), (A, 0.6, "person"), (B, 0.4, "kite")]
    assert answer([first, second], method, flip=True) == expected
    assert answer([first, second], method, max_detections=2) == expected[:2]


def test_a_model_that_knows_a_class_votes_against_it():
    models = [says((B, 0.9, 1), names=["person", "dog"]), says(names=["dog"])]
    assert answer(models) == [(B, 0.45, "dog")]


def test_classes_meet_when_agnostic():
    models = [says((A, 0.9, 1), names=["car", "van"]), says((A, 0.5, 0), names=["car"])]
    assert answer(models, bm.WBF(class_agnostic=True)) == [(A, 0.7, "van")]


def test_other_methods():
    models = [says((A, 0.9, 0)), says(([10.0, 10, 30, 26], 0.8, 0))]
    assert answer(models, bm.NMS()) == [(A, 0.9, 0)]
    assert answer(models, {"type": "soft_nms"}) == [(A, 0.9, 0)]
    assert [row[1] for row in answer(models, bm.SoftNMS(), min_score=0.2)] == [0.9, 0.2224]


def test_boxes_are_clipped_and_bad_ones_dropped():
    rows = ([-5.0, 10, 30, 70], 0.9, 0), ([110.0, 0, 120, 9], 0.9, 0), (B, math.nan, 0)
    with pytest.warns(RuntimeWarning, match="NaN or infinity"):
        assert answer([says(*rows)]) == [([0, 10, 30, 60], 0.9, 0)]


def test_a_functions_own_table_is_not_changed():
    table = bm.Detections([A], [0.9])
    bm.Ensemble([lambda image: table], flip=True, scales=(0.5,))([BLANK])
    assert table.boxes.tolist() == [A]


def test_kinds_of_image(tmp_path):
    image, exif = Image.fromarray(painted()), Image.Exif()
    exif[0x0112] = 6  # "turn clockwise to view"
    image.save(tmp_path / "plain.png")
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    red = painted()[..., 0]
    Image.fromarray(red.astype(np.uint16) * 200 + 1000).save(tmp_path / "deep.png")
    backwards = np.ascontiguousarray(painted()[..., ::-1])[..., ::-1]
    images = [*tmp_path.iterdir(), str(tmp_path / "plain.png"), image.convert("RGBA"), red]
    for found in bm.Ensemble([find_red], flip=True)([*images, image, backwards]):
        np.testing.assert_allclose(found.boxes, [[12, 8, 40, 24]])
    assert bm.Ensemble([find_red])([]) == []


@pytest.mark.parametrize(
    ("images", "error", "message"),
    [
        ("image.jpg", TypeError, "list of images"),
        (BLANK, TypeError, "list of images"),
        ([BLANK.tolist()], TypeError, "not list"),
        ([BLANK / 255], ValueError, "float64 of shape"),
        ([BLANK.transpose(2, 0, 1)], ValueError, r"shape \(3, 60, 100\)"),
        ([BLANK[:0]], ValueError, "needs pixels"),
        (["no such file.jpg"], OSError, "no such file.jpg"),
    ],
)
def test_bad_images(images, error, message):
    with pytest.raises(error, match=message):
        bm.Ensemble([find_red])(images)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"models": find_red}, TypeError, "must be a list"),
        ({"models": []}, TypeError, "at least one"),
        ({"models": ["yolo26n.pt"]}, TypeError, "model 0 must be a loaded model"),
        ({"models": [np.shape]}, TypeError, "model 0 must return Detections"),
        ({"models": [says(([30, 30, 20, 20], 0.5, 0))]}, ValueError, "are these xywh"),
        ({"models": [says((A, 0.5, 2), names=["cat"])]}, ValueError, "found class 2"),
        ({"method": bm.WBF(weights=(1, 1)), "flip": True}, ValueError, "weights are per model"),
        ({"method": bm.WBF(min_votes=2)}, ValueError, "counts views here, and there are 1"),
        (
            {"models": [find_red] * 2, "method": bm.WBF(min_votes=3), "flip": True},
            ValueError,
            "counts models here, and there are 2",
        ),
        ({"scales": 1.5}, TypeError, "list of numbers"),
        ({"scales": ()}, ValueError, "scales must be"),
        ({"scales": (0, 1)}, ValueError, "scales must be"),
        ({"scales": (640,)}, ValueError, "scales must be"),
        ({"min_score": 25}, ValueError, "min_score must be from 0 to 1"),
        ({"max_detections": -1}, ValueError, "max_detections"),
        ({"batch_size": 0}, ValueError, "batch_size"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        bm.Ensemble(**{"models": [find_red], **arguments})([BLANK])
