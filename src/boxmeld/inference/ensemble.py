"""`Ensemble`: several models and views of an image, merged into one answer."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from msgspec.structs import replace
from PIL import Image

from boxmeld.adapting.postprocessor import Postprocessor
from boxmeld.core import arrays, columns
from boxmeld.core.batches import join_images, split_images
from boxmeld.core.columns import Columns
from boxmeld.core.detections import Detections, columns_of, table_of
from boxmeld.core.errors import InputError, InputTypeError
from boxmeld.core.geometry import BoxFormat
from boxmeld.core.settings import as_count, as_share
from boxmeld.fusion.method import MethodLike, as_method, under_settings
from boxmeld.fusion.pool import as_limit
from boxmeld.fusion.votes import Voting
from boxmeld.fusion.warming import warm_up
from boxmeld.inference.detectors import as_detector, name_of
from boxmeld.inference.images import ImageLike, as_rgb
from boxmeld.inference.labels import GivenNames, unite_labels
from boxmeld.inference.views import View, tuned_views, views_of
from boxmeld.methods import WBF

_DEFAULT_METHOD = WBF()
_NOTHING = columns_of(Detections([], []))  # from a model of weight 0


class Ensemble:
    """Runs models on views of each image, and merges their candidates from before NMS.

    Args:
        models: Any mix of models that have an adapter, and of functions from one (H, W, 3) uint8
            RGB array to `Detections`.
        method: Every (model, view) pair is a source. Its `weights` are per model, and its
            `min_votes` counts models, or the views of a lone model. A method from `tune` brings
            its own views and `candidate_score`.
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
        box_format: "rotated" if the models say that their boxes are, else "xyxy".
    """

    def __init__(
        self,
        models: Sequence[object],
        method: MethodLike = _DEFAULT_METHOD,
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
            raise InputTypeError("models must be a list of at least one model")
        self.method = as_method(method)
        self._min_score, tuned_on = as_share("min_score", min_score), self.method.tuned_on
        self._limit = as_limit(max_detections)
        self._batch_size = as_count("batch_size", batch_size)
        self._warner = Postprocessor(self.method)
        self._detectors = [as_detector(number, model) for number, model in enumerate(models)]
        self._names = [name_of(number, model) for number, model in enumerate(models)]
        self.views = views_of(flip, scales)
        if tuned_on is not None:
            tuned_on.check_order(self._names)
            self.views = tuned_views(tuned_on, len(models), self.views)
            if candidate_score not in (None, tuned_on.lowest_cut):
                raise InputError(
                    f"{tuned_on.describe()}, so candidate_score is its own: leave it out"
                )
            candidate_score = tuned_on.lowest_cut
        default = self._min_score / 10
        self._cut = as_share(
            "candidate_score", default if candidate_score is None else candidate_score
        )

        own_names = [detector.class_names for detector in self._detectors]
        self.class_names, self._relabellings = unite_labels(own_names, class_names)
        self._declared = [
            relabelling.declared(getattr(detector, "classes", None))
            for relabelling, detector in zip(self._relabellings, self._detectors, strict=True)
        ]
        method = under_settings(self.method, None, False, self._min_score)
        self._voting = Voting(method, self._declared, len(self.views))
        self._voting.check_votes("models")
        for view in self.views:
            view.show(np.zeros((2, 2, 3), np.uint8))  # mirroring is a kernel too
        self.box_format: BoxFormat = "rotated" if method.overlap == "probiou" else "xyxy"
        unknown: dict[str, Any] = {"box_format": self.box_format}
        for model in self._voting.active_models:
            kernels = getattr(self._detectors[model], "kernels", unknown)
            self.box_format = kernels.get("box_format", self.box_format)
            warm_up(method, **kernels)

    def __call__(self, images: Iterable[ImageLike]) -> list[Detections]:
        """One table per image, in its pixels, by descending score: tensors if any model gives them.

        Images are paths, PIL images, or uint8 arrays of shape (H, W, 3) in RGB order.
        """
        results = []
        for batch in self._batches(images):
            parts = self._find_all(batch, self._voting.active_models, self._cut)
            rows = columns.join(_on_one_device(parts))
            sources = arrays.part_numbers([len(part) for part in parts], rows.scores)
            merged = columns_of(self._voting(rows, sources, self._limit, is_live=True))
            merged = merged.take(merged.scores > self._min_score)
            results += split_images(table_of(merged), len(batch))
        return results

    @property
    def sources(self) -> list[tuple[str, View, set[int] | None]]:
        """For each model and view: the model's name, the view, and the labels that it can find."""
        models = zip(self._names, self._declared, strict=True)
        return [(name, view, declared) for name, declared in models for view in self.views]

    def candidates(self, images: Iterable[ImageLike], cut: float = 0.001) -> list[Detections]:
        """For each of `sources`, its boxes above `cut`, as arrays, with image ids from 0."""
        found: list[list[Detections]] = [[] for _ in self.sources]
        count = 0
        for batch in self._batches(images):
            parts = self._find_all(batch, range(len(self._detectors)), cut)
            for own, part in zip(found, parts, strict=True):
                own.append(
                    table_of(replace(part, image_ids=part.or_zeros(part.image_ids) + count)).numpy()
                )
            count += len(batch)
        return list(map(Detections.cat, found))

    def _batches(self, images: Iterable[ImageLike]) -> Iterator[list[np.ndarray]]:
        is_one_array = isinstance(images, np.ndarray) and images.ndim < 4
        if is_one_array or isinstance(images, str | os.PathLike | Image.Image):
            raise InputTypeError("an Ensemble takes a list of images: call it with [image]")
        remaining = iter(images)
        while batch := [as_rgb(image) for image in islice(remaining, self._batch_size)]:
            yield batch

    def _find_all(
        self, images: list[np.ndarray], models: Sequence[int], cut: float
    ) -> list[Columns]:
        sizes = np.array([image.shape[1::-1] for image in images])
        parts = [_NOTHING] * (len(self._detectors) * len(self.views))
        for place, view in enumerate(self.views):
            shown = [view.show(image) for image in images]
            for model in models:
                found = self._detectors[model](shown, view.scale, cut)
                parts[model * len(self.views) + place] = self._useful(
                    model, view, found, sizes, cut
                )
        return parts

    def _useful(
        self, model: int, view: View, found: list[Detections], sizes: np.ndarray, cut: float
    ) -> Columns:
        """One source: in the original images, under output labels, without useless rows."""
        rows = columns_of(join_images(found))
        library = arrays.library_of(rows.boxes)
        is_finite = library.isfinite(rows.boxes).all(1) & library.isfinite(rows.scores)
        if not is_finite.all():
            self._warner.warn_of_dropped()
        labels, is_wanted = self._relabellings[model](rows.or_zeros(rows.labels))
        rows = view.restore(replace(rows, labels=labels), sizes)
        # A box without area would merge with nothing, and so survive every method.
        has_area = rows.geometry.has_area(rows.boxes)
        return rows.take(is_finite & is_wanted & has_area & (rows.scores > cut))


def _on_one_device(parts: list[Columns]) -> list[Columns]:
    """That of the first part with any boxes."""
    devices = [arrays.device_of(part.boxes) for part in parts if len(part)]
    if len(set(devices)) < 2:
        return parts
    return [columns_of(table_of(part).to(devices[0])) for part in parts]
