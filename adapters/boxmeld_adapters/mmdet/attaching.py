"""`attach` for a built model: it makes the same switch as a config would."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from boxmeld.adapting import Handle
from boxmeld.adapting.models import device_of
from boxmeld.core.errors import InputTypeError
from boxmeld.fusion.method import MethodLike, single_source
from boxmeld_adapters.mmdet import heads, settings

_ATTRIBUTE = "_boxmeld_attachment"


@dataclass(eq=False)
class _Attachment:
    """Kept on the head, so that unpickling the model also imports the adapter."""

    replaced_nms: Mapping[str, Any] | None


def attach(model: Any, method: MethodLike, **options: Any) -> Handle:
    """Makes `method` the final NMS of this one model. A two-stage model's RPN stays as it is."""
    if options:
        raise InputTypeError(
            f"attach takes no options for MMDetection, but got {', '.join(options)}"
        )
    method = single_source(method)
    detector = heads.plain_detector(model)
    head = heads.final_head(detector)
    if reason := heads.why_not_switchable(detector, head):
        raise heads.refusal(detector, reason)

    settings.prepare(method, device_of(detector))
    _unshare_test_cfg(detector)
    earlier = vars(head).get(_ATTRIBUTE)
    attachment = _Attachment(earlier.replaced_nms if earlier else head.test_cfg["nms"])
    head.test_cfg["nms"] = settings.write(method, attachment.replaced_nms)
    vars(head)[_ATTRIBUTE] = attachment

    def undo() -> None:
        if vars(head).get(_ATTRIBUTE) is attachment:
            head.test_cfg["nms"] = vars(head).pop(_ATTRIBUTE).replaced_nms

    return Handle(undo)


def _unshare_test_cfg(detector: nn.Module) -> None:
    """Models that were built from one config share its dicts."""
    copied: dict[int, Any] = {}  # one memo, so that the model and its heads still share theirs
    for module in detector.modules():
        if "test_cfg" in vars(module):
            module.test_cfg = copy.deepcopy(module.test_cfg, copied)
