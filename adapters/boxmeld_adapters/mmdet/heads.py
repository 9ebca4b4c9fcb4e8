"""Which part of a detector reads `test_cfg`'s `nms`, or why none does."""

import copy
from typing import Any

from mmdet import models
from mmdet.apis import DetInferencer
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.mot import BaseMOTModel
from torch import nn

from boxmeld.core.errors import InputError, InputTypeError

_HAS_NO_NMS = "it has no NMS"
_IGNORES_NMS_TYPE = {
    models.DetectionTransformer: _HAS_NO_NMS,
    models.SparseRoIHead: _HAS_NO_NMS,
    models.MaskFormer: _HAS_NO_NMS,
    models.CenterNetHead: "its head picks peaks and runs no NMS",
    models.SOLO: "it runs Matrix NMS on masks",
    models.SOLOv2: "it runs Matrix NMS on masks",
    models.YOLACTHead: "its head always runs Fast NMS",
    models.MultiInstanceRoIHead: "its head always runs Set NMS",
    models.GARPNHead: "its head always runs mmcv's NMS",
}


def plain_detector(model: Any) -> models.BaseDetector:
    """The detector that predicts for an inferencer, a tracker or a semi-supervised model."""
    if isinstance(model, DetInferencer):
        return plain_detector(model.model)
    if isinstance(model, BaseMOTModel) and hasattr(model, "detector"):
        return plain_detector(model.detector)
    if isinstance(model, models.SemiBaseDetector):
        return getattr(model, (model.semi_test_cfg or {}).get("predict_on", "teacher"))
    if not isinstance(model, models.BaseDetector):
        raise InputTypeError(
            f"expected an MMDetection detector, not a {type(model).__name__}. "
            "If it wraps one, as a TTA model does, pass its .module"
        )
    return model


def final_head(detector: models.BaseDetector) -> Any:
    """The head that makes the final boxes, or None."""
    return getattr(detector, "roi_head", None) or getattr(detector, "bbox_head", None)


def why_not_switchable(detector: models.BaseDetector, head: nn.Module | None) -> str | None:
    """None if `head` passes its `test_cfg.nms` to `batched_nms`."""
    for kind, reason in _IGNORES_NMS_TYPE.items():
        if isinstance(detector, kind) or isinstance(head, kind):
            return reason
    if not isinstance(head, BaseDenseHead | models.BaseRoIHead):
        return "it has neither a dense head nor a RoI head"
    if "nms" not in (getattr(head, "test_cfg", None) or {}):
        return "its head's test_cfg has no nms"
    return None


def refusal(detector: models.BaseDetector, reason: str) -> ValueError:
    return InputError(
        f"boxmeld cannot replace NMS in this {type(detector).__name__}, because {reason}. "
        "Run the method on its results, through boxmeld_adapters.mmdet.to_detections"
    )


def unshare_test_cfg(detector: nn.Module) -> None:
    """Models that were built from one config share its dicts."""
    copied: dict[int, Any] = {}  # one memo, so that the model and its heads still share theirs
    for module in detector.modules():
        if "test_cfg" in vars(module):
            module.test_cfg = copy.deepcopy(module.test_cfg, copied)
