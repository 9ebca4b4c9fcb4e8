"""The functions of ensemble-boxes 1.0.9, with its signatures, defaults and results.

As there, swapped corners are repaired, boxes are clipped to 0..1 and those without area are
skipped. The differences, all where that package is wrong, are listed in docs/ensemble-boxes.md.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from boxmeld.core import arrays, columns
from boxmeld.core.columns import Columns
from boxmeld.core.errors import InputError
from boxmeld.core.faults import NEGATIVE_SCORE, refuse_bad_rows
from boxmeld.core.geometry import UPRIGHT
from boxmeld.core.settings import as_weights
from boxmeld.core.types import ArrayLike
from boxmeld.fusion.method import Method, plan_of
from boxmeld.fusion.pool import Pool, run_kernels, voters_for
from boxmeld.kernels import formulas
from boxmeld.kernels.plan import Fusion, Plan, code_of
from boxmeld.methods import NMS, NMW, WBF, DecayName, Rule, SoftNMS

__all__ = ["nms", "nms_method", "non_maximum_weighted", "soft_nms", "weighted_boxes_fusion"]

PerModel = Sequence[ArrayLike]
Models = tuple[PerModel, PerModel, PerModel]  # boxes, scores and labels
Result = tuple[np.ndarray, np.ndarray, np.ndarray]

_LARGEST_NORMALISED = 2.0


def weighted_boxes_fusion(
    boxes_list: PerModel,
    scores_list: PerModel,
    labels_list: PerModel,
    weights: Sequence[float] | None = None,
    iou_thr: float = 0.55,
    skip_box_thr: float = 0.0,
    conf_type: Rule = "avg",
    allows_overflow: bool = False,
) -> Result:
    """Boxes, scores and labels (as floats), by descending score."""
    method = WBF(iou_thr, conf_type, weights=as_weights("weights", weights))
    rule = code_of(conf_type)
    if allows_overflow and rule == formulas.AVG:
        rule = formulas.OVERFLOWING_AVG
    plan = plan_of(method)._replace(fusion=Fusion(rule, 1, math.inf if allows_overflow else 1.0))
    return _fuse(method, plan, (boxes_list, scores_list, labels_list), skip_box_thr)


def non_maximum_weighted(
    boxes_list: PerModel,
    scores_list: PerModel,
    labels_list: PerModel,
    weights: Sequence[float] | None = None,
    iou_thr: float = 0.55,
    skip_box_thr: float = 0.0,
) -> Result:
    """Boxes, scores and labels (as floats), by descending score."""
    method = NMW(iou_thr, weights=as_weights("weights", weights))
    return _fuse(method, plan_of(method), (boxes_list, scores_list, labels_list), skip_box_thr)


def nms(
    boxes: PerModel,
    scores: PerModel,
    labels: PerModel,
    iou_thr: float = 0.5,
    weights: Sequence[float] | None = None,
) -> Result:
    """Boxes, scores and labels, by label and then by descending score."""
    return nms_method(boxes, scores, labels, 3, iou_thr, weights=as_weights("weights", weights))


def soft_nms(
    boxes: PerModel,
    scores: PerModel,
    labels: PerModel,
    method: int = 2,
    iou_thr: float = 0.5,
    sigma: float = 0.5,
    thresh: float = 0.001,
    weights: Sequence[float] | None = None,
) -> Result:
    """As `nms`, with decayed scores > `thresh`. Method 1 is linear and 2 is Gaussian."""
    return nms_method(boxes, scores, labels, method, iou_thr, sigma, thresh, weights)


def nms_method(
    boxes: PerModel,
    scores: PerModel,
    labels: PerModel,
    method: int = 3,
    iou_thr: float = 0.5,
    sigma: float = 0.5,
    thresh: float = 0.001,
    weights: Sequence[float] | None = None,
) -> Result:
    """`soft_nms` for method 1 or 2, and `nms` for 3. Scores are scaled by weight / Σ weights."""
    if method not in (1, 2, 3):
        raise InputError(f"method must be 1 (linear), 2 (Gaussian) or 3 (NMS), not {method!r}")
    chosen: Method = NMS(iou_thr, weights=as_weights("weights", weights))
    if method != 3:
        above = math.nextafter(thresh, math.inf)
        decay: DecayName = "linear" if method == 1 else "gaussian"
        chosen = SoftNMS(decay, sigma, iou_thr, above, weights=as_weights("weights", weights))
    scale = max(chosen.weights) / sum(chosen.weights) if chosen.weights else 1.0
    given_labels = _stack("labels", labels, None)
    models = boxes, scores, labels
    *merged, rows = _merge(plan_of(chosen), chosen.weights, models, -math.inf, given_labels, scale)
    order = np.argsort(given_labels[rows], kind="stable")
    return merged[0][order], merged[1][order], given_labels[rows[order]]


def _fuse(method: Method, plan: Plan, models: Models, min_score: float) -> Result:
    labels = _stack("labels", models[2], None)
    boxes, scores, rows = _merge(plan, method.weights, models, min_score, labels)
    with suppress(ValueError):  # as in ensemble-boxes, "3" is 3.0; but names stay names
        return boxes, scores, labels[rows].astype(np.float64)
    return boxes, scores, labels[rows]


def _stack(
    name: str, models: PerModel, dtype: type | None, width: tuple[int, ...] = ()
) -> np.ndarray:
    """All models' rows in one new array."""
    parts = [_as_rows(name, rows, width) for rows in models if len(rows)]
    return np.concatenate(parts, dtype=dtype) if parts else np.empty((0, *width), dtype)


