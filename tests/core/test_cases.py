"""Inputs that break other libraries, on every back end."""

import math

import numpy as np
import pytest
import torch
from pytest import approx  # noqa: PT013

import boxmeld as bm
from scenes import DEFAULTS, VARIANTS, assert_same, name_of

A = [0, 0, 10, 10]
FAR = [50, 50, 60, 60]
every_method = pytest.mark.parametrize("method", DEFAULTS, ids=name_of)


@pytest.fixture
def tensor(device):
    return lambda values, dtype=torch.float32: torch.tensor(values, dtype=dtype, device=device)


@pytest.fixture
def table(tensor):
    def make(boxes, scores=(0.9, 0.8, 0.7), labels=None, box_format="xyxy"):
        return bm.Detections(tensor(boxes), scores[: len(boxes)], labels, box_format=box_format)

    return make


@every_method
@pytest.mark.parametrize("nothing", [[], np.empty((0, 4), np.float32)])
def test_nothing_found(table, method, nothing):
    output = method(table(nothing, [], []))
    assert (output.boxes.shape, output.boxes.dtype) == ((0, 4), torch.float32)
    assert (output.scores.shape, output.scores.dtype) == ((0,), torch.float32)
    for column in (output.labels, output.image_ids, output.indices):
        assert (column.shape, column.dtype) == ((0,), torch.int64)


def test_an_empty_source_still_votes(table):
    sources = table([A], [0.8], [3]), bm.Detections([], [])
    assert bm.WBF()(*sources).scores.tolist() == approx([0.4])
    assert bm.NMS()(*sources).scores.tolist() == approx([0.8])


def test_a_source_that_repeats_itself_votes_once(table):
    output = bm.WBF(weights=(3, 1))(table([A, A], [0.9, 0.9]), table([]))
    assert output.scores.tolist() == approx([0.675])


def test_weak_duplicates_do_not_drag_a_score_down(table):
    assert bm.WBF()(table([A] * 4, [0.9, 0.1, 0.1, 0.1])).scores.tolist() == approx([0.9])


@pytest.mark.parametrize("method", VARIANTS, ids=name_of)
def test_weight_zero_removes_a_source(table, method):
    output = method.replace(weights=(1, 0))(table([A]), table([FAR, FAR]))
    assert (output.boxes.tolist(), output.scores.tolist()) == ([A], approx([0.9]))


@pytest.mark.parametrize("method", [m for m in VARIANTS if m.moves_boxes], ids=name_of)
def test_scores_of_zero_fuse(table, method):
    output = method(table([A, A], [0, 0]))
    assert (output.boxes.tolist(), output.scores.tolist()) == ([A], [0])


def test_scores_whose_squares_underflow_fuse(table):
    output = bm.WBF()(table([A], [1e-30]), table([[0, 0, 10, 8]], [1e-30]))
    assert output.boxes.tolist() == [[0, 0, 10, 9]]


@every_method
def test_a_lone_box_comes_back_unchanged(table, method):
    lone = table([[10.1, -10.7, 50.3, 5e4]])
    assert_same(method(lone), lone)


def test_soft_nms_returns_decayed_scores(table):
    output = bm.SoftNMS(sigma=0.5)(table([A, [0, 0, 10, 8]]))
    assert output.scores.tolist() == approx([0.9, 0.2224], abs=1e-4)


def test_soft_nms_keeps_nothing_under_min_score(table):
    assert len(bm.SoftNMS(min_score=0.3)(table([A], [0.29]))) == 0
    assert len(bm.SoftNMS(min_score=0.3)(table([A], [0.3]))) == 1


def test_soft_nms_survives_extreme_settings(table):
    output = bm.SoftNMS(sigma=1e-60, min_score=0)(table([A, A, FAR]))
    assert (output.indices.tolist(), output.scores.tolist()) == ([0, 2, 1], approx([0.9, 0.7, 0]))


@every_method
def test_classes_never_meet(table, method):
    assert len(method(table([A, [-11, -11, -1, -1]], labels=[0, 1]))) == 2
    labels = [16777216, 16777217]
    output = method(table([A, A], labels=labels))
    assert (output.labels.tolist(), output.scores.tolist()) == (labels, approx([0.9, 0.8]))


@every_method
def test_ties_go_to_the_first_row(table, method):
    assert method(table([A] * 40, [0.5] * 40), max_detections=1).indices.tolist() == [0]


def test_zero_and_minus_zero_are_a_tie(table):
    assert bm.NMS()(table([A, A, FAR], [-0.0, 0.0, -1.0])).indices.tolist() == [0, 2]


@pytest.mark.parametrize("kind", [bm.NMS, bm.WBF, bm.NMW])
def test_on_the_threshold_is_no_match(table, kind):
    assert len(kind(iou_threshold=0.5)(table([A, [0, 0, 10, 5]]))) == 2


def test_a_threshold_that_float32_rounds_up(table):
    boxes = table([A, [0, 0, 10, 6]])
    assert len(bm.NMS(0.6)(boxes)) == 1  # as torchvision: float32(0.6) > 0.6
    assert len(bm.WBF(0.6)(boxes)) == 2
    assert bm.SoftNMS("linear", iou_threshold=0.6)(boxes).scores.tolist() == approx([0.9, 0.8])


