"""`predict`: runs an ensemble over a folder of images."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from boxmeld.detections import Detections
from boxmeld.ensemble import Ensemble
from boxmeld.files import pictures, rotation
from boxmeld.files.matching import match_classes, match_images, with_ids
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
    ids = _image_ids(list(paths), ids_from)
    images: list[Entry] = []

    def readable() -> Iterator[np.ndarray]:
        for id, (name, path) in zip(ids, paths.items(), strict=True):
            try:
                pixels = pictures.load(path)
            except ValueError as error:
                if on_unreadable is None:
                    raise
                on_unreadable(error)
            else:
                images.append(Entry(id, name, (pixels.shape[1], pixels.shape[0])))
                yield pixels
            on_image()

    results = ensemble(readable())
    if not results:
        raise ValueError(f"{source}: no image could be read")
    found = Detections.cat(results).to("cpu")
    boxes, labels = found.boxes.double().numpy(), found.labels.numpy()
    class_ids = sorted({*ensemble.class_names, *np.unique(labels).tolist()})
    classes = [Entry(id, ensemble.class_names.get(id)) for id in class_ids]
    return BoxTable(
        str(source),
        rotation.to_corners(boxes) if found.box_format == "rotated" else boxes,
        found.scores.double().numpy(),
        np.arange(len(results)).repeat([len(result) for result in results]),
        np.searchsorted(class_ids, labels),
        images,
        classes if ids_from is None else _with_ids_of(ids_from.classes, classes),
        Layout("coco-results"),
    )


def _image_ids(names: Sequence[str], labels: BoxTable | None) -> list[int | str | None]:
    if labels is None:
        return [None] * len(names)
    places = match_images(labels.images, [Entry(name=name) for name in names])
    if None in places:
        raise ValueError(f"{labels.origin} has no id for the image {names[places.index(None)]!r}")
    return [labels.images[place].id for place in places if place is not None]


def _with_ids_of(known: Sequence[Entry], classes: Sequence[Entry]) -> list[Entry]:
    """Classes that the labels lack get ids after theirs."""
    places = match_classes(known, classes)
    if places.count(None) == len(places):
        raise ValueError(f"the labels have none of the classes, such as {classes[0].name_or_id!r}")
    renumbered = [
        Entry(name=kind.name) if place is None else known[place]
        for kind, place in zip(classes, places, strict=True)
    ]
    unused = [known[place] for place in set(range(len(known))) - set(places)]
    return with_ids([*renumbered, *unused], first=0)[: len(classes)]
