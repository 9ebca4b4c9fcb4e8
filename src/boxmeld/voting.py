"""Merges an ensemble's sources, where each model has several views and knows its own classes."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch

from boxmeld import columns
from boxmeld.adapting import under_settings
from boxmeld.detections import Detections
from boxmeld.kernels.plan import Candidates
from boxmeld.methods import WBF, Method
from boxmeld.picking import best_first

Jury = tuple[int, ...]  # model numbers


class Voting:
    """Calls the method once for each jury: a set of models, with the classes that just they know.

    Args:
        method: Its weights are per model. Its `min_votes` counts models, or a lone model's views.
        views: How many each model has.
        known: Each model's output labels; all empty if the models have no names.
    """

    def __init__(
        self, method: Method, views: int, known: Sequence[set[int]], min_score: float
    ) -> None:
        if method.weights is not None and len(method.weights) != len(known):
            raise ValueError(
                f"weights are per model, but there are {len(method.weights)} for {len(known)}"
            )
        self._weights = method.relative_weights(len(known))
        self.models = [model for model, weight in enumerate(self._weights) if weight > 0]
        self._views, self._min_score = views, min_score
        self._method = under_settings(method, None, False, min_score)
        if isinstance(method, WBF):
            voters, kind = (len(self.models), "models") if len(known) > 1 else (views, "views")
            if method.min_votes > voters:
                raise ValueError(
                    f"min_votes={method.min_votes} would drop every box: it counts {kind} here, "
                    f"and there are {voters}"
                )

        # Where classes may meet, each model has a say on every box.
        self._juries = _juries(
            self.models, [set()] * len(known) if method.class_agnostic else known
        )

    def __call__(self, sources: dict[int, list[Detections]], limit: int | None) -> Detections:
        """From each model's views: the boxes over `min_score`, by image and descending score."""
        verdicts = []
        for jury, is_theirs in self._juries.items():
            tables = [_among(view, is_theirs) for model in jury for view in sources[model]]
            verdicts.append(self._merge(jury, tables, limit))
        merged = verdicts[0] if len(verdicts) == 1 else Detections.cat(verdicts)
        _, scores, _, image_ids, *_ = merged.as_candidates()
        best = best_first(scores, len(merged) if limit is None else limit, image_ids)
        return merged[best[scores[best] > self._min_score]]

    def _merge(self, jury: Jury, tables: list[Detections], limit: int | None) -> Detections:
        weights = tuple(self._weights[model] for model in jury for _ in range(self._views))
        method = _weighted(self._method, weights)
        if isinstance(method, WBF) and method.min_votes > 1 and len(self._weights) > 1:
            return _fuse_counting_models(method, tables, self._views)
        return method(*tables, max_detections=limit)


def _juries(models: list[int], known: Sequence[set[int]]) -> dict[Jury, np.ndarray | None]:
    """For each jury: whether each label is theirs, or None if all are."""
    labels_of = defaultdict(list)
    for label in sorted(set().union(*known)):
        if jury := tuple(model for model in models if label in known[model]):
            labels_of[jury].append(label)
    if labels_of.keys() <= {tuple(models)}:
        return {tuple(models): None}
    labels = np.arange(max(map(max, labels_of.values())) + 1)
    return {jury: np.isin(labels, theirs) for jury, theirs in labels_of.items()}


def _among(table: Detections, is_theirs: np.ndarray | None) -> Detections:
    if is_theirs is None:
        return table
    labels = table.as_candidates().labels
    if not isinstance(labels, np.ndarray):
        return table[torch.from_numpy(is_theirs).to(labels.device)[labels]]
    return table[is_theirs[labels]]


@lru_cache(maxsize=256)
def _weighted(method: Method, weights: tuple[float, ...]) -> Method:
    return method.replace(weights=weights)


def _fuse_counting_models(method: WBF, tables: list[Detections], views: int) -> Detections:
    """`min_votes` as the method has it would let a model second its own mirror image."""
    boxes, scores, labels, image_ids, *_ = Detections.cat(tables).as_candidates()
    sources = columns.part_numbers([len(table) for table in tables], scores)
    groups, weights = (
        None if method.class_agnostic else labels,
        method.relative_weights(len(tables)),
    )
    candidates = Candidates(boxes, scores, groups, image_ids, sources, weights)
    rows, scores, boxes, _, leaders = method.replace(min_votes=1).run(candidates, None, True)

    models = len(tables) // views
    ballots = (leaders * models + sources // views)[leaders >= 0]  # a cluster and a model in one
    library = columns.library_of(ballots)
    votes = library.bincount(library.unique(ballots) // models, minlength=len(sources))
    fused = Detections.from_columns(boxes, scores, labels[rows], image_ids[rows], rows)
    return fused[votes[rows] >= min(method.min_votes, models)]
