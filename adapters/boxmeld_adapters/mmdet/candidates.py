"""Stand-ins for a detector that share its weights and leave it as it is, even while they run."""

from functools import partial
from typing import Any

import torch
from mmdet import models
from mmengine.config import ConfigDict
from torch import Tensor, nn

from boxmeld.adapting.models import stand_in
from boxmeld.core.limits import NO_LIMIT
from boxmeld_adapters.mmdet import heads


def in_eval_mode(module: nn.Module) -> Any:
    """`module` itself if nothing in it is in training mode, else a stand-in where nothing is."""
    changed = {}
    for name, child in module._modules.items():
        if child is not None and (resting := in_eval_mode(child)) is not child:
            changed[name] = resting
    if not changed and not module.training:
        return module
    twin = stand_in(module)
    twin.training = False
    twin._modules.update(changed)
    return twin


def without_nms(detector: models.BaseDetector, min_score: float | None = None) -> Any:
    """A stand-in that predicts its candidates, without masks, or else `detector` itself.

    `min_score` takes the place of the model's `score_thr`.
    """
    head = heads.final_head(detector)
    # Grid R-CNN places its boxes only after NMS, so its candidates are not worth fusing.
    if heads.why_not_switchable(detector, head) or isinstance(head, models.GridRoIHead):
        return detector

    head, twin = stand_in(head), stand_in(detector)
    # With these keys mmcv's batched_nms neither shifts the boxes nor splits them by class.
    nms = {"type": _keep_all, "class_agnostic": True, "split_thr": NO_LIMIT}
    head.test_cfg = ConfigDict(head.test_cfg, nms=nms, max_per_img=NO_LIMIT)
    if min_score is not None:
        head.test_cfg.score_thr = min_score
    if isinstance(head, models.BaseRoIHead):
        twin.roi_head = head
    else:
        twin.bbox_head = head
    _skip_work_after_nms(twin, head)
    return twin


def predicts_masks(detector: models.BaseDetector) -> bool:
    return (
        detector.with_mask
        or isinstance(detector, models.MaskFormer)
        or isinstance(heads.final_head(detector), models.RTMDetInsHead)
    )


def _keep_all(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """An NMS op for mmcv. `nms=None` would keep all too, but sort them and reorder ties."""
    return scores[:, None], torch.arange(len(scores), device=scores.device)


def _skip_work_after_nms(twin: Any, head: Any) -> None:
    """It is meant for a hundred boxes, and would now be done for thousands."""
    if isinstance(head, models.BaseRoIHead):
        head.mask_head = None
    elif isinstance(head, models.PAAHead):
        head.with_score_voting = False
    elif isinstance(head, models.RTMDetInsHead):
        head._bbox_mask_post_process = lambda mask_feat, **rest: head._bbox_post_process(**rest)

    if isinstance(twin, models.TwoStagePanopticSegmentor):
        twin.predict = partial(models.TwoStageDetector.predict, twin)
        twin.add_pred_to_datasample = partial(models.BaseDetector.add_pred_to_datasample, twin)
    elif isinstance(twin, models.CondInst | models.BoxInst):
        twin.predict = partial(models.SingleStageDetector.predict, twin)
