"""Serves a predictor or validator whose own `postprocess` may edit the raw head first.

The method must get what that code hands on to the base class, where NMS runs. So for one call the
host becomes an instance of a class with one more base, just above that one.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ultralytics.models import yolo
from ultralytics.models.yolo.detect import DetectionPredictor, DetectionValidator

from boxmeld.core.errors import InputError

Step = Callable[..., Any]

_STOCK = {
    getattr(module, f"{task}{role}").postprocess
    for module, task in (
        (yolo.detect, "Detection"),
        (yolo.segment, "Segmentation"),
        (yolo.pose, "Pose"),
        (yolo.obb, "OBB"),
    )
    for role in ("Predictor", "Validator")
}


def is_stock(postprocess: Step) -> bool:
    """Whether it passes the head on to NMS as it came."""
    return getattr(postprocess, "__func__", postprocess) in _STOCK


def run_with_seam(host: Any, postprocess: Step, seam: Step, *args: Any, **kwargs: Any) -> Any:
    """Calls `postprocess`, in which `seam` takes the base class's place and gets that first."""
    kind: Any = type(host)
    reached = []

    def note(*args: Any, **kwargs: Any) -> Any:
        reached.append(True)
        return seam(*args, **kwargs)

    host.__class__, host._boxmeld_seam = _with_seam(kind), note
    try:
        results = postprocess(*args, **kwargs)
    finally:
        host.__class__ = kind
        del host._boxmeld_seam
    if not reached:
        raise InputError(
            f"this {kind.__name__} has a postprocess of its own that never calls "
            "super().postprocess, where boxmeld replaces NMS. Let it call that, or call the method "
            "in there on boxmeld.from_yolo(preds)"
        )
    return results


@cache
def _with_seam(kind: type) -> type:
    base: Any = DetectionPredictor if issubclass(kind, DetectionPredictor) else DetectionValidator

    class Seam(base):
        def postprocess(self, *args: Any, **kwargs: Any) -> Any:
            return self._boxmeld_seam(partial(base.postprocess, self), *args, **kwargs)

    return Seam if kind is base else type(kind.__name__, (kind, Seam), {})
