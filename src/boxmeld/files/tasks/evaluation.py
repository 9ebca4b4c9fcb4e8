"""`evaluate`: COCO's mean average precision."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import hotcoco
import numpy as np

from boxmeld.core.errors import BoxmeldWarning, InputError, option
from boxmeld.core.limits import NO_LIMIT
from boxmeld.core.masks import Masks
from boxmeld.core.settings import as_choice, as_count
from boxmeld.files.dataset import details, shapes
from boxmeld.files.dataset.aligning import align
from boxmeld.files.dataset.outlines import OUTLINES, POINTS
from boxmeld.files.dataset.plain import TableLike, as_table
from boxmeld.files.dataset.table import BoxTable

_POSE_LIMIT, _COCO_KEYPOINTS = 20, 17
COCO_LIMIT = 100  # boxes of one class in one image

Unlabelled = Literal["refuse", "skip", "background"]

Kind = Literal["boxes", "masks", "keypoints"]


class Accuracy(NamedTuple):
    """In percent: the mean over IoU 0.5 to 0.95, and the values at 0.5 and 0.75."""

    mAP: float
    AP50: float
    AP75: float


def evaluate(
    predictions: TableLike,
    labels: TableLike,
    *,
    kind: Kind = "boxes",
    unlabelled: Unlabelled = "refuse",
    max_detections: int | None = None,
) -> Accuracy:
    """The figures of pycocotools. A labelled image without predictions counts as missed.

    `kind` is what is compared: "boxes", "masks", or "keypoints" by COCO's OKS, of which 20 count
    in an image.

    `unlabelled` says what to do with predictions on images that `labels` does not have:
    "refuse" them, "skip" them, or take those images as "background", with nothing to find.

    `max_detections` is how many boxes of a class count in an image. By default that is COCO's 100,
    or all of them, with a `BoxmeldWarning`, if the labels have more than 100 somewhere.
    """
    truth, (aligned,), images = align_with_labels([predictions], labels, unlabelled)
    if truth.is_rotated:
        raise InputError(f"{truth.origin}: COCO mAP is defined for upright boxes, not rotated")
    if kind == "keypoints":
        reason = "OKS needs pixels, but these boxes are normalised"
        truth, aligned = (table.in_units(False, reason) for table in (truth, aligned))
    if max_detections is not None:
        limit = as_count("max_detections", max_detections)
    else:
        limit = _POSE_LIMIT if kind == "keypoints" else _limit_for(truth)
    return _accuracy(aligned, truth, images, limit, as_choice(Kind)("kind", kind))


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


def _accuracy(
    table: BoxTable, labels: BoxTable, images: np.ndarray, limit: int, kind: Kind
) -> Accuracy:
    """Of aligned tables, on some of their images."""
    # Equal scores go by image id in pycocotools, so the new ids keep the order of the old.
    old_ids = [labels.images[number].id_or_name for number in images]
    order = sorted(range(len(images)), key=lambda at: (isinstance(old_ids[at], str), old_ids[at]))
    ids = np.zeros(len(labels.images), np.int64)  # 0 for an image that does not count
    ids[images[order]] = np.arange(1, len(images) + 1)
    table = table if ids.all() else table.take(ids[table.image_numbers] > 0)
    if len(table) == 0:
        return Accuracy(0.0, 0.0, 0.0)
    run = (
        _on_boxes(table, labels, ids) if kind == "boxes" else _on_details(table, labels, ids, kind)
    )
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


def _on_boxes(table: BoxTable, labels: BoxTable, ids: np.ndarray) -> hotcoco.COCOeval:
    truth = hotcoco.COCO.from_arrays(
        images=[{"id": id, "width": 0, "height": 0} for id in range(1, ids.max() + 1)],
        categories=[{"id": id + 1, "name": str(id)} for id in range(len(labels.classes))],
        image_ids=ids[labels.image_numbers],
        category_ids=labels.class_numbers + 1,
        boxes=_as_xywh(labels),
        iscrowd=labels.crowds,
    )
    columns = ids[table.image_numbers], _as_xywh(table), table.scores, table.class_numbers + 1
    return hotcoco.COCOeval(truth, truth.load_res(np.column_stack(columns)), "bbox")


def _on_details(table: BoxTable, labels: BoxTable, ids: np.ndarray, kind: Kind) -> hotcoco.COCOeval:
    found, annotations = (_records(own, ids, kind) for own in (table, labels))
    sizes = {r["image_id"]: r["segmentation"]["size"] for r in annotations if kind == "masks"}
    for record in found if kind == "masks" else ():
        size = record["segmentation"]["size"]
        if sizes.setdefault(record["image_id"], size) != size:
            image = labels.images[(ids == record["image_id"]).argmax()].name_or_id
            raise InputError(
                f"{table.origin}: a mask on image {image!r} is not of that image's size"
            )
    shapes_by_id = {id: sizes.get(id, (0, 0)) for id in range(1, ids.max() + 1)}
    truth = hotcoco.COCO({
        "images": [{"id": id, "height": h, "width": w} for id, (h, w) in shapes_by_id.items()],
        "categories": [{"id": id + 1, "name": str(id)} for id in range(len(labels.classes))],
        "annotations": annotations,
    })  # fmt: skip
    return hotcoco.COCOeval(truth, truth.load_res(found), "segm" if kind == "masks" else kind)


def _records(table: BoxTable, ids: np.ndarray, kind: Kind) -> list[dict[str, Any]]:
    if not details.has(table, OUTLINES if kind == "masks" else POINTS):
        raise InputError(f"{table.origin} has no {kind} in COCO's form")
    boxes = _as_xywh(table)
    areas = zip(
        table.fields.get("area", [None] * len(table)), boxes[:, 2] * boxes[:, 3], strict=True
    )
    columns = {
        "id": range(1, len(table) + 1),
        "image_id": ids[table.image_numbers].tolist(),
        "category_id": (table.class_numbers + 1).tolist(),
        "bbox": boxes.tolist(),
        "score": table.scores.tolist(),
        "iscrowd": table.crowds.astype(int).tolist(),
        "area": [float(of_box if given is None else given) for given, of_box in areas],
    }
    if kind == "masks":
        if None in (masks := Masks(details.masks_of(table)).rle()):
            raise InputError(f"{table.origin}: {masks.count(None)} of its boxes have no mask")
        columns["segmentation"] = masks
    else:
        if (points := details.keypoints_of(table)).shape[1] != _COCO_KEYPOINTS:
            raise InputError(
                f"{table.origin}: OKS needs COCO's 17 keypoints, not {points.shape[1]}"
            )
        columns["keypoints"] = points.reshape(len(table), -1).tolist()
        columns["num_keypoints"] = (points[..., 2] > 0).sum(1).tolist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _as_xywh(table: BoxTable) -> np.ndarray:
    """Rounding restores the file's own widths, on which an IoU at a threshold depends."""
    return shapes.from_corners(table.boxes, shapes.XYWH).round(10)
