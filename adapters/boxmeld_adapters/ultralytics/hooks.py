"""What stands in for `postprocess` on one predictor or validator.

A hook runs the method, and hands the final rows to the stock `postprocess` as if a head without
NMS had made them. Stock code then only filters, and builds masks, keypoints and `Results`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch

from boxmeld.adapting import Postprocessor
from boxmeld.core.detections import Detections
from boxmeld.core.errors import InputError
from boxmeld.methods import NMS
from boxmeld_adapters.ultralytics import masks, subclasses, support
from boxmeld_adapters.ultralytics.head import (
    Head,
    Settings,
    before_top_k,
    is_finished,
    raw_tensor,
    with_raw_tensor,
)
from boxmeld_adapters.ultralytics.subclasses import Step

# Gives a predictor's or a validator's present postprocessor, or None for stock.
Lookup = Callable[[Any], Postprocessor | None]


class _Hook(ABC):
    """Asks for the postprocessor at each call, so that a cached predictor is never stale."""

    def __init__(self, host: Any, lookup: Lookup) -> None:
        self._host, self._lookup, self._stock = host, lookup, host.postprocess
        self._is_stock = subclasses.is_stock(self._stock)
        host.postprocess = host._boxmeld_hook = self

    def __call__(self, preds: Any, *args: Any, **kwargs: Any) -> Any:
        postprocessor = self._lookup(self._host)
        if postprocessor is None:
            return self._stock(preds, *args, **kwargs)
        if self._is_stock:
            return self._run(postprocessor, self._stock, preds, *args, **kwargs)
        seam = partial(self._run, postprocessor)
        return subclasses.run_with_seam(self._host, self._stock, seam, preds, *args, **kwargs)

    def _run(
        self, postprocessor: Postprocessor, stock: Step, preds: Any, *args: Any, **kwargs: Any
    ) -> Any:
        rows, marks = self._finish(preds, postprocessor, kwargs.get("iou"))
        with _replaced(self._host, marks):
            return stock(with_raw_tensor(preds, rows), *args, **kwargs)

    @abstractmethod
    def _finish(
        self, preds: Any, postprocessor: Postprocessor, loose_iou: float | None
    ) -> tuple[torch.Tensor, dict[str, Any]]:
        """The final rows, and the attributes that make the host take them as such."""

    def _head(
        self, preds: Any, model: Any, postprocessor: Postprocessor, **particular: Any
    ) -> Head:
        args, raw = self._host.args, raw_tensor(preds)
        if is_finished(raw, getattr(model, "end2end", False)):
            is_asked_for = support.NMS_IS_OPTIONAL and args.nms is False
            if is_asked_for or (dense := before_top_k(preds, model, args.task)) is None:
                raise InputError(support.NO_CANDIDATES)
            raw = dense
        if args.task == "pose":
            particular["kpt_shape"] = getattr(model, "kpt_shape", None)
        settings = Settings(args.conf, args.iou, args.max_det, cut=postprocessor.cut, **particular)
        return Head(raw, args.task, len(model.names), settings)


class ValidatorHook(_Hook):
    def __init__(self, host: Any, lookup: Lookup) -> None:
        super().__init__(host, lookup)
        self._init_metrics, host.init_metrics = host.init_metrics, self._note_model

    def _note_model(self, model: Any) -> None:
        """A validator is shown its model only here, and does not keep it."""
        self._model = model
        self._init_metrics(model)

    def _finish(
        self, preds: Any, postprocessor: Postprocessor, loose_iou: float | None
    ) -> tuple[torch.Tensor, dict[str, Any]]:
        args = self._host.args
        agnostic = args.single_cls or args.agnostic_nms
        head = self._head(preds, self._model, postprocessor, agnostic=agnostic, multi_label=True)
        marks = masks.validator_steps(self._host) if args.task == "segment" else {}
        return head.rows(head.merge(postprocessor)), {"end2end": True, **marks}


class PredictorHook(_Hook):
    def __init__(self, host: Any, lookup: Lookup) -> None:
        # TrackTrack wraps `postprocess` to keep the raw tensor, so its wrapper must stay outside.
        wrapped = vars(host).pop("_orig_postprocess", None)
        if wrapped is not None:
            host.postprocess = wrapped
        super().__init__(host, lookup)
        if wrapped is not None:
            host.trackers[0].setup_predictor(host)

    def _finish(
        self, preds: Any, postprocessor: Postprocessor, loose_iou: float | None
    ) -> tuple[torch.Tensor, dict[str, Any]]:
        host = self._host
        head = self._head(
            preds,
            host.model,
            postprocessor,
            agnostic=host.args.agnostic_nms,
            classes=host.args.classes,
        )
        merged = head.merge(postprocessor)
        if loose_iou is not None:
            merged = _runners_up(head, merged, postprocessor, loose_iou)
        marks: dict[str, Any] = {"model": _WithoutNMS(host.model)}
        if host.args.task == "segment":
            marks |= masks.predictor_steps(host)
        if getattr(host, "_feats", None) is not None:
            support.check_release(with_indices=True)
            marks["get_obj_feats"] = _through_anchors(host.get_obj_feats, head.anchors(merged))
        return head.rows(merged), marks


def _runners_up(
    head: Head, final: Detections, postprocessor: Postprocessor, iou: float
) -> Detections:
    """What TrackTrack's second, looser pass is after: candidates that no final box stands for.

    It would tell them by overlap, and so take the first box of each moved cluster for a new one.
    """
    method = postprocessor.method
    loose = NMS(iou_threshold=iou, overlap=method.overlap, class_agnostic=method.class_agnostic)
    kept = head.merge(postprocessor.with_method(loose))
    return kept[~torch.isin(kept.indices, final.indices)]


def _through_anchors(features_at: Callable[..., Any], anchors: torch.Tensor) -> Callable[..., Any]:
    """ReID reads features at the numbers of the kept rows, which it takes for anchors."""

    def features_of_rows(maps: Any, rows: list[torch.Tensor]) -> Any:
        return features_at(maps, [own[kept] for own, kept in zip(anchors, rows, strict=True)])

    return features_of_rows


class _WithoutNMS:
    """A model that claims to return finished boxes."""

    end2end = True

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


@contextmanager
def _replaced(host: Any, attributes: dict[str, Any]) -> Iterator[None]:
    """On the host itself, not a copy, since a subclass's `postprocess` may keep state there.

    No other thread is inside: a predictor holds a lock as it runs, and a validator is not shared.
    """
    own = vars(host)
    before = {name: own[name] for name in attributes if name in own}
    own.update(attributes)
    try:
        yield
    finally:
        for name in attributes.keys() - before.keys():
            del own[name]
        own.update(before)
