"""MMDetection's results to and from `Detections`."""

from collections.abc import Sequence
from typing import TypeAlias

from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from boxmeld.columns import BoxFormat
from boxmeld.detections import Detections

Result: TypeAlias = DetDataSample | InstanceData


def to_detections(result: Result) -> Detections:
    """One image's predictions: what `inference_detector` returns, or its `pred_instances`."""
    instances = instances_of(result)
    boxes = get_box_tensor(instances.bboxes)
    return Detections(boxes, instances.scores, instances.get("labels"), None, box_format_of(boxes))


def to_instances(detections: Detections, *sources: Result) -> InstanceData:
    """`detections` of one image as `pred_instances`.

    Given the results that a method merged, in the same order, masks and any other fields follow
    each box's best member.
    """
    if len(detections.image_ids.unique()) > 1:
        raise ValueError("InstanceData holds one image, but these detections are of several")
    instances = _members(sources, detections.indices) if sources else InstanceData()
    instances.bboxes = detections.boxes
    instances.scores = detections.scores
    instances.labels = detections.labels
    return instances


def _members(sources: Sequence[Result], rows: Tensor) -> InstanceData:
    parts = [instances_of(source) for source in sources]
    filled = [part for part in parts if len(part)] or parts[:1]
    if len({frozenset(part.keys()) for part in filled}) > 1:
        fields = " and ".join(str(sorted(part.keys())) for part in filled)
        raise ValueError(f"sources must have the same fields, but have {fields}")
    # Without their metainfo, which may differ.
    joined = InstanceData.cat([InstanceData(**dict(part.items())) for part in filled])
    return joined[rows]


def box_format_of(boxes: Tensor) -> BoxFormat:
    """mmcv takes five columns for a rotated box, with the same angle as ours."""
    return "rotated" if boxes.shape[-1] == 5 else "xyxy"


def instances_of(result: Result) -> InstanceData:
    if not isinstance(result, Result):
        raise TypeError(
            f"expected one image's DetDataSample or InstanceData, not {type(result).__name__}"
        )
    instances = result if isinstance(result, InstanceData) else result.get("pred_instances")
    if instances is None or "bboxes" not in instances or "scores" not in instances:
        raise ValueError("this result has no predicted instances with bboxes and scores")
    return instances
