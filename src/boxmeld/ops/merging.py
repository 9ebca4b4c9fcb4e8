"""The methods as functions.

In all of them `boxes` is (N, 4) in `box_format`, or (N, 5) if that is "rotated"; `scores` is (N,);
boxes with different `idxs` never meet; and the output is by descending score, then input order.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from boxmeld import columns
from boxmeld.columns import BoxFormat
from boxmeld.eager import eager
from boxmeld.faults import refuse_bad_rows
from boxmeld.kernels.plan import Array, Candidates, Merged
from boxmeld.methods import NMS, NMW, WBF, DecayName, Method, Overlap, Rule, SoftNMS

_MOST_SOURCES = 2**16
_PLAIN = frozenset({float, int, str})


class Fused(NamedTuple):
    boxes: Array  # (K, 4) xyxy, or (K, 5) rotated
    scores: Array  # (K,)
    indices: Array  # (K,) the input row of each output's best member
    clusters: Array  # (N,) the output row that each input went into, or -1


@eager
def nms(
    boxes: Any,
    scores: Any,
    iou_threshold: float,
    *,
    overlap: Overlap = "iou",
    max_detections: int | None = None,
    box_format: BoxFormat = "xyxy",
) -> Array:
    """The int64 rows left once each box with overlap > `iou_threshold` to a better one is gone."""
    method = _method(NMS, overlap, iou_threshold)
    return _like(boxes, _merge(method, boxes, scores, None, max_detections, box_format).indices)


@eager
def batched_nms(
    boxes: Any,
    scores: Any,
    idxs: Any,
    iou_threshold: float,
    *,
    overlap: Overlap = "iou",
    max_detections: int | None = None,
    box_format: BoxFormat = "xyxy",
) -> Array:
    """`nms` within each value of the (N,) integers `idxs`."""
    method = _method(NMS, overlap, iou_threshold)
    return _like(boxes, _merge(method, boxes, scores, idxs, max_detections, box_format).indices)


@eager
def soft_nms(
    boxes: Any,
    scores: Any,
    idxs: Any = None,
    *,
    decay: DecayName = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    min_score: float = 0.001,
    overlap: Overlap = "iou",
    max_detections: int | None = None,
    box_format: BoxFormat = "xyxy",
) -> tuple[Array, Array]:
    """The rows whose decayed score is >= `min_score`, and those scores. See `SoftNMS`."""
    method = _method(SoftNMS, overlap, decay, sigma, iou_threshold, min_score)
    merged = _merge(method, boxes, scores, idxs, max_detections, box_format)
    return _like(boxes, merged.indices), _like(boxes, merged.scores)


@eager
def weighted_boxes_fusion(
    boxes: Any,
    scores: Any,
    idxs: Any = None,
    sources: Any = None,
    *,
    weights: Sequence[float] | None = None,
    iou_threshold: float = 0.6,
    rule: Rule = "vote",
    min_votes: int = 1,
    overlap: Overlap = "iou",
    max_detections: int | None = None,
    box_format: BoxFormat = "xyxy",
) -> Fused:
    """Fuses boxes whose overlap is > `iou_threshold`. See `WBF`.

    `sources` is (N,) and numbers each box's source from 0. There is one voter per weight, or
    without `weights` one per number up to the highest.
    """
    method = _method(WBF, overlap, iou_threshold, rule, min_votes)
    return _fuse(method, boxes, scores, idxs, sources, weights, max_detections, box_format)


@eager
def non_maximum_weighted(
    boxes: Any,
    scores: Any,
    idxs: Any = None,
    sources: Any = None,
    *,
    weights: Sequence[float] | None = None,
    iou_threshold: float = 0.55,
    overlap: Overlap = "iou",
    max_detections: int | None = None,
    box_format: BoxFormat = "xyxy",
) -> Fused:
    """As `weighted_boxes_fusion`, by the rules of `NMW`."""
    method = _method(NMW, overlap, iou_threshold)
    return _fuse(method, boxes, scores, idxs, sources, weights, max_detections, box_format)


def _method(kind: type[Method], overlap: Overlap, *fields: Any) -> Method:
    for field in fields:
        if type(field) not in _PLAIN:  # a tensor could change inside the cache
            return kind(*fields, overlap=overlap)
    return _cached_method(kind, overlap, fields)


@lru_cache(maxsize=256)
def _cached_method(kind: type[Method], overlap: Overlap, fields: tuple[Any, ...]) -> Method:
    return kind(*fields, overlap=overlap)


def _like(given: Any, column: Array) -> Array:
    return columns.as_tensor(column) if isinstance(given, torch.Tensor) else column


def _merge(
    method: Method,
    boxes: Any,
    scores: Any,
    idxs: Any,
    limit: int | None,
    box_format: str,
    sources: Any = None,
    with_leaders: bool = False,
) -> Merged:
    boxes, scores = columns.boxes_and_scores(boxes, scores, box_format)
    candidates = Candidates(boxes, scores, columns.integers("idxs", idxs, boxes))
    if sources is not None or method.weights is not None:
        candidates = _with_sources(candidates, method, sources)
    merged = method.run(candidates, limit, with_leaders)
    if merged.faults:
        refuse_bad_rows(boxes, scores, merged.faults)
    return merged


def _with_sources(candidates: Candidates, method: Method, sources: Any) -> Candidates:
    sources = columns.integers("sources", sources, candidates.boxes)
    count = 1
    if sources is not None:
        most = len(method.weights) if method.weights else _MOST_SOURCES
        low, high = columns.extremes(sources)
        if low < 0 or high >= most:
            demand = f"must be from 0 to {most - 1}" + ", one per weight" * bool(method.weights)
            columns.refuse_rows("sources", demand, sources, (sources < 0) | (sources >= most))
        count = most if method.weights else high + 1
    return candidates._replace(sources=sources, weights=method.relative_weights(count))


def _fuse(
    method: Method,
    boxes: Any,
    scores: Any,
    idxs: Any,
    sources: Any,
    weights: Sequence[float] | None,
    limit: int | None,
    box_format: str,
) -> Fused:
    method = method if weights is None else method.replace(weights=weights)
    indices, scores, fused, _, leaders = _merge(
        method, boxes, scores, idxs, limit, box_format, sources, with_leaders=True
    )
    output_of = columns.join([leaders, leaders[:1]])  # the extra place answers for -1
    output_of[:] = -1
    output_of[indices] = columns.row_numbers(indices)
    results = fused, scores, indices, output_of[leaders]
    return Fused._make(map(columns.as_tensor, results) if torch.is_tensor(boxes) else results)
