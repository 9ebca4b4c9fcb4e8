"""boxmeld for MMDetection. Importing it makes `nms=dict(type="boxmeld.WBF")` work in configs."""

try:
    import mmcv.ops  # noqa: F401
    import mmdet.models  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"boxmeld's MMDetection adapter needs mmdet 3.3 and a compiled mmcv 2.1 ({error}). "
        "Install mmcv for your torch (mmcv-lite will not do), then: pip install 'boxmeld[mmdet]'"
    ) from error

from boxmeld_adapters.mmdet import checking, switch
from boxmeld_adapters.mmdet.attaching import attach
from boxmeld_adapters.mmdet.checking import BoxmeldHook
from boxmeld_adapters.mmdet.converting import to_detections, to_instances
from boxmeld_adapters.mmdet.detecting import detector
from boxmeld_adapters.mmdet.switch import batched_nms
from boxmeld_adapters.mmdet.tta import BoxmeldTTAModel

__all__ = [
    "BoxmeldHook",
    "BoxmeldTTAModel",
    "attach",
    "batched_nms",
    "detector",
    "to_detections",
    "to_instances",
]

switch.install()
checking.install()