def test_a_suppressed_box_suppresses_nothing(table):
    assert bm.NMS()(table([A, [3, 0, 13, 10], [6, 0, 16, 10]])).indices.tolist() == [0, 2]
    chain = [[3 * i, 0, 3 * i + 10, 10] for i in range(70)]
    assert bm.NMS()(table(chain, [0.5] * 70)).indices.tolist() == list(range(0, 70, 2))


@every_method
@pytest.mark.parametrize("overlap", ["iou", "ios", "diou"])
def test_boxes_without_area_survive(table, tensor, method, overlap):
    point = [5, 5, 5, 5]
    assert bm.ops.box_iou(tensor([point]), tensor([point]), overlap).item() == 0
    output = method.replace(overlap=overlap)(table([point, point, A]))
    assert output.boxes.tolist() == [point, point, A]


def test_tiny_boxes(tensor):
    tiny = tensor([[0, 0, 0.0005, 0.0005]])
    assert bm.ops.box_iou(tiny, tiny).item() == 1


@pytest.mark.parametrize("half", [torch.float16, torch.bfloat16])
def test_half_precision_is_widened(tensor, half):
    boxes = tensor([[0, 0, 300, 300]] * 2, half)
    assert bm.ops.nms(boxes, tensor([0.9, 0.8], half), 0.5).tolist() == [0]
    assert bm.ops.box_iou(boxes, boxes).dtype == torch.float32


def test_integers_are_widened(tensor):
    boxes = tensor([[0, 0, 60000, 60000], [0, 0, 60000, 30000]], torch.int32)
    assert bm.ops.paired_iou(boxes[0], boxes[1]).item() == 0.5


@every_method
@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_numbers_that_are_not_finite_are_named(table, method, bad):
    with pytest.raises(ValueError, match="boxes must be finite, but row 1 "):
        method(table([A, [0, 0, bad, 10], A]))
    with pytest.raises(ValueError, match="source 1: scores must be finite, but row 2 "):
        method(table([A]), table([A, A, A], [0.9, 0.8, bad]))


def test_overlaps_name_bad_rows(tensor):
    good, bad = tensor([A, A]), tensor([A, [0, math.nan, 1, 1]])
    for function in (bm.ops.box_iou, bm.ops.paired_iou):
        with pytest.raises(ValueError, match="boxes2 must be finite, but row 1 "):
            function(good, bad)
        with pytest.raises(ValueError, match=r"boxes1 .*xywh.*row 0 "):
            function(tensor([[10, 10, 0, 0], A]).requires_grad_(), good)


def test_coordinates_whose_area_would_overflow_are_refused(table):
    with pytest.raises(ValueError, match=r"under 1e\+18 in float32, but row 0"):
        bm.NMS()(table([[0, 0, 1e30, 1e30]]))


@every_method
def test_swapped_corners_are_named(table, method):
    with pytest.raises(ValueError, match=r"are these xywh\?.*row 1 "):
        method(table([A, [10, 10, 0, 0]]))


@pytest.mark.parametrize("method", DEFAULTS[1:], ids=name_of)
def test_only_nms_takes_negative_scores(table, method):
    boxes = table([A, A, FAR], [-2.0, -1.0, 3.0])
    assert bm.NMS()(boxes).indices.tolist() == [2, 1]
    with pytest.raises(ValueError, match=r"negative.*row 0 .*also row 1"):
        method(boxes)


@every_method
def test_inputs_stay_as_they_were(table, method):
    def sources():
        return table([A, [1, 0, 11, 10]]), table([A])

    given, method = sources(), method.replace(weights=(1, 2))
    assert_same(method(*given), method(*given))
    for used, fresh in zip(given, sources(), strict=True):
        assert_same(used, fresh)


def turned(degrees, size=(100, 10)):
    return [0, 0, *size, math.radians(degrees)]


@every_method
def test_crossed_rotated_boxes_both_survive(table, method):
    assert len(method(table([turned(45), turned(-45)], box_format="rotated"))) == 2


def test_fusion_knows_that_angles_wrap(table):
    sources = [table([turned(degrees)], box_format="rotated") for degrees in (89, -89)]
    assert bm.WBF()(*sources).boxes.tolist() == [approx(turned(90), abs=1e-5)]


def test_fusion_knows_that_a_quarter_turn_swaps_the_sides(table):
    sources = [table([box], box_format="rotated") for box in (turned(10), turned(102, (10, 100)))]
    assert bm.WBF()(*sources).boxes.tolist() == [approx(turned(11), abs=1e-5)]


def test_near_squares_do_not_spin(table):
    boxes = turned(0, (20.1, 19.9)), turned(2, (19.9, 20.1)), turned(91, (20, 20))
    output = bm.WBF()(*(table([box], box_format="rotated") for box in boxes))
    assert output.boxes.tolist() == [approx(turned(1, (20, 20)), abs=1e-4)]


def test_a_square_is_itself_after_a_quarter_turn(tensor):
    square, same = tensor([turned(0, (20, 20))]), tensor([turned(90, (20, 20))])
    assert bm.ops.box_iou(square, same, box_format="rotated").item() == approx(1, abs=1e-6)


@every_method
def test_a_limit_of_zero_with_nothing_in_play(table, method):
    assert len(method.replace(weights=(0, 1))(table([A]), table([]), max_detections=0)) == 0
