"""From a YOLO head's raw output to final rows, in the layout of a head that needs no NMS."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from ultralytics.utils.ops import xyxy2xywh

from boxmeld.adapting import Postprocessor, yolo
from boxmeld.core import arrays
from boxmeld.core.columns import Columns
from boxmeld.core.detections import Detections, columns_of, table_of
from boxmeld.core.types import Array, Integers
from boxmeld.fusion.details import fuse_keypoints, members_of


class Settings(NamedTuple):
    """A predictor's or a validator's settings, under Ultralytics' names."""

    conf: float
    iou: float = 0.7
    max_det: int = 300
    agnostic: bool = False
    multi_label: bool = False
    classes: Sequence[int] | int | None = None
    kpt_shape: Sequence[int] | None = None
    cut: float | None = None  # a tuned method's, which takes the place of conf and multi_label


class Head:
    """The candidates in a (images, 4 + classes + extra, anchors) tensor.

    The extra channels hold mask coefficients or keypoints, or a rotated box's angle.
    """

    def __init__(self, raw: torch.Tensor, task: str, class_count: int, settings: Settings) -> None:
        if task == "detect":  # an export may lack names, so the tensor knows better
            class_count = raw.shape[1] - 4
        self._raw, self._first_extra, self._settings = raw, 4 + class_count, settings
        self._is_rotated = task == "obb"
        conf, multi_label, only = settings.conf, settings.multi_label, settings.classes
        if settings.cut is not None:
            conf, multi_label = settings.cut, True
        picked = yolo.pick(raw, class_count, conf, multi_label, self._is_rotated, only)
        self.candidates = table_of(picked)

    def merge(self, postprocessor: Postprocessor) -> Detections:
        return postprocessor(
            self.candidates,
            iou_threshold=self._settings.iou,
            class_agnostic=self._settings.agnostic,
            min_score=self._settings.conf,
            max_detections=self._settings.max_det,
        )

    def rows(self, merged: Detections) -> torch.Tensor:
        """(images, K, 6 + extra): box, score, class, and the extra channels."""
        own = columns_of(merged)
        parts = [own.boxes[:, :4], own.scores[:, None], own.or_zeros(own.labels)[:, None]]
        if self._is_rotated:
            parts.append(own.boxes[:, 4:])
        elif self._settings.kpt_shape and own.leaders is not None and len(own):
            parts.append(self._fused_keypoints(own, *self._settings.kpt_shape))
        elif self._raw.shape[1] > self._first_extra:
            parts.append(yolo.channels_at(self._raw[:, self._first_extra :], own))
        return self._by_image(arrays.side_by_side(*parts), own.image_ids)

    def _fused_keypoints(self, merged: Columns, count: int, size: int) -> Array:
        """From all members. Unlike masks, keypoints gain from that within one model."""
        given = columns_of(self.candidates)
        channels = arrays.on_host(yolo.channels_at(self._raw[:, self._first_extra :], given))
        points = np.ones((len(given), count, 3), np.float32)
        points[..., :size] = channels.reshape(-1, count, size)
        is_finite = np.isfinite(channels).all(1)
        members = members_of(
            merged, arrays.row_numbers(given.scores), given.scores * given.scores, is_finite
        )
        fused = fuse_keypoints(points[members.rows], members, merged)[..., :size]
        return arrays.placed(fused.reshape(len(merged), -1), merged.boxes)

    def anchors(self, merged: Detections) -> torch.Tensor:
        """(images, K): the anchor behind each of `rows`."""
        return self._by_image(merged.fields["anchor"], columns_of(merged).image_ids)

    def _by_image(self, rows: Array, image_ids: Integers | None) -> torch.Tensor:
        """Pads each image's rows with -1, a score that passes no threshold."""
        if image_ids is None:
            return arrays.as_tensor(rows[None])
        longest = min(len(rows), self._settings.max_det)
        padded = arrays.as_tensor(rows).new_full((len(self._raw), longest, *rows.shape[1:]), -1)
        arrays.as_array("rows", padded)[image_ids, arrays.places_in_group(image_ids)] = rows
        return padded


def raw_tensor(preds: Any) -> torch.Tensor:
    """The head's tensor, which comes first in whatever a model returns."""
    return raw_tensor(preds[0]) if isinstance(preds, list | tuple) else preds


def with_raw_tensor(preds: Any, tensor: torch.Tensor) -> Any:
    """`preds` with `tensor` in place of the head's."""
    if isinstance(preds, list | tuple):
        return type(preds)((with_raw_tensor(preds[0], tensor), *preds[1:]))
    return tensor


def before_top_k(preds: Any, model: Any, task: str) -> torch.Tensor | None:
    """The dense output behind the rows of a PyTorch head that needs no NMS, or None.

    Up to 8.4.138 YOLO26 runs that head by default, and discards its other one as it starts.
    """
    branches = preds[1] if isinstance(preds, list | tuple) and len(preds) > 1 else None
    if not isinstance(branches, dict) or "one2one" not in branches:
        return None
    while not isinstance(model, torch.nn.Sequential):
        model = model.model
    head: Any = model[-1]
    dense = head._inference(branches["one2one"])
    return dense if task == "obb" else torch.cat([xyxy2xywh(dense[:, :4].mT).mT, dense[:, 4:]], 1)


def is_finished(raw: torch.Tensor, marked_end2end: bool) -> bool:
    """Whether this is final rows already. An export without metadata shows it by shape alone."""
    return marked_end2end or raw.shape[-1] == 6
