"""Between Ultralytics' `Results` and `Detections`."""

import os
from collections.abc import Iterable, Mapping

import cv2
import torch
from ultralytics.engine.results import Results

from boxmeld import columns
from boxmeld.adapting import join_images
from boxmeld.detections import Detections
from boxmeld.images import ImageLike, as_rgb


def to_detections(results: Results | Iterable[Results]) -> Detections:
    """One image's boxes, or those of a list, with each one's place in it as its image id."""
    if not isinstance(results, Results):
        return join_images([_one_image(result) for result in results])
    return _one_image(results)


def _one_image(result: Results) -> Detections:
    if not isinstance(result, Results):
        raise TypeError(f"expected Ultralytics Results, not {type(result).__name__}")
    if (obb := result.obb) is not None:
        return Detections(obb.xywhr, obb.conf, obb.cls, box_format="rotated")
    if (boxes := result.boxes) is None:
        raise ValueError("these Results hold no boxes: is the model a classifier?")
    return Detections(boxes.xyxy, boxes.conf, boxes.cls)


def to_results(detections: Detections, image: ImageLike, names: Mapping[int, str]) -> Results:
    """One image's boxes as `Results`, for `.plot()`, `.save_txt()` and the like.

    An array must be RGB, as for `Ensemble`. A label that is not in `names` shows as its number.
    """
    first, last = columns.extremes(detections.image_ids)
    if first != last:
        raise ValueError(
            f"Results hold one image, but these boxes have image ids from {first} to {last}: "
            "pass detections[detections.image_ids == i]"
        )
    boxes, labels = detections.boxes, detections.labels
    rows = torch.cat([boxes, detections.scores[:, None], labels[:, None]], 1)
    return Results(
        cv2.cvtColor(as_rgb(image), cv2.COLOR_RGB2BGR),
        path=os.fspath(image) if isinstance(image, str | os.PathLike) else "image.jpg",
        names={**{label: str(label) for label in labels.tolist()}, **names},
        **{"obb" if detections.box_format == "rotated" else "boxes": rows},
    )
