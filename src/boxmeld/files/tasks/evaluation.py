"""`evaluate`: COCO's mean average precision."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import hotcoco
import numpy as np

from boxmeld.core.errors import BoxmeldWarning, InputError, option
from boxmeld.core.limits import NO_LIMIT
from boxmeld.core.settings import as_choice, as_count
from boxmeld.files.dataset import shapes
from boxmeld.files.dataset.aligning import align
from boxmeld.files.dataset.plain import TableLike, as_table
from boxmeld.files.dataset.table import BoxTable

COCO_LIMIT = 100  # boxes of one class in one image

Unlabelled = Literal["refuse", "skip", "background"]


class Accuracy(NamedTuple):
    """In percent: the mean over IoU 0.5 to 0.95, and the values at 0.5 and 0.75."""

    mAP: float
    AP50: float
    AP75: float


def evaluate(
    predictions: TableLike,
    labels: TableLike,
    *,
    unlabelled: Unlabelled = "refuse",
    max_detections: int | None = None,
) -> Accuracy:
    """The figures of pycocotools. A labelled image without predictions counts as missed.

    `unlabelled` says what to do with predictions on images that `labels` does not have:
    "refuse" them, "skip" them, or take those images as "background", with nothing to find.

    `max_detections` is how many boxes of a class count in an image. By default that is COCO's 100,
    or all of them, with a `BoxmeldWarning`, if the labels have more than 100 somewhere.
    """
    truth, (aligned,), images = align_with_labels([predictions], labels, unlabelled)
    if truth.is_rotated:
        raise InputError(f"{truth.origin}: COCO mAP is defined for upright boxes, not rotated")
    if max_detections is not None:
        return _accuracy(aligned, truth, images, as_count("max_detections", max_detections))
    return _accuracy(aligned, truth, images, _limit_for(truth))


def _limit_for(labels: BoxTable) -> int:
    groups = labels.image_numbers * len(labels.classes) + labels.class_numbers
    if (most := np.unique(groups, return_counts=True)[1].max()) <= COCO_LIMIT:
        return COCO_LIMIT
    warnings.warn(
        f"{labels.origin} has up to {most} objects of a class in an image, so all boxes count, not "
        f"COCO's best {COCO_LIMIT}; {option('max_detections', COCO_LIMIT)} keeps that limit",
        BoxmeldWarning,
        stacklevel=3,
    )
    return NO_LIMIT


def align_with_labels(
    sources: Sequence[TableLike], given_labels: TableLike, unlabelled: Unlabelled
) -> tuple[BoxTable, list[BoxTable], np.ndarray]:
    """The aligned labels and sources, and the numbers of the images that count."""
    as_choice(Unlabelled)("unlabelled", unlabelled)
    labels = as_table(given_labels, "the labels")
    truth, *aligned = align([labels, *map(as_table, sources)], first_is_labels=True)
    if truth.crowds.all():
        raise InputError(f"{labels.origin}: there are no labelled boxes to find")
    for table in aligned if unlabelled == "refuse" else ():
        strays = np.unique(table.image_numbers[table.image_numbers >= len(labels.images)])
        if len(strays):
            raise InputError(
                f"{table.origin}: {len(strays)} of its images, such as "
                f"{table.images[strays[0]].name_or_id!r}, are not in {labels.origin}; "
                f"give {option('unlabelled', 'skip')}, or background if they show nothing"
            )
    counted = truth.images if unlabelled == "background" else labels.images
    return truth, aligned, np.arange(len(counted))


def _accuracy(table: BoxTable, labels: BoxTable, images: np.ndarray, limit: int) -> Accuracy:
    """Of aligned tables, on some of their images."""
    # Equal scores go by image id in pycocotools, so the new ids keep the order of the old.
    old_ids = [labels.images[number].id_or_name for number in images]
    order = sorted(range(len(images)), key=lambda at: (isinstance(old_ids[at], str), old_ids[at]))
    ids = np.zeros(len(labels.images), np.int64)  # 0 for an image that does not count
    ids[images[order]] = np.arange(1, len(images) + 1)
    table = table if ids.all() else table.take(ids[table.image_numbers] > 0)
    if len(table) == 0:
        return Accuracy(0.0, 0.0, 0.0)
    truth = hotcoco.COCO.from_arrays(
        images=[{"id": id, "width": 0, "height": 0} for id in range(1, len(images) + 1)],
        categories=[{"id": id + 1, "name": str(id)} for id in range(len(labels.classes))],
        image_ids=ids[labels.image_numbers],
        category_ids=labels.class_numbers + 1,
        boxes=_as_xywh(labels),
        iscrowd=labels.crowds,
    )
    columns = ids[table.image_numbers], _as_xywh(table), table.scores, table.class_numbers + 1
    run = hotcoco.COCOeval(truth, truth.load_res(np.column_stack(columns)), "bbox")
    # The other sizes and limits would multiply the work, for figures that nobody is shown.
    run.params.area_rng, run.params.area_rng_lbl = [[0, np.inf]], ["all"]
    run.params.max_dets = [min(limit, max(len(table), COCO_LIMIT))]
    run.evaluate()
    run.accumulate()
    curves: Any = run.eval
    precision = np.asarray(curves["precision"])[..., 0, 0]  # threshold, recall, class
    precision = 100 * precision[:, :, precision[0, 0] >= 0]
    by_threshold = precision.mean((1, 2)) if precision.size else np.zeros(10)
    return Accuracy(float(by_threshold.mean()), float(by_threshold[0]), float(by_threshold[5]))


def _as_xywh(table: BoxTable) -> np.ndarray:
    """Rounding restores the file's own widths, on which an IoU at a threshold depends."""
    return shapes.from_corners(table.boxes, shapes.XYWH).round(10)
