"""`Ensemble`: several models and views of an image, merged into one answer."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image

from boxmeld import columns
from boxmeld.adapting import (
    Detector,
    Postprocessor,
    adapter_for,
    as_method,
    join_images,
    split_images,
)
from boxmeld.class_matching import GivenNames, match_classes
from boxmeld.detections import Detections
from boxmeld.faults import refuse_swapped_corners
from boxmeld.images import ImageLike, as_rgb, mirrored, resized
from boxmeld.kernels.plan import Array
from boxmeld.methods import WBF, Method
from boxmeld.settings import as_count, as_number
from boxmeld.voting import Voting

_DEFAULT_METHOD = WBF()
_LARGEST_SCALE = 8  # anything beyond is surely a size in pixels


class Ensemble:
    """Runs models on views of each image, and merges their candidates from before NMS.

    Args:
        models: Any mix of models that have an adapter, and of functions from one (H, W, 3) uint8
            RGB array to `Detections`.
        method: Every (model, view) pair is a source. Its `weights` are per model, and its
            `min_votes` counts models, or the views of a lone model.
        flip: Also show each model the mirror image, at every scale.
        scales: Factors on each model's own input size.
        min_score: Only boxes with a final score above it are returned.
        max_detections: Per image. None sets no limit.
        class_names: Per model: its names as a list or a dict by label, or None for its own.
            Classes are matched by name. A name of None leaves that class out.
        candidate_score: Candidates above it get a vote. By default a tenth of `min_score`.
        batch_size: How many images are read and shown to a model at once.

    Attributes:
        class_names: The name of each output label. The first model's labels stay as they are.
    """

    def __init__(
        self,
        models: Sequence[Any],
        method: Method | Mapping[str, Any] = _DEFAULT_METHOD,
        flip: bool = False,
        scales: Sequence[float] = (1.0,),
        *,
        min_score: float = 0.25,
        max_detections: int | None = 300,
        class_names: Sequence[GivenNames | None] | None = None,
        candidate_score: float | None = None,
        batch_size: int = 8,
    ) -> None:
        if not isinstance(models, list | tuple) or not models:
            raise TypeError("models must be a list of at least one model")
        min_score = as_number("min_score", min_score, 1)
        if candidate_score is None:
            candidate_score = min_score / 10
        self._candidate_score = as_number("candidate_score", candidate_score, 1)
        if max_detections is not None:
            max_detections = as_count("max_detections", max_detections, least=0)
        self._limit = max_detections
        self._batch_size = as_count("batch_size", batch_size, least=1)
        self._scales, self._flips = _scales(scales), (False, True) if flip else (False,)
        self.method = as_method(method)
        self._warner = Postprocessor(self.method)

        self._detectors = [_as_detector(number, model) for number, model in enumerate(models)]
        own_names = [detector.class_names for detector in self._detectors]
        self.class_names, self._relabellings = match_classes(own_names, class_names)
        known = [relabelling.known for relabelling in self._relabellings]
        self._voting = Voting(self.method, len(self._scales) * len(self._flips), known, min_score)

    def __call__(self, images: Iterable[ImageLike]) -> list[Detections]:
        """One table per image, in its pixels, by descending score.

        Images are paths, PIL images, or uint8 arrays of shape (H, W, 3) in RGB order.
        """
        is_one_array = isinstance(images, np.ndarray) and images.ndim < 4
        if is_one_array or isinstance(images, str | os.PathLike | Image.Image):
            raise TypeError("an Ensemble takes a list of images: call it with [image]")
        results, remaining = [], iter(images)
        while batch := [as_rgb(image) for image in islice(remaining, self._batch_size)]:
            results += self._run(batch)
        return results

    def _run(self, images: list[np.ndarray]) -> list[Detections]:
        shown = {flip: list(map(mirrored, images)) if flip else images for flip in self._flips}
        sources = {
            model: [
                self._candidates(model, shown[flip], scale, flip)
                for scale in self._scales
                for flip in self._flips
            ]
            for model in self._voting.models
        }
        devices = [view.device for views in sources.values() for view in views if len(view)]
        if len(set(devices)) > 1:
            sources = {n: [view.to(devices[0]) for view in own] for n, own in sources.items()}
        return split_images(self._voting(sources, self._limit), len(images))

    def _candidates(
        self, model: int, images: list[np.ndarray], scale: float, is_mirrored: bool
    ) -> Detections:
        """One source: in the original images, under output labels, without useless rows."""
        table = join_images(self._detectors[model](images, scale, self._candidate_score))
        boxes, scores, labels, image_ids, *_ = table.as_candidates()
        library = columns.library_of(boxes)
        is_finite = library.isfinite(boxes).all(1) & library.isfinite(scores)
        if not is_finite.all():
            self._warner.warn_of_dropped()
        labels, is_wanted = self._relabellings[model](
            library.zeros_like(image_ids) if labels is None else labels
        )
        corners = np.array([image.shape[1::-1] * 2 for image in images], np.float32)
        corners = columns.cast("sizes", corners, corners.dtype, boxes)[image_ids]
        if is_mirrored:
            boxes = _mirror(boxes, corners[:, 0])
        if table.box_format == "rotated":
            has_area = boxes[:, 2:4] > 0
        else:  # frameworks differ in whether they clip before NMS
            boxes = library.minimum(boxes.clip(0), corners)
            has_area = boxes[:, 2:] > boxes[:, :2]
        # A box without area would merge with nothing, and so survive every method.
        is_useful = is_finite & is_wanted & has_area.all(1) & (scores > self._candidate_score)
        return Detections.from_columns(boxes, scores, labels, image_ids)[is_useful]


def _mirror(boxes: Array, widths: Array) -> Array:
    stack = columns.library_of(boxes).stack
    if boxes.shape[1] == 5:
        x, y, width, height, angle = boxes.T
        return stack((widths - x, y, width, height, -angle), 1)
    left, top, right, bottom = boxes.T
    return stack((widths - right, top, widths - left, bottom), 1)


def _scales(scales: Sequence[float]) -> tuple[float, ...]:
    if not isinstance(scales, Iterable):
        raise TypeError(f"scales must be a list of numbers, not {scales!r}")
    checked = tuple(as_number("scales", scale, _LARGEST_SCALE) for scale in scales)
    if not checked or min(checked) < 1 / _LARGEST_SCALE:
        span = f"from {1 / _LARGEST_SCALE} to {_LARGEST_SCALE}"
        raise ValueError(f"scales must be factors {span}, but are {checked}")
    return checked


def _as_detector(number: int, model: Any) -> Detector:
    if (adapter := adapter_for(model)) is not None:
        return adapter.detector(model)
    if not callable(model):
        raise TypeError(
            f"model {number} must be a loaded model, or a function from an image to Detections, "
            f"not {model!r}"
        )
    return _Function(number, model)


class _Function:
    """A user's function as a `Detector`. For lack of a known input size, it scales the image."""

    def __init__(self, number: int, function: Callable[[np.ndarray], Detections]) -> None:
        self._name, self._function = f"model {number}", function
        self.class_names: Any = getattr(function, "class_names", None)

    def __call__(
        self, images: Sequence[np.ndarray], scale: float, min_score: float
    ) -> list[Detections]:
        return [self._detect(image, scale) for image in images]

    def _detect(self, image: np.ndarray, scale: float) -> Detections:
        shown = image if scale == 1 else resized(image, scale)
        table = self._function(shown)
        if not isinstance(table, Detections):
            raise TypeError(f"{self._name} must return Detections, not {type(table).__name__}")
        boxes = table.boxes.clone()
        if table.box_format == "xyxy":
            refuse_swapped_corners(f"{self._name}'s boxes", boxes)
        boxes[:, 0:4:2] *= image.shape[1] / shown.shape[1]
        boxes[:, 1:4:2] *= image.shape[0] / shown.shape[0]
        return Detections(boxes, table.scores, table.labels, box_format=table.box_format)
