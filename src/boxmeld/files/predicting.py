"""`predict`: runs an ensemble over a folder of images."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from boxmeld.detections import Detections
from boxmeld.ensemble import Ensemble
from boxmeld.files import pictures, rotation, storage
from boxmeld.files.naming import with_ids_from
from boxmeld.files.storage import PathLike
from boxmeld.files.table import BoxTable, Entry, Layout


def predict(
    ensemble: Ensemble,
    source: PathLike,
    *,
    ids_from: BoxTable | None = None,
    on_unreadable: Callable[[ValueError], object] | None = None,
    on_image: Callable[[], object] = lambda: None,
) -> BoxTable:
    """The ensemble's boxes, in pixels. Only one batch of images is in memory at a time.

    Args:
        ensemble: The models.
        source: A folder, which is searched with its subfolders, or one image.
        ids_from: Labels whose image and class ids the result takes, by file and class name.
        on_unreadable: Given the error for each image that is skipped. Without it, that is raised.
        on_image: Called once for each image, to show progress.
    """
    paths = pictures.find(Path(source))
    if ids_from is not None:  # a mismatch should show before the long part, not after it
        names = [Entry(name=name) for name in paths]
        classes = [Entry(id, name) for id, name in ensemble.class_names.items()]
        with_ids_from(
            replace(ids_from, origin="the models", images=names, classes=classes), ids_from
        )
    images: list[Entry] = []

    def readable() -> Iterator[np.ndarray]:
        for name, path in paths.items():
            try:
                storage.check_name(path, name)
                pixels = pictures.load(path)
            except ValueError as error:
                if on_unreadable is None:
                    raise
                on_unreadable(error)
            else:
                images.append(Entry(None, name, (pixels.shape[1], pixels.shape[0])))
                yield pixels
            on_image()

    results = ensemble(readable())
    if not results:
        raise ValueError(f"{source}: no image could be read")
    found = Detections.cat(results).to("cpu")
    boxes, labels = found.boxes.double().numpy(), found.labels.numpy()
    class_ids = sorted({*ensemble.class_names, *np.unique(labels).tolist()})
    classes = [Entry(id, ensemble.class_names.get(id)) for id in class_ids]
    table = BoxTable(
        str(source),
        rotation.to_corners(boxes) if found.box_format == "rotated" else boxes,
        found.scores.double().numpy(),
        np.arange(len(results)).repeat([len(result) for result in results]),
        np.searchsorted(class_ids, labels),
        images,
        classes,
        Layout("coco-results"),
    )
    return table if ids_from is None else with_ids_from(table, ids_from)
