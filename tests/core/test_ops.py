import numpy as np
import pytest
import torch
import torchvision.ops

import boxmeld as bm
from boxmeld import ops
from scenes import crowd, source

A = [0, 0, 10, 10]


@pytest.mark.parametrize("threshold", [0, 0.1, 0.3, 1 / 3, 0.5, 0.6, 0.7, 1])
def test_nms_equals_torchvision_where_overlaps_sit_on_the_threshold(device, threshold):
    rng = np.random.default_rng(0)
    corner, size = rng.integers(6, size=(150, 2)), rng.integers(1, 7, (150, 2))
    boxes = torch.tensor(np.hstack([corner, corner + size])).float()
    scores = torch.tensor(rng.integers(-5, 5, 150)).float()
    kept = ops.nms(boxes.to(device), scores.to(device), threshold)
    assert kept.tolist() == torchvision.ops.nms(boxes, scores, threshold).tolist()


def test_functions_equal_methods(device):
    table = source(np.random.default_rng(0), 40, device, images=1)
    given = table.boxes, table.scores, table.labels
    assert torch.equal(ops.batched_nms(*given, 0.4), bm.NMS(0.4)(table).indices)
    indices, scores = ops.soft_nms(*given, sigma=0.3, max_detections=9)
    expected = bm.SoftNMS(sigma=0.3)(table, max_detections=9)
    assert torch.equal(indices, expected.indices)
    assert torch.equal(scores, expected.scores)
    for function, kind in ((ops.weighted_boxes_fusion, bm.WBF), (ops.non_maximum_weighted, bm.NMW)):
        fused = function(*given, [0] * 15 + [1] * 25, weights=(1, 2, 1))
        expected = kind(weights=(1, 2, 1))(table[:15], table[15:], table[:0])
        assert torch.equal(fused.boxes, expected.boxes)
        assert torch.equal(fused.scores, expected.scores)


def test_fusion_names_the_cluster_of_each_row(device):
    far, lone = [50, 50, 60, 60], [90, 90, 99, 99]
    boxes = torch.tensor([far, A, lone, A, far, A], device=device)
    given = boxes, [0.3, 0.9, 0.8, 0.8, 0.4, 0.7], None, [0, 0, 0, 1, 1, 2]
    assert ops.weighted_boxes_fusion(*given).clusters.tolist() == [2, 0, 1, 0, 2, 0]
    fused = ops.weighted_boxes_fusion(*given, weights=[1, 1, 0], min_votes=2)
    assert (fused.indices.tolist(), fused.clusters.tolist()) == ([1, 4], [1, 0, -1, 0, 1, -1])
    fused = ops.weighted_boxes_fusion(*given, max_detections=1)
    assert fused.clusters.tolist() == [-1, 0, -1, 0, -1, 0]
    assert ops.weighted_boxes_fusion(boxes[:0], [], [], []).clusters.shape == (0,)


def test_any_memory_layout_gives_the_same_result():
    rng = np.random.default_rng(0)
    rows = np.hstack([crowd(rng, 50), rng.random((50, 1))]).astype(np.float32)
    expected = ops.nms(rows[:, :4].copy(), rows[:, 4].copy(), 0.5)
    assert (type(expected), expected.dtype) == (np.ndarray, np.int64)
    read_only = rows.copy()
    read_only.flags.writeable = False
    tracked = torch.tensor(rows, requires_grad=True)
    for table in (rows, np.asfortranarray(rows), rows.astype(">f4"), read_only, tracked):
        assert ops.nms(table[:, :4], table[:, 4], 0.5).tolist() == expected.tolist()


def test_float64_scores_are_not_rounded():
    assert ops.nms(torch.tensor([A, A]), np.array([0.5, 0.5 + 1e-12]), 0.5).tolist() == [1]


def test_thresholds_may_be_numpy_or_torch_numbers():
    for threshold in (np.float32(0.5), torch.tensor(0.5), np.array(0.5)):
        assert ops.nms([A, A], [0.9, 0.8], threshold).tolist() == [0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.nms([A, A], [0.9], 0.5), "scores must have one value for each of the 2"),
        (lambda: ops.nms([A], [0.9], 50), "iou_threshold must be from 0 to 1"),
        (lambda: ops.nms([A, [1, 2]], [0.9, 0.8], 0.5), "boxes has rows of unequal length"),
        (lambda: ops.nms([[A]], [0.9], 0.5), "boxes must be a table"),
        (lambda: ops.nms([A], [0.9], 0.5, max_detections=-1), "max_detections"),
        (lambda: ops.soft_nms([A], [0.9], sigma=0), "sigma"),
        (lambda: ops.batched_nms([A, A], [0.9, 0.8], [1, 1.5], 0.5), "idxs must be whole.*row 1"),
        (lambda: ops.weighted_boxes_fusion([A], [0.9], sources=[-1]), "sources.*row 0"),
        (lambda: ops.weighted_boxes_fusion([A], [1], None, [2], weights=[1, 1]), "one per weight"),
        (lambda: ops.weighted_boxes_fusion([A], [0.9], weights=[1, 1]), "2 weights for 1 source"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_same_inside_torch_compile_and_autocast(device):
    def step(boxes, scores):
        kept = ops.nms(boxes * 2, scores, 0.5)
        fused = ops.weighted_boxes_fusion(boxes, scores).boxes
        return kept + 1, ops.soft_nms(boxes, scores)[1], ops.box_iou(fused, boxes[kept])

    table = source(np.random.default_rng(0), 20, device)
    expected = step(table.boxes, table.scores)
    compiled = torch.compile(step, backend="eager")(table.boxes, table.scores)
    torch.testing.assert_close(compiled, expected, rtol=0, atol=0)
    with torch.autocast(device):
        torch.testing.assert_close(step(table.boxes, table.scores), expected, rtol=0, atol=0)
