"""`evaluate`: COCO's mean average precision."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, get_args

import hotcoco
import numpy as np

from boxmeld.files import coco, roles
from boxmeld.files.aligning import align
from boxmeld.files.table import BoxTable

Unlabelled = Literal["refuse", "skip", "background"]


class Accuracy(NamedTuple):
    """In percent: the mean over IoU 0.5 to 0.95, and the values at 0.5 and 0.75."""

    mAP: float
    AP50: float
    AP75: float


def evaluate(
    predictions: BoxTable, labels: BoxTable, *, unlabelled: Unlabelled = "refuse"
) -> Accuracy:
    """The figures of pycocotools. A labelled image without predictions counts as missed.

    `unlabelled` says what to do with predictions on images that `labels` does not have:
    "refuse" them, "skip" them, or take those images as "background", with nothing to find.
    """
    truth, (aligned,), images = align_with_labels([predictions], labels, unlabelled)
    return Judge(truth, images)(aligned)


def align_with_labels(
    sources: Sequence[BoxTable], labels: BoxTable, unlabelled: Unlabelled
) -> tuple[BoxTable, list[BoxTable], np.ndarray]:
    """The aligned labels and sources, and the numbers of the images that count."""
    if unlabelled not in get_args(Unlabelled):
        raise ValueError(f"unlabelled must be one of {get_args(Unlabelled)}, not {unlabelled!r}")
    truth, *aligned = align([labels, *sources])
    if truth.is_rotated:
        raise ValueError(f"{labels.origin}: COCO mAP is defined for upright boxes, not rotated")
    if coco.crowds(truth).all():
        raise ValueError(f"{labels.origin}: there are no labelled boxes to find")
    for table in aligned if unlabelled == "refuse" else ():
        strays = np.unique(table.image_numbers[table.image_numbers >= len(labels.images)])
        if len(strays):
            raise ValueError(
                f"{table.origin}: {len(strays)} of its images, such as "
                f"{table.images[strays[0]].name_or_id!r}, are not in {labels.origin}; "
                "give --unlabelled skip, or background if they show nothing"
            )
    counted = truth.images if unlabelled == "background" else labels.images
    return truth, aligned, np.arange(len(counted))


class Judge:
    """Scores any number of aligned tables against the labels on some images."""

    def __init__(self, labels: BoxTable, images: np.ndarray) -> None:
        # Equal scores go by image id in pycocotools, so the new ids keep the order of the old.
        ids = [labels.images[number].id_or_name for number in images]
        order = sorted(range(len(ids)), key=lambda at: (isinstance(ids[at], str), ids[at]))
        self._ids = np.zeros(len(labels.images), np.int64)  # 0 for an image that does not count
        self._ids[images[order]] = np.arange(1, len(images) + 1)
        labels = self.select(labels)
        self._truth = hotcoco.COCO.from_arrays(
            images=[{"id": id, "width": 0, "height": 0} for id in range(1, len(images) + 1)],
            categories=[{"id": id + 1, "name": str(id)} for id in range(len(labels.classes))],
            image_ids=self._ids[labels.image_numbers],
            category_ids=labels.class_numbers + 1,
            boxes=_as_xywh(labels),
            iscrowd=coco.crowds(labels),
        )

    def select(self, table: BoxTable) -> BoxTable:
        """The boxes on the images that count."""
        counts = self._ids[table.image_numbers] > 0
        return table if counts.all() else table.take(counts)

    def __call__(self, table: BoxTable) -> Accuracy:
        table = self.select(table)
        if len(table) == 0:
            return Accuracy(0.0, 0.0, 0.0)
        columns = self._ids[table.image_numbers], _as_xywh(table), table.scores
        results = self._truth.load_res(np.column_stack([*columns, table.class_numbers + 1]))
        run = hotcoco.COCOeval(self._truth, results, "bbox")
        # The other sizes and limits would multiply the work, for figures that nobody is shown.
        run.params.area_rng, run.params.area_rng_lbl = [[0, 1e10]], ["all"]
        run.params.max_dets = [100]
        run.evaluate()
        run.accumulate()
        curves: Any = run.eval
        precision = np.asarray(curves["precision"])[..., 0, 0]  # threshold, recall, class
        precision = 100 * precision[:, :, precision[0, 0] >= 0]
        by_threshold = precision.mean((1, 2)) if precision.size else np.zeros(10)
        return Accuracy(float(by_threshold.mean()), float(by_threshold[0]), float(by_threshold[5]))


def _as_xywh(table: BoxTable) -> np.ndarray:
    """Rounding restores the file's own widths, on which an IoU at a threshold depends."""
    return roles.from_corners(table.boxes, roles.XYWH).round(10)
