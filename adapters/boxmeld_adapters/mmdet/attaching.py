"""`attach` for a built model: it makes the same switch as a config would."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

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
    replaced_cut: float | None = None  # the head's score_thr, if a tuned method has lowered it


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
    heads.unshare_test_cfg(detector)
    earlier = vars(head).get(_ATTRIBUTE)
    if earlier is not None:
        _restore(head, earlier)
    cut = head.test_cfg.get("score_thr", 0) if method.tuned_on else None
    attachment = _Attachment(head.test_cfg["nms"], cut)
    head.test_cfg["nms"] = settings.write(method, attachment.replaced_nms)
    settings.lower_cut(head.test_cfg)
    vars(head)[_ATTRIBUTE] = attachment

    def undo() -> None:
        if vars(head).get(_ATTRIBUTE) is attachment:
            _restore(head, vars(head).pop(_ATTRIBUTE))

    return Handle(undo)


def _restore(head: Any, attachment: _Attachment) -> None:
    head.test_cfg["nms"] = attachment.replaced_nms
    if attachment.replaced_cut is not None:
        head.test_cfg["score_thr"] = attachment.replaced_cut
