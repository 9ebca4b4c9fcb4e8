"""`attach`, and what all adapters share.

An adapter is a module, listed in the entry-point group "boxmeld.adapters" under the name of the
package that its models' classes come from. It offers what `Adapter` describes.
"""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import lru_cache
from importlib.metadata import entry_points
from itertools import accumulate, pairwise
from typing import Any, Protocol

import numpy as np

from boxmeld import columns
from boxmeld.detections import Detections
from boxmeld.kernels.plan import NEGATIVE_SCORE, NOT_FINITE
from boxmeld.methods import NMS, WBF, Method, SoftNMS

_GREY = 114


class Handle:
    """Undoes an `attach`, through `remove()` or at the end of a `with` block."""

    def __init__(self, undo: Callable[[], None]) -> None:
        self._undo: Callable[[], None] | None = undo

    def remove(self) -> None:
        """Does nothing a second time, or once a later `attach` has replaced this one."""
        undo, self._undo = self._undo, None
        if undo is not None:
            undo()

    def __enter__(self) -> "Handle":
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


class Detector(Protocol):
    """A model as a source for `Ensemble`. Calling it leaves the model as it was."""

    class_names: Mapping[int, str] | None  # by label; None or mere numbers if the model has none

    def __call__(
        self, images: Sequence[np.ndarray], scale: float, min_score: float
    ) -> list[Detections]:
        """Candidates over `min_score`, from before NMS if possible, in each image's pixels.

        Images are (H, W, 3) uint8 RGB. `scale` multiplies the model's own input size.
        """


class Adapter(Protocol):
    def attach(self, model: Any, method: Method, **options: Any) -> Handle:
        """Makes `method` the model's post-processing, or raises an error that says why not."""

    def detector(self, model: Any) -> Detector: ...


def attach(model: Any, method: Method | Mapping[str, Any], **options: Any) -> Handle:
    """Replaces NMS in one Ultralytics, torchvision or MMDetection model with `method`.

    A second `attach` replaces the first. `options` go to the framework's adapter.
    """
    adapter = adapter_for(model)
    if adapter is None:
        names = ", ".join(sorted(entry_points(group="boxmeld.adapters").names))
        raise TypeError(
            f"boxmeld has adapters for models of {names}, but this is a "
            f"{type(model).__module__}.{type(model).__qualname__}. If it wraps, scripts or "
            "compiles such a model, attach to the plain model inside"
        )
    return adapter.attach(model, single_source(method), **options)


def adapter_for(model: Any) -> Adapter | None:
    """Imports the adapter of the first package, among the model's classes, that has one."""
    adapters = entry_points(group="boxmeld.adapters")
    for kind in type(model).__mro__:
        if (package := kind.__module__.partition(".")[0]) in adapters.names:
            return adapters[package].load()
    return None


@contextmanager
def needs_package(package: str) -> Iterator[None]:
    """Around an adapter's imports: says what to install if its framework is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != package:
            raise
        advice = f"this adapter needs {package}: install it, or boxmeld with the extra [{package}]"
        raise ModuleNotFoundError(advice, name=package) from error


def as_method(method: Method | Mapping[str, Any]) -> Method:
    if isinstance(method, Mapping):
        return Method.from_dict(method)
    if not isinstance(method, Method):
        raise TypeError(f"expected a method, such as boxmeld.WBF(), not {method!r}")
    return method


def single_source(method: Method | Mapping[str, Any]) -> Method:
    """`method` for one model's candidates. Weights, as in a tuned config, then mean nothing."""
    method = as_method(method)
    if isinstance(method, WBF) and method.min_votes > 1:
        raise ValueError(
            f"min_votes={method.min_votes} would drop every box, since one model is one source: "
            "use 1, or boxmeld.Ensemble"
        )
    return method.replace(weights=None)


def join_images(tables: Sequence[Detections]) -> Detections:
    """One table from one per image, with each one's place in the list as its image id."""
    bare = [Detections.from_columns(*table.as_candidates()[:3], None) for table in tables]
    joined = bare[0] if len(bare) == 1 else Detections.cat(bare)
    boxes, scores, labels, *_ = joined.as_candidates()
    image_ids = columns.part_numbers([len(table) for table in tables], scores)
    return Detections.from_columns(boxes, scores, labels, image_ids)


def split_images(table: Detections, count: int) -> list[Detections]:
    """The inverse of `join_images`, for a table that is in order of image."""
    boxes, scores, labels, *_ = table.as_candidates()
    bare = Detections.from_columns(boxes, scores, labels, None)
    if count == 1:
        return [bare]
    image_ids = columns.as_array("image_ids", table.image_ids)
    lengths = columns.library_of(image_ids).bincount(image_ids, minlength=count).tolist()
    return [bare[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]


def stand_in(module: Any) -> Any:
    """A copy of a torch module, whose attributes and children can be replaced on their own."""
    twin = copy(module)
    twin._modules = twin._modules.copy()
    return twin


def shrink_by_padding(image: np.ndarray, scale: float) -> np.ndarray:
    """For a model of fixed input size: a grey margin makes objects smaller, but moves no box."""
    if scale > 1:
        raise ValueError(
            f"this model's input size is fixed, so scales must be at most 1, not {scale}"
        )
    if scale == 1:
        return image
    height, width = image.shape[:2]
    padded = np.full((round(height / scale), round(width / scale), 3), _GREY, np.uint8)
    padded[:height, :width] = image
    return padded


class Postprocessor:
    """A method inside a running model, where one bad candidate must not end a video.

    Candidates that are not finite are dropped, with one warning in this object's life. A box
    with swapped corners overlaps nothing.
    """

    def __init__(self, method: Method) -> None:
        self.method = method
        self._has_warned = False

    def __call__(
        self,
        *sources: Detections,
        iou_threshold: float | None = None,
        class_agnostic: bool = False,
        min_score: float | None = None,
        max_detections: int | None = None,
    ) -> Detections:
        """Runs the method under the framework's settings, and keeps scores > `min_score`.

        `iou_threshold` counts only for an `NMS` without one of its own.
        """
        method = under_settings(self.method, iou_threshold, class_agnostic, min_score)
        merged, faults = method.merge_leniently(sources, max_detections)
        if faults & NEGATIVE_SCORE:
            scores = Detections.cat(sources).scores
            columns.refuse_rows("the model's scores", "must not be negative", scores, scores < 0)
        if faults & NOT_FINITE:
            self.warn_of_dropped()
        if min_score is None or len(merged) == 0:
            return merged
        passes = merged.as_candidates().scores > min_score
        return merged if passes.all() else merged[passes]

    def with_method(self, method: Method) -> "Postprocessor":
        """For a second pass over the same candidates, which need not warn of them again."""
        other = Postprocessor(method)
        other._has_warned = self._has_warned
        return other

    def warn_of_dropped(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            message = "boxmeld dropped candidates with NaN or infinity (half-precision overflow?)"
            warnings.warn(message, RuntimeWarning, stacklevel=3)


@lru_cache(maxsize=256)
def under_settings(
    method: Method, iou_threshold: float | None, class_agnostic: bool, min_score: float | None
) -> Method:
    """`method` with what a framework's settings leave open filled in."""
    changes: dict[str, Any] = {"class_agnostic": method.class_agnostic or class_agnostic}
    if isinstance(method, NMS) and method.iou_threshold is None:
        changes["iou_threshold"] = iou_threshold
    if isinstance(method, SoftNMS) and min_score is not None:
        changes["min_score"] = max(method.min_score, min_score)  # the same output, sooner
    return method.replace(**changes)
