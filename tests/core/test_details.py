"""Masks and keypoints in `Detections`, methods and `stitch`, against plain NumPy."""

import math
import pickle

import numpy as np
import pytest

import boxmeld as bm

BOX = [0, 0, 10, 10]


def one(score, **details):
    return bm.Detections([BOX], [score], **{name: [own] for name, own in details.items()})


@pytest.mark.parametrize("share", [0, 0.1, 0.9, 1])
def test_masks_round_trip_and_equal_pycocotools(share):
    rle = pytest.importorskip("pycocotools.mask")
    pixels = np.random.default_rng(0).random((20, 7, 5)) < share
    table = bm.Detections([BOX] * 20, [0.5] * 20, masks=pixels)
    assert (pickle.loads(pickle.dumps(table))[::2].masks.dense() == pixels[::2]).all()
    assert (table.masks.areas == pixels.sum((1, 2))).all()
    expected = rle.encode(np.asfortranarray(pixels.transpose(1, 2, 0), np.uint8))
    assert [own["counts"].encode() for own in table.masks.rle()] == [e["counts"] for e in expected]
    assert (table.replace(masks=expected).masks.dense() == pixels).all()


def test_masks_are_compact():
    y, x = np.ogrid[:2160, :3840]
    disc = (x - 2000) ** 2 + (y - 1000) ** 2 < 500**2
    assert len(pickle.dumps(one(0.5, masks=disc))) < 5_000


@pytest.mark.parametrize("method", [bm.WBF, bm.NMW])
@pytest.mark.parametrize("count", [2, 3, 4, 7, 10])
def test_a_mask_is_the_weighted_vote(count, method):
    rng = np.random.default_rng(count)
    for _ in range(10):
        pixels, (scores, weights) = (
            rng.random((count, 9, 11)) < 0.5,
            rng.uniform(0.3, 1, (2, count)),
        )
        sources = [one(score, masks=own) for score, own in zip(scores, pixels, strict=True)]
        expected = np.average(pixels, 0, scores * weights) > 0.5
        assert (method(weights=weights)(*sources).masks.dense() == expected).all()
        assert (bm.NMS()(*sources).masks.dense() == pixels[scores.argmax()]).all()


def test_keypoints_are_a_mean_in_which_strays_and_missing_ones_do_not_count():
    first = one(0.8, keypoints=[[2, 2, 1], [1, 1, 0.9], [0, 0, 0]])
    second = one(0.4, keypoints=[[3, 2, 0.5], [90, 90, 0.9], [7, 7, 0.6]])
    pull = 0.4 * 0.5 * math.exp(-1 / 18)
    expected = [[2 + pull / (0.8 + pull), 2, 1 / 1.2], [1, 1, 0.9], [7, 7, 0.2]]
    np.testing.assert_allclose(bm.WBF()(first, second).keypoints, [expected])
    assert (bm.SoftNMS()(first, second).keypoints[1] == second.keypoints[0]).all()


def test_a_source_counts_once_and_one_without_details_votes_on_boxes():
    twice = bm.Detections.cat(
        [one(0.5, keypoints=[[2, 2, 0.5]], masks=[[1, 0]]), one(0.4, keypoints=[[3, 3, 0.5]])]
    )
    fused = bm.WBF()(bm.Detections([BOX, [50, 50, 60, 60]], [0.9, 0.2]), twice)
    assert fused.scores.tolist() == pytest.approx([0.7, 0.1])
    assert fused.keypoints.tolist() == [[[2, 2, 0.5]], [[0, 0, 0]]]
    assert fused.masks.dense().tolist() == [[[True, False]], [[False, False]]]
    assert not fused.fields


def test_tensors():
    torch = pytest.importorskip("torch")
    table = one(0.5, keypoints=[[2, 2, 0.5]], masks=torch.ones(1, 3, 3)).to(torch.float32)
    fused = bm.WBF()(table, table)
    assert fused.keypoints.equal(torch.tensor([[[2, 2, 0.5]]]))
    assert (type(fused.numpy().keypoints), fused.masks.areas.tolist()) == (np.ndarray, [9])


def test_a_cut_mask_is_stitched():
    whole, windows = np.zeros((100, 180), bool), [[0, 0, 100, 100], [80, 0, 180, 100]]
    whole[10:50, 60:150] = np.tri(40, 90, 60, bool)
    columns = np.arange(180)
    left = bm.Detections([[60, 10, 100, 50]], [0.9], masks=[whole & (columns < 100)])
    right = bm.Detections([[80, 10, 150, 50]], [0.3], masks=[whole & (columns >= 80)])
    assert (bm.stitch([left, right], windows, (180, 100)).masks.dense() == whole).all()


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: one(1, keypoints=[[1, 2]]), "N, K, 3"),
        (lambda: one(1, keypoints=[[1, math.nan, 1]]), "finite"),
        (lambda: one(1, masks=[1, 0]), "H, W"),
        (lambda: one(1, masks={"size": [2, 2], "counts": [9, 9]}), "not a COCO mask"),
        (lambda: bm.Detections([BOX], [1], masks=np.ones((2, 3, 3))), "masks must have a row"),
        (lambda: bm.WBF()(one(1, masks=[[1]]), one(1, masks=[[1, 1]])), "1 × 1 and 2 × 1"),
        (lambda: bm.WBF()(*(one(1, keypoints=np.ones((k, 3))) for k in (2, 3))), "keypoints"),
    ],
)
def test_bad_input(make, cause):
    with pytest.raises(bm.InputError, match=cause):
        make()
