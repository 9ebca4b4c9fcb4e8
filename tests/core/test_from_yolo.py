import numpy as np
import pytest

import boxmeld as bm


def head(images=2, channels=4 + 3 + 2, anchors=70):
    raw = np.random.default_rng(0).random((images, channels, anchors), np.float32)
    raw[:, :4] *= 100
    return raw


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("images", [0, 1, 2])
def test_equals_plain_numpy(images, multi_label):
    raw = head(images)
    dense = raw[:, 4:7].transpose(0, 2, 1)
    is_picked = (dense > 0.6) & (multi_label | (dense == dense.max(2, keepdims=True)))
    image_ids, anchors, labels = np.nonzero(is_picked)
    expected = bm.Detections(raw[image_ids, :4, anchors], dense[is_picked], box_format="cxcywh")
    for given in (raw, raw.astype(np.float64), np.asfortranarray(raw)):
        found = bm.from_yolo(given, 0.6, multi_label=multi_label, class_count=3)
        np.testing.assert_array_equal(found.boxes, expected.boxes)
        np.testing.assert_array_equal(found.scores, expected.scores)
        assert (found.labels.tolist(), found.image_ids.tolist()) == (
            labels.tolist(),
            image_ids.tolist(),
        )
        assert found.fields["anchor"].tolist() == anchors.tolist()
        np.testing.assert_array_equal(found.fields["extra"], raw[image_ids, 7:, anchors])


def test_rotated_boxes():
    raw = head()
    found = bm.from_yolo(raw, 0.9, box_format="rotated")
    rows = raw[found.image_ids, :, found.fields["anchor"]]
    np.testing.assert_array_equal(found.boxes, rows[:, [0, 1, 2, 3, 8]])
    assert found.labels.max() == 3


@pytest.mark.parametrize(
    ("raw", "options", "message"),
    [
        (head()[0], {}, "its shape is"),
        (head().transpose(0, 2, 1), {}, "transpose it"),
        (head() * 3, {}, "pass class_count"),
        (head(), {"class_count": 6}, "room for 5"),
        (head(), {"conf": 25}, "conf must be from 0 to 1"),
    ],
)
def test_what_is_no_head(raw, options, message):
    with pytest.raises(bm.InputError, match=message):
        bm.from_yolo(raw, **options)
