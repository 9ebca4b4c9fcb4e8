"""Fast, exact IoU, NMS, Soft-NMS and Weighted Boxes Fusion."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from boxmeld import ops
    from boxmeld.adapting import Handle, attach
    from boxmeld.detections import Detections
    from boxmeld.ensemble import Ensemble
    from boxmeld.methods import NMS, NMW, WBF, Method, SoftNMS

__all__ = [
    "NMS",
    "NMW",
    "WBF",
    "Detections",
    "Ensemble",
    "Handle",
    "Method",
    "SoftNMS",
    "attach",
    "ops",
]

# Names load on first use, so that `boxmeld --help` need not wait for torch.
_HOMES = {
    "Detections": "detections",
    "Ensemble": "ensemble",
    "Handle": "adapting",
    "attach": "adapting",
    **dict.fromkeys(["Method", "NMS", "NMW", "SoftNMS", "WBF"], "methods"),
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("boxmeld.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'boxmeld' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"boxmeld.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
