"""`stitch`, on a detector that sees exactly the part of each object that is in its window."""

import math

import numpy as np
import pytest

import boxmeld as bm
from boxmeld import files

SIZE = (260, 260)


def seen(objects, windows, score=0.8, labels=None):
    objects, tables = np.array(objects, float).reshape(-1, 4), []
    labels = np.zeros(len(objects), int) if labels is None else np.array(labels)
    for window in windows:
        parts = objects.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
        shown = (parts[:, 2:] > parts[:, :2]).all(1)
        tables.append(bm.Detections(parts[shown], [score] * shown.sum(), labels[shown]))
    return tables


def in_order(boxes):
    return np.array(sorted(np.asarray(boxes).round(3).tolist()))


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("overlap", [0, 0.2, 0.5])
@pytest.mark.parametrize(
    "box",
    [[50, 20, 130, 50], [50, 50, 130, 130], [30, 30, 230, 230], [0, 0, 260, 260], [84, 84, 96, 96]],
    ids=["two tiles", "four", "nine", "the image", "in an overlap"],
)
def test_an_object_comes_out_whole(box, overlap, whole):
    windows = bm.Tiles(100, overlap, whole).windows(*SIZE)
    found = bm.stitch(seen([box], windows), windows, SIZE)
    np.testing.assert_allclose(found.boxes, [box])
    np.testing.assert_allclose(found.scores, [0.8])
    assert set(found.clusters.tolist()) == {0}


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    "pair",
    [
        [[40, 20, 90, 50], [90, 20, 140, 50]],
        [[50, 20, 130, 40], [50, 41, 130, 61]],
        [[40, 10, 150, 70], [84, 30, 96, 50]],
        [[60, 20, 99, 50], [101, 20, 140, 50]],
    ],
    ids=["side by side", "both cut", "one in the other", "at a window's edge"],
)
def test_neighbours_stay_two(pair, whole):
    windows = bm.Tiles(100, whole=whole).windows(*SIZE)
    found = bm.stitch(seen(pair, windows), windows, SIZE)
    np.testing.assert_allclose(in_order(found.boxes), in_order(pair))


@pytest.mark.parametrize("seed", range(5))
def test_scattered_objects_are_found_once_in_any_order_of_windows(seed):
    rng, size = np.random.default_rng(seed), (2400, 1800)
    cells = np.stack(np.meshgrid(range(0, 2400, 60), range(0, 1800, 60)), -1).reshape(-1, 2)
    objects = np.hstack(
        [cells + rng.uniform(5, 20, cells.shape), cells + rng.uniform(35, 55, cells.shape)]
    )
    labels = rng.integers(2, size=len(objects))
    windows = rng.permutation(bm.Tiles(int(rng.integers(90, 400)), whole=False).windows(*size))
    tables = seen(objects, windows, labels=labels)
    found, given = bm.stitch(tables, windows, size), bm.Detections.cat(tables)
    assert len(found) == len(objects)
    assert bm.ops.box_iou(objects, found.boxes).max(1).min() > 0.999
    assert (found.labels[found.clusters] == given.labels).all()
    assert (found.clusters[found.indices] == range(len(found))).all()


@pytest.mark.parametrize("angle", [0, 0.2, -0.3, math.pi - 0.2])
@pytest.mark.parametrize("is_turned", [False, True])
def test_rotated_parts(angle, is_turned):
    along = np.array([math.cos(angle), math.sin(angle)]) * np.sign(math.cos(angle))
    left, right = (
        [*((90, 50) - 25 * along), 70, 10, angle],
        [*((90, 50) + 25 * along), 70, 10, angle],
    )
    if is_turned:  # the same rectangle, as another model writes it
        right[2:] = 10, 70, angle + math.pi / 2
    tables = [bm.Detections([box], [0.8], box_format="rotated") for box in (left, right)]
    found = bm.stitch(tables, [[0, 0, 100, 100], [80, 0, 180, 100]], (180, 100))
    whole = np.array([[90, 50, 120, 10, angle]])
    assert len(found) == 1
    assert bm.ops.box_iou(found.boxes, whole, box_format="rotated").item() > 0.999


def test_classes_stay_apart_unless_the_method_says_otherwise():
    windows = bm.Tiles(100, whole=False).windows(180, 100)
    left, right = seen([[50, 20, 130, 50]], windows)
    tables = [left, right.replace(labels=[1])]
    assert len(bm.stitch(tables, windows, (180, 100))) == 2
    assert len(bm.stitch(tables, windows, (180, 100), bm.NMS(class_agnostic=True))) == 1


def test_the_overview_does_not_veto_small_objects_and_a_lone_fragment_is_weak():
    windows = bm.Tiles(100).windows(2000, 100)
    tables = [bm.Detections([], [])] * len(windows)
    tables[0] = bm.Detections([[10, 10, 16, 16], [85, 40, 100, 60]], [0.8, 0.8])
    small, fragment = bm.stitch(tables, windows, (2000, 100)).scores
    assert small > 0.75
    assert fragment < 0.25


def test_tensors_fields_limits_and_nothing():
    torch, windows = pytest.importorskip("torch"), bm.Tiles(100).windows(*SIZE)
    tables = seen([[50, 20, 130, 50], [200, 200, 220, 220]], windows)
    tables = [t.replace(fields={"view": [n] * len(t)}).to("cpu") for n, t in enumerate(tables)]
    found = bm.stitch(tables, torch.tensor(windows), SIZE, max_detections=1)
    assert (len(found), type(found.boxes)) == (1, torch.Tensor)
    assert found.fields["view"] == bm.Detections.cat(tables).fields["view"][found.indices]
    assert len(bm.stitch(seen([], windows), windows, SIZE)) == len(bm.stitch([], [], SIZE)) == 0


WINDOWS = [[0, 0, 100, 100], [80, 0, 180, 100]]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((WINDOWS, (180, 100)), "add each window's x1 and y1"),
        ((WINDOWS[:1], (180, 100)), "each of the 2 tables"),
        ((WINDOWS, (100, 180)), "width, height"),
        ((WINDOWS, (50, 100)), "must have an area in the image"),
        ((WINDOWS, (100, 180, 3)), "width, height"),
        (([[0, 0, 100, 100], [80, 0, math.nan, 100]], (180, 100)), "windows"),
        ((WINDOWS, (180, 100), bm.WBF(min_votes=2)), "each window is one source"),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises(bm.InputError, match=cause):
        bm.stitch([bm.Detections([[10, 10, 30, 30]], [0.8])] * 2, *arguments)


@pytest.mark.parametrize(
    ("name", "floors"), [("small", (15.9, 13.0)), ("mixed", (25.0, 21.5)), ("big", (31.0, 28.3))]
)
def test_accuracy_on_real_tiles(name, floors, data):
    arrays = dict(np.load(data / f"tiles/{name}.npz"))
    labels = files.read(data / f"tiles/{name}.json.gz")
    given = bm.Detections(*(arrays[key] for key in ("boxes", "scores", "labels")))
    tables = [given[arrays["views"] == view] for view in range(len(arrays["windows"]))]
    for cut, floor in zip((0.01, 0.25), floors, strict=True):
        found = []
        for image in labels.images:
            views = np.flatnonzero(arrays["view_image_ids"] == image.id)
            strong = [tables[view][tables[view].scores > cut] for view in views]
            own = bm.stitch(strong, arrays["windows"][views], image.size)
            found.append(own.replace(image_ids=[image.id] * len(own)))
        assert files.evaluate(bm.Detections.cat(found), labels, max_detections=1000).mAP >= floor
