"""Fast, exact IoU, NMS, Soft-NMS and Weighted Boxes Fusion."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from boxmeld import ops as ops
    from boxmeld.adapting import Handle as Handle
    from boxmeld.adapting import attach as attach
    from boxmeld.adapting.yolo import from_yolo as from_yolo
    from boxmeld.core.detections import Detections as Detections
    from boxmeld.core.errors import BoxmeldError as BoxmeldError
    from boxmeld.core.errors import BoxmeldWarning as BoxmeldWarning
    from boxmeld.core.errors import InputError as InputError
    from boxmeld.core.errors import InputTypeError as InputTypeError
    from boxmeld.core.masks import Masks as Masks
    from boxmeld.core.tiles import Tiles as Tiles
    from boxmeld.fusion.pool import Pool as Pool
    from boxmeld.fusion.stitching import stitch as stitch
    from boxmeld.fusion.warming import warm_up as warm_up
    from boxmeld.inference.ensemble import Ensemble as Ensemble
    from boxmeld.methods import NMS as NMS
    from boxmeld.methods import NMW as NMW
    from boxmeld.methods import WBF as WBF
    from boxmeld.methods import Fitted as Fitted
    from boxmeld.methods import Method as Method
    from boxmeld.methods import SoftNMS as SoftNMS
    from boxmeld.tuning.running import tune as tune

from boxmeld.core.lazy import lazy_names

__all__, __getattr__ = lazy_names(
    globals(),
    {
        "adapting": ["Handle", "attach"],
        "adapting.yolo": ["from_yolo"],
        "core.detections": ["Detections"],
        "core.errors": ["BoxmeldError", "BoxmeldWarning", "InputError", "InputTypeError"],
        "fusion.pool": ["Pool"],
        "core.masks": ["Masks"],
        "core.tiles": ["Tiles"],
        "fusion.stitching": ["stitch"],
        "fusion.warming": ["warm_up"],
        "inference.ensemble": ["Ensemble"],
        "methods": ["Fitted", "Method", "NMS", "NMW", "SoftNMS", "WBF"],
        "ops": ["ops"],
        "tuning.running": ["tune"],
    },
)
