"""Between Ultralytics' `Results` and `Detections`."""

import os
from collections.abc import Iterable, Mapping

import cv2
import torch
from ultralytics.engine.results import Results

from boxmeld.core import arrays
from boxmeld.core.batches import join_images
from boxmeld.core.detections import Detections
from boxmeld.core.errors import InputError, InputTypeError
from boxmeld.inference.images import ImageLike, as_rgb

_NOTHING = Detections(torch.empty(0, 4), [])


def to_detections(results: Results | Iterable[Results]) -> Detections:
    """One image's boxes, or those of a list, with each one's place in it as its image id."""
    if not isinstance(results, Results):
        return join_images([_one_image(result) for result in results] or [_NOTHING])
    return _one_image(results)


def _one_image(result: Results) -> Detections:
    if not isinstance(result, Results):
        raise InputTypeError(f"expected Ultralytics Results, not {type(result).__name__}")
    if (obb := result.obb) is not None:
        return Detections(torch.as_tensor(obb.xywhr), obb.conf, obb.cls, box_format="rotated")
    if (boxes := result.boxes) is None:
        raise InputError("these Results hold no boxes: is the model a classifier?")
    return Detections(torch.as_tensor(boxes.xyxy), boxes.conf, boxes.cls)


def to_results(detections: Detections, image: ImageLike, names: Mapping[int, str]) -> Results:
    """One image's boxes, masks and keypoints as `Results`, for `.plot()` and the like.

    An array must be RGB, as for `Ensemble`. A label that is not in `names` shows as its number.
    """
    detections = detections.to(detections.device)
    first, last = arrays.extremes(detections.image_ids)
    if first != last:
        raise InputError(
            f"Results hold one image, but these boxes have image ids from {first} to {last}: "
            "pass detections[detections.image_ids == i]"
        )
    boxes, labels = detections.boxes, detections.labels
    rows = torch.cat([boxes, detections.scores[:, None], labels[:, None]], 1)
    masks = None if detections.masks is None else detections.masks.dense()
    return Results(
        cv2.cvtColor(as_rgb(image), cv2.COLOR_RGB2BGR),
        path=os.fspath(image) if isinstance(image, str | os.PathLike) else "image.jpg",
        names={**{label: str(label) for label in labels.tolist()}, **names},
        keypoints=None if detections.keypoints is None else detections.keypoints.clone(),
        masks=torch.from_numpy(masks).byte() if masks is not None and masks.size else None,
        **{"obb" if detections.box_format == "rotated" else "boxes": rows},
    )
