"""The one rule for votes, in ensembles and in files: a source votes on what it could have seen.

That is the classes that it declares (all, if it declares none), on the images that it was shown.
"""

from collections.abc import Collection, Sequence

import numpy as np

from boxmeld.core import arrays
from boxmeld.core.columns import Columns
from boxmeld.core.detections import Detections, columns_of, table_of
from boxmeld.core.errors import InputError
from boxmeld.core.types import Array, Integers
from boxmeld.fusion.method import Method
from boxmeld.fusion.pool import OnFaults, Pool, as_limit, refuse_faults
from boxmeld.fusion.tuned import USUAL_NMS, as_tuned
from boxmeld.kernels.voters import Voters


class Voting:
    """Runs a method on the boxes of several models, annotators or files, here all called models.

    Args:
        method: Its weights are per model, unless it is tuned. Its `min_votes` counts models, or
            a lone model's views.
        declared: For each model, the labels that it knows, or None for all.
        views: How many sources each model is. Source s is view s % views of model s // views.
        shown: (M, 2) distinct pairs of an image id and a source, if not all saw every image.
            Ids must be from 0, and every box's pair must be there.
    """

    def __init__(
        self,
        method: Method,
        declared: Sequence[Collection[int] | None],
        views: int = 1,
        shown: np.ndarray | None = None,
    ) -> None:
        self.method, self._views, self._models = method, views, len(declared)
        per_source = method.tuned_on is not None
        if method.tuned_on is not None:
            method.tuned_on.check_count(len(declared) * views)
        count = len(declared) * (views if per_source else 1)
        if method.weights is not None and len(method.weights) != count:
            raise InputError(
                "weights are per model or file, but there are "
                f"{len(method.weights)} weights for {count}"
            )
        weights = np.repeat(method.weights or [1.0] * count, 1 if per_source else views)
        is_active = weights.reshape(-1, views).any(1)
        self.active_models = np.flatnonzero(is_active).tolist()

        # Where classes may meet, each model has a say on every box.
        knows = _who_knows([None] * len(declared) if method.class_agnostic else declared)
        knows, self._kind_of_label = np.unique(knows, axis=0, return_inverse=True)
        self._kind_of_label = self._kind_of_label.reshape(-1)
        self._knowers = (knows & is_active).sum(1)
        self._is_one_kind = len(knows) == 1

        # Each kind of class has, on each image, a panel of all who were shown that image.
        self._sources = len(declared) * views
        self._ballots = None if shown is None else np.sort(shown @ [self._sources, 1])
        ballots = np.arange(self._sources) if self._ballots is None else self._ballots
        images, sources = np.divmod(ballots, self._sources)
        _, images = np.unique(images, return_inverse=True)
        panels = np.arange(len(knows))[:, None] * (images[-1] + 1) + images
        by_voter = knows[:, sources // views] * weights[sources]
        self._voters = Voters(by_voter.ravel(), panels.ravel(), np.tile(sources, len(knows)))
        self._ballot_count = len(ballots)

    def check_votes(self, kind: str, advice: str = "") -> None:
        """Refuses a `min_votes` that no box can reach. `kind` is what the models are called."""
        is_lone = self._models == 1 and (self._views > 1 or kind == "models")
        count, kind = (self._views, "views") if is_lone else (len(self.active_models), kind)
        if self.method.votes_needed > count:
            raise InputError(
                f"min_votes={self.method.votes_needed} would drop every box: it counts {kind} "
                f"here, and there are {count}{advice}"
            )

    def pool(self, rows: Columns, sources: Integers, on_faults: OnFaults = refuse_faults) -> Pool:
        """`sources` numbers each row's source."""
        numbers = sources
        if self._ballots is not None:
            ballots = rows.or_zeros(rows.image_ids) * self._sources + sources
            numbers = self._ballots.searchsorted(arrays.on_host(ballots))
        if not self._is_one_kind:
            numbers = numbers + self._kinds(rows) * self._ballot_count
        return Pool(rows, self._voters, numbers, on_faults)

    def __call__(
        self, rows: Columns, sources: Integers, max_detections: int | None, is_live: bool = False
    ) -> Detections:
        """`is_live` says that the rows are candidates fresh from models, not a user's boxes."""
        pool, needed = self.pool(rows, sources), self.method.votes_needed
        if self.method.tuned_on is not None:
            pool = as_tuned(self.method.tuned_on, pool, USUAL_NMS if is_live else None)
        if needed == 1 or self._models == 1 or (self._views == 1 and self._is_one_kind):
            return self.method.merge(pool, max_detections)

        # Kernels count sources, which would let a model second its own mirror image. And a class
        # that few models know needs no more votes than theirs.
        merged = columns_of(self.method.replace(min_votes=1).merge(pool, None))
        clusters, library = merged.clusters(), arrays.library_of(sources)
        assert clusters is not None
        pairs = library.unique((clusters * self._models + sources // self._views)[clusters >= 0])
        votes = library.bincount(pairs // self._models, minlength=len(merged))
        enough = _at(self._knowers.clip(max=needed), self._kinds(merged))
        merged = merged.take(votes >= enough)
        places = arrays.places_in_group(merged.or_zeros(merged.image_ids))
        return table_of(merged.take(places < as_limit(max_detections)))

    def _kinds(self, rows: Columns) -> Integers:
        """Classes are of one kind if the same models know them."""
        last = len(self._kind_of_label) - 1
        return _at(self._kind_of_label, rows.or_zeros(rows.labels).clip(-1, last))


def _at(values: np.ndarray, places: Integers) -> Array:
    return arrays.placed(values, places)[places]


def _who_knows(declared: Sequence[Collection[int] | None]) -> np.ndarray:
    """(labels + 1, models). The last row stands for all the labels that nobody declares."""
    count = max((max(labels, default=-1) for labels in declared if labels is not None), default=-1)
    knows = np.ones((count + 2, len(declared)), bool)
    for model, labels in enumerate(declared):
        if labels is not None:
            knows[:, model] = np.isin(np.arange(len(knows)), list(labels))
    knows[~knows.any(1)] = True  # no box has such a label, so it need not be a kind of its own
    return knows
