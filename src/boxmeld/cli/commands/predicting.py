"""`boxmeld predict`."""

from pathlib import Path
from typing import Annotated

from boxmeld.cli import models as loading
from boxmeld.cli.options import (
    DEFAULT_METHOD,
    SEVERAL,
    Flag,
    MethodOptions,
    WriteOptions,
    tiles_of,
)
from boxmeld.cli.terminal import complain, say
from boxmeld.core.errors import InputError
from boxmeld.core.progress import progress


def predict(
    *models: str,
    source: Path,
    writing: WriteOptions,
    flip: Flag = False,
    flip_keypoints: Annotated[tuple[int, ...] | None, SEVERAL] = None,
    scales: Annotated[tuple[float, ...], SEVERAL] = (1.0,),
    tile: int | None = None,
    tile_overlap: float = 0.2,
    conf: float = 0.25,
    max_detections: int | None = None,
    device: str | None = None,
    merging: MethodOptions = DEFAULT_METHOD,
) -> int:
    """Run one model or an ensemble over images. The exit status is 3 if some were unreadable.

    Args:
        models: Ultralytics weights, or names of torchvision detectors.
        source: A folder of images, or one image.
        flip: Also show each model the mirror image.
        flip_keypoints: For each keypoint its opposite in a mirror, if they are not COCO's 17.
        scales: Factors on each model's input size, such as 1 1.25.
        tile: Cut each image into tiles of this many pixels a side, and stitch what is found.
        tile_overlap: The share of a tile that it has in common with its neighbour.
        conf: Keep boxes above this score. For eval and tune, use 0.01 or less.
        max_detections: Keep at most this many boxes on each image. By default 300 for each tile.
        device: Such as cpu or cuda:1. By default a GPU, if there is one.
    """
    from boxmeld import Ensemble, files
    from boxmeld.files import pictures
    from boxmeld.files.tasks.predicting import outline

    if not models:
        raise InputError("give at least one model")
    writing.check([*models, source, merging.config])
    method, total = merging.build(), len(paths := pictures.find(source))
    labels = None if writing.ids_from is None else files.read(writing.ids_from)
    loaded, names = zip(*(loading.load(name, device) for name in models), strict=True)
    ensemble = Ensemble(
        loaded,
        method,
        flip,
        scales,
        min_score=conf,
        tiles=tiles_of(tile, tile_overlap),
        max_detections="auto" if max_detections is None else max_detections,
        class_names=names,
        flip_keypoints=flip_keypoints,
    )
    writing.rehearse(outline(ensemble, paths, labels))
    with progress("Predicting", total) as advance:
        table = files.predict(
            ensemble, source, ids_from=labels, on_unreadable=complain, on_image=advance
        )
    say(f"Wrote {writing.write(table)}")
    if skipped := total - len(table.images):
        complain(f"skipped {skipped} of {total} images")
    return 3 if skipped else 0
