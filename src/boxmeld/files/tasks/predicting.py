"""`predict`: runs an ensemble over a folder of images."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from boxmeld.core.batches import join_images
from boxmeld.core.detections import Detections
from boxmeld.core.errors import InputError
from boxmeld.core.geometry import geometry_of
from boxmeld.files import pictures, storage
from boxmeld.files.dataset.naming import with_ids_from
from boxmeld.files.dataset.plain import as_table
from boxmeld.files.dataset.table import BoxTable, Entry, Layout, with_columns
from boxmeld.files.storage import PathLike
from boxmeld.inference.ensemble import Ensemble
from boxmeld.inference.images import PillowPixels, Sliceable, as_rgb


def predict(
    ensemble: Ensemble,
    source: PathLike,
    *,
    ids_from: BoxTable | None = None,
    on_unreadable: Callable[[Exception], object] | None = None,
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
        outline(ensemble, paths, ids_from)
    images: list[Entry] = []
    read: Callable[[Path], Sliceable] = PillowPixels if ensemble.tiles else as_rgb

    def readable() -> Iterator[Sliceable]:
        for name, path in paths.items():
            try:
                storage.check_name(path, name)
                pixels = read(path)
            except (InputError, OSError) as error:
                if on_unreadable is None:
                    raise
                on_unreadable(error)
            else:
                images.append(Entry(None, name, (pixels.shape[1], pixels.shape[0])))
                yield pixels
                del pixels  # before the next is decoded
            on_image()

    results = ensemble(readable())
    if not results:
        raise InputError(f"{source}: no image could be read")
    table = table_of_results(str(source), join_images(results), images, ensemble.class_names)
    return table if ids_from is None else with_ids_from(table, ids_from)


def table_of_results(
    origin: str, found: Detections, images: Sequence[Entry], names: Mapping[int, str]
) -> BoxTable:
    """`found` is in pixels, with positions in `images` as its image ids."""
    table, found = as_table(found, origin), found.numpy()
    ids = sorted({*names, *np.unique(found.labels).tolist()})
    numbers = np.searchsorted(ids, found.labels)
    table = with_columns(table, image_numbers=found.image_ids, class_numbers=numbers)
    classes, declared = [Entry(id, names.get(id)) for id in ids], range(len(ids)) if names else None
    return BoxTable(
        origin, table.detections, images, classes, Layout("coco-results"), False, declared
    )


def outline(ensemble: Ensemble, names: Iterable[str], ids_from: BoxTable | None) -> BoxTable:
    """A table with all images and a box of each class, on which to try what comes after."""
    images = [Entry(None, name, (9, 9)) for name in names if name.isprintable()] or [Entry(0)]
    labels = list(ensemble.class_names) or [0]
    boxes = np.tile([3, 3, 5, 5, 0][: geometry_of(ensemble.box_format).columns], (len(labels), 1))
    found = Detections(boxes, [1] * len(labels), labels, [0] * len(labels), ensemble.box_format)
    table = table_of_results("the models", found, images, ensemble.class_names)
    return table if ids_from is None else with_ids_from(table, ids_from)
