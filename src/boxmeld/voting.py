"""Merges an ensemble's sources, where each model has several views and knows its own classes."""

from collections import defaultdict
from collections.abc import Sequence

import torch

from boxmeld import columns
from boxmeld.adapting import under_settings
from boxmeld.detections import Detections
from boxmeld.methods import WBF, Method
from boxmeld.picking import best_first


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

        juries = defaultdict(list)
        for label in sorted(set().union(*(known[model] for model in self.models))):
            jury = tuple(model for model in self.models if label in known[model])
            juries[jury].append(label)
        self._juries: dict[tuple[int, ...], torch.Tensor | None] = {tuple(self.models): None}
        if juries.keys() - self._juries.keys() and not method.class_agnostic:
            self._juries = {jury: torch.tensor(labels) for jury, labels in juries.items()}

    def __call__(self, sources: dict[int, list[Detections]], limit: int | None) -> Detections:
        """From each model's views: the boxes over `min_score`, by image and descending score."""
        verdicts = []
        for jury, labels in self._juries.items():
            tables = [_among(view, labels) for model in jury for view in sources[model]]
            verdicts.append(self._merge(jury, tables, limit))
        merged = Detections.cat(verdicts)
        merged = merged[merged.scores > self._min_score]
        most = len(merged) if limit is None else limit
        return merged[best_first(merged.scores, most, merged.image_ids)]

    def _merge(
        self, jury: tuple[int, ...], tables: list[Detections], limit: int | None
    ) -> Detections:
        weights = [self._weights[model] for model in jury for _ in range(self._views)]
        method = self._method.replace(weights=weights)
        if not isinstance(method, WBF) or method.min_votes == 1 or len(self._weights) == 1:
            return method(*tables, max_detections=limit)

        # The method would count sources, and so let a model second its own mirror image.
        joined = Detections.cat(tables).as_candidates()
        sources = columns.part_numbers([len(table) for table in tables], joined.scores)
        candidates = joined._replace(
            labels=None if method.class_agnostic else joined.labels,
            sources=sources,
            weights=method.relative_weights(len(tables)),
        )
        rows, scores, boxes, _, leaders = method.replace(min_votes=1).run(candidates, None, True)
        merged = Detections.from_columns(
            boxes, scores, joined.labels[rows], joined.image_ids[rows], rows
        )
        has_voted = merged.scores.new_zeros((len(sources) + 1, len(jury)))  # the last row is for -1
        has_voted[columns.as_tensor(leaders), columns.as_tensor(sources) // self._views] = 1
        return merged[has_voted[merged.indices].sum(1) >= min(method.min_votes, len(jury))]


def _among(table: Detections, labels: torch.Tensor | None) -> Detections:
    return table if labels is None else table[torch.isin(table.labels, labels.to(table.device))]
