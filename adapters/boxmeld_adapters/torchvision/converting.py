"""Between torchvision's outputs, a dict per image, and `Detections`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from boxmeld import columns
from boxmeld.adapting import as_method, join_images, split_images
from boxmeld.detections import Detections
from boxmeld.methods import Method
from boxmeld.picking import places_in_group

Outputs = Sequence[Mapping[str, Any]]

_KEYS = ("boxes", "scores", "labels")


def to_detections(outputs: Mapping[str, Any] | Outputs) -> Detections:
    """One image's boxes, or those of a list, with each one's place in it as its image id."""
    if not isinstance(outputs, Mapping):
        return join_images([_one_image(output) for output in outputs])
    return _one_image(outputs)


def _one_image(output: Mapping[str, Any]) -> Detections:
    if not isinstance(output, Mapping):
        raise TypeError(f"expected a dict for each image, not {type(output).__name__}")
    if missing := [key for key in _KEYS if key not in output]:
        raise ValueError(f"an output needs {_KEYS}, but {missing[0]!r} is not in {tuple(output)}")
    return Detections(*(output[key] for key in _KEYS))


def to_outputs(detections: Detections, image_count: int = 1) -> list[dict[str, Any]]:
    """A dict for each of the image ids from 0 to `image_count` - 1, also where it has no boxes."""
    image_ids = detections.image_ids
    is_outside = (image_ids < 0) | (image_ids >= image_count)
    demand = f"must be from 0 to {image_count - 1} for image_count={image_count}"
    columns.refuse_rows("image_ids", demand, image_ids, is_outside)
    images = split_images(detections[image_ids.argsort(stable=True)], image_count)
    return [{key: getattr(image, key) for key in _KEYS} for image in images]


def merge(
    method: Method | Mapping[str, Any], *sources: Outputs, max_detections: int | None = None
) -> list[dict[str, Any]]:
    """Runs `method` on finished outputs for the same images, one list per model.

    Extra keys with a row per box, such as masks, follow each box's best member. Any others
    come from the first source that has them.
    """
    if any(isinstance(source, Mapping) for source in sources):
        raise TypeError("each source must be a list with a dict per image: wrap a single dict")
    if len(lengths := {len(source) for source in sources}) > 1:
        raise ValueError(f"sources must cover the same images, but have lengths {sorted(lengths)}")
    tables = [to_detections(source) for source in sources]
    merged = as_method(method)(*tables, max_detections=max_detections)
    outputs = to_outputs(merged, len(sources[0]))

    per_box = _keys_per_box([output for source in sources for output in source])
    counts = [len(output["scores"]) for output in outputs]
    rows = _rows_in_image(Detections.cat(tables).image_ids)[merged.indices].split(counts)
    for image, output in enumerate(outputs):
        inputs = [source[image] for source in sources]
        for key in dict.fromkeys(key for own in inputs for key in own if key not in _KEYS):
            values = [own[key] for own in inputs if key in own]
            output[key] = _take(values, rows[image]) if key in per_box else values[0]
    return outputs


def _keys_per_box(outputs: Outputs) -> set[str]:
    """The keys whose values have one row per box wherever they appear."""
    keys = {key for output in outputs for key in output}
    for output in outputs:
        keys -= {key for key in output if _length(output[key]) != len(output["scores"])}
    for output in outputs:
        if len(output["scores"]) and (missing := sorted(keys - output.keys())):
            raise ValueError(
                f"only some sources have {missing[0]!r}, so some boxes would lack it: "
                "remove that key first"
            )
    return keys


def _length(value: Any) -> int | None:
    has_rows = isinstance(value, list) or getattr(value, "ndim", 0) > 0
    return len(value) if has_rows else None


def _rows_in_image(image_ids: torch.Tensor) -> torch.Tensor:
    """Each row's number among all the sources' rows for its image."""
    in_order, order = image_ids.sort(stable=True)
    return torch.empty_like(order).scatter_(0, order, places_in_group(in_order))


def _take(parts: list[Any], rows: torch.Tensor) -> Any:
    if isinstance(parts[0], list):
        items = [item for part in parts for item in part]
        return [items[row] for row in rows.tolist()]
    joined = columns.join([part for part in parts if len(part)] or parts[:1])
    return joined[
        columns.on_host(rows) if isinstance(joined, np.ndarray) else rows.to(joined.device)
    ]
