"""The functions of ensemble-boxes 1.0.9, with its signatures, defaults and results.

As there, swapped corners are repaired, boxes are clipped to 0..1 and those without area are
skipped. The differences, all where that package is wrong, are listed in docs/ensemble-boxes.md.
"""

import math
from itertools import chain
from typing import Any

import numpy as np

from boxmeld import columns
from boxmeld.faults import refuse_bad_rows
from boxmeld.kernels import dispatch, formulas
from boxmeld.kernels.plan import NEGATIVE_SCORE, NO_LIMIT, Candidates, Fusion, Plan
from boxmeld.methods import NMS, NMW, WBF, DecayName, Method, Rule, SoftNMS

__all__ = ["nms", "nms_method", "non_maximum_weighted", "soft_nms", "weighted_boxes_fusion"]

Result = tuple[np.ndarray, np.ndarray, np.ndarray]

_LARGEST_NORMALISED = 2.0


def weighted_boxes_fusion(
    boxes_list: Any,
    scores_list: Any,
    labels_list: Any,
    weights: Any = None,
    iou_thr: float = 0.55,
    skip_box_thr: float = 0.0,
    conf_type: Rule = "avg",
    allows_overflow: bool = False,
) -> Result:
    """Boxes, scores and labels (as floats), by descending score."""
    method = WBF(iou_thr, conf_type, weights=weights)
    rule = getattr(formulas, conf_type.upper())
    if allows_overflow and rule == formulas.AVG:
        rule = formulas.OVERFLOWING_AVG
    plan = method.plan._replace(fusion=Fusion(rule, 1, math.inf if allows_overflow else 1.0))
    return _fuse(method, plan, (boxes_list, scores_list, labels_list), skip_box_thr)


def non_maximum_weighted(
    boxes_list: Any,
    scores_list: Any,
    labels_list: Any,
    weights: Any = None,
    iou_thr: float = 0.55,
    skip_box_thr: float = 0.0,
) -> Result:
    """Boxes, scores and labels (as floats), by descending score."""
    method = NMW(iou_thr, weights=weights)
    return _fuse(method, method.plan, (boxes_list, scores_list, labels_list), skip_box_thr)


def nms(
    boxes: Any,
    scores: Any,
    labels: Any,
    iou_thr: float = 0.5,
    weights: Any = None,
) -> Result:
    """Boxes, scores and labels, by label and then by descending score."""
    return nms_method(boxes, scores, labels, 3, iou_thr, weights=weights)


def soft_nms(
    boxes: Any,
    scores: Any,
    labels: Any,
    method: int = 2,
    iou_thr: float = 0.5,
    sigma: float = 0.5,
    thresh: float = 0.001,
    weights: Any = None,
) -> Result:
    """As `nms`, with decayed scores > `thresh`. Method 1 is linear and 2 is Gaussian."""
    return nms_method(boxes, scores, labels, method, iou_thr, sigma, thresh, weights)


def nms_method(
    boxes: Any,
    scores: Any,
    labels: Any,
    method: int = 3,
    iou_thr: float = 0.5,
    sigma: float = 0.5,
    thresh: float = 0.001,
    weights: Any = None,
) -> Result:
    """`soft_nms` for method 1 or 2, and `nms` for 3. Scores are scaled by weight / Σ weights."""
    if method not in (1, 2, 3):
        raise ValueError(f"method must be 1 (linear), 2 (Gaussian) or 3 (NMS), not {method!r}")
    chosen: Method = NMS(iou_thr, weights=weights)
    if method != 3:
        above = math.nextafter(thresh, math.inf)
        decay: DecayName = "linear" if method == 1 else "gaussian"
        chosen = SoftNMS(decay, sigma, iou_thr, above, weights=weights)
    shares = chosen.relative_weights(len(boxes))
    if weights is not None:
        shares = tuple(share / sum(shares) for share in shares)
    given_labels = _stack("labels", labels, None)
    *merged, rows = _merge(chosen.plan, shares, (boxes, scores, labels), -math.inf, given_labels)
    order = np.argsort(given_labels[rows], kind="stable")
    return merged[0][order], merged[1][order], given_labels[rows[order]]


def _fuse(method: Method, plan: Plan, models: tuple[Any, Any, Any], min_score: float) -> Result:
    labels = _stack("labels", models[2], None)
    weights = method.relative_weights(len(models[0]))
    boxes, scores, rows = _merge(plan, weights, models, min_score, labels)
    return boxes, scores, labels[rows].astype(np.float64)


def _stack(name: str, models: Any, dtype: Any, width: tuple[int, ...] = ()) -> np.ndarray:
    """All models' rows in one new array."""
    parts = [_as_rows(name, rows, width) for rows in models if len(rows)]
    return np.concatenate(parts, dtype=dtype) if parts else np.empty((0, *width), dtype)


def _as_rows(name: str, rows: Any, width: tuple[int, ...]) -> np.ndarray:
    is_nested = width and isinstance(rows, list) and isinstance(rows[0], list | tuple)
    if is_nested and set(map(len, rows)) == {4}:  # twice as fast as NumPy's own reading of lists
        return np.fromiter(chain.from_iterable(rows), np.float64, 4 * len(rows)).reshape(-1, 4)
    return columns.on_host(columns.as_array(name, rows))


def _merge(
    plan: Plan,
    weights: tuple[float, ...],
    models: tuple[Any, Any, Any],
    min_score: float,
    labels: np.ndarray,
) -> Result:
    """Merged boxes and scores, and their rows among all models' boxes."""
    lengths = [[len(rows) for rows in column] for column in models]
    if not lengths[0] == lengths[1] == lengths[2]:
        raise ValueError(
            f"the models have {lengths[0]} boxes, {lengths[1]} scores and {lengths[2]} labels"
        )
    given = _stack("boxes", models[0], np.float64, (4,))
    given, scores = columns.boxes_and_scores(given, _stack("scores", models[1], np.float64), "xyxy")
    if not (np.isfinite(given).all() and np.isfinite(scores).all()):
        refuse_bad_rows(given, scores, 0)

    # Coordinate by coordinate, as NumPy is slow on rows of four.
    x1, y1, x2, y2 = given.T
    edges = np.array(
        [np.minimum(x1, x2), np.minimum(y1, y2), np.maximum(x1, x2), np.maximum(y1, y2)]
    )
    if edges.max(initial=0) <= _LARGEST_NORMALISED:
        edges.clip(0, 1, out=edges)
    rows = np.flatnonzero((edges[2] > edges[0]) & (edges[3] > edges[1]) & (scores >= min_score))
    boxes = edges.T.take(rows, axis=0)
    groups = columns.integers("labels", labels, given)[rows]
    sources = columns.part_numbers(lengths[0], given)[rows]
    candidates = Candidates(boxes, scores[rows], groups, None, sources, weights or (1.0,))
    merged = dispatch.merge(plan, candidates, NO_LIMIT)
    if merged.faults:
        refuse_bad_rows(edges.T, scores, merged.faults & NEGATIVE_SCORE)
    return merged.boxes, merged.scores, rows[merged.indices]
