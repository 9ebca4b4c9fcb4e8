"""Lists what a table holds besides its boxes, so that an output can name what it leaves out."""

import numpy as np

from boxmeld.files.dataset.matching import are_named
from boxmeld.files.dataset.table import ANNOTATOR, BoxTable

CLASS_NAMES, FILE_NAMES, SIZES = "class names", "file names", "image sizes"
EMPTY_IMAGES = "images without boxes"

_OWN_DETAILS = {"id", "name", "file_name", "width", "height"}


def fields(table: BoxTable) -> dict[str, np.ndarray]:
    return {name: column for name, column in table.fields.items() if name != ANNOTATOR}


def of(table: BoxTable) -> list[str]:
    """What only an option added is not counted."""
    images = [] if table.reading.has_image_list else table.images
    has = {
        CLASS_NAMES: are_named(table.classes) and table.reading.class_list is None,
        FILE_NAMES: are_named(images),
        SIZES: any(image.size for image in images),
        EMPTY_IMAGES: not np.bincount(table.image_numbers, minlength=len(table.images)).all(),
    }
    filled = [name for name, own in fields(table).items() if _has_values(own)]
    entries = *images, *table.classes
    details = dict.fromkeys(key for entry in entries for key in entry.details)
    sections = [key for key, section in table.layout.preamble.items() if section]
    others = [key for key in details if key not in _OWN_DETAILS]
    return [*filled, *(name for name in has if has[name]), *sections, *others]


def _has_values(column: np.ndarray) -> bool:
    return bool(column.any()) if column.dtype == bool else any(v is not None for v in column)
