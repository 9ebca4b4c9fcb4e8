import math

import numpy as np
import pytest
import torch
import torchvision.ops

import reference
from boxmeld.ops import box_iou, paired_iou
from scenes import crowd

UPRIGHT = ["iou", "ios", "giou", "diou", "ciou"]
ROTATED = ["iou", "ios", "diou", "probiou"]
KINDS = [*((name, "xyxy") for name in UPRIGHT), *((name, "rotated") for name in ROTATED)]
every_kind = pytest.mark.parametrize(("overlap", "box_format"), KINDS)


def boxes_for(box_format, count, seed=0):
    return torch.tensor(crowd(np.random.default_rng(seed), count, rotated=box_format == "rotated"))


@every_kind
def test_matches_the_reference(device, overlap, box_format):
    a, b = (boxes_for(box_format, n, n).float().to(device) for n in (19, 37))
    a[0, 2:4] = 0 if box_format == "rotated" else a[0, :2]
    expected = [[reference.overlap(x, y, overlap) for y in b.tolist()] for x in a.tolist()]
    matrix = box_iou(a, b, overlap, box_format=box_format)
    assert (matrix.dtype, matrix.device) == (torch.float32, a.device)
    np.testing.assert_allclose(matrix.cpu(), expected, atol=2e-6)
    assert torch.equal(paired_iou(a[:, None], b, overlap, box_format=box_format), matrix)
    tracked = box_iou(a.requires_grad_(), b, overlap, box_format=box_format)
    torch.testing.assert_close(tracked, matrix)


def test_iou_equals_torchvision_bit_for_bit(device):
    a, b = boxes_for("xyxy", 70).float(), boxes_for("xyxy", 130, 1).float()
    assert torch.equal(box_iou(a.to(device), b.to(device)).cpu(), torchvision.ops.box_iou(a, b))


@pytest.mark.parametrize(
    ("overlap", "theirs"),
    [("giou", "generalized_box_iou"), ("diou", "distance_box_iou"), ("ciou", "complete_box_iou")],
)
def test_agrees_with_torchvision(overlap, theirs):
    a, b = boxes_for("xyxy", 40), boxes_for("xyxy", 50, 1)
    torch.testing.assert_close(box_iou(a, b, overlap), getattr(torchvision.ops, theirs)(a, b))


@every_kind
def test_gradients_are_the_derivatives(overlap, box_format):
    a, b = (boxes_for(box_format, 6, seed).requires_grad_() for seed in (0, 1))
    assert torch.autograd.gradcheck(
        lambda a, b: box_iou(a, b, overlap, box_format=box_format), (a, b), fast_mode=True
    )


@every_kind
def test_gradients_stay_finite_for_equal_and_empty_boxes(overlap, box_format):
    a = boxes_for(box_format, 3).float()
    a[0] = 0
    box_iou(a.requires_grad_(), a, overlap, box_format=box_format).sum().backward()
    assert a.grad.isfinite().all()


def test_gradients_reach_other_formats_and_half_precision():
    a = torch.tensor([[5.0, 5, 10, 10]], dtype=torch.float16, requires_grad=True)
    paired_iou([[6, 5, 10, 10]], a, box_format="cxcywh").backward()
    assert a.grad[0, 0].item() == pytest.approx(2000 / 110**2, rel=1e-3)
    with torch.no_grad():
        assert not box_iou(a, a).requires_grad


def test_batch_dimensions_broadcast(device):
    a = boxes_for("xyxy", 2 * 5).float().reshape(2, 1, 5, 4).to(device)
    b = boxes_for("xyxy", 3 * 7, 1).float().reshape(3, 7, 4).to(device)
    matrix = box_iou(a, b)
    assert matrix.shape == (2, 3, 5, 7)
    for i, j in np.ndindex(2, 3):
        assert torch.equal(matrix[i, j], box_iou(a[i, 0], b[j]))


@pytest.mark.parametrize(("n", "m"), [(0, 3), (3, 0), (0, 0), (1, 1), (300, 1), (1, 300)])
def test_every_size_has_its_shape(device, n, m):
    a, b = torch.ones(n, 4, device=device), torch.ones(m, 4, device=device)
    assert box_iou(a, b).shape == (n, m)
    assert paired_iou(a, a).shape == (n,)


def test_arrays_give_arrays_in_their_precision():
    boxes = boxes_for("xyxy", 600).numpy()
    for given, dtype in ((boxes, np.float64), (boxes.astype("f2"), np.float32)):
        assert box_iou(given, given).dtype == dtype
    assert (paired_iou(boxes, boxes.tolist()) == 1).all()


def test_awkward_rotated_pairs_agree_with_shapely(device):
    rng, pairs = np.random.default_rng(0), []
    for _ in range(60):
        x, y, angle = *rng.uniform(-2000, 2000, 2), rng.uniform(-7, 7)
        w, h = rng.uniform(1, 500), 10 ** rng.uniform(-3, 2)
        c, s, box = math.cos(angle), math.sin(angle), [x, y, w, h, angle]
        others = [
            [x, y, w / 2, h / 3, angle],  # nested
            [x + c * w, y + s * w, w, h, angle],  # touching
            [x + c * w / 3, y + s * w / 3, w, h, angle],  # sharing two edges
            [x, y, w, h, angle + h / w],  # barely crossed
            [x, y, h, w, angle + math.pi / 2],
        ]
        pairs += [(box, other) for other in others]
    a, b = torch.tensor(pairs, dtype=torch.float32, device=device).unbind(1)
    expected = [reference.overlap(*pair) for pair in zip(a.tolist(), b.tolist(), strict=True)]
    np.testing.assert_allclose(paired_iou(a, b, box_format="rotated").cpu(), expected, atol=1e-5)
    np.testing.assert_allclose(paired_iou(a, a, box_format="rotated").cpu(), 1, atol=1e-6)


def test_a_matrix_that_cannot_fit_is_refused():
    boxes = np.zeros((3_000_000, 4), np.float32)
    with pytest.raises(MemoryError, match=r"36,000\.0 GB"):
        box_iou(boxes, boxes)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((np.ones((2, 5)), np.ones((2, 5))), {}, "rotated.*trailing score"),
        ((np.ones(4), np.ones((2, 4))), {}, "tables"),
        ((np.ones((2, 1, 4)), np.ones((3, 1, 4))), {}, "leading sizes"),
        ((np.ones((1, 4)), np.ones((1, 4)), "jaccard"), {}, "overlap must be one of"),
        ((np.ones((1, 4)), np.ones((1, 4)), "probiou"), {}, "for rotated boxes"),
        ((np.ones((1, 5)), np.ones((1, 5)), "giou"), {"box_format": "rotated"}, "upright"),
        ((np.ones((1, 5)), -np.ones((1, 5))), {"box_format": "rotated"}, "negative size"),
        ((np.ones((0, 4)), np.full((1, 4), np.nan)), {}, "boxes2 must be finite"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        box_iou(*arguments, **options)
