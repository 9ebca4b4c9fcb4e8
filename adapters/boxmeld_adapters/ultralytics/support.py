"""Says why a model or an Ultralytics release cannot take a method, and what to do."""

from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

import torch
import ultralytics
from ultralytics.engine.model import Model
from ultralytics.models.rtdetr import RTDETRPredictor, RTDETRValidator
from ultralytics.models.yolo.detect import DetectionPredictor, DetectionValidator
from ultralytics.utils import DEFAULT_CFG_DICT, ops

from boxmeld.core.errors import InputError, InputTypeError

_BOX_TASKS = ("detect", "segment", "pose", "obb")

# In newer releases `nms=False` asks for the head without NMS. In older ones it is just the default.
NMS_IS_OPTIONAL = DEFAULT_CFG_DICT.get("nms") is None

_WAY_OUT = "Export it without nms=True (YOLO26 and YOLOv10 need a newer Ultralytics for that)"
if NMS_IS_OPTIONAL:
    _WAY_OUT = "Run it without nms=False, or export it with neither nms=True nor nms=False"
NO_CANDIDATES = (
    f"this model returns finished boxes, so there is no NMS for boxmeld to replace. {_WAY_OUT}. "
    "To fuse its finished boxes with others, use boxmeld.Ensemble"
)
STOCK_EXPORT = (
    "nms=True would build stock NMS into the export, not the attached method. Export without it "
    "and attach to the exported model, or remove the handle first"
)


def predictor_class(model: Any) -> Any:
    """The class that predicts for `model`, which must find boxes."""
    if not isinstance(model, Model):
        raise InputTypeError(
            f"expected the model that ultralytics.YOLO(...) returns, not a {type(model).__name__}, "
            "which does no post-processing of its own"
        )
    kind = model.task_map[model.task]["predictor"]
    if not issubclass(kind, RTDETRPredictor):
        check_runs_nms(kind, model.task)
    return kind


def kernels_for(task: str, device: object) -> dict[str, Any]:
    """The keywords of `warm_up`."""
    box_format = "rotated" if task == "obb" else "xyxy"
    return {"box_format": box_format, "dtype": "float32", "device": device}


def check_runs_nms(kind: type, task: str) -> None:
    """`kind` is a predictor's or a validator's class."""
    if issubclass(kind, RTDETRPredictor | RTDETRValidator):
        raise InputError(
            "RT-DETR has no NMS for boxmeld to replace. To fuse its finished boxes with others, "
            "use boxmeld.Ensemble"
        )
    if task not in _BOX_TASKS or not issubclass(kind, DetectionPredictor | DetectionValidator):
        raise InputError(
            f"{kind.__name__} (task {task!r}) has no candidate boxes: boxmeld works with YOLO "
            f"models for {', '.join(_BOX_TASKS)}"
        )


@cache
def check_release(with_indices: bool = False) -> None:
    """Tries the feature that the adapter rests on: stock code that only filters final rows."""
    rows = torch.ones(1, 2, 7)
    with suppress(ImportError, TypeError, IndexError, RuntimeError):
        home = (
            ops if hasattr(ops, "non_max_suppression") else import_module("ultralytics.utils.nms")
        )
        output = home.non_max_suppression(
            rows, end2end=True, **{"return_idxs": True} if with_indices else {}
        )
        if torch.equal(output[0][0] if with_indices else output[0], rows[0]):
            return
    purpose = " for tracking with ReID" if with_indices else ""
    raise RuntimeError(
        f"Ultralytics {ultralytics.__version__} cannot take boxes from boxmeld{purpose}: "
        "upgrade it with `pip install -U ultralytics`"
    )