def _as_rows(name: str, rows: Any, width: tuple[int, ...]) -> np.ndarray:
    is_nested = width and isinstance(rows, list) and isinstance(rows[0], list | tuple)
    if is_nested and set(map(len, rows)) == {4}:  # twice as fast as NumPy's own reading of lists
        return np.fromiter(chain.from_iterable(rows), np.float64, 4 * len(rows)).reshape(-1, 4)
    return arrays.on_host(arrays.as_array(name, rows))


def _merge(
    plan: Plan,
    weights: tuple[float, ...] | None,
    models: Models,
    min_score: float,
    labels: np.ndarray,
    scale: float = 1.0,
) -> Result:
    """Merged boxes and scores, and their rows among all models' boxes.

    `scale` multiplies the weights, of which the largest is 1.
    """
    lengths = [[len(rows) for rows in column] for column in models]
    if not lengths[0] == lengths[1] == lengths[2]:
        raise InputError(
            f"the models have {lengths[0]} boxes, {lengths[1]} scores and {lengths[2]} labels"
        )
    given = _stack("boxes", models[0], np.float64, (4,))
    scores = _stack("scores", models[1], np.float64)
    if labels.dtype.kind in "OSU":  # names
        labels = np.unique(labels, return_inverse=True)[1]
    groups = columns.checked(given, scores, labels, None, "xyxy").labels
    if not (np.isfinite(given).all() and np.isfinite(scores).all()):
        refuse_bad_rows(given, scores, UPRIGHT, 0)

    # Coordinate by coordinate, as NumPy is slow on rows of four.
    x1, y1, x2, y2 = given.T
    edges = np.array(
        [np.minimum(x1, x2), np.minimum(y1, y2), np.maximum(x1, x2), np.maximum(y1, y2)]
    )
    if edges.max(initial=0) <= _LARGEST_NORMALISED:
        edges.clip(0, 1, out=edges)
    rows = np.flatnonzero((edges[2] > edges[0]) & (edges[3] > edges[1]) & (scores >= min_score))
    kept = Columns(
        edges.T.take(rows, axis=0),
        scores[rows] * scale if scale != 1 else scores[rows],
        np.asarray(groups)[rows],
    )
    sources = arrays.part_numbers(lengths[0], given)[rows]

    def refuse(_: Columns, faults: int) -> None:
        refuse_bad_rows(edges.T, scores, UPRIGHT, faults & NEGATIVE_SCORE)

    voters = voters_for(weights, len(lengths[0]) or 1)
    merged = run_kernels(plan, Pool(kept, voters, sources, refuse), None)
    return np.asarray(merged.boxes), np.asarray(merged.scores), rows[merged.indices]
