"""From a YOLO head's raw output to final rows, in the layout of a head that needs no NMS."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from boxmeld import columns
from boxmeld.adapting import Postprocessor
from boxmeld.detections import Detections
from boxmeld.kernels.plan import Array
from boxmeld.picking import pick_from_head, places_in_group

MAX_CANDIDATES = 30_000  # per image, as in Ultralytics, so that NMS() gives its results
_FLOAT32 = np.dtype("float32")


class Settings(NamedTuple):
    """A predictor's or a validator's settings, under Ultralytics' names."""

    conf: float
    iou: float = 0.7
    max_det: int = 300
    agnostic: bool = False
    multi_label: bool = False
    classes: Sequence[int] | int | None = None


class Head:
    """The candidates in a (images, 4 + classes + extra, anchors) tensor.

    The extra channels hold mask coefficients or keypoints, or a rotated box's angle.
    """

    def __init__(self, raw: torch.Tensor, task: str, class_count: int, settings: Settings) -> None:
        if task == "detect":  # an export may lack names, so the tensor knows better
            class_count = raw.shape[1] - 4
        self._raw, self._first_extra, self._settings = raw, 4 + class_count, settings
        self._is_rotated = task == "obb"
        boxes, scores, labels, image_ids, self._anchors = pick_from_head(
            raw,
            class_count,
            settings.conf,
            settings.multi_label,
            MAX_CANDIDATES,
            to_corners=not self._is_rotated,
            only=settings.classes,
        )
        boxes, scores = _as_float32(boxes), _as_float32(scores)
        if self._is_rotated:
            boxes = _side_by_side(boxes, self._extras(image_ids, self._anchors)[:, -1:])
        self.candidates = Detections.from_columns(boxes, scores, labels, image_ids)

    def merge(self, postprocessor: Postprocessor) -> Detections:
        return postprocessor(
            self.candidates,
            iou_threshold=self._settings.iou,
            class_agnostic=self._settings.agnostic,
            min_score=self._settings.conf,
            max_detections=self._settings.max_det,
        )

    def rows(self, merged: Detections) -> torch.Tensor:
        """(images, K, 6 + extra): box, score, class, and the best member's extra channels."""
        boxes, scores, labels, image_ids, *_ = merged.as_candidates()
        parts = [boxes[:, :4], scores[:, None], labels[:, None]]
        if self._is_rotated:
            parts.append(boxes[:, 4:])
        elif self._raw.shape[1] > self._first_extra:
            parts.append(self._extras(image_ids, self._anchors_of(merged)))
        return self._by_image(_side_by_side(*parts), image_ids)

    def anchors(self, merged: Detections) -> torch.Tensor:
        """(images, K): the anchor behind each of `rows`."""
        return self._by_image(self._anchors_of(merged), merged.as_candidates().image_ids)

    def _anchors_of(self, merged: Detections) -> Array:
        return self._anchors[columns.as_array("indices", merged.indices)]

    def _extras(self, image_ids: Array, anchors: Array) -> Array:
        channels = columns.as_array("head", self._raw[:, self._first_extra :]).swapaxes(1, 2)
        return channels[0 if image_ids is None else image_ids, anchors]

    def _by_image(self, rows: Array, image_ids: Array) -> torch.Tensor:
        """Pads each image's rows with -1, a score that passes no threshold."""
        if image_ids is None:
            return columns.as_tensor(rows[None])
        longest = min(len(rows), self._settings.max_det)
        padded = columns.as_tensor(rows).new_full((len(self._raw), longest, *rows.shape[1:]), -1)
        columns.as_array("rows", padded)[image_ids, places_in_group(image_ids)] = rows
        return padded


def raw_tensor(preds: Any) -> torch.Tensor:
    """The head's tensor, which comes first in whatever a model returns."""
    return raw_tensor(preds[0]) if isinstance(preds, list | tuple) else preds


def with_raw_tensor(preds: Any, tensor: torch.Tensor) -> Any:
    """`preds` with `tensor` in place of the head's."""
    if isinstance(preds, list | tuple):
        return type(preds)((with_raw_tensor(preds[0], tensor), *preds[1:]))
    return tensor


def is_finished(raw: torch.Tensor, marked_end2end: bool) -> bool:
    """Whether this is final rows already. An export without metadata shows it by shape alone."""
    return marked_end2end or raw.shape[-1] == 6


def _as_float32(column: Array) -> Array:
    return columns.cast("head", column, _FLOAT32, column)


def _side_by_side(*parts: Array) -> Array:
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts, 1, dtype=_FLOAT32)
    return torch.cat(parts, 1).float()
