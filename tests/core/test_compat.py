"""`compat.ensemble_boxes` against the package that it replaces."""

import copy
import inspect

import numpy as np
import pytest

from boxmeld.compat import ensemble_boxes as ours
from scenes import RULES, crowd

theirs = pytest.importorskip("ensemble_boxes")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

A = [0.0, 0.0, 0.5, 0.5]
FUNCTIONS = ["weighted_boxes_fusion", "non_maximum_weighted", "nms", "soft_nms", "nms_method"]


def models(seed):
    """Some boxes stick out of the image, some have swapped corners and one has no area."""
    rng, counts = np.random.default_rng(seed), (40, 25, 60)
    boxes = [crowd(rng, count) / 130 + 0.5 for count in counts]
    boxes[0][::5] = boxes[0][::5, [2, 1, 0, 3]]
    boxes[1][3, 2] = boxes[1][3, 0]
    scores = [rng.uniform(0.01, 0.6, count) for count in counts]
    columns = boxes, scores, [rng.integers(3, size=count) for count in counts]
    return [[part.tolist() if seed % 2 else part for part in column] for column in columns]


def assert_same_results(name, given, columns=(0, 1, 2), **options):
    found = getattr(ours, name)(*given, **options)
    expected = getattr(theirs, name)(*copy.deepcopy(given), **options)
    for column in columns:
        np.testing.assert_allclose(found[column], expected[column], atol=1e-6)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_signatures(name):
    def parameters(module):
        listed = inspect.signature(getattr(module, name)).parameters.values()
        return [(parameter.name, parameter.default) for parameter in listed]

    assert parameters(ours) == parameters(theirs)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("rule", RULES[1:])
@pytest.mark.parametrize("allows_overflow", [False, True])
def test_weighted_boxes_fusion(seed, rule, allows_overflow):
    options = {"weights": [None, [2, 1, 3]][seed // 2], "skip_box_thr": 0.05 * seed}
    options |= {"conf_type": rule, "allows_overflow": allows_overflow}
    assert_same_results("weighted_boxes_fusion", models(seed), **options)


@pytest.mark.parametrize("seed", range(4))
def test_the_other_functions(seed):
    given, weights = models(seed), [None, [2, 1, 3]][seed // 2]
    assert_same_results("non_maximum_weighted", given, weights=weights, skip_box_thr=0.1)
    assert_same_results("nms", given, weights=weights, iou_thr=0.4)
    for method in (1, 2):  # their scores are not decayed
        assert_same_results("soft_nms", given, (0, 2), weights=weights, method=method, thresh=0.05)


def test_soft_nms_returns_decayed_scores():
    _, scores, _ = ours.soft_nms([[A, [0, 0, 0.5, 0.4]]], [[0.9, 0.8]], [[1, 1]])
    assert scores == pytest.approx([0.9, 0.2224], abs=1e-4)


def test_scores_pass_one_only_if_allowed():
    given = [[A, A], []], [[0.9, 0.9], []], [[0, 0], []]
    assert ours.weighted_boxes_fusion(*given, [3, 1])[1] == [1]
    overflowed = ours.weighted_boxes_fusion(*given, [3, 1], allows_overflow=True)[1]
    assert overflowed == pytest.approx([1.35])


@pytest.mark.parametrize("name", FUNCTIONS)
class TestEveryFunction:
    def test_pixels_are_not_clipped(self, name):
        boxes, _, labels = getattr(ours, name)([[[10, -5, 50, 50]], []], [[0.9], []], [[7], []])
        assert (boxes.tolist(), labels.tolist()) == ([[10, -5, 50, 50]], [7])

    def test_nothing_found(self, name):
        for given in ([[], []], []):
            result = getattr(ours, name)(given, given, given)
            assert [column.shape for column in result] == [(0, 4), (0,), (0,)]

    def test_is_quiet_and_leaves_its_input_alone(self, name, capsys):
        given, kept = models(0), models(0)
        result = getattr(ours, name)(*given, weights=[1, 0, 2])
        np.testing.assert_equal(given, kept)
        assert all(np.isfinite(column).all() for column in result)
        assert capsys.readouterr() == ("", "")

    def test_bad_input_raises(self, name):
        function = getattr(ours, name)
        with pytest.raises(ValueError, match=r"\[2\] boxes, \[1\] scores"):
            function([[A, A]], [[0.9]], [[0, 0]])
        with pytest.raises(ValueError, match="3 weights for 1"):
            function([[A]], [[0.9]], [[0]], weights=[1, 1, 1])
        with pytest.raises(ValueError, match="finite, but row 1"):
            function([[A, [0, 0, np.nan, 1]]], [[0.9, 0.8]], [[0, 0]])


def test_names_as_labels():
    boxes, scores = [[[0.1, 0.1, 0.5, 0.5]] * 3], [[0.9, 0.8, 0.7]]
    for function in (ours.nms, ours.soft_nms, ours.weighted_boxes_fusion):
        assert sorted(set(function(boxes, scores, [["hen", "goat", "hen"]])[2])) == ["goat", "hen"]
    assert ours.weighted_boxes_fusion(boxes, scores, [["3", "3", "3"]])[2].tolist() == [3.0]


@pytest.mark.parametrize("rule", ["avg", "max", "box_and_model_avg", "absent_model_aware_avg"])
def test_scores_in_percent_are_not_flattened(rule):
    boxes = [[[0.1, 0.1, 0.2, 0.2], [0.5, 0.5, 0.7, 0.7]]]
    fused = ours.weighted_boxes_fusion(boxes, [[95, 30]], [[0, 0]], conf_type=rule)
    assert fused[1].tolist() == [95, 30]
