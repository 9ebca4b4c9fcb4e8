"""`Postprocessor`: a method inside a running model."""

import warnings

from boxmeld.core.columns import Columns
from boxmeld.core.detections import Detections, columns_of, table_of
from boxmeld.core.faults import NEGATIVE_SCORE, NOT_FINITE, refuse_rows
from boxmeld.fusion.method import Method, under_settings
from boxmeld.fusion.pool import pool_of
from boxmeld.fusion.tuned import USUAL_NMS, as_tuned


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
        pool = pool_of(sources, method.weights, self._on_faults)
        if method.tuned_on is not None:
            pool = as_tuned(method.tuned_on, pool, iou_threshold or USUAL_NMS)
        merged = method.merge(pool, max_detections)
        if min_score is None or len(rows := columns_of(merged)) == 0:
            return merged
        passes = rows.scores > min_score
        return merged if passes.all() else table_of(rows.take(passes))

    @property
    def cut(self) -> float | None:
        """For a tuned method: the score above which it needs every class of every candidate."""
        return None if self.method.tuned_on is None else self.method.tuned_on.lowest_cut

    def with_method(self, method: Method) -> "Postprocessor":
        """For a second pass over the same candidates, which need not warn of them again."""
        other = Postprocessor(method)
        other._has_warned = self._has_warned
        return other

    def _on_faults(self, rows: Columns, faults: int) -> None:
        if faults & NEGATIVE_SCORE:
            refuse_rows("the model's scores", "must not be negative", rows.scores, rows.scores < 0)
        if faults & NOT_FINITE:
            self.warn_of_dropped()

    def warn_of_dropped(self) -> None:
        """For candidates that were dropped before they got here."""
        if not self._has_warned:
            self._has_warned = True
            message = "boxmeld dropped candidates with NaN or infinity (half-precision overflow?)"
            warnings.warn(message, RuntimeWarning, stacklevel=3)
